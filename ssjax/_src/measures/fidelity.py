"""How far a model's distribution is from the truth: KL, invalid mass, frequency errors, regret."""

from typing import Any, NamedTuple

import numpy as np

from ssjax._src.core.decoder import Decoder
from ssjax._src.core.retry import Retrying
from ssjax._src.data.rows import Rows
from ssjax._src.errors import Undefined
from ssjax._src.inference import programs
from ssjax._src.inference.survival import TextLosses
from ssjax._src.inference.wrappers import erasing_of
from ssjax._src.measures import ensembles, table
from ssjax._src.measures.ensembles import Ensemble, estimate, mean
from ssjax._src.measures.outputs import is_valid
from ssjax._src.measures.seam import Estimate
from ssjax._src.measures.subject import Subject, losses_of

# Below this error on the data, the excess is rounding noise over rounding noise.
_NEGLIGIBLE = 1e-6


def _judged(subject: Subject, ensemble: Ensemble) -> tuple[Ensemble, programs.Judged]:
    """The sequences, and what the model and the judge make of each token."""
    assert subject.judge is not None
    models = [subject.model, subject.judge]
    return ensemble, subject.runner.along(programs.compare, models, ensemble.items, ensemble.tokens)


def _judged_truth(subject: Subject) -> tuple[Ensemble, programs.Judged]:
    return _judged(subject, subject.once(ensembles.of_truth))


def _compare_proposal(keys: Any, model: Retrying, judge: Decoder, tokens: Any) -> programs.Judged:
    return programs.compare(keys, model.proposal, judge, tokens)


def _survivors_on_truth(subject: Subject) -> tuple[Ensemble, Rows, TextLosses]:
    truth = subject.once(ensembles.of_truth)
    rows = Rows.unpadded(truth.tokens, subject.tokeniser.pad)
    return truth, rows, losses_of(subject, truth.items, rows)


def _kl(subject: Subject) -> Estimate:
    """KL(P ‖ q) in nats a sequence, by the chain rule: the summed KL along P's prefixes.

    For a model that retries, the mean of `ln Z - ln w` is added, which gives KL(P ‖ π).
    """
    if erasing_of(subject.model) != "retries":
        truth, on_truth = subject.once(_judged_truth)
        return mean(on_truth.divergence.sum(1, dtype=np.float64), truth)
    assert subject.judge is not None
    (truth, rows, losses), models = (
        subject.once(_survivors_on_truth),
        [subject.model, subject.judge],
    )
    judged = subject.runner.along(_compare_proposal, models, truth.items, rows)
    values = rows.sums(judged.divergence + losses.of_head)
    if (variance := losses.shared_variance(truth.weights)) is None:
        return mean(values, truth)
    value = values @ truth.weights
    # Each item has draws of its own, so their noise shows in the spread between items.
    units = truth.items if truth.exact or subject.corpus.source_kind != "none" else range(len(rows))
    variance += (np.bincount(units, truth.weights * (values - value)) ** 2).sum()
    return Estimate(value, np.sqrt(variance))


def _invalid_mass(subject: Subject) -> Estimate:
    """The model's mass on sequences that are impossible, or that do not end in time."""
    log_q = None
    if (truth := subject.once(ensembles.of_truth)).exact:
        if erasing_of(subject.model) != "retries":
            log_q = subject.once(_judged_truth)[1].log_q.sum(1, dtype=np.float64)
        elif not (found := subject.once(_survivors_on_truth))[2].blocks:
            log_q = -found[1].sums(found[2].total)
    if log_q is not None:
        return Estimate(max(1 - np.exp(log_q).sum() / len(set(truth.items)), 0.0))
    own = subject.once(ensembles.of_model)
    return mean(1.0 - is_valid(subject, own.items, own.tokens), own)


def _valid_kl(subject: Subject) -> Estimate:
    """KL from P to the model's distribution among valid texts, as a mean over prompts.

    It takes the first prompts, as many as `eval.enumerate_limit` holds all the texts of.
    """
    assert subject.runner.split.truth
    supports, room = [], subject.settings.enumerate_limit
    for automaton in subject.runner.split.truth.automata:
        if (support := automaton.support(room)) is None:
            break
        supports.append(support)
        room -= len(support)
    if len(supports) < 2:
        raise Undefined("it needs all valid texts of two prompts, within eval.enumerate_limit")
    truth = ensembles.of_supports(subject, supports)
    rows, chances = (
        Rows.unpadded(truth.tokens, subject.tokeniser.pad),
        truth.weights * len(supports),
    )
    losses = rows.sums(losses_of(subject, truth.items, rows).total)
    log_valid = np.logaddexp.reduceat(-losses, np.searchsorted(truth.items, range(len(supports))))
    by_item = np.bincount(truth.items, chances * (np.log(chances) + losses)) + log_valid
    return Estimate.of_sample(by_item)


def _frequency_error(subject: Subject, order: int) -> Estimate:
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
    table.measure("token_error", lambda subject: _frequency_error(subject, 1)),
    table.measure("pair_error", lambda subject: _frequency_error(subject, 2)),
    table.measure(
        "regret",
        lambda subject: subject.once(_regret).total,
        regret_by_position=lambda subject: subject.once(_regret).by_position,
    ),
    table.measure("excess_error", lambda subject: subject.once(_regret).excess),
    table.measure("kl", _kl),
    table.measure("valid_kl", _valid_kl),
    table.measure("invalid_mass", _invalid_mass),
)
