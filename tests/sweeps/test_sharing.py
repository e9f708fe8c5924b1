"""Arms that share a teacher-forced start, or a whole run."""

import json
import shutil

import pytest

from ssjax import lab
from ssjax._src.settings.fields import changed, load_config
from ssjax._src.training.oversights import warn_of_idle_overrides
from tests.commands import TINY, newest_state, train, updates

pytestmark = pytest.mark.usefixtures("few_measures", "no_figures")
BOTH = ["teacher_forcing", "scheduled_sampling"]


def sweep(workdir, fields=None, **options):
    config = changed(load_config("walk"), TINY | (fields or {}))
    return lab.sweep(config, workdir, **{"methods": BOTH, "seeds": 1} | options)


def results(workdir):
    paths = sorted(workdir.glob("results/*/seed0.json"))
    return {path.parent.name: json.loads(path.read_text()) for path in paths}


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_arms_go_on_from_one_start_and_the_baseline_equals_an_unbroken_run(tmp_path):
    workdir, fields = tmp_path / "sweep", {"sweep.pretrain_steps": 6, "train.steps": 4}
    sweep(workdir, fields, vary={"method.schedule.epsilon": [1.0, 0.5]})
    assert names(workdir / "starts") == ["teacher_forcing"]
    train(tmp_path / "whole", method__feed="teacher_forcing")
    assert newest_state(workdir / "runs/teacher_forcing/seed0") == newest_state(tmp_path / "whole")
    coin = updates(workdir / "runs/scheduled_sampling,schedule.epsilon=1.0/seed0")
    assert coin[0]["loss"] == pytest.approx(updates(tmp_path / "whole")[6]["loss"], rel=1e-5)
    assert len({result["start"] for result in results(workdir).values()} - {""}) == 1
    assert [result["timed_with"] for result in results(workdir).values()] == [2, 2, 1]

    for steps in (0, 7):
        with pytest.raises(ValueError, match=f"sweep.pretrain_steps was 6 and is now {steps}"):
            sweep(workdir, fields | {"sweep.pretrain_steps": steps})


@pytest.mark.parametrize("harm", ["deleted", "damaged"])
def test_a_lost_start_is_trained_again_for_a_new_arm(tmp_path, harm):
    fields = {"sweep.pretrain_steps": 6, "train.steps": 4}
    sweep(tmp_path, fields, methods=BOTH[:1])
    start = tmp_path / "starts/teacher_forcing/seed0"
    shutil.rmtree(start if harm == "deleted" else start / "checkpoints/6/moments")
    sweep(tmp_path, fields)
    found = results(tmp_path)
    assert found[BOTH[0]]["start"] == found[BOTH[1]]["start"]


def test_each_seed_s_arms_stay_in_one_shard_with_their_start(tmp_path):
    sweep(tmp_path, {"sweep.pretrain_steps": 6}, seeds=2, shard_index=1, shard_count=2)
    assert [path.name for path in tmp_path.glob("*/*/seed?")] == ["seed1"] * 3


def test_arms_that_differ_in_decoding_share_the_run_of_the_plain_sweep(tmp_path):
    sweep(tmp_path, methods=BOTH[:1])
    run = tmp_path / "runs/teacher_forcing/seed0"
    saved = (run / "checkpoints/10").stat().st_mtime_ns
    tables = sweep(tmp_path, methods=BOTH[:1], vary={"eval.temperature": [0.5, 2.0]})
    assert names(tmp_path / "runs") == ["teacher_forcing"]
    assert (run / "checkpoints/10").stat().st_mtime_ns == saved
    found = results(tmp_path)
    assert len(found) == 3
    assert len({result["model"] for result in found.values()}) == 1
    assert len({result["scores"]["length"] for result in found.values()}) == 3
    assert "eval.temperature=2.0" in tables


def test_an_arm_that_was_trained_apart_stays_so(tmp_path):
    own = tmp_path / "runs/teacher_forcing,eval.beams=2"
    sweep(tmp_path, methods=BOTH[:1])
    train(own / "seed0", method__feed="teacher_forcing", eval__beams=2)
    sweep(tmp_path, methods=BOTH[:1], vary={"eval.beams": [1, 2]}, seeds=2)
    assert names(own) == ["seed0", "seed1"]


def test_beams_that_the_first_release_scored_are_scored_again(tmp_path):
    sweep(tmp_path, {"eval.beams": 2}, methods=BOTH[:1])
    path = tmp_path / "results/teacher_forcing/seed0.json"
    right = json.loads(path.read_text())
    older = json.loads(path.read_text())
    older["format"] = 1
    older["scores"]["length"] = 99
    path.write_text(json.dumps(older))
    sweep(tmp_path, {"eval.beams": 2}, methods=BOTH[:1])
    assert json.loads(path.read_text())["scores"] == right["scores"]


def test_a_variant_with_another_model_has_its_own_start_and_stands(tmp_path):
    variants = {"thin": {"like": "teacher_forcing", "model.width": 8}}
    fields = {"sweep.pretrain_steps": 6, "train.steps": 4, "sweep.variants": variants}
    tables = sweep(tmp_path, fields, methods=[BOTH[0], "thin"])
    assert len(names(tmp_path / "starts")) == 2
    assert "minus that of teacher_forcing" in tables
    assert "Missing" not in tables


def test_a_cut_off_that_turns_sampling_off_draws_a_warning(caplog):
    runs = [changed(load_config("walk"), {"eval.top_p": top_p}) for top_p in (0.9, 1.0)]
    warn_of_idle_overrides({"eval.top_p": 0.9}, runs[:1])
    assert not caplog.text
    warn_of_idle_overrides({"eval.top_p": 0.9}, runs)
    assert "eval.top_p=1.0 cuts nothing off" in caplog.text
