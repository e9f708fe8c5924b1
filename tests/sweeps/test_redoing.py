"""What a sweep does about results that no longer stand, and runs that cannot go on."""

import json
import pathlib
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

from ssjax._src.sweeps import execution as sweeps
from tests.commands import ssjax, train
from tests.compatibility.test_work_in_progress import SWEEP, unpack
from tests.evaluation.test_real_text import FIELDS, prepare_colours
from tests.sweeps.real_sweeps import damage, result, snapshot, sweep, table

pytestmark = pytest.mark.usefixtures("few_measures", "no_figures")
TAUGHT = "teacher_forcing,distillation"
FORMS = ("report.md", "report.tex", "report.html", "report.csv", "runs.csv")
TEXT = FIELDS | {"config": "flickr8k", "train__steps": 4}
SAMPLED = "--config.eval.enumerate_limit=1000"
VARIANT = """
from ssjax.configs import flickr8k

def get_config():
    config = flickr8k.get_config()
    config.sweep.variants = {"short": {"like": "scheduled_sampling", "train.steps": 2}}
    return config
"""


def teacher_of(run):
    return json.loads((run / "run.json").read_text())["teacher"]


def said(finished):
    return " ".join(finished.out.split())


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("taught")
    sweep(folder, TAUGHT)
    return folder


@pytest.fixture
def taught(original, tmp_path):
    return shutil.copytree(original, tmp_path / "sweep")


@pytest.fixture(scope="module")
def captions(tmp_path_factory):
    folder = tmp_path_factory.mktemp("text")
    features = np.random.default_rng(0).random((32, 5, 6))
    np.savez(folder / "f.npz", ids=[f"{i}.png" for i in range(32)], features=features)
    return prepare_colours(folder, f"--features={folder / 'f.npz'}").rename(folder / "colours")


def test_more_steps_redo_a_student_and_keep_its_old_run(taught, tmp_path):
    old = result(taught, "distillation"), teacher_of(taught / "runs/distillation/seed0")
    sweep(taught, TAUGHT, train__steps=12)
    sweep(tmp_path / "fresh", TAUGHT, train__steps=12)
    assert table(taught) == table(tmp_path / "fresh")
    aside = taught / "set_aside/distillation/seed0-1"
    assert (json.loads((aside / "result.json").read_text()), teacher_of(aside / "run")) == old

    before = snapshot(taught)
    assert "has done 12" in sweep(taught, TAUGHT, status=2).err
    assert snapshot(taught) == before


def test_a_result_outlives_the_failure_of_its_successor(taught, monkeypatch):
    def run_out(runs, label):
        raise MemoryError

    before = snapshot(taught / "results")
    monkeypatch.setattr(sweeps, "train_together", run_out)
    assert "lower train.batch_size" in sweep(taught, TAUGHT, train__steps=12, status=1).err
    assert before.items() <= snapshot(taught / "results").items()
    assert "Missing" not in sweep(taught, TAUGHT).out


def test_results_from_another_teacher_are_missing_until_they_are_redone(taught, tmp_path):
    train(tmp_path / "other", seed=5)
    again = {"seeds": 2, "method__checkpoint": tmp_path / "other"}
    half = sweep(taught, "distillation", ["--shard_count=2", "--shard_index=1"], **again)
    assert [row["seed"] for row in table(taught)] == ["1"]
    assert "seed 0 (what is there does not stand: it learnt from another teacher)" in said(half)
    sweep(taught, "distillation", **again)
    assert len(table(taught)) == 2
    assert len({teacher_of(run) for run in taught.glob("runs/distillation/*")}) == 1


def test_more_steps_in_one_shard_are_neither_averaged_nor_paired_with_the_others(tmp_path):
    methods = "teacher_forcing,scheduled_sampling"
    sweep(tmp_path, methods, seeds=2)
    third = sweep(tmp_path, methods, ["--shard_count=3"], seeds=2, train__steps=12)
    assert [(row["seed"], row["steps"]) for row in table(tmp_path)] == [("0", "12"), ("1", "12")]
    assert table(tmp_path, "differences.csv") == []
    assert "it has done 10 steps, not 12" in said(third)


def test_other_eval_fields_score_the_same_checkpoints_again(taught):
    before = [snapshot(folder) for folder in taught.glob("runs/*/*/checkpoints")]
    sweep(taught, TAUGHT, eval__beams=2)
    assert [row["beams"] for row in table(taught)] == ["2", "2"]
    assert all("audit_contradictory" in row for row in table(taught))
    assert [snapshot(folder) for folder in taught.glob("runs/*/*/checkpoints")] == before


