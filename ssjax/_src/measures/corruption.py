"""Damages sequences on purpose, each at one place."""

import dataclasses
from collections.abc import Callable

import numpy as np

from ssjax._src.core.decoder import Specials

KINDS = ("substitute", "insert", "delete", "burst")
BURST = 3

# Row numbers, their sequences, a position and a number in [0, 1), to a word that is wrong there.
# It is padding where no word would be wrong.
WrongWord = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray], np.ndarray]


@dataclasses.dataclass(frozen=True)
class Damage:
    """Damaged copies of the sequences `rows`.

    `first` is the position of the first prediction that sees all of a row's damage. From there on,
    position t holds the clean sequence's token `t - shift`.
    """

    rows: np.ndarray
    tokens: np.ndarray
    first: np.ndarray
    shift: int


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
