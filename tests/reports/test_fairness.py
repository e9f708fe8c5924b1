"""A report flatters no arm: by seeds that are lost, other tokens, or a claim made afterwards."""

import pytest

from ssjax._src.reports.report import write_report
from tests.reports.invented_sweeps import plain_run, plain_runs
from tests.reports.test_report import report, rows

pytestmark = pytest.mark.usefixtures("no_figures")
BASELINE = plain_runs("kl", [5.0, 5.1, 5.3, 5.2])


def diverge(folder, arm, seed):
    (folder / f"results/arm{arm}").mkdir(parents=True)
    (folder / f"results/arm{arm}/seed{seed}.failed.txt").write_text("training diverged: nan")


@pytest.mark.parametrize("how", ["diverged", "infinite"])
def test_a_lost_seed_counts_against_its_arm_in_the_same_cell(tmp_path, how):
    runs = plain_runs("kl", [1, 2, 1.5] + [None] * (how == "infinite"))
    if how == "diverged":
        diverge(tmp_path, 1, 3)
    assert "1 of 4 failed; 1.500 ± 0.500" in report(tmp_path, {"a": BASELINE, "b": runs}, seeds=4)
    assert "1 of 4 failed; 1.500" in (tmp_path / "report.tex").read_text()
    assert [bool(row["kl_mean"]) for row in rows(tmp_path / "report.csv")] == [True, False]
    (row,) = rows(tmp_path / "differences.csv")
    assert float(row["high"]) < 0  # The seeds that are left would have won.
    assert (row["result"], row["judgement"]) == ("no verdict: it failed in 1 seed", "")


@pytest.mark.parametrize(
    ("loser", "values", "judgement"), [(1, [9, 9.2, 9], "worse"), (0, [9, 9.2, 9, 9], "")]
)
def test_only_the_defeat_of_a_side_that_lost_seeds_is_clear(tmp_path, loser, values, judgement):
    diverge(tmp_path, loser, 3)
    report(tmp_path, {"a": BASELINE[: 3 + loser], "b": plain_runs("kl", values)}, seeds=4)
    assert rows(tmp_path / "differences.csv")[0]["judgement"] == judgement


def test_a_measure_that_ranks_nothing_is_averaged_where_it_is_defined(tmp_path):
    runs = {"a": plain_runs("diversity", [1, None, 3]), "b": plain_runs("diversity", [None] * 3)}
    report(tmp_path, runs)
    text = (tmp_path / "report.md").read_text("utf-8")
    assert "| a | 2.000 ± 1.414 (n=2) |\n| b | n/a |" in text


def of_text(seed, value, **depends_on):
    numbers = dict.fromkeys(("nll", "perplexity", "bits_per_byte"), value + seed**2 / 10)
    return plain_run(seed, **numbers, depends_on=depends_on)


@pytest.mark.parametrize(
    ("other", "paired"), [({"vocabulary": "w"}, ["bits_per_byte"]), ({"references": 8}, [])]
)
def test_arms_are_paired_only_on_measures_that_they_share(tmp_path, other, paired):
    runs = {
        "a": [of_text(seed, 1, vocabulary="v") for seed in range(3)],
        "b": [of_text(seed, 2, **{"vocabulary": "v"} | other) for seed in range(3)],
    }
    terminal = report(tmp_path, runs)
    assert [row["measure"] for row in rows(tmp_path / "differences.csv")] == paired
    assert ("arm perplexity" in terminal) == ("vocabulary" not in other)
    assert "Not comparable between all arms" in (tmp_path / "report.md").read_text("utf-8")


def test_arms_that_were_scored_on_other_items_are_paired_on_nothing(tmp_path):
    def runs(values, **scores):
        scores |= {"cider": sum(values) / len(values), "recovery_kl_by_distance": {"mixed": [1]}}
        audit = {"audit": {"contradictory": 0.1}}
        return [plain_run(seed, items={"cider": values}, **scores) | audit for seed in range(3)]

    fewer = runs([1, 5], left_out=1200, depends_on={"items": "ab12"})
    terminal = report(tmp_path, {"a": runs([1, 2, 3]), "b": fewer})
    assert rows(tmp_path / "differences.csv") == []
    assert "Left out for b, since they were scored on different items: CIDEr." in terminal
    printed = write_report(str(tmp_path))
    assert printed.count("Warning for b: the scores leave out 1,200 of the split's rows") == 1
    assert [bool(row["warnings"]) for row in rows(tmp_path / "report.csv")] == [False, True]


@pytest.mark.parametrize(
    ("baseline", "arm", "role"),
    [
        ("b:kl", "b:kl", "primary"),
        ("", "b:kl", "primary"),
        ("", "", "exploratory"),
        ("b:nll", "b:nll", "exploratory"),
    ],
)
def test_a_comparison_is_primary_if_it_was_named_before_its_results(tmp_path, baseline, arm, role):
    def runs(named):
        return [run | {"format": 2, "primary": {"test": named, "val": "b:kl"}} for run in BASELINE]

    primary = {"method": "b", "measure": "kl"}
    report(tmp_path, {"a": runs(baseline), "b": runs(arm)}, primary=primary)
    assert rows(tmp_path / "differences.csv")[0]["role"] == role
    assert ("named in advance" in (tmp_path / "report.html").read_text("utf-8")) == (
        role == "primary"
    )


def test_the_main_table_has_what_selects_and_how_many_outputs_were_cut(tmp_path):
    runs = {"a": [plain_run(0, chrf=1, exact_match=0.5, wer=1, cut_outputs=0.25)]}
    assert "seeds chrF cut outputs exact match a" in report(tmp_path, runs, select="exact_match")
