"""Paired differences: their interval over seeds and test items, and what they show.

Every seed is scored on the same items, so the two are crossed random effects. With S seeds and N
items, the variance of the mean difference is

    (seed variance / S + residual variance / SN) + item variance / N.

The spread of the S per-seed differences estimates the bracket, with S - 1 degrees of freedom, and
a two-way analysis of variance estimates the rest. Each part gets its own t quantile, as in
Banerjee's interval for unequal variances: half-width² = t²(S - 1)·v_seeds + t²(N - 1)·v_items.
So the interval is never narrower than the paired t-test's over seeds.

Turns of one conversation are not independent, so a conversation enters as one item.
"""

import dataclasses
import functools
import logging
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import optimize, special

from ssjax._src.measures.table import DESCRIPTIONS, Formula, Pooling
from ssjax._src.reports.quantities import Quantity, Result, lookup
from ssjax._src.reports.results import ArmResults, SweepResults
from ssjax._src.runs import identity

LEVEL, POWER = 0.95, 0.8
UNCLEAR = "no clear difference"


def _quantile(count: int) -> float:
    return float(special.stdtrit(count - 1, (1 + LEVEL) / 2)) if count > 1 else 0.0


@dataclasses.dataclass(frozen=True)
class PairedDifference:
    """A mean difference, and the two parts of its variance. `items` is 0 where none were used."""

    mean: float
    seeds: int
    items: int
    seed_variance: float
    item_variance: float

    @property
    def _error(self) -> float:
        return (self.seed_variance + self.item_variance) ** 0.5

    def _margin_at(self, seed_variance: float | np.ndarray) -> np.ndarray:
        of_items = _quantile(self.items) ** 2 * self.item_variance
        return np.sqrt(_quantile(self.seeds) ** 2 * seed_variance + of_items)

    @property
    def margin(self) -> float | None:
        """Half the interval's width. With one seed it covers items only.

        None where nothing varies: a width of zero would claim a certainty that a few equal values
        do not give.
        """
        if self._error <= 1e-6 * abs(self.mean) + 1e-12:
            return None
        return float(self._margin_at(self.seed_variance))

    @property
    def interval(self) -> tuple[float, float] | None:
        return None if self.margin is None else (self.mean - self.margin, self.mean + self.margin)

    @property
    def direction(self) -> str:
        """On which side of zero the interval lies: higher, lower or UNCLEAR. Empty with none."""
        if self.margin is None:
            return ""
        return UNCLEAR if abs(self.mean) <= self.margin else "higher" if self.mean > 0 else "lower"

    @functools.cached_property
    def detectable(self) -> float | None:
        """The true difference at which the interval leaves out zero with probability POWER."""
        if self.seeds == 1 or self.margin is None:
            return None
        # The margin is itself random: average over the chi-squared law of the seeds' variance.
        scales = special.chdtri(self.seeds - 1, (np.arange(200) + 0.5) / 200) / (self.seeds - 1)
        margins = self._margin_at(self.seed_variance * scales) / self._error

        def lacking(shift: float) -> float:
            return POWER - np.mean(special.ndtr(shift - margins) + special.ndtr(-shift - margins))

        return optimize.brentq(lacking, 0, margins.max() + 1) * self._error


def _item_variance(by_item: Float[np.ndarray, "seeds items"]) -> float:
    seeds, items = by_item.shape
    centred = by_item - by_item.mean(axis=1, keepdims=True)
    effects = centred.mean(axis=0)
    variance = effects.var(ddof=1)
    if seeds > 1:
        variance -= np.square(centred - effects).sum() / ((seeds - 1) * (items - 1)) / seeds
    return max(0.0, float(variance) / items)


