"""Damages sequences on purpose, and measures what a model predicts after that.

On an exact task, that is set against the oracle. On real text, it is the loss on the reference.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ssjax._src.core.decoder import Decoder, Specials, next_token_log_probs
from ssjax._src.core.randomness import host_random
from ssjax._src.inference.programs import Keys, losses
from ssjax._src.measures import table
from ssjax._src.measures.ensembles import Ensemble, of_draws, sample_of_model, sample_of_truth
from ssjax._src.measures.likelihood import require_text
from ssjax._src.measures.seam import Estimate, Measure
from ssjax._src.measures.subject import Subject, draw
from ssjax._src.measures.table import CORRUPTIONS, DISTANCES
from ssjax._src.tasks.channel import Channel, posterior

BURST = 3
MIXTURE = Channel(substitution=0.05, insertion=0.05, deletion=0.05)
# A good model seldom slips at temperature 1, so it is also made to.
HOT = 2.0
# For each distance, a value for each sequence that goes on so far.
ByDistance = list[np.ndarray]
_ByKind = dict[str, ByDistance]
_Finder = Callable[[Subject], _ByKind]
_NO_VALUES = [np.empty(0)] * DISTANCES
_Predictions = tuple[jax.Array, jax.Array]
# Row numbers, their sequences, a position and a number in [0, 1), to a word that is wrong there.
# It is padding where no word would be wrong.
WrongWord = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray], np.ndarray]


class Damage(NamedTuple):
    """Damaged copies of the sequences `rows`.

    `first` is the position of the first prediction that sees all of a row's damage. From there on,
    position t holds the clean sequence's token `t - shift`. Where a row can be damaged at several
    places, `first` follows one of them, and `shift` is 0.
    """

    rows: np.ndarray
    tokens: np.ndarray
    first: np.ndarray
    shift: int

    @property
    def places(self) -> np.ndarray:
        """The position at each distance, as `[rows, DISTANCES]`. It may lie past a row's end."""
        return self.first[:, None] + np.arange(DISTANCES)

    def by_distance(self, values: np.ndarray, pad: int) -> list[np.ndarray]:
        """Values that were measured at `places`: for each distance, those of rows that reach it."""
        real = (self.places < self.tokens.shape[1]) & (at_places(self.tokens, self.places) != pad)
        return [each[kept].astype(np.float64) for each, kept in zip(values.T, real.T, strict=True)]


def with_spare_column(tokens: np.ndarray, pad: int) -> np.ndarray:
    """Room for an insertion."""
    return np.pad(tokens, [(0, 0), (0, 1)], constant_values=pad)


