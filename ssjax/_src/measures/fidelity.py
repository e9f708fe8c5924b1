"""How far a model's distribution is from the truth: KL, invalid mass, frequency errors, regret."""

import functools
from typing import NamedTuple

import numpy as np

from ssjax._src.inference import programs
from ssjax._src.measures import ensembles, table
from ssjax._src.measures.ensembles import Ensemble, estimate, mean
from ssjax._src.measures.outputs import is_valid
from ssjax._src.measures.seam import Estimate
from ssjax._src.measures.subject import Subject

# Below this error on the data, the excess is rounding noise over rounding noise.
_NEGLIGIBLE = 1e-6


def _judged(subject: Subject, ensemble: Ensemble) -> tuple[Ensemble, programs.Judged]:
    """The sequences, and what the model and the judge make of each token."""
    assert subject.judge is not None
    models = [subject.model, subject.judge]
    return ensemble, subject.runner.along(programs.compare, models, ensemble.items, ensemble.tokens)


def _judged_truth(subject: Subject) -> tuple[Ensemble, programs.Judged]:
    return _judged(subject, subject.once(ensembles.of_truth))


def _kl(subject: Subject) -> Estimate:
    """KL(P ‖ q) in nats a sequence, by the chain rule: the summed KL along P's prefixes."""
    truth, on_truth = subject.once(_judged_truth)
    return mean(on_truth.divergence.sum(1, dtype=np.float64), truth)


def _invalid_mass(subject: Subject) -> Estimate:
    """The model's mass on sequences that are impossible, or that do not end in time."""
    if subject.once(ensembles.of_truth).exact:
        truth, on_truth = subject.once(_judged_truth)
        valid = np.exp(on_truth.log_q.sum(1, dtype=np.float64)).sum() / len(set(truth.items))
        return Estimate(max(1 - valid, 0.0))
    own = subject.once(ensembles.of_model)
    return mean(1.0 - is_valid(subject, own.items, own.tokens), own)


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


class _Regret(NamedTuple):
    """The totals over the model's longest length, and `R_l`, `e_l` and the excess for each l."""

    total: Estimate
    excess: Estimate
    by_position: dict[str, np.ndarray]


def _regret(subject: Subject) -> _Regret:
    """Whether a model errs more on its own prefixes than on the data's (Arora et al. 2022).

    With `d = KL(judge ‖ q)` at a prefix, `R_l` sums d over l steps on the model's prefixes and
    `e_l` is its mean on the data's. A sequence that has ended adds nothing.
    """
    data, on_data = subject.once(_judged_truth)
    own, on_own = _judged(subject, subject.once(ensembles.of_model))
    length = own.tokens.shape[1]
    own_sums = on_own.divergence.cumsum(1, dtype=np.float64)
    data_sums = np.pad(on_data.divergence, [(0, 0), (0, length)])[:, :length]
    data_sums = data_sums.cumsum(1, dtype=np.float64)

    def excess(data_weights: np.ndarray, own_weights: np.ndarray) -> np.ndarray:
        expected = data_weights @ data_sums
        return own_weights @ own_sums / np.where(expected > _NEGLIGIBLE, expected, np.nan) - 1

    return _Regret(
        total=mean(own_sums[:, -1], own),
        excess=estimate(lambda *weights: excess(*weights)[-1], data, own),
        by_position={
            "regret": own.weights @ own_sums,
            "data_error": data.weights @ data_sums / np.arange(1, length + 1),
            "excess_error": excess(data.weights, own.weights),
        },
    )


MEASURES = (
    table.measure("token_error", functools.partial(_frequency_error, 1)),
    table.measure("pair_error", functools.partial(_frequency_error, 2)),
    table.measure(
        "regret",
        lambda subject: subject.once(_regret).total,
        details={"regret_by_position": lambda subject: subject.once(_regret).by_position},
    ),
    table.measure("excess_error", lambda subject: subject.once(_regret).excess),
    table.measure("kl", _kl),
    table.measure("invalid_mass", _invalid_mass),
)
