"""Scores for a text source: sacreBLEU's BLEU and chrF (Post 2018), error rates and exact match."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from rapidfuzz.distance import Levenshtein

from ssjax._src.errors import Undefined
from ssjax._src.measures import matching, table
from ssjax._src.measures.seam import TextSubject


def _matched(subject: TextSubject) -> tuple[list[str], list[list[str]]]:
    """The outputs and their references, as these scores compare them."""
    outputs, references = matching.unknowns_apart(subject)
    if not subject.settings.lowercase:
        return outputs, references
    return [x.lower() for x in outputs], [[x.lower() for x in texts] for texts in references]


def _counted(scorer: Any, subject: TextSubject) -> tuple[np.ndarray, str]:
    """Each item's counts, and the scorer's signature."""
    candidates, references = subject.once(_matched)
    # sacreBLEU takes one stream for each reference slot, with None where an item has fewer.
    streams = [
        [texts[slot] if slot < len(texts) else None for texts in references]
        for slot in range(max(map(len, references)))
    ]
    # Its own significance tests get each item's counts so. No public call gives chrF's.
    rows = scorer._extract_corpus_statistics(candidates, streams)
    return np.array(rows), str(scorer.get_signature())


def _bleu(subject: TextSubject, tokenize: str = "") -> tuple[np.ndarray, str]:
    from sacrebleu.metrics import BLEU  # Slow to load, and most runs have no use for it.

    settings = subject.settings
    # `force` silences the warning that the text looks tokenised; it changes no score.
    scorer = BLEU(force=True, lowercase=settings.lowercase, tokenize=tokenize or settings.tokenize)
    rows, signature = _counted(scorer, subject)
    # From all orders' matches and then their totals, to the layout of `table.bleu`.
    return rows[:, [0, 1, 2, 6, 3, 7, 4, 8, 5, 9]], signature


def _bleu_by_spaces(subject: TextSubject) -> np.ndarray:
    if matching.script_caveat(str.split, "none", matching.all_references(subject)):
        raise Undefined("the references have no spaces between words")
    return _bleu(subject, tokenize="none")[0]


def _chrf(subject: TextSubject) -> tuple[np.ndarray, str]:
    from sacrebleu.metrics import CHRF

    return _counted(CHRF(lowercase=subject.settings.lowercase), subject)


def _edits(subject: TextSubject, units: Callable[[str], Sequence[str]]) -> np.ndarray:
    """For each item: the fewest edits to a reference, and that one's length, the longer on a tie.

    A blank reference counts only if the item has no other, since it is near any short output.
    """
    rows = []
    for candidate, texts in zip(*subject.once(_matched), strict=True):
        ours, references = units(candidate), [*filter(None, map(units, texts))] or [""]
        pairs = [(Levenshtein.distance(ours, theirs), len(theirs)) for theirs in references]
        rows.append(min(pairs, key=lambda pair: (pair[0], -pair[1])))
    return np.array(rows)


def _word_edits(subject: TextSubject) -> np.ndarray:
    return _edits(subject, matching.splitter(subject.settings.tokenize))


def _character_edits(subject: TextSubject) -> np.ndarray:
    return _edits(subject, str.strip)


MEASURES = (
    table.pooled(
        "sacrebleu",
        lambda subject: subject.once(_bleu)[0],
        details={"sacrebleu_signature": lambda subject: subject.once(_bleu)[1]},
        caveat=matching.words_caveat,
    ),
    table.pooled("sacrebleu_tokenised", _bleu_by_spaces),
    table.pooled(
        "chrf",
        lambda subject: subject.once(_chrf)[0],
        details={"chrf_signature": lambda subject: subject.once(_chrf)[1]},
    ),
    table.pooled("wer", _word_edits, caveat=matching.words_caveat),
    table.pooled("cer", _character_edits),
    table.measure("exact_match", lambda subject: subject.once(_character_edits)[:, 0] == 0),
)
