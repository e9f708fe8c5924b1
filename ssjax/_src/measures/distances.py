"""Sums up what was measured one, two and three steps after each kind of damage."""

from collections.abc import Mapping

import numpy as np

from ssjax._src.measures.corruption import Damage, at_places
from ssjax._src.measures.seam import Estimate

DISTANCES = 3
# For each distance, a value for each sequence that goes on so far.
ByDistance = list[np.ndarray]


def places(damage: Damage) -> np.ndarray:
    """The position at each distance, as `[rows, DISTANCES]`. It may lie past the sequence's end."""
    return damage.first[:, None] + np.arange(DISTANCES)


def by_distance(values: np.ndarray, damage: Damage, pad: int) -> ByDistance:
    """`values` were measured at `places(damage)`."""
    at = places(damage)
    real = (at < damage.tokens.shape[1]) & (at_places(damage.tokens, at) != pad)
    return [each[kept].astype(np.float64) for each, kept in zip(values.T, real.T, strict=True)]


def means(by_kind: Mapping[str, ByDistance]) -> dict[str, list[float]]:
    return {
        kind: [each.mean() if len(each) else np.nan for each in found]
        for kind, found in by_kind.items()
    }


def headline(by_kind: Mapping[str, ByDistance]) -> Estimate:
    """The step after one substitution."""
    if "substitute" not in by_kind:
        return Estimate(np.nan, np.nan)
    values = by_kind["substitute"][0]
    with np.errstate(invalid="ignore"):  # A divergence can be infinite.
        return Estimate(values.mean(), values.std() / np.sqrt(len(values)))
