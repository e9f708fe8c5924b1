import numpy as np
import pytest
from etils import epath
from scipy import stats

from ssjax._src.reports.comparisons import compare
from ssjax._src.reports.results import read_sweep
from tests.reports.invented_sweeps import plain_run, plain_runs, write_sweep


def compared(folder, runs, **options):
    return compare(read_sweep(epath.Path(write_sweep(folder, runs, **options))))


def runs_of_items(key, values):
    """Three seeds that agree on every item, so that only the items vary."""
    items, score = {
        "cider": ({"cider": values}, np.mean(values)),
        "nll": ({"nll_sum": [4 * v for v in values], "nll_tokens": [4] * 4}, np.mean(values)),
        "bleu1": (
            {"bleu_statistics": [[10, 10, 10 * v, 10, 0, 9, 0, 8, 0, 7] for v in values]},
            np.mean(values),
        ),
    }[key]
    return [plain_run(seed, items=items, **{key: score}) for seed in range(3)]


def test_pairs_are_the_seeds_where_both_arms_have_a_value(tmp_path):
    ours = [plain_run(seed, kl=kl) for seed, kl in {1: 21, 2: 33, 3: 99, 4: None}.items()]
    theirs = [plain_run(seed, kl=kl) for seed, kl in {0: 10, 1: 20, 2: 30, 4: 50}.items()]
    (found,) = compared(tmp_path, {"base": theirs, "other": ours}, seeds=5)
    assert (found.seeds, found.difference.mean, found.covers) == ([1, 2], 2, "seeds only")


@pytest.mark.parametrize(
    ("values", "verdict"),
    [
        ([11.0, 21.1, 30.9], "higher"),
        ([9.0, 19.1, 28.9], "lower"),
        ([11, 19, 32], "no clear difference"),
        ([10, 20, 30], "no clear difference"),
        ([11, 21, 31], "no verdict: no spread"),
        ([99], "no verdict: one seed"),
    ],
)
def test_the_verdict_follows_the_interval(tmp_path, values, verdict):
    runs = {"base": plain_runs("cider", [10, 20, 30]), "other": plain_runs("cider", values)}
    assert compared(tmp_path, runs)[0].verdict == verdict


@pytest.mark.parametrize("key", ["cider", "nll", "bleu1"])
def test_where_seeds_agree_the_interval_is_the_paired_t_tests_over_items(tmp_path, key):
    ours, theirs = [0.2, 0.9, 0.5, 0.7], [0.1, 0.6, 0.6, 0.3]
    runs = {"base": runs_of_items(key, theirs), "other": runs_of_items(key, ours)}
    (found,) = compared(tmp_path, runs)
    assert found.interval == pytest.approx(stats.ttest_rel(ours, theirs).confidence_interval())
    assert found.covers == "seeds and items"


def test_turns_of_one_conversation_count_as_one_item(tmp_path):
    ours, theirs = np.random.default_rng(0).normal(size=(2, 5, 3))
    groups = {"groups": np.repeat([7, 2, 9, 4, 0], 3).tolist()}
    runs = {
        name: [run | groups for run in runs_of_items("cider", side.ravel().tolist())]
        for name, side in (("base", theirs), ("other", ours))
    }
    (found,) = compared(tmp_path, runs)
    expected = stats.ttest_rel(ours.mean(1), theirs.mean(1)).confidence_interval()
    assert (found.interval, found.difference.items) == (pytest.approx(expected), 5)


def test_one_seed_gets_no_verdict_however_clear_its_items_are(tmp_path):
    base, other = runs_of_items("cider", [1, 2, 3]), runs_of_items("cider", [9, 10.1, 11])
    (found,) = compared(tmp_path, {"base": base, "other": other[:1]})
    assert found.interval[0] > 0
    assert (found.covers, found.verdict) == ("items only", "no verdict: one seed")


@pytest.mark.parametrize("values", [None, [2, None, 4], [2, 4], [20, 30, 40]])
def test_items_that_are_absent_unpaired_or_at_odds_with_the_score_are_not_used(tmp_path, values):
    other = [*runs_of_items("cider", [1, 5, 9])[:2], plain_run(2, cider=3, items={"cider": values})]
    (found,) = compared(tmp_path, {"base": runs_of_items("cider", [1, 2, 3]), "other": other})
    assert found.covers == "seeds only"


@pytest.mark.parametrize(
    ("names", "primary"),
    [(["coin", "mix"], ["coin"]), (["coin a=1", "mix"], ["coin a=1"]), (["coin 1", "coin 2"], [])],
)
def test_at_most_one_comparison_is_primary_and_the_rest_are_exploratory(tmp_path, names, primary):
    runs = {name: [plain_run(0, cider=1, nll=1)] for name in ["base", *names]}
    found = compared(tmp_path, runs, primary={"method": "coin", "measure": "cider"})
    chosen = [(c.arm.name, c.measure.key, c.role) for c in found if c.role != "exploratory"]
    assert chosen == [(name, "cider", "primary") for name in primary]
