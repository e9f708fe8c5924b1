"""Opens what the last release of format 1 wrote. Never regenerate `format1_later/`.

It has two datasets, a half-done LoRA run, a half-done run with a user's files, an export of each,
and a sweep with a shared start whose targets were cut. Its `expected.json` has what that release
gave for unbroken work.
"""

import json
import pathlib
import shutil
import tarfile

import pytest

from tests.commands import ssjax, updates
from tests.compatibility.test_work_in_progress import assert_table, rows, succeed, training_files

pytestmark = pytest.mark.usefixtures("no_figures")
FOLDER = pathlib.Path(__file__).parent / "format1_later"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
SWEEP = EXPECTED["sweep"]
# That release stopped outputs where it cut training targets.
OLD_LIMIT = "--config.eval.max_length=21"


@pytest.fixture(autouse=True)
def example(tmp_path, monkeypatch):
    with tarfile.open(FOLDER / "example.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path / "example")
    monkeypatch.syspath_prepend(tmp_path / "example")


@pytest.mark.parametrize(
    ("name", "moved"),
    [("lora", ["--data=short", "--base=./base"]), ("own_files", ["--data=pairs", "--trust_code"])],
)
def test_a_half_done_run_scores_as_it_did_and_ends_as_an_unbroken_one(name, moved):
    expected = EXPECTED["runs"][name]
    scores = ssjax("evaluate", f"--workdir={name}", *moved).json
    assert set(expected["keys"]) <= scores.keys()
    assert scores["nll"] == pytest.approx(expected["nll"], abs=1e-4)
    for resumed_from in (2, 4):
        result = ssjax("train", f"--workdir={name}", *expected["flags"]).json
        assert (result["resumed_from"], result["step"]) == (resumed_from, 4)
    assert updates(name)[-1]["loss"] == pytest.approx(expected["loss_4"], abs=1e-4)


def test_an_option_that_was_not_recorded_cannot_be_set_afterwards():
    flags = [*EXPECTED["runs"]["own_files"]["flags"], "--config.method.options.epsilon=0"]
    assert "epsilon was None and is now 0" in ssjax("train", "--workdir=own_files", *flags).err


def test_an_export_is_a_base_with_the_same_likelihood_and_can_be_written_again():
    succeed("train", "--workdir=untuned", *EXPECTED["export"]["flags"])
    nll = ssjax("evaluate", "--workdir=untuned").json["nll"]
    assert nll == pytest.approx(EXPECTED["export"]["nll"], abs=1e-4)
    succeed("export", "--workdir=own_files", "--trust_code", "--out=exported_own")


def test_a_sweep_is_reported_as_it_was_and_scored_again_with_outputs_that_are_not_cut():
    sweep = pathlib.Path("sweep")
    before = training_files(sweep)
    (sweep / "report.csv").unlink()
    assert "(primary)" in succeed("report", "--workdir=sweep").out
    assert_table(sweep, SWEEP["table"])
    again = succeed("sweep", "--workdir=sweep", *SWEEP["flags"])
    assert "eval.max_length was 21 and is now 25" in again.err
    assert "(primary)" in again.out
    assert training_files(sweep) == before
    nll = {row["arm"]: float(row["nll_mean"]) for row in rows(sweep / "report.csv")}
    assert nll == pytest.approx({arm: x["nll_mean"] for arm, x in SWEEP["table"].items()}, abs=1e-4)


@pytest.mark.parametrize("deleted", [(), ("runs", "starts")], ids=["whole", "results only"])
@pytest.mark.slow
def test_runs_that_join_a_sweep_cut_their_targets_as_its_first_ones_did(deleted):
    for name in deleted:
        shutil.rmtree(f"sweep/{name}")
    more = [*SWEEP["flags"], OLD_LIMIT, "--seeds=2", "--config.train.steps=4"]
    succeed("sweep", "--workdir=sweep", *more)
    assert_table(pathlib.Path("sweep"), SWEEP["with_2_seeds_and_4_steps"])
