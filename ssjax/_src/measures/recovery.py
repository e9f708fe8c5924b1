"""What a model predicts after damage to its prefix.

On an exact task, that is set against the oracle. On real text, it is the loss on the reference.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ssjax._src.core.decoder import Decoder, next_token_log_probs
from ssjax._src.core.randomness import host_random
from ssjax._src.inference.programs import Keys, losses
from ssjax._src.measures import corruption, table
from ssjax._src.measures.corruption import Damage, at_places, with_spare_column
from ssjax._src.measures.ensembles import Ensemble, of_draws, sample_of_model, sample_of_truth
from ssjax._src.measures.likelihood import require_text
from ssjax._src.measures.seam import Estimate
from ssjax._src.measures.subject import Subject
from ssjax._src.measures.table import CORRUPTIONS, DISTANCES
from ssjax._src.tasks.channel import Channel, posterior

MIXTURE = Channel(substitution=0.05, insertion=0.05, deletion=0.05)
# A good model seldom slips at temperature 1, so it is also made to.
HOT = 2.0
# For each distance, a value for each sequence that goes on so far.
ByDistance = list[np.ndarray]
_Predictions = tuple[jax.Array, jax.Array]
_NO_VALUES = [np.empty(0)] * DISTANCES


class _Judged(NamedTuple):
    valid_mass: ByDistance
    divergence: ByDistance


def _damaged(
    subject: Subject, clean: np.ndarray, open_to_error: np.ndarray, wrong: corruption.WrongWord
) -> dict[str, Damage]:
    """By kind, where any row can take it."""
    found, specials = {}, subject.runner.split.specials
    for number, kind in enumerate(CORRUPTIONS):
        random = host_random(subject.runner.seed, "eval", number)
        found[kind] = corruption.corrupt(random, kind, clean, open_to_error, wrong, specials)
    return {kind: damage for kind, damage in found.items() if len(damage.rows)}


def _at_one_place(subject: Subject) -> dict[str, _Judged]:
    """After a deletion, or after words that are impossible where they stand.

    After a substitution, the oracle follows the slip rule. After an insertion or a deletion, it
    reads the same prefix without the damage.
    """
    tokeniser, data = subject.tokeniser, subject.once(sample_of_truth)
    clean, words = with_spare_column(data.tokens, tokeniser.pad), tokeniser.ordinary
    open_to_error = np.asarray(_impossible_tokens(subject, data.items, clean)[..., words].any(-1))

    def wrong_word(
        rows: np.ndarray, tokens: np.ndarray, at: np.ndarray, chance: np.ndarray
    ) -> np.ndarray:
        impossible = _impossible_tokens(subject, data.items[rows], tokens)
        counts = impossible[np.arange(len(rows)), at][:, words].cumsum(1)
        place = (counts > (chance * counts[:, -1])[:, None]).argmax(1)
        return np.where(counts[:, -1] > 0, words[place], tokeniser.pad)

    found = {}
    for kind, damage in _damaged(subject, clean, open_to_error, wrong_word).items():
        read = clean[damage.rows] if damage.shift else damage.tokens
        found[kind] = _judge(subject, _predictions, data.items, damage, read)
    return found


def _mixed(subject: Subject) -> ByDistance:
    """After damage of every kind, against the exact posterior of the channel that did it."""
    tokeniser, data = subject.tokeniser, subject.once(sample_of_truth)
    clean, words = with_spare_column(data.tokens, tokeniser.pad), tokeniser.ordinary
    if len(words) < 2:
        return _NO_VALUES
    random = host_random(subject.runner.seed, "eval", len(CORRUPTIONS))
    damage = corruption.send_through(random, MIXTURE, clean, words, subject.runner.split.specials)
    if not len(damage.rows):
        return _NO_VALUES
    judged = _judge(subject, _posterior, data.items, damage, damage.tokens, words=len(words))
    return judged.divergence


def _own(subject: Subject, samples: Ensemble) -> ByDistance:
    """After the first impossible word of each of the model's samples, by the slip rule."""
    tokeniser, items = subject.tokeniser, samples.items
    tokens = with_spare_column(samples.tokens, tokeniser.pad)
    is_word = np.isin(tokens, tokeniser.ordinary)
    impossible = _impossible_tokens(subject, items, tokens)
    slips = is_word & np.take_along_axis(impossible, (tokens * is_word)[..., None], 2)[..., 0]
    (rows,) = np.nonzero(slips.any(1))
    if not len(rows):
        return _NO_VALUES
    damage = Damage(rows, tokens[rows], slips[rows].argmax(1) + 1, 0)
    return _judge(subject, _predictions, items, damage, damage.tokens).divergence


def _divergences(subject: Subject) -> dict[str, ByDistance]:
    """Every kind. A model that never slips has no values for its own slips, and a count of 0."""
    hot = of_draws(subject, *subject.draw(subject.model, HOT))
    return _divergences_at_one_place(subject) | {
        "mixed": _mixed(subject),
        "own": _own(subject, subject.once(sample_of_model)),
        "own_hot": _own(subject, hot),
    }


