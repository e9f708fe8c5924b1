"""Reports lead with recovery KL where every result has it."""

import csv

import pytest
from etils import epath

from ssjax._src.reports import figures
from ssjax._src.reports.quantities import DAMAGE
from ssjax._src.reports.report import write_report
from ssjax._src.reports.results import read_sweep
from tests.reports.invented_sweeps import plain_run, write_sweep

pytestmark = pytest.mark.usefixtures("no_figures")


def older(seed):
    return plain_run(seed, kl=0.1, recovery=0.5 + seed / 10)


def newer(seed, value, slips=40):
    run = older(seed)
    by_distance = {kind: [value + i, 0.5, 0.25] for i, kind in enumerate(DAMAGE)}
    run["scores"] |= {
        "recovery_kl": value,
        "recovery_kl_by_distance": by_distance | ({} if slips else {"own": [None] * 3}),
        "recovery_kl_counts": {"own": [slips] * 3, "own_hot": [900, 800, 700]},
    }
    return run | {"measures": {"recovery_kl": {"label": "recovery KL", "better": "lower"}}}


def users(seed, value):
    """A result from before the built-in measure, with a user's under two of its keys."""
    run = older(seed)
    run["scores"] |= {"recovery_kl": value, "recovery_kl_counts": "any shape"}
    run["scores"]["depends_on"] = {"measures": {"recovery_kl": "MINE@0123"}}
    return run | {"measures": {"recovery_kl": {"label": "my measure", "better": "higher"}}}


def reported(folder, runs):
    printed = write_report(str(write_sweep(folder, runs, seeds=2)))
    panel = figures.trade(read_sweep(epath.Path(folder))).panels[0]
    return printed.splitlines()[1], panel


def rows(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


def test_recovery_kl_is_the_headline_in_every_format(tmp_path):
    arms = {"a": [newer(0, 8.0), newer(1, 7.0)], "b": [newer(s, 1.0, slips=0) for s in (0, 1)]}
    header, panel = reported(tmp_path, arms)
    assert header.split() == ["arm", "KL", "recovery", "KL"]
    assert (panel.x_label[:11], panel.series["a"].x[0]) == ("recovery KL", 7.5)
    assert "& recovery KL" in (tmp_path / "report.tex").read_text()
    a, b = rows(tmp_path / "report.csv")
    assert [a[f"{key}_mean"] for key in ("recovery", "recovery_kl_mixed_1")] == ["0.55", "11.5"]
    assert (b["recovery_kl_own_1_mean"], float(b["own_slips_mean"])) == ("", 0)
    differences = {row["measure"]: row["difference"] for row in rows(tmp_path / "differences.csv")}
    assert differences["recovery_kl"] == differences["recovery_kl_mixed_1"] == "-6.5"
    assert (tmp_path / "report.md").read_text().count("compared on different prefixes") == 1
    assert (tmp_path / "figures/recovery_kl.pdf").exists()


def test_recovery_stays_the_headline_while_a_result_lacks_recovery_kl(tmp_path):
    header, panel = reported(tmp_path, {"a": [older(0), older(1)], "b": [newer(0, 1.0)]})
    assert header.split() == ["arm", "seeds", "KL", "recovery"]
    assert (panel.x_label[:10], len(panel.series)) == ("recovery (", 2)


def test_a_user_s_measure_with_that_key_is_reported_as_the_user_s(tmp_path):
    header, panel = reported(tmp_path / "alone", {"a": [users(0, 3.0), users(1, 5.0)]})
    assert header.split() == ["arm", "seeds", "KL", "recovery", "my", "measure"]
    assert panel.x_label.startswith("recovery (")
    assert rows(tmp_path / "alone/report.csv")[0]["recovery_kl_mean"] == "4.0"
    reported(tmp_path / "both", {"a": [users(0, 3.0)], "b": [newer(0, 1.0)]})
    found = [(r["recovery_kl"], r["scores.recovery_kl"]) for r in rows(tmp_path / "both/runs.csv")]
    assert found == [("", "3.0"), ("1.0", "")]
