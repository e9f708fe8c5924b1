"""Whether a way of cutting text into words suits the script that the text is written in."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

from ssjax._src.measures import matching

if TYPE_CHECKING:
    from ssjax._src.measures.subject import Subject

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


def tokenize_for(references: Sequence[Sequence[str]]) -> str:
    """The one of sacreBLEU's tokenisers that suits these texts, and needs no further package."""
    texts = [text for each in references for text in each]
    if all(map(str.isascii, texts)):
        return matching.USUAL
    import regex

    from ssjax._src.data.treebank import tokenise

    texts = texts[:: -(-len(texts) // _TEXTS_TO_TRY)]
    letters = regex.findall(r"[\p{L}\p{M}]", "".join(texts))
    if _share(_NO_SPACES, letters) > _IN_PHRASES:
        return "char"
    if _share(r"\p{Han}", letters) > _IN_PHRASES:
        return "char" if _share(_NO_SPACES, letters) > _IN_LOOSE_MARKS else "zh"
    words = [word for text in texts for word in tokenise(text)]
    return "intl" if _share(_LOOSE_MARK, words) > _IN_LOOSE_MARKS else matching.USUAL


def caveat(split: Callable[[str], list[str]], tokenize: str, *sides: Sequence[str]) -> str:
    """What is wrong with `split` for the texts of any side, if anything. `tokenize` chose it."""
    for texts in sides:
        if all(map(str.isascii, texts)):
            continue
        words = [word for text in texts for word in split(text)]
        if _share(_PHRASE, words) > _IN_PHRASES:
            return _UNSPACED
        if tokenize == "zh" and _share(_KANA, words) > _IN_PHRASES:
            return _UNSPACED
        if tokenize == matching.USUAL and _share(_LOOSE_MARK, words) > _IN_LOOSE_MARKS:
            return _AT_MARKS
    return ""


def _share(pattern: str, words: Sequence[str]) -> float:
    import regex

    return _size(filter(regex.compile(pattern).search, words)) / max(_size(words), 1)


def _size(words: Iterable[str]) -> int:
    return sum(map(len, words))


def sides(subject: Subject) -> tuple[Sequence[str], Sequence[str]]:
    """Either may have been split into words when the other was not."""
    return [text for texts in subject.references for text in texts], subject.outputs


def on_words(subject: Subject) -> str:
    """The caveat of a score that counts the words of outputs and references."""
    tokenize = subject.settings.tokenize
    return caveat(matching.splitter(tokenize), tokenize, *sides(subject))