@pytest.mark.parametrize("harm", [damage, shutil.rmtree], ids=["damaged", "gone"])
def test_a_run_whose_best_checkpoint_is_lost_is_set_aside_and_redone(tmp_path, harm):
    fields = {"train__eval_every": 1, "optimizer__learning_rate": 5.0, "train__steps": 4}
    sweep(tmp_path, "teacher_forcing", **fields)
    expected, best = table(tmp_path), result(tmp_path, "teacher_forcing")["scores"]["step"]
    assert best < 4
    harm(tmp_path / f"runs/teacher_forcing/seed0/checkpoints/{best}")
    (tmp_path / "results/teacher_forcing/seed0.json").unlink()
    sweep(tmp_path, "teacher_forcing", **fields)
    assert table(tmp_path) == expected
    assert (tmp_path / "set_aside/teacher_forcing/seed0-1/run/checkpoints/4").is_dir()


def test_a_teacher_with_a_result_but_a_damaged_model_is_trained_again_when_needed(taught):
    expected = table(taught)
    damage(taught / "runs/teacher_forcing/seed0/checkpoints/10")
    shutil.rmtree(taught / "runs/distillation")
    shutil.rmtree(taught / "results/distillation")
    sweep(taught, TAUGHT)
    assert table(taught) == expected


def test_no_student_learns_from_a_baseline_that_is_ahead_of_its_result(taught):
    baseline = taught / "runs/teacher_forcing/seed0"
    assert train(baseline, train__steps=12, method__feed="teacher_forcing").status == 0
    before = snapshot(taught)
    assert "has done 12" in sweep(taught, f"{TAUGHT},whole_samples", status=2).err
    assert snapshot(taught) == before


@pytest.mark.slow
def test_an_audit_is_redone_when_its_judge_has_trained_on(tmp_path, captions):
    (tmp_path / "study.py").write_text(VARIANT)
    fields = TEXT | {"config": tmp_path / "study.py", "data__path": captions}
    out, methods = tmp_path / "out", "teacher_forcing,short"
    sweep(out, methods, **fields)
    old, model = result(out, "short"), snapshot(out / "runs/short")

    fields["train__steps"] = 8
    sweep(out, methods, **fields)
    sweep(tmp_path / "fresh", methods, **fields)
    assert result(out, "short")["audit"] == result(tmp_path / "fresh", "short")["audit"]
    assert result(out, "short")["audit"]["threshold"] != old["audit"]["threshold"]
    assert snapshot(out / "runs/short") == model

    (out / "results/short/seed0.json").write_text(json.dumps(old))
    assert "Missing: the audit of short, seed 0" in said(ssjax("report", f"--workdir={out}"))
    assert ["audit_contradictory" in row for row in table(out)] == [True, False]

    shutil.rmtree(out / "runs/teacher_forcing")
    assert "short, seed 0 gets no audit, since" in sweep(out, methods, **fields).err
    (out / "results/teacher_forcing/seed0.json").unlink()
    assert "no audit" not in sweep(out, methods, **fields).err
    assert result(out, "short")["audit"] == result(tmp_path / "fresh", "short")["audit"]


def test_scores_are_taken_again_when_eval_judge_has_trained_on(tmp_path, captions):
    fields, regrets = TEXT | {"data__path": captions}, []
    for steps in (2, 4):
        assert train(tmp_path / "judge", seed=1, **fields | {"train__steps": steps}).status == 0
        sweep(tmp_path / "out", "teacher_forcing", eval__judge=tmp_path / "judge", **fields)
        regrets.append(result(tmp_path / "out", "teacher_forcing")["scores"]["regret"])
    run = tmp_path / "out/runs/teacher_forcing/seed0"
    assert regrets[0] != regrets[1] == ssjax("evaluate", f"--workdir={run}").json["regret"]
    assert not (tmp_path / "out/set_aside").exists()


