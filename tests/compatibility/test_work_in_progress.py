"""Goes on with a sweep and a killed run of format 1, in another place than where they were written.

Never regenerate the archives. `expected_of_archives.json` has their flags, and what the version
that wrote them gave for fresh, unbroken work.
"""

import csv
import json
import pathlib
import tarfile

import pytest

from ssjax._src.sweeps import execution
from tests.commands import ssjax

FOLDER = pathlib.Path(__file__).parent / "format1"
EXPECTED = json.loads((FOLDER / "expected_of_archives.json").read_text())
SWEEP, KILLED = EXPECTED["sweep"], EXPECTED["killed"]
# Its config enumerates every walk.
pytestmark = pytest.mark.usefixtures("no_figures", "optimised")


def unpack(name, tmp_path):
    with tarfile.open(FOLDER / f"{name}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / name


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    """That its results gain the newer measures is for `test_newer_measures.py` to show."""
    monkeypatch.setattr(execution, "_complete", lambda job: None)
    return unpack("sweep", tmp_path)


def succeed(*arguments):
    finished = ssjax(*arguments)
    assert finished.status == 0, finished.err
    return finished


def run_again(sweep, *more):
    return succeed("sweep", f"--workdir={sweep}", *SWEEP["flags"], *more)


def rows(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


def assert_table(sweep, expected):
    table = {row["arm"]: row for row in rows(sweep / "report.csv")}
    for arm, cells in expected.items():
        assert {key: float(table[arm][key]) for key in cells} == pytest.approx(cells, abs=1e-3)


def training_files(sweep):
    """Training again would give the same bytes, so each file's time of writing counts too."""
    paths = [*sweep.glob("runs/*/*/checkpoints/**/*"), *sweep.glob("runs/*/*/metrics.jsonl")]
    assert paths
    return {p: (p.stat().st_mtime_ns, p.read_bytes()) for p in paths if p.is_file()}


def test_a_sweep_of_format_1_is_reported_as_it_was(sweep):
    for name in ("report.csv", "differences.csv"):
        (sweep / name).unlink()
    printed = succeed("report", f"--workdir={sweep}").out
    assert_table(sweep, SWEEP["table"])
    found = {f"{row['arm']} {row['measure']}": row for row in rows(sweep / "differences.csv")}
    for name, expected in SWEEP["differences"].items():
        interval = [float(found[name][key]) for key in ("difference", "low", "high")]
        assert interval == pytest.approx(expected, abs=1e-6)
    for cells in SWEEP["table"].values():
        assert f"{cells['kl_mean']:.3f} ± {cells['kl_sd']:.3f}" in printed


def test_a_sweep_of_format_1_reopens_with_nothing_retrained(sweep):
    before = training_files(sweep)
    (sweep / "report.csv").unlink()
    run_again(sweep)
    assert training_files(sweep) == before
    assert_table(sweep, SWEEP["table"])


@pytest.mark.parametrize("arm", SWEEP["audits"])
def test_a_run_in_a_sweep_of_format_1_is_audited_as_it_was(sweep, arm):
    # Format 1 names a teacher by its absolute path, so the copy is made to look as if written here.
    manifest = sweep / "runs" / arm / "seed1" / "run.json"
    manifest.write_text(manifest.read_text().replace("/tmp/example/sweep", str(sweep)))
    audit, expected = ssjax("audit", f"--workdir={manifest.parent}").json, SWEEP["audits"][arm]
    assert {key: audit[key] for key in expected} == pytest.approx(expected, abs=1e-4)


@pytest.mark.slow
def test_a_sweep_of_format_1_takes_another_seed(sweep):
    before = training_files(sweep)
    run_again(sweep, "--seeds=3")
    assert before.items() <= training_files(sweep).items()
    assert_table(sweep, SWEEP["with_3_seeds"])


def test_a_sweep_of_format_1_takes_more_steps(sweep):
    run_again(sweep, "--config.train.steps=6", "--methods=teacher_forcing,scheduled_sampling")
    assert_table(sweep, SWEEP["with_6_steps"])


def test_a_killed_run_of_format_1_ends_with_the_log_of_an_unbroken_one(tmp_path):
    workdir = unpack("killed", tmp_path)

    def log():
        return [json.loads(line) for line in (workdir / "metrics.jsonl").read_text().splitlines()]

    assert log()[-1]["step"] == 7
    result = ssjax("train", f"--workdir={workdir}", *KILLED["flags"]).json
    assert (result["resumed_from"], result["step"], result["best_step"]) == (4, 12, 12)
    for line, expected in zip(log(), KILLED["log"], strict=True):
        assert {key: line[key] for key in expected} == pytest.approx(expected, abs=1e-4)