def _judge(
    subject: Subject,
    truth: Callable[..., _Predictions],
    items: np.ndarray,
    damage: Damage,
    read: np.ndarray,
    **options: Any,
) -> _Judged:
    """The model reads the damaged tokens. The program `truth` is given the oracle and `read`."""
    assert subject.judge is not None
    runner, items = subject.runner, items[damage.rows]
    log_q, _ = runner(_predictions, [subject.model], items, damage.tokens, damage.places)
    log_p, _ = runner(truth, [subject.judge], items, read, damage.places - damage.shift, **options)
    log_q, log_p, valid = log_q.astype(np.float64), log_p.astype(np.float64), np.isfinite(log_p)
    gaps = np.subtract(log_p, log_q, out=np.zeros_like(log_p), where=valid)
    both = (np.where(valid, np.exp(log_q), 0), np.exp(log_p) * gaps)
    return _Judged(*(damage.by_distance(each.sum(-1), subject.tokeniser.pad) for each in both))


def _impossible_tokens(subject: Subject, items: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    assert subject.judge is not None
    anywhere = np.zeros((len(items), DISTANCES), int)
    return subject.runner(_predictions, [subject.judge], items, tokens, anywhere)[1]


def _predictions(keys: Keys, model: Decoder, tokens: jax.Array, at: jax.Array) -> _Predictions:
    """The log-probabilities at a few places, and the impossible tokens at all.

    Compiling takes longer than running. So this is one program, and it takes one model at a time:
    a task's oracle is then compiled once, however many models it judges.
    """
    log_q = next_token_log_probs(model, tokens)
    return jnp.take_along_axis(log_q, at[..., None], 1, mode="clip"), jnp.isneginf(log_q)


def _posterior(
    keys: Keys, oracle: Decoder, tokens: jax.Array, at: jax.Array, *, words: int
) -> _Predictions:
    return _predictions(keys, posterior(oracle, MIXTURE, words), tokens, at)


def _valid_masses(subject: Subject) -> dict[str, ByDistance]:
    return {kind: each.valid_mass for kind, each in subject.once(_at_one_place).items()}


def _divergences_at_one_place(subject: Subject) -> dict[str, ByDistance]:
    return {kind: each.divergence for kind, each in subject.once(_at_one_place).items()}


def _counts(subject: Subject) -> dict[str, list[int]]:
    return {kind: list(map(len, each)) for kind, each in subject.once(_divergences).items()}


def _extra_losses(subject: Subject) -> dict[str, ByDistance]:
    """The extra loss on the reference, after words drawn uniformly from the vocabulary.

    The model reads at most `eval.samples` references, once as they are and once for each kind.
    """
    subject.once(require_text)
    runner, tokeniser, data = subject.runner, subject.tokeniser, subject.once(sample_of_truth)
    pad, words = tokeniser.pad, tokeniser.ordinary
    clean = with_spare_column(data.tokens, pad)
    numbers = np.full(tokeniser.size, len(words))
    numbers[words] = np.arange(len(words))

    def wrong_word(
        rows: np.ndarray, tokens: np.ndarray, at: np.ndarray, chance: np.ndarray
    ) -> np.ndarray:
        number = (chance * (len(words) - 1)).astype(int)
        return words[number + (number >= numbers[tokens[np.arange(len(rows)), at]])]

    damaged = _damaged(subject, clean, np.full(clean.shape, len(words) > 1), wrong_word)
    # One call fills its batches, and no row is read past the last token that is scored.
    columns = np.arange(clean.shape[1])
    cut = [np.where(columns <= d.places[:, -1:], d.tokens, pad) for d in damaged.values()]
    items = np.concatenate([data.items, *(data.items[d.rows] for d in damaged.values())])
    joined = runner.along(losses, [subject.model], items, np.concatenate([clean, *cut]))
    before, *after = np.split(joined, np.cumsum([len(part) for part in (clean, *cut)])[:-1])

    found = {}
    for (kind, damage), own in zip(damaged.items(), after, strict=True):
        at = damage.places
        extra = at_places(own, at) - at_places(before[damage.rows], at - damage.shift)
        found[kind] = damage.by_distance(extra, pad)
    return found


def _means(by_kind: Mapping[str, ByDistance]) -> dict[str, list[float]]:
    return {
        kind: [each.mean() if len(each) else np.nan for each in found]
        for kind, found in by_kind.items()
    }


def _headline(by_kind: Mapping[str, ByDistance]) -> Estimate:
    """The step after one substitution."""
    if "substitute" not in by_kind:
        return Estimate(np.nan, np.nan)
    values = by_kind["substitute"][0]
    with np.errstate(invalid="ignore"):  # A divergence can be infinite.
        return Estimate(values.mean(), values.std() / np.sqrt(len(values)))


MEASURES = (
    table.measure(
        "recovery",
        lambda subject: _headline(_valid_masses(subject)),
        details={"recovery_by_distance": lambda subject: _means(_valid_masses(subject))},
    ),
    table.measure(
        "recovery_kl",
        lambda subject: _headline(_divergences_at_one_place(subject)),
        details={
            "recovery_kl_by_distance": lambda subject: _means(subject.once(_divergences)),
            "recovery_kl_counts": _counts,
        },
    ),
    table.measure(
        "corruption_loss",
        lambda subject: _headline(subject.once(_extra_losses)),
        details={"corruption_loss_by_distance": lambda each: _means(each.once(_extra_losses))},
    ),
)
