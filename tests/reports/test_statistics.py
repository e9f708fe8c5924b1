import functools

import numpy as np
import pytest
import sacrebleu
from scipy import stats

from ssjax._src.measures import table
from ssjax._src.reports import statistics


def simulate(truth, seeds, seed_sd, item_sd, residual_sd, *, trials, items=40):
    """Studies in which seeds and items are both drawn afresh."""
    rng = np.random.default_rng(0)
    for _ in range(trials):
        by_item = (
            truth
            + rng.normal(0, seed_sd, (seeds, 1))
            + rng.normal(0, item_sd, (1, items))
            + rng.normal(0, residual_sd, (seeds, items))
        )
        yield statistics.paired_difference(by_item.mean(axis=1), by_item)


def test_without_items_the_interval_is_the_paired_t_tests():
    ours, theirs = np.array([0.61, 0.66, 0.62, 0.7]), np.array([0.6, 0.62, 0.63, 0.64])
    found = statistics.paired_difference(ours - theirs)
    expected = stats.ttest_rel(ours, theirs).confidence_interval(0.95)
    assert (found.mean - found.margin, found.mean + found.margin) == pytest.approx(expected)


def test_with_one_seed_the_interval_is_the_t_tests_over_items():
    by_item = np.random.default_rng(0).normal(size=(1, 30))
    found = statistics.paired_difference(by_item.mean(axis=1), by_item)
    expected = stats.ttest_1samp(by_item[0], 0).confidence_interval(0.95)
    assert (found.mean - found.margin, found.mean + found.margin) == pytest.approx(expected)
    assert found.detectable is None


@pytest.mark.parametrize(
    ("seeds", "seed_sd", "item_sd", "residual_sd"),
    [(3, 1, 0, 1), (3, 0, 1, 0.1), (3, 0.3, 1, 1), (2, 0.5, 1, 1), (5, 0.1, 1, 1)],
)
def test_the_interval_covers_the_truth_95_times_in_100(seeds, seed_sd, item_sd, residual_sd):
    studies = simulate(0.2, seeds, seed_sd, item_sd, residual_sd, trials=4000)
    coverage = np.mean([abs(study.mean - 0.2) <= study.margin for study in studies])
    # The simulation's standard error is 0.0035. The interval may be cautious, but not useless.
    assert 0.94 <= coverage <= 0.985


@pytest.mark.parametrize(
    ("skewed", "documented"), [((1, 200), 0.95), ((1, 40), 0.93), ((3, 1), 0.89)]
)
def test_skewed_items_or_seeds_give_the_documented_coverage(skewed, documented):
    rng = np.random.default_rng(0)
    noise = rng.normal(0, 0.1, (4000, 3, max(40, skewed[1])))
    by_item = noise + rng.exponential(size=(4000, *skewed)) - 1
    studies = [statistics.paired_difference(study.mean(axis=1), study) for study in by_item]
    coverage = np.mean([abs(study.mean) <= study.margin for study in studies])
    assert coverage == pytest.approx(documented, abs=0.015)


def test_items_add_nothing_where_their_effects_cancel_between_seeds():
    by_item = np.array([[1.0, -1, 1, -1], [-1, 1, -1, 1]]) + np.array([[0.1], [0.3]])
    found = statistics.paired_difference(by_item.mean(axis=1), by_item)
    assert found.margin == pytest.approx(stats.t.ppf(0.975, 1) * 0.1)


@pytest.mark.parametrize("seeds", [2, 3, 10])
def test_the_detectable_effect_has_80_percent_power_under_the_noncentral_t(seeds):
    by_seed = np.random.default_rng(0).normal(size=seeds)
    shift = statistics.paired_difference(by_seed).detectable / stats.sem(by_seed)
    critical = stats.t.ppf(0.975, seeds - 1)
    power = stats.nct.sf(critical, seeds - 1, shift) + stats.nct.sf(critical, seeds - 1, -shift)
    assert power == pytest.approx(0.8, abs=0.002)


def test_an_effect_of_the_detectable_size_is_found_about_80_times_in_100():
    design = (5, 0.3, 1, 1)
    effect = np.mean([study.detectable for study in simulate(0, *design, trials=200)])
    found = [study.mean > study.margin for study in simulate(effect, *design, trials=600)]
    assert np.mean(found) == pytest.approx(0.8, abs=0.06)


def test_equal_differences_give_no_interval():
    assert statistics.paired_difference(np.array([1 - 0.98, 0.98 - 0.96])).margin is None


@pytest.mark.parametrize("lengths", [(90, 100), (110, 100)])
@pytest.mark.parametrize("order", [1, 4])
def test_bleu_from_counts_equals_sacrebleus(lengths, order):
    matches, totals = [70, 41, 20, 9], [90, 80, 70, 60]
    expected = sacrebleu.BLEU.compute_bleu(matches, totals, *lengths, max_ngram_order=order)
    counts = np.array([*lengths, *np.column_stack([matches, totals]).ravel()], float)
    assert table.bleu(counts, order=order) == pytest.approx(expected.score / 100)


def test_the_jackknife_of_bleu_has_the_bootstraps_standard_error():
    rng = np.random.default_rng(0)
    length, skill = rng.integers(6, 15, 300), rng.uniform(0.3, 0.9, 300)
    columns = [length, length + rng.integers(0, 3, 300)]
    for n in range(4):
        columns += [rng.binomial(length - n, skill ** (n + 1)), length - n]
    counts, bleu4 = np.column_stack(columns), functools.partial(table.bleu, order=4)
    resampled = bleu4(counts[rng.integers(300, size=(2000, 300))].sum(axis=1))
    found = stats.sem(statistics.pseudo_values(counts, bleu4))
    assert found == pytest.approx(resampled.std(), rel=0.05)


def test_an_interval_over_groups_covers_the_truth_where_one_over_their_items_does_not():
    """60 conversations of 1 to 9 turns, which share nine tenths of their variance."""
    rng, covered = np.random.default_rng(0), []
    for _ in range(2000):
        groups = rng.permutation(np.repeat(np.arange(60), rng.integers(1, 10, 60)))
        values = rng.normal(0, 3, 60)[groups] + rng.normal(size=len(groups))
        counts, mean = np.column_stack([values, np.ones(len(values))]), values.mean(keepdims=True)
        parts = (statistics.pseudo_values(counts, table.ratio, x) for x in (groups, None))
        margins = [statistics.paired_difference(mean, x[None]).margin for x in parts]
        covered.append(abs(mean) <= margins)
    by_group, by_item = np.mean(covered, 0)
    assert by_group == pytest.approx(0.95, abs=0.015)  # Its standard error is 0.005.
    assert by_item < 0.7