def paired_difference(
    by_seed: Float[np.ndarray, " seeds"], by_item: Float[np.ndarray, "seeds items"] | None = None
) -> PairedDifference:
    """Sums up per-seed differences and, if given, the same differences item by item."""
    seeds = len(by_seed)
    return PairedDifference(
        mean=float(by_seed.mean()),
        seeds=seeds,
        items=0 if by_item is None else by_item.shape[1],
        seed_variance=float(by_seed.var(ddof=1)) / seeds if seeds > 1 else 0.0,
        item_variance=0.0 if by_item is None else _item_variance(by_item),
    )


def pseudo_values(
    counts: Float[np.ndarray, "items counts"], formula: Formula, groups: Sequence[int] | None = None
) -> np.ndarray:
    """Each item's part in a corpus score, by the jackknife. For a mean, it is the item's value.

    With a group for each item, whole groups are left out in turn, and the parts are theirs.
    """
    if groups is not None:
        _, numbers = np.unique(groups, return_inverse=True)
        counts = np.stack([np.bincount(numbers, column) for column in counts.T], 1)
    total, items = counts.sum(axis=0), len(counts)
    return items * formula(total) - (items - 1) * formula(total - counts)


def item_values(run: Result, measure: Quantity, name: str) -> np.ndarray | None:
    """Each item's or group's part in a score, if the run has that. `name` is for warnings."""
    key, items, groups = measure.score, run.get("items", {}), run.get("groups")
    pooling = DESCRIPTIONS[key].pooling if key in DESCRIPTIONS and not measure.replaces else None
    names, width, formula = pooling or Pooling(())
    if not names:
        rows = [(value, 1) for value in items.get(key, [])]
    elif len(names) == 1:
        rows = items.get(names[0], [])
    else:
        rows = list(zip(*(items.get(name, []) for name in names), strict=False))
    units = range(len(rows)) if groups is None else groups
    is_whole = len(units) == len(rows) and all(len(x) == width and None not in x for x in rows)
    if not is_whole or len(set(units)) < 2:
        return None
    counts = np.array(rows, float)
    with np.errstate(all="ignore"):
        score, values = formula(counts.sum(0)), pseudo_values(counts, formula, groups)
    if not np.isclose(score, measure.values([run])[0], rtol=1e-3, atol=1e-4):
        logging.getLogger("ssjax").warning(
            "%s: the per-item values give %s %.4f, not its score of %.4f; "
            "its interval leaves out test items",
            *(name, measure.key, score, measure.of(run)),
        )
        return None
    return values if np.isfinite(values).all() else None


def difference(
    measure: Quantity, pairs: Collection[Sequence[Result]], names: Sequence[str]
) -> PairedDifference:
    """The first of each seed's pair minus the second. `names` are the sides', for warnings."""
    by_seed = np.subtract(*np.array([measure.values(pair) for pair in pairs], float).T)
    runs = [(run, name) for pair in pairs for run, name in zip(pair, names, strict=True)]
    found = (item_values(run, measure, f"{name}, seed {run['seed']}") for run, name in runs)
    rows = [row for row in found if row is not None]
    if len(rows) < len(runs) or len(set(map(len, rows))) > 1:
        return paired_difference(by_seed)
    return paired_difference(by_seed, np.subtract(rows[0::2], rows[1::2]))


def side_by_side(*arms: ArmResults) -> list[list[Result]]:
    """For each seed that all these arms have, their results."""
    seeds = [seed for seed in arms[0].runs if all(seed in arm.runs for arm in arms)]
    return [[arm.runs[seed] for arm in arms] for seed in seeds]


def time_ratio(arm: ArmResults, baseline: ArmResults) -> float | None:
    """The arm's training time over its baseline's, on the seeds where the two were timed alike.

    Runs that train side by side fill a machine better, so each seems cheaper in a larger group.
    """
    pairs = [
        [run.get("train_seconds") for run in pair]
        for pair in side_by_side(arm, baseline)
        if pair[0].get("timed_with") and pair[0]["timed_with"] == pair[1].get("timed_with")
    ]
    own, theirs = np.array([x for x in pairs if None not in x], float).reshape(-1, 2).sum(0)
    return float(own / theirs) if theirs else None


