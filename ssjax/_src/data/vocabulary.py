"""The map between ids and tokens' names: all that a model needs to know of a tokeniser."""

import itertools
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from ssjax._src.core.decoder import USUAL_RULES, Specials, TokenRules
from ssjax._src.errors import UserError

UNKNOWN = "<unk>"
_USUAL = Specials()


class Vocabulary:
    """`words` take, in order, the lowest ids that are not special. No text maps to a special one.

    `spell` gives the text of ordinary ids, for tokens that are not words with spaces between them.

    Attributes:
        size: The number of ids that a model has logits for.
        pad: It has an id of its own, which may lie outside those.
        start: It may be the end token too.
        reserved: Further ids that are not text.
        ordinary: The ids that are text.
        rules: A pretrained model's exceptions for its special tokens.
    """

    def __init__(
        self,
        words: Sequence[str],
        specials: Specials = _USUAL,
        reserved: Sequence[int] = (),
        spell: Callable[[list[int]], str] | None = None,
        rules: TokenRules = USUAL_RULES,
    ) -> None:
        self.words, self.reserved, self._spell = list(words), list(reserved), spell
        self.pad, self.start, self.end = specials
        self.rules = rules
        names = {number: f"<{number}>" for number in reserved}
        names |= {self.pad: "<pad>", self.start: "<start>", self.end: "<end>"}
        free = (number for number in itertools.count() if number not in names)
        self.ordinary = np.fromiter(free, np.int32, len(self.words))
        self.size = max(self.start, self.end, *reserved, int(self.ordinary.max(initial=0))) + 1
        self.numbers = dict(zip(self.words, self.ordinary.tolist(), strict=True))
        names |= zip(self.ordinary.tolist(), self.words, strict=True)
        if (
            self.pad == self.end
            or min(self.start, self.end) < 0
            or set(range(self.size)) - {*names}
        ):
            raise UserError(
                f"{specials} do not fit {len(self.words)} words: padding must differ from the end, "
                "and the start and the end must leave no id unused"
            )
        self.names = [names[number] for number in range(self.size)]

    def __len__(self) -> int:
        return self.size

    def encode(self, sentences: Sequence[Sequence[str]], *, words: int | None = None) -> np.ndarray:
        """Rows of `words + 1` tokens: a sentence's first `words` words, the end, and padding."""
        if words is None:
            words = max(map(len, sentences), default=0)
        unknown = self.numbers.get(UNKNOWN, -1)  # An exact task has none, and needs none.
        tokens = np.full((len(sentences), words + 1), self.pad, np.int32)
        for row, sentence in zip(tokens, sentences, strict=True):
            numbers = [*(self.numbers.get(word, unknown) for word in sentence[:words]), self.end]
            row[: len(numbers)] = numbers
        return tokens

    def decode(self, tokens: Iterable[int]) -> list[str]:
        """The words before the end token."""
        return [self.names[token] for token in self.before_end(tokens)]

    def before_end(self, tokens: Iterable[int]) -> list[int]:
        """A row without its padding, and without the end token that closes it."""
        stops = (self.pad,) if self.rules.inner_ends else (self.pad, self.end)
        kept = list(itertools.takewhile(lambda token: token not in stops, map(int, tokens)))
        return kept[:-1] if kept[-1:] == [self.end] else kept

    def show_one(self, token: int) -> str:
        """Part of a character has no text of its own, and goes by its name."""
        text = self.show([token])
        return self.names[token] if "\N{REPLACEMENT CHARACTER}" in text else text

    def show(self, tokens: Iterable[int]) -> str:
        """Any ids, for a person to read. Those that are not text go by their names."""
        if self._spell is None:
            return " ".join(self.names[token] for token in tokens)
        special = {self.pad, self.start, self.end, *self.reserved}
        return "".join(
            "".join(self.names[token] for token in run) if is_special else self._spell(list(run))
            for is_special, run in itertools.groupby(map(int, tokens), special.__contains__)
        )
