"""How far a model's distribution is from the truth: KL, invalid mass, and frequency errors."""

import numpy as np

from ssjax._src.measures.ensembles import Ensemble, Estimate, estimate, mean
from ssjax._src.measures.programs import Judged


def kl(truth: Ensemble, on_truth: Judged) -> Estimate:
    """KL(P ‖ q) in nats a sequence, by the chain rule: the summed KL along P's prefixes."""
    return mean(on_truth.divergence.sum(1, dtype=np.float64), truth)


def invalid_mass(
    truth: Ensemble, on_truth: Judged, own: Ensemble, on_own: Judged, *, end: int
) -> Estimate:
    """The model's mass on sequences that are impossible, or that do not end in time."""
    if truth.exact:
        valid = np.exp(on_truth.log_q.sum(1, dtype=np.float64)).sum() / len(set(truth.items))
        return Estimate(max(1 - valid, 0.0))
    valid = np.isfinite(on_own.log_p).all(1) & (own.tokens == end).any(1)
    return mean(1.0 - valid, own)


def frequency_error(data: Ensemble, own: Ensemble, ordinary: np.ndarray, *, order: int) -> Estimate:
    """The total variation between the frequencies of words (1) or of adjacent pairs (2)."""
    base = int(max(data.tokens.max(), own.tokens.max())) + 1
    found = [_ngrams(ensemble.tokens, ordinary, order, base) for ensemble in (data, own)]
    kinds = np.unique(np.concatenate([codes for _, codes in found]))
    numbered = [(rows, np.searchsorted(kinds, codes)) for rows, codes in found]

    def distance(*weights: np.ndarray) -> float:
        first, second = (
            np.bincount(numbers, each[rows], len(kinds))
            for (rows, numbers), each in zip(numbered, weights, strict=True)
        )
        if not first.sum() or not second.sum():
            return np.nan
        return np.abs(first / first.sum() - second / second.sum()).sum() / 2

    return estimate(distance, data, own)


def _ngrams(
    tokens: np.ndarray, ordinary: np.ndarray, order: int, base: int
) -> tuple[np.ndarray, np.ndarray]:
    """The row and a code of each run of `order` words."""
    runs = np.lib.stride_tricks.sliding_window_view(tokens, order, axis=1)
    rows, places = np.nonzero(np.isin(runs, ordinary).all(-1))
    return rows, runs[rows, places].astype(np.int64) @ base ** np.arange(order)
