"""How far a model's distribution is from the truth: KL, invalid mass, and frequency errors."""

import functools

import numpy as np

from ssjax._src.inference import programs
from ssjax._src.measures import ensembles
from ssjax._src.measures.ensembles import estimate, mean
from ssjax._src.measures.seam import Estimate, Measure
from ssjax._src.measures.subject import Subject


def _kl(subject: Subject) -> Estimate:
    """KL(P ‖ q) in nats a sequence, by the chain rule: the summed KL along P's prefixes."""
    truth, on_truth = subject.once(ensembles.judged_truth)
    return mean(on_truth.divergence.sum(1, dtype=np.float64), truth)


def _invalid_mass(subject: Subject) -> Estimate:
    """The model's mass on sequences that are impossible, or that do not end in time."""
    if subject.once(ensembles.of_truth).exact:
        truth, on_truth = subject.once(ensembles.judged_truth)
        valid = np.exp(on_truth.log_q.sum(1, dtype=np.float64)).sum() / len(set(truth.items))
        return Estimate(max(1 - valid, 0.0))
    assert subject.judge is not None
    own = subject.once(ensembles.of_model)
    losses = subject.runner.along(programs.losses, [subject.judge], own.items, own.tokens)
    valid = np.isfinite(losses).all(1) & (own.tokens == subject.tokeniser.end).any(1)
    return mean(1.0 - valid, own)


def _frequency_error(order: int, subject: Subject) -> Estimate:
    """The total variation between the frequencies of words (1) or of adjacent pairs (2)."""
    own, ordinary = subject.once(ensembles.of_model), subject.tokeniser.ordinary
    # A sample is set beside one drawn with the same keys, so that most of their noise cancels.
    data = subject.once(ensembles.of_truth if own.exact else ensembles.sample_of_truth)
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


KL = Measure(
    "kl",
    "KL",
    "lower",
    _kl,
    note="from the true distribution to the model's, in nats a sequence.",
    applies=lambda on: on.exact,
)
INVALID_MASS = Measure(
    "invalid_mass", "invalid mass", "lower", _invalid_mass, applies=lambda on: on.exact
)
TOKEN_ERROR = Measure("token_error", "token error", "lower", functools.partial(_frequency_error, 1))
PAIR_ERROR = Measure("pair_error", "pair error", "lower", functools.partial(_frequency_error, 2))
