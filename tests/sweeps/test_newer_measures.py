"""A sweep that is run again over results from before a measure."""

import shutil

import pytest

from tests.compatibility.test_work_in_progress import (
    SWEEP,
    assert_table,
    rows,
    run_again,
    training_files,
    unpack,
)


@pytest.mark.usefixtures("no_figures", "optimised")
@pytest.mark.slow
def test_results_gain_recovery_kl_where_that_needs_no_training(tmp_path):
    sweep = unpack("sweep", tmp_path)
    for run in sweep.glob("runs/*/seed1"):
        shutil.rmtree(run)
    before = training_files(sweep)
    printed = run_again(sweep).out
    assert training_files(sweep) == before
    assert_table(sweep, SWEEP["table"])
    lacking = [(r["arm"], r["seed"]) for r in rows(sweep / "runs.csv") if not r["recovery_kl"]]
    assert lacking == [(arm, "1") for arm in SWEEP["table"]]
    assert "recovery KL" not in printed
    written = {path: path.stat().st_mtime_ns for path in sweep.glob("results/*/*")}
    run_again(sweep)
    assert written == {path: path.stat().st_mtime_ns for path in written}
