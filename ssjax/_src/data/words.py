"""The tokeniser `words`: a token for each word that training has often enough.

Captions are split into Treebank words. Other text has reversible, case-preserving tokens:
punctuation is peeled off the ends of words and carries a joiner on the side where it was attached.
`"Hi, Bo!"` becomes `"￭ Hi ￭, Bo ￭! ￭"`. Text that is already tokenised has little to peel.
"""

import collections
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ssjax._src.core.decoder import Specials
from ssjax._src.data import treebank
from ssjax._src.data.vocabulary import UNKNOWN, Vocabulary
from ssjax._src.errors import UserError

JOINER = "\uffed"

# A joiner in the text itself is spelt with the escape, and so is the escape.
_ESCAPE = "\uffee"
_ESCAPES = {_ESCAPE: f"{_ESCAPE}0", JOINER: f"{_ESCAPE}1"}
_UNESCAPES = {spelt: character for character, spelt in _ESCAPES.items()}
_ESCAPED = re.compile(f"{_ESCAPE}[01]")
# Moses writes `'s` as `&apos;s` and `"` as `&quot;`; these are tokens already.
_WHOLE = re.compile(r"<unk>|\w*&#?\w+;\w*")


def rule_for(source_kind: str) -> str:
    """Captions are split as their scores split them. Other text must come back as written."""
    return "reversible" if source_kind in ("source", "none") else "treebank"


class Words:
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


def split(text: str) -> list[str]:
    """Tokens such that `join(split(text)) == " ".join(text.split())`."""
    table = str.maketrans(_ESCAPES)
    return [token for chunk in text.translate(table).split() for token in _peel(chunk)]


def join(tokens: Iterable[str]) -> str:
    """The text of any tokens, such as a model's output. Undoes `split`."""
    text = " ".join(tokens).replace(f"{JOINER} {JOINER}", "")
    text = text.replace(f" {JOINER}", "").replace(f"{JOINER} ", "").replace(JOINER, "")
    return _ESCAPED.sub(lambda match: _UNESCAPES[match[0]], text)


def _peel(chunk: str) -> list[str]:
    if chunk.isalnum() or _WHOLE.fullmatch(chunk):
        return [chunk]
    inner = [i for i, character in enumerate(chunk) if not _is_punctuation(character)]
    if not inner:
        return [chunk]
    start, end = inner[0], inner[-1] + 1
    return [
        *(mark + JOINER for mark in chunk[:start]),
        chunk[start:end],
        *(JOINER + mark for mark in chunk[end:]),
    ]


def _is_punctuation(character: str) -> bool:
    return unicodedata.category(character).startswith(("P", "Sc"))


# How text is split into words, and how words are joined again.
_RULES: dict[str, tuple[Callable[[str], list[str]], Callable[[Iterable[str]], str]]] = {
    "treebank": (treebank.tokenise, " ".join),
    "reversible": (split, join),
    "spaces": (str.split, " ".join),
}
