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
def test_results_gain_recovery_kl_where_that_needs_no_training(tmp_path):
    sweep = unpack("sweep", tmp_path)
    shutil.rmtree(sweep / "runs/scheduled_sampling/seed1")
    before = training_files(sweep)
    printed = run_again(sweep).out
    assert training_files(sweep) == before
    assert_table(sweep, SWEEP["table"])
    lacking = [(r["arm"], r["seed"]) for r in rows(sweep / "runs.csv") if not r["recovery_kl"]]
    assert lacking == [("scheduled_sampling", "1")]
    assert "recovery KL" not in printed
    written = {path: path.stat().st_mtime_ns for path in sweep.glob("results/*/*")}
    run_again(sweep)
    assert written == {path: path.stat().st_mtime_ns for path in written}
