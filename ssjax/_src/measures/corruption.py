"""Damages sequences on purpose: each at one place, or anywhere through a channel."""

import dataclasses
from collections.abc import Callable

import numpy as np

from ssjax._src.core.decoder import Specials
from ssjax._src.measures.table import DISTANCES
from ssjax._src.tasks.channel import Channel

BURST = 3

# Row numbers, their sequences, a position and a number in [0, 1), to a word that is wrong there.
# It is padding where no word would be wrong.
WrongWord = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray], np.ndarray]


@dataclasses.dataclass(frozen=True)
class Damage:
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
