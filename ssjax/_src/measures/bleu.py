"""BLEU from counts (Papineni et al. 2002). Scores and reports' intervals share this formula."""

import numpy as np
from jaxtyping import Float


def from_counts(totals: Float[np.ndarray, "*sets counts"], *, order: int) -> np.ndarray:
    """BLEU from (candidate length, reference length, matches 1, total 1, matches 2, ...)."""
    # The official scorer's smoothing. It shows in one item's score when an order has no match.
    above, below = totals[..., 0::2] + 1e-15, totals[..., 1::2] + 1e-9
    brevity = np.exp(np.minimum(0, 1 - below[..., 0] / above[..., 0]))
    return brevity * np.prod((above / below)[..., 1 : order + 1], axis=-1) ** (1 / order)
