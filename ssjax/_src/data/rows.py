"""Rows of ids that differ in length, held with no padding, so that memory follows the tokens."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np


@dataclasses.dataclass(frozen=True, eq=False)
class Rows:
    """Row i is `ids[starts[i] : starts[i] + lengths[i]]`. Rows may overlap, and be on disk."""

    ids: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray
    pad: int

    @classmethod
    def of(cls, rows: Iterable[Sequence[int]], pad: int) -> "Rows":
        rows = list(rows)
        ids = np.fromiter(itertools.chain.from_iterable(rows), np.int32)
        return cls.end_to_end(ids, np.array([len(row) for row in rows], int), pad)

    @classmethod
    def end_to_end(cls, ids: np.ndarray, lengths: np.ndarray, pad: int) -> "Rows":
        return cls(ids, np.cumsum(lengths) - lengths, lengths, pad)

    @classmethod
    def unpadded(cls, tokens: np.ndarray, pad: int) -> "Rows":
        count, width = tokens.shape
        return cls(tokens.reshape(-1), np.arange(count) * width, (tokens != pad).sum(1), pad)

    def __len__(self) -> int:
        return len(self.lengths)

    def row(self, number: int) -> list[int]:
        return self.ids[self.starts[number] :][: self.lengths[number]].tolist()

    def lists(self) -> Iterable[list[int]]:
        return map(self.row, range(len(self)))

    def __getitem__(self, which: Any) -> "Rows":
        """Some rows, by their numbers, a mask or a slice."""
        return Rows(self.ids, self.starts[which], self.lengths[which], self.pad)

    def cut(self, length: Any) -> "Rows":
        """The first `length` ids of each row. It may be one number for each."""
        return dataclasses.replace(self, lengths=np.minimum(self.lengths, length))

    def after(self, count: Any) -> "Rows":
        """Without those ids."""
        return Rows(self.ids, self.starts + count, np.maximum(self.lengths - count, 0), self.pad)

    @property
    def width(self) -> int:
        return int(self.lengths.max(initial=1))

    @functools.cached_property
    def common(self) -> int:
        """The number of ids with which every row begins."""
        for place in range(shortest := int(self.lengths.min())):
            if np.ptp(self.ids[self.starts + place]):
                return place
        return shortest

    def padded(self, width: int | None = None) -> np.ndarray:
        """As `[rows, width]`, with padding on the right. A longer row is cut."""
        rows = self.cut(width := width or self.width)
        tokens = np.full((len(self), width), self.pad, np.int32)
        tokens[np.arange(width) < rows.lengths[:, None]] = rows.tokens()
        return tokens

    def tokens(self) -> np.ndarray:
        """The rows, one after another."""
        return self.ids[np.repeat(self.starts, self.lengths) + self.places()]

    def places(self) -> np.ndarray:
        """The position of each of `tokens` in its row."""
        firsts = np.cumsum(self.lengths) - self.lengths
        return np.arange(self.lengths.sum()) - np.repeat(firsts, self.lengths)

    def sums(self, by_token: np.ndarray) -> np.ndarray:
        """Each row's sum of values that are laid out as `tokens` is."""
        return np.bincount(np.repeat(np.arange(len(self)), self.lengths), by_token, len(self))
