"""Which checkpoint is the best, when a run is extended, cut short or damaged."""

import json
import shutil
import zlib

import pytest

from ssjax._src.runs.checkpoints import Damaged
from ssjax._src.runs.folder import RunFolder
from ssjax._src.training import trainer
from tests.commands import logged, ssjax, train

# Step 7 is the best of all, but only a run that ends there validates it.
NLL = {4: 3.0, 7: 1.0, 8: 4.0, 12: 3.5}


def train_to(workdir, steps, validating, **fields):
    """`validating` lists the steps that this command must validate."""
    left = list(validating)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trainer, "validate", lambda *_: {"nll": NLL[left.pop(0)]})
        cadence = {"train__eval_every": 4, "train__log_every": 2, "train__checkpoint_every": 4}
        result = train(workdir, train__steps=steps, **cadence | fields)
    assert not left, result.err
    return result


def as_in_the_first_release(workdir):
    for file in workdir.glob("checkpoints/*/progress/metadata"):
        record = {key: json.loads(file.read_text())[key] for key in ("progress", "checksums")}
        first = ("step", "kept", "choices", "seconds", "best_step", "best_score")
        record["progress"] = {name: record["progress"][name] for name in first}
        seal = zlib.crc32(json.dumps(record, sort_keys=True).encode())
        file.write_text(json.dumps(record | {"checksum": seal}))


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    root = tmp_path_factory.mktemp("unbroken")
    assert train_to(root / "12", 12, [4, 8, 12]).json["best_step"] == 4
    assert train_to(root / "7", 7, [4, 7]).json["best_step"] == 7
    return root


@pytest.fixture
def workdir(tmp_path, unbroken):
    return shutil.copytree(unbroken / "12", tmp_path / "run")


@pytest.mark.parametrize("released", [False, True])
def test_an_extended_run_has_the_best_and_the_log_of_an_unbroken_one(tmp_path, unbroken, released):
    if released:
        shutil.copytree(unbroken / "7", tmp_path, dirs_exist_ok=True)
        as_in_the_first_release(tmp_path)
    else:
        assert train_to(tmp_path, 7, [4, 7], train__checkpoint_every=3).json["best_step"] == 7
    assert train_to(tmp_path, 12, [8, 12]).json["best_step"] == 4
    assert RunFolder(tmp_path).checkpoints.steps() == [4, 8, 12]
    assert logged(tmp_path) == logged(unbroken / "12")


def test_a_run_that_is_ended_at_a_step_saved_on_the_way_validates_that_step(tmp_path, unbroken):
    train_to(tmp_path, 8, [4, 8], train__checkpoint_every=7)
    shutil.rmtree(tmp_path / "checkpoints/8")
    assert train_to(tmp_path, 7, [7]).json == {"step": 7, "resumed_from": 7, "best_step": 7}
    assert train_to(tmp_path, 7, []).json["best_step"] == 7
    assert logged(tmp_path) == logged(unbroken / "7")


def test_a_damaged_newest_step_does_not_hide_an_intact_best(workdir):
    (workdir / "checkpoints/12/progress/metadata").write_text("")
    assert ssjax("evaluate", f"--workdir={workdir}").json["step"] == 4
    every = ssjax("evaluate", f"--workdir={workdir}", "--step=all")
    assert (every.status, len(every.out.splitlines())) == (2, 2)
    # With no log, nothing says that step 12 was not the best.
    (workdir / "metrics.jsonl").unlink()
    with pytest.raises(Damaged, match="step 12"):
        RunFolder(workdir).find_step("best")


def test_an_earlier_step_never_stands_in_for_a_newest_best_that_is_gone(tmp_path, unbroken):
    workdir = shutil.copytree(unbroken / "7", tmp_path / "run")
    shutil.rmtree(workdir / "checkpoints/7")
    result = ssjax("evaluate", f"--workdir={workdir}")
    assert result.status == 2
    assert "of step 7, is gone. To train it again, run the command" in result.err
    assert train_to(workdir, 7, [7]).json == {"step": 7, "resumed_from": 4, "best_step": 7}


@pytest.mark.parametrize("lost", ["4", "4/parameters/d"])
def test_a_lost_best_is_not_replaced_by_another_and_the_advice_brings_it_back(
    workdir, unbroken, lost
):
    shutil.rmtree(workdir / "checkpoints" / lost)
    for result in (ssjax("evaluate", f"--workdir={workdir}"), train_to(workdir, 12, [])):
        assert (result.status, result.out) == (2, "")
        assert f"move {workdir / 'checkpoints'} away and run the command" in result.err
    (workdir / "checkpoints").rename(workdir / "away")
    assert train_to(workdir, 12, [4, 8, 12]).json["best_step"] == 4
    assert logged(workdir) == logged(unbroken / "12")


FALLING = {
    "method__feed": "coin_flip",
    "method__schedule__kind": "linear",
    "method__schedule__begin": 4,
    "method__schedule__end": 5,
}


def test_a_checkpoint_from_before_epsilon_fell_is_not_the_best(tmp_path):
    """Step 4 has the best NLL, and was all teacher forcing. Step 8 had ε fall in its last three."""
    assert train_to(tmp_path, 12, [4, 8, 12], train__patience=1, **FALLING).json["best_step"] == 12
    (tmp_path / "checkpoints/12/progress/metadata").write_text("")
    assert RunFolder(tmp_path).find_step("best") == 12  # The log alone leads to the same choice.


def test_patience_waits_for_epsilon_to_fall(tmp_path):
    late = FALLING | {"method__schedule__begin": 8, "method__schedule__end": 9}
    assert train_to(tmp_path, 12, [4, 8, 12], train__patience=1, **late).json["step"] == 12
