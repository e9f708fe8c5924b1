"""The tokeniser `words`: a token for each word that training has often enough."""

import collections
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ssjax._src.core.decoder import Specials
from ssjax._src.data import sentences, treebank
from ssjax._src.data.vocabulary import UNKNOWN, Vocabulary
from ssjax._src.errors import UserError

# How text is split into words, and how words are joined again.
_RULES: dict[str, tuple[Callable[[str], list[str]], Callable[[Iterable[str]], str]]] = {
    "treebank": (treebank.tokenise, " ".join),
    "reversible": (sentences.split, sentences.join),
    "spaces": (str.split, " ".join),
}


def rule_for(source_kind: str) -> str:
    """Captions are split as their scores split them. A translation must come back as written."""
    return "reversible" if source_kind == "source" else "treebank"


class Words:
    ends_cut_rows = True

    @staticmethod
    def learn(texts: Sequence[str], *, source_kind: str, min_count: int) -> dict[str, Any]:
        """The unknown word, then those seen at least `min_count` times, commonest first."""
        rule = rule_for(source_kind)
        counts = collections.Counter(itertools.chain.from_iterable(map(_RULES[rule][0], texts)))
        kept = [word for word, count in counts.items() if count >= min_count and word != UNKNOWN]
        return {"rule": rule, "words": [UNKNOWN, *sorted(kept, key=lambda w: (-counts[w], w))]}

    def __init__(self, state: dict[str, Any]) -> None:
        vocabulary = Vocabulary(state["words"], Specials(*state.get("specials", ())))
        self.size, self.ordinary = vocabulary.size, vocabulary.ordinary
        self.pad, self.start, self.end = Specials.of(vocabulary)
        self.names, self._numbers = vocabulary.names, vocabulary.numbers
        self.unknown = self._numbers.get(UNKNOWN)
        self._split, self._join = _RULES[state["rule"]]

    def encode(self, text: str) -> list[int]:
        words = self._split(text)
        if self.unknown is not None:
            return [self._numbers.get(word, self.unknown) for word in words]
        if strange := [word for word in words if word not in self._numbers]:
            raise UserError(f"the task has no word {strange[0]!r:.80}")
        return [self._numbers[word] for word in words]

    def decode(self, ids: Iterable[int]) -> str:
        return self._join(self.names[token] for token in ids)
