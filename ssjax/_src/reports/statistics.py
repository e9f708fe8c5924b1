"""The interval for a paired difference, over seeds and test items.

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
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from scipy import optimize, special

from ssjax._src.measures.table import Formula

LEVEL = 0.95
POWER = 0.8


def mean_and_sd(values: Sequence[float]) -> tuple[float | None, float | None]:
    """The mean and the sample standard deviation, where there are enough values for each."""
    return (
        float(np.mean(values)) if values else None,
        float(np.std(values, ddof=1)) if len(values) > 1 else None,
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


def _item_variance(by_item: Float[np.ndarray, "seeds items"]) -> float:
    seeds, items = by_item.shape
    centred = by_item - by_item.mean(axis=1, keepdims=True)
    effects = centred.mean(axis=0)
    variance = effects.var(ddof=1)
    if seeds > 1:
        variance -= np.square(centred - effects).sum() / ((seeds - 1) * (items - 1)) / seeds
    return max(0.0, float(variance) / items)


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
        return np.sqrt(
            _quantile(self.seeds) ** 2 * seed_variance
            + _quantile(self.items) ** 2 * self.item_variance
        )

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
