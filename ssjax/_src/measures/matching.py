"""How outputs are matched with references: letter case, what a word is, and the unknown word."""

import dataclasses
import functools
import logging
import sys
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any

from ssjax._src.data.treebank import tokenise
from ssjax._src.errors import UserError
from ssjax._src.measures.seam import TextSubject
from ssjax.config import Eval

AUTO, USUAL = "auto", "13a"
# As in `data.vocabulary`, which imports JAX.
UNKNOWN = "<unk>"

# Runs that are too long for one word, in the scripts that put no spaces between words. A long run
# of katakana alone is an ordinary loan word. The class SA has Thai, Lao, Khmer and Burmese.
_PHRASE = (
    r"(?=.{0,4}[\p{Han}\p{Hiragana}])[\p{Han}\p{Hiragana}\p{Katakana}\u30fc]{5}"
    r"|[\p{Line_Break=SA}\p{Tibetan}]{12}"
)
_KANA = r"[\p{Hiragana}\p{Katakana}]{2}"
_NO_SPACES = r"[\p{Hiragana}\p{Katakana}\p{Line_Break=SA}\p{Tibetan}]"
_TEXTS_TO_TRY = 5_000
_LOOSE_MARK = r"^\p{M}"
# Shares of a side's characters. Below them, a script is only quoted in text of another.
_IN_PHRASES, _IN_LOOSE_MARKS = 0.2, 0.05

_OPTION = "--tokenize or eval.tokenize"
_UNSPACED = (
    "the text has no spaces between words, so whole phrases count as one word; set "
    f"{_OPTION} to zh for Chinese, ja-mecab for Japanese, or char for any script"
)
_AT_MARKS = (
    "the caption tokeniser splits this script's words at their vowel signs and other marks; set "
    f"{_OPTION} to intl, or to char if the script has no spaces between words"
)


def record(settings: Eval) -> dict[str, Any]:
    """What a score depends on: the options that are not at their defaults."""
    values = {name: getattr(settings, name) for name in ("lowercase", "tokenize")}
    return {name: value for name, value in values.items() if value != getattr(Eval(), name)}


def resolved(settings: Eval, references: Sequence[Sequence[str]]) -> Eval:
    """With the tokeniser that `auto` stands for on these references."""
    if settings.tokenize != AUTO:
        return settings
    return dataclasses.replace(settings, tokenize=_tokenize_for(references))


def _tokenize_for(references: Sequence[Sequence[str]]) -> str:
    """The one of sacreBLEU's tokenisers that suits these texts, and needs no further package."""
    texts = [text for each in references for text in each]
    if all(map(str.isascii, texts)):
        return USUAL
    texts = texts[:: -(-len(texts) // _TEXTS_TO_TRY)]
    import regex  # Text in ASCII needs none of it.

    letters = regex.findall(r"[\p{L}\p{M}]", "".join(texts))
    if _share(_NO_SPACES, letters) > _IN_PHRASES:
        return "char"
    if _share(r"\p{Han}", letters) > _IN_PHRASES:
        return "char" if _share(_NO_SPACES, letters) > _IN_LOOSE_MARKS else "zh"
    words = [word for text in texts for word in tokenise(text)]
    return "intl" if _share(_LOOSE_MARK, words) > _IN_LOOSE_MARKS else USUAL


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
    if tokenize == USUAL:
        return str.split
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


def unknowns_apart(subject: TextSubject) -> tuple[list[str], list[list[str]]]:
    """The outputs and the references, with `<unk>` as a letter that the other side never has.

    A scorer would otherwise split it into `<`, `unk` and `>`, or count five characters.
    """
    present = set("".join([*subject.outputs, *all_references(subject)]))
    # From the Yi syllables on: letters that have no case, and that no tokeniser treats specially.
    letters = (c for c in map(chr, range(0xA000, sys.maxunicode)) if c not in present)
    absent = (letter for letter in letters if unicodedata.category(letter) in ("Lo", "Co"))
    ours, theirs = next(absent), next(absent)
    return (
        [text.replace(UNKNOWN, ours) for text in subject.outputs],
        [[text.replace(UNKNOWN, theirs) for text in texts] for texts in subject.references],
    )


def all_references(subject: TextSubject) -> list[str]:
    return [text for texts in subject.references for text in texts]


def words_caveat(subject: TextSubject, split: Callable[[str], list[str]] | None = None) -> str:
    """The caveat of a score that counts words. Either side alone may have been segmented."""
    tokenize = subject.settings.tokenize
    sides = all_references(subject), subject.outputs
    return script_caveat(split or splitter(tokenize), tokenize, *sides)


def script_caveat(split: Callable[[str], list[str]], tokenize: str, *sides: Sequence[str]) -> str:
    """What is wrong with `split` for the texts of any side, if anything. `tokenize` chose it."""
    for texts in sides:
        if all(map(str.isascii, texts)):
            continue
        words = [word for text in texts for word in split(text)]
        if _share(_PHRASE, words) > _IN_PHRASES:
            return _UNSPACED
        if tokenize == "zh" and _share(_KANA, words) > _IN_PHRASES:
            return _UNSPACED
        if tokenize == USUAL and _share(_LOOSE_MARK, words) > _IN_LOOSE_MARKS:
            return _AT_MARKS
    return ""


def _share(pattern: str, words: Sequence[str]) -> float:
    """Of these words' characters, the share in words that hold the pattern."""
    import regex

    found = filter(regex.compile(pattern).search, words)
    return sum(map(len, found)) / max(sum(map(len, words)), 1)
