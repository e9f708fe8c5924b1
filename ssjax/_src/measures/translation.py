"""Corpus BLEU for translation, computed by sacreBLEU (Post 2018)."""

from collections.abc import Callable, Sequence
from typing import Any

from ssjax._src.data.vocabulary import UNKNOWN
from ssjax._src.measures.references import check_references
from ssjax._src.measures.seam import Measure, Subject, always


def translation_scores(
    candidates: Sequence[str], references: Sequence[Sequence[str]]
) -> dict[str, Any]:
    """Scores one candidate an item against that item's references, from 0 to 100.

    `sacrebleu` uses the default tokeniser, which `sacrebleu_signature` records.
    `sacrebleu_tokenised` splits on spaces alone, as papers on tokenised corpora do.
    `<unk>` is one token, and matches nothing, not even itself.
    """
    from sacrebleu.metrics import BLEU  # Slow to load, and most runs have no use for it.

    check_references(candidates, references)
    # sacreBLEU would split it into `<`, `unk` and `>`, so a plain word stands in on each side.
    absent = _absent_word([*candidates, *(text for texts in references for text in texts)])
    candidates = [text.replace(UNKNOWN, f"{absent}a") for text in candidates]
    references = [[text.replace(UNKNOWN, f"{absent}b") for text in texts] for texts in references]
    # sacreBLEU takes one stream for each reference slot, with None where an item has fewer.
    streams: list[list[Any]] = [
        [texts[slot] if slot < len(texts) else None for texts in references]
        for slot in range(max(map(len, references)))
    ]
    # `force` silences the warning that the text looks tokenised; it changes no score.
    standard, tokenised = BLEU(force=True), BLEU(force=True, tokenize="none")
    return {
        "sacrebleu": standard.corpus_score(list(candidates), streams).score,
        "sacrebleu_tokenised": tokenised.corpus_score(list(candidates), streams).score,
        "sacrebleu_signature": str(standard.get_signature()),
    }


def _absent_word(texts: Sequence[str]) -> str:
    """Letters that none of `texts` holds, in either case."""
    word, everything = "unknown", "\n".join(texts).lower()
    while word in everything:
        word += "x"
    return word


def _scores(subject: Subject) -> dict[str, Any]:
    return translation_scores(subject.outputs, subject.references)


def _entry(key: str) -> Callable[[Subject], Any]:
    return lambda subject: subject.once(_scores)[key]


def _measure(key: str, label: str, *details: str) -> Measure:
    return Measure(
        key,
        label,
        "higher",
        _entry(key),
        decimals=2,
        applies=lambda on: on.source_kind == "source",
        validated=always,
        details={name: _entry(name) for name in details},
    )


SACREBLEU = _measure("sacrebleu", "SacreBLEU", "sacrebleu_signature")
SACREBLEU_TOKENISED = _measure("sacrebleu_tokenised", "tokenised BLEU")