def test_every_format_names_the_data_the_model_the_settings_and_the_warnings(tmp_path, captions):
    printed = said(sweep(tmp_path, "teacher_forcing", data__path=captions, **TEXT))
    assert printed.startswith("colours (config flickr8k), test split")
    parts = ("colours, 16 train items with 32 texts, 8 test items", "model.width=16")
    parts += ("eval.beams=2", "train.steps=4 is far from optimizer.decay_steps=100")
    texts = [(tmp_path / name).read_text("utf-8").replace(r"\_", "_") for name in FORMS]
    assert parts[-1] in printed
    for text in texts:
        assert [part for part in parts if part not in text] == []
    for path in (
        tmp_path / "sweep.json",
        *tmp_path.glob("results/*/*"),
        *tmp_path.glob("samples/*"),
    ):
        texts.append(path.read_text())
    assert not any(str(tmp_path.parent) in text for text in texts)


def test_a_sweep_records_that_targets_are_cut(tmp_path, captions):
    idle = ["--shard_count=2", "--shard_index=1"]
    sweep(tmp_path, "teacher_forcing", idle, data__path=captions, data__max_length=3, **TEXT)
    (arm,) = json.loads((tmp_path / "sweep.json").read_text())["arms"]
    assert any("16 of 32 training targets" in warning for warning in arm["warnings"])


@pytest.mark.slow
def test_an_older_sweep_s_students_are_known_by_their_run_folders(tmp_path):
    folder = unpack("sweep", tmp_path)
    train(tmp_path / "other", seed=5)
    arguments = [f"--workdir={folder}", *SWEEP["flags"], "--methods=distillation", SAMPLED]
    arguments += [f"--config.method.checkpoint={tmp_path / 'other'}", "--shard_count=2"]
    half = ssjax("sweep", *arguments)
    assert re.search(r"seed 1 \(what is there [^)]*it learnt from another teacher", said(half))

    script = pathlib.Path(__file__).parents[2] / "scripts/archive_sweep.py"
    subprocess.run([sys.executable, script, folder, tmp_path / "copy"], check=True)
    assert ssjax("report", f"--workdir={tmp_path / 'copy'}").out == half.out


def test_an_older_student_is_missing_if_its_baseline_is_not_the_model_that_taught_it(tmp_path):
    folder = unpack("sweep", tmp_path)
    path = folder / "runs/distillation/seed0/run.json"
    other = teacher_of(folder / "runs/distillation/seed1")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"teacher": other}))
    printed = said(ssjax("report", f"--workdir={folder}"))
    assert "Missing: distillation, seed 0 (what is there does not stand: its teacher" in printed


@pytest.mark.slow
def test_an_older_sweep_s_students_are_redone_with_more_steps(tmp_path):
    folder = unpack("sweep", tmp_path)
    more = [*SWEEP["flags"], f"--methods={TAUGHT}", "--seeds=1", "--config.train.steps=6"]
    more.append(SAMPLED)
    for workdir in (folder, tmp_path / "fresh"):
        assert ssjax("sweep", f"--workdir={workdir}", *more).status == 0
    old, new = (float(table(workdir)[1]["kl"]) for workdir in (folder, tmp_path / "fresh"))
    assert old == pytest.approx(new, abs=1e-3)


@pytest.mark.parametrize("content", [None, "{", "[]", '{"format": 1, "arms": 3}'])
def test_the_advice_on_a_lost_sweep_json_works(taught, content):
    expected, before, plan = table(taught), snapshot(taught / "runs"), taught / "sweep.json"
    plan.write_text(content) if content else plan.unlink()
    assert "run the sweep again" in ssjax("report", f"--workdir={taught}").err
    plan.unlink(missing_ok=True)
    sweep(taught, TAUGHT)
    assert (table(taught), snapshot(taught / "runs")) == (expected, before)


@pytest.mark.parametrize("wrong", [{"config": 3}, {"steps": "ten"}, {"audit": []}, {"scores": 1}])
def test_the_advice_on_a_result_of_the_wrong_shape_works(taught, wrong):
    expected, path = table(taught), taught / "results/distillation/seed0.json"
    path.write_text(json.dumps(result(taught, "distillation") | wrong))
    assert "delete it and run" in sweep(taught, TAUGHT, status=2).err
    path.unlink()
    sweep(taught, TAUGHT)
    assert table(taught) == expected


def test_a_primary_comparison_that_is_added_later_stays_exploratory(taught):
    for more in ({}, {"eval__samples": 32}):
        sweep(taught, TAUGHT, sweep__primary="distillation:kl", **more)
        assert {row["role"] for row in table(taught, "differences.csv")} == {"exploratory"}