def unshared(rows: Iterable[Sequence[Result]], measures: Sequence[Quantity]) -> dict[Quantity, str]:
    """Which of these measures the first result of a row cannot share with another, and why."""
    # An audit reads what the exposure gap does.
    keys = {m: "exposure_gap" if m.path[0] == "audit" else m.score for m in measures}
    # A part of a measure can have a value where the measure itself has none.
    asked, causes = dict.fromkeys(filter(None, keys.values())), dict[Quantity, str]()
    for a, b in ((row[0], other) for row in rows for other in row[1:]):
        found = identity.unshared(asked | a["scores"], b["scores"])
        for measure, key in keys.items():
            if key in found and len(measure.values([a, b])) == 2:
                causes.setdefault(measure, found[key])
    return causes


class Comparison(NamedTuple):
    """An arm minus its baseline.

    Attributes:
        verdict: The direction of a clear difference, or why there is none.
        role: "primary" or "exploratory", if the sweep names a primary comparison.
    """

    arm: ArmResults
    measure: Quantity
    difference: PairedDifference
    verdict: str
    role: str

    @property
    def covers(self) -> str:
        if self.difference.margin is None:
            return ""
        if self.difference.seeds == 1:
            return "items only"
        return "seeds and items" if self.difference.items else "seeds only"

    @property
    def judgement(self) -> str:
        """Empty unless the measure ranks models: a lower exposure gap is not a better one."""
        if not self.measure.better or self.verdict not in ("higher", "lower"):
            return ""
        return "better" if self.verdict == self.measure.better else "worse"


def _verdict(
    paired: PairedDifference, measure: Quantity, arm: ArmResults, baseline: ArmResults
) -> str:
    verdict = paired.direction or ("no verdict: no spread" if abs(paired.mean) > 1e-12 else UNCLEAR)
    if paired.seeds == 1:
        verdict = "no verdict: one seed"
    # The seeds that are left flatter a side that has lost some, so only its defeat can be clear.
    worse = {"higher": "lower", "lower": "higher"}.get(measure.better)
    for side, name, defeat in ((arm, "it", worse), (baseline, "the baseline", measure.better)):
        if (lost := side.lost(measure)) and verdict != defeat:
            return f"no verdict: {name} failed in {lost} seed{'s' * (lost > 1)}"
    return verdict


def _role(sweep: SweepResults, arm: ArmResults, baseline: ArmResults, measure: Quantity) -> str:
    """A comparison is primary if it was planned before any of its pairs had both results."""
    if sweep.primary is None:
        return ""
    method, key = sweep.primary.method, sweep.primary.measure
    # Several arms of one method would be several chances, so none of them is the primary one.
    named = [other.name for other in sweep.arms if other.name == method]
    named = named or [other.name for other in sweep.arms if other.method == method]
    was_planned = all(
        f"{method}:{key}" in (lookup(run, "primary", sweep.split) for run in pair)
        for pair in side_by_side(arm, baseline)
    )
    is_primary = named == [arm.name] and measure.is_named(key) and was_planned
    return "primary" if is_primary else "exploratory"


def compare(sweep: SweepResults, measures: Sequence[Quantity]) -> list[Comparison]:
    """Every arm against its baseline, on each of these measures that they share under some seed."""
    found = []
    for arm, baseline in sweep.pairs:
        pairs = side_by_side(arm, baseline)
        left_out = unshared(pairs, measures)
        for measure in measures:
            defined = [pair for pair in pairs if len(measure.values(pair)) == 2]
            if defined and measure not in left_out:
                paired = difference(measure, defined, (arm.name, baseline.name))
                verdict = _verdict(paired, measure, arm, baseline)
                role = _role(sweep, arm, baseline, measure)
                found.append(Comparison(arm, measure, paired, verdict, role))
    return found