def at_places(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Each row's values at its places. A place past the end gives the last."""
    return np.take_along_axis(values, places.clip(max=values.shape[1] - 1), 1)


def corrupt(
    random: np.random.RandomState,
    kind: str,
    clean: np.ndarray,
    open_to_error: np.ndarray,
    wrong_word: WrongWord,
    specials: Specials,
) -> Damage:
    """`clean` ends in a column of padding. `open_to_error` marks where some word is wrong.

    A place that a word follows is preferred, since after the last word there is little to recover.
    """
    words = np.isin(clean, specials, invert=True).sum(1)[:, None]
    columns = np.arange(clean.shape[1])
    # A deletion shows only once the word after it has been fed.
    span = {"substitute": 1, "insert": 0, "delete": 2, "burst": BURST}[kind]
    fits = (columns + span <= words) & (columns < words)
    if kind != "delete":
        fits &= open_to_error
    merit = fits * (1 + (columns + span < words) + random.random_sample(clean.shape))
    (rows,) = np.nonzero(fits.any(1))
    tokens, site = clean[rows], merit[rows].argmax(1)
    each, after = np.arange(len(rows)), columns >= site[:, None]
    if not len(rows):
        return Damage(rows, tokens, site, 0)
    if kind == "delete":
        tokens[:, :-1] = np.where(after[:, :-1], tokens[:, 1:], tokens[:, :-1])
        return Damage(rows, tokens, site + 1, -1)
    if kind == "insert":
        word = wrong_word(rows, tokens, site, random.random_sample(len(rows)))
        tokens = np.where(after, np.roll(tokens, 1, 1), tokens)
        tokens[each, site] = word
        return Damage(rows, tokens, site + 1, 1)
    for place in site + np.arange(span)[:, None]:
        word = wrong_word(rows, tokens, place, random.random_sample(len(rows)))
        tokens[each, place] = np.where(word == specials.pad, tokens[each, place], word)
    return Damage(rows, tokens, site + span, 0)


def send_through(
    random: np.random.RandomState,
    channel: Channel,
    clean: np.ndarray,
    words: np.ndarray,
    specials: Specials,
) -> Damage:
    """What arrives of `clean`, which ends in a column of padding, cut to the same width.

    There are at least two `words`. `first` follows one that was chosen at random from those that
    were put in, or that arrived after a gap. Rows with none are left out.
    """
    count, width = clean.shape
    tokens, damaged = np.empty_like(clean), np.zeros(clean.shape, bool)
    used = np.zeros((count, 1), int)
    numbers = np.zeros(max(clean.max(), words.max()) + 1, int)
    numbers[words] = np.arange(len(words))
    for column in range(width):
        event = np.searchsorted(np.cumsum(channel), random.random_sample(used.shape))
        any_word = words[random.randint(len(words), size=used.shape)]
        true = at_places(clean, used)
        other = numbers[true] + random.randint(1, len(words), used.shape)
        replaced, deleted = (np.isin(true, words) & (event == each) for each in (0, 2))
        inserted = (true != specials.pad) & (event == 1)
        tokens[:, [column]] = np.select(
            [replaced, inserted],
            [words[other % len(words)], any_word],
            at_places(clean, used + deleted),
        )
        damaged[:, [column]] = replaced | inserted | deleted
        used += 1 + deleted - inserted
    damaged &= np.isin(tokens, words)
    damaged[:, -1] = False
    (rows,) = np.nonzero(damaged.any(1))
    site = (damaged * (1 + random.random_sample(clean.shape))).argmax(1)
    return Damage(rows, tokens[rows], site[rows] + 1, 0)


def _damaged(
    subject: Subject, clean: np.ndarray, open_to_error: np.ndarray, wrong: WrongWord
) -> dict[str, Damage]:
    """By kind, where any row can take it."""
    found, specials = {}, subject.runner.split.specials
    for number, kind in enumerate(CORRUPTIONS):
        random = host_random(subject.runner.seed, "eval", number)
        found[kind] = corrupt(random, kind, clean, open_to_error, wrong, specials)
    return {kind: damage for kind, damage in found.items() if len(damage.rows)}


def _at_one_place(subject: Subject) -> tuple[_ByKind, _ByKind]:
    """What `_judge` gives after a deletion, or after words that are impossible where they stand.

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

    masses, divergences = {}, {}
    for kind, damage in _damaged(subject, clean, open_to_error, wrong_word).items():
        read = clean[damage.rows] if damage.shift else damage.tokens
        masses[kind], divergences[kind] = _judge(subject, _predictions, data.items, damage, read)
    return masses, divergences


def _mixed(subject: Subject) -> ByDistance:
    """After damage of every kind, against the exact posterior of the channel that did it."""
    tokeniser, data = subject.tokeniser, subject.once(sample_of_truth)
    clean, words = with_spare_column(data.tokens, tokeniser.pad), tokeniser.ordinary
    if len(words) < 2:
        return _NO_VALUES
    random = host_random(subject.runner.seed, "eval", len(CORRUPTIONS))
    damage = send_through(random, MIXTURE, clean, words, subject.runner.split.specials)
    return _judge(subject, _posterior, data.items, damage, damage.tokens, words=len(words))[1]


def _own(subject: Subject, samples: Ensemble) -> ByDistance:
    """After the first impossible word of each of the model's samples, by the slip rule."""
    tokeniser, items = subject.tokeniser, samples.items
    tokens = with_spare_column(samples.tokens, tokeniser.pad)
    is_word = np.isin(tokens, tokeniser.ordinary)
    impossible = _impossible_tokens(subject, items, tokens)
    slips = is_word & np.take_along_axis(impossible, (tokens * is_word)[..., None], 2)[..., 0]
    (rows,) = np.nonzero(slips.any(1))
    damage = Damage(rows, tokens[rows], slips[rows].argmax(1) + 1, 0)
    return _judge(subject, _predictions, items, damage, damage.tokens)[1]


def _divergences(subject: Subject) -> _ByKind:
    """Every kind. A model that never slips has no values for its own slips, and a count of 0."""
    hot = of_draws(subject, *draw(subject, subject.model, HOT))
    return subject.once(_at_one_place)[1] | {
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
) -> list[ByDistance]:
    """The model's mass on valid tokens, and its divergence from the oracle.

    The model reads the damaged tokens. The program `truth` is given the oracle and `read`.
    """
    if not len(damage.rows):
        return [_NO_VALUES] * 2
    assert subject.judge is not None
    runner, items = subject.runner, items[damage.rows]
    log_q, _ = runner(_predictions, [subject.model], items, damage.tokens, damage.places)
    log_p, _ = runner(truth, [subject.judge], items, read, damage.places - damage.shift, **options)
    log_q, log_p, valid = log_q.astype(np.float64), log_p.astype(np.float64), np.isfinite(log_p)
    gaps = np.subtract(log_p, log_q, out=np.zeros_like(log_p), where=valid)
    both = (np.where(valid, np.exp(log_q), 0), np.exp(log_p) * gaps)
    return [damage.by_distance(each.sum(-1), subject.tokeniser.pad) for each in both]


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


def _counts(subject: Subject) -> dict[str, list[int]]:
    return {kind: list(map(len, each)) for kind, each in subject.once(_divergences).items()}


def _extra_losses(subject: Subject) -> _ByKind:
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


def _measure(key: str, by_kind: _Finder, first: _Finder | None = None, **details: Any) -> Measure:
    """The step after one substitution, with every kind and distance as a detail.

    `first` gives the substitutions, if it can do so without the cost of all kinds.
    """

    def headline(subject: Subject) -> Estimate:
        if not (found := subject.once(first or by_kind).get("substitute")):
            return Estimate(np.nan, np.nan)
        with np.errstate(invalid="ignore"):  # A divergence can be infinite.
            return Estimate(found[0].mean(), found[0].std() / np.sqrt(len(found[0])))

    def means(subject: Subject) -> dict[str, list[float]]:
        found = subject.once(by_kind).items()
        return {kind: [x.mean() if len(x) else np.nan for x in each] for kind, each in found}

    details = {f"{key}_by_distance": means} | details
    return table.measure(key, headline, **details)


MEASURES = (
    _measure("recovery", lambda subject: subject.once(_at_one_place)[0]),
    _measure(
        "recovery_kl", _divergences, lambda x: x.once(_at_one_place)[1], recovery_kl_counts=_counts
    ),
    _measure("corruption_loss", _extra_losses),
)
