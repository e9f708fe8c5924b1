"""How outputs are matched with references: letter case, what a word is, and the unknown word."""

from __future__ import annotations

import dataclasses
import functools
import logging
import sys
import unicodedata
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ssjax._src.errors import UserError
from ssjax.config import Eval

if TYPE_CHECKING:
    from ssjax._src.measures.subject import Subject

OPTIONS = ("lowercase", "tokenize")
AUTO, USUAL = "auto", "13a"
# As in `data.vocabulary`, which imports JAX.
UNKNOWN = "<unk>"


class Texts(NamedTuple):
    candidates: Sequence[str]
    references: Sequence[Sequence[str]]


def record(settings: Eval) -> dict[str, Any]:
    """What a score depends on: the options that are not at their defaults."""
    values = {name: getattr(settings, name) for name in OPTIONS}
    return {name: value for name, value in values.items() if value != getattr(Eval(), name)}


def resolved(settings: Eval, references: Sequence[Sequence[str]]) -> Eval:
    """With the tokeniser that `auto` stands for on these references."""
    if settings.tokenize != AUTO:
        return settings
    from ssjax._src.measures import scripts

    return dataclasses.replace(settings, tokenize=scripts.tokenize_for(references))


def check(settings: Eval, source_kind: str) -> None:
    """Refuses a tokeniser that cannot be loaded, and warns of an option that nothing reads."""
    if settings.tokenize != AUTO:
        splitter(settings.tokenize)
    if settings.lowercase and source_kind != "source":
        logging.getLogger("ssjax").warning(
            "lowercase has no effect here: it is for the scores of a text source, and caption "
            "scores always ignore case"
        )


@functools.cache
def splitter(tokenize: str) -> Callable[[str], list[str]]:
    """A text's words: those between spaces, unless one of sacreBLEU's tokenisers was chosen."""
    return str.split if tokenize == USUAL else sacrebleu_splitter(tokenize)


def sacrebleu_splitter(tokenize: str) -> Callable[[str], list[str]]:
    from sacrebleu.metrics import BLEU  # Slow to load, and most runs have no use for it.

    if tokenize not in BLEU.TOKENIZERS:
        raise UserError(
            f"tokenize cannot be {tokenize!r}; choose from auto, {', '.join(BLEU.TOKENIZERS)}"
        )
    try:
        spaced = BLEU(tokenize=tokenize).tokenizer
    except (ImportError, RuntimeError, OSError) as error:
        cause = " ".join(str(error).split())
        raise UserError(f"tokenize={tokenize} cannot be loaded, though char can: {cause}") from None
    return lambda text: spaced(text).split()


def unknowns_apart(candidates: Sequence[str], references: Sequence[Sequence[str]]) -> Texts:
    """The texts with `<unk>` as one letter that matches nothing, not even the other side's.

    A scorer would otherwise split it into `<`, `unk` and `>`, or count five characters.
    """
    present = set("".join([*candidates, *(text for texts in references for text in texts)]))
    # From the Yi syllables on: letters that have no case, and that no tokeniser treats specially.
    letters = (c for c in map(chr, range(0xA000, sys.maxunicode)) if c not in present)
    absent = (letter for letter in letters if unicodedata.category(letter) in ("Lo", "Co"))
    ours, theirs = next(absent), next(absent)
    return Texts(
        [text.replace(UNKNOWN, ours) for text in candidates],
        [[text.replace(UNKNOWN, theirs) for text in texts] for texts in references],
    )


def matched(subject: Subject) -> Texts:
    """The outputs and their references, as the scores of a text source compare them."""
    texts = unknowns_apart(subject.outputs, subject.references)
    if not subject.settings.lowercase:
        return texts
    return Texts(
        [text.lower() for text in texts.candidates],
        [[text.lower() for text in each] for each in texts.references],
    )
