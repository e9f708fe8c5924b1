"""Word and character error rates, and exact match, against each item's nearest reference."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ssjax._src.measures import matching, pooled, scripts
from ssjax._src.measures.seam import Measure, with_text_source

if TYPE_CHECKING:
    from ssjax._src.measures.subject import Subject


def _edits(subject: Subject, units: Callable[[str], Sequence[str]]) -> np.ndarray:
    """For each item: the fewest edits to a reference, and that one's length, the longer on a tie.

    A blank reference counts only if the item has no other, since it is near any short output.
    """
    from rapidfuzz.distance import Levenshtein

    rows = []
    for candidate, texts in zip(*subject.once(matching.matched), strict=True):
        ours, references = units(candidate), [*filter(None, map(units, texts))] or [""]
        pairs = [(Levenshtein.distance(ours, theirs), len(theirs)) for theirs in references]
        rows.append(min(pairs, key=lambda pair: (pair[0], -pair[1])))
    return np.array(rows)


def _word_edits(subject: Subject) -> np.ndarray:
    return _edits(subject, matching.splitter(subject.settings.tokenize))


def _character_edits(subject: Subject) -> np.ndarray:
    return _edits(subject, str.strip)


WER = pooled.measure(
    "wer",
    "WER",
    "lower",
    _word_edits,
    note="word edits to the nearest reference, as a share of its words.",
    applies=with_text_source,
    caveat=scripts.on_words,
)
CER = pooled.measure(
    "cer",
    "CER",
    "lower",
    _character_edits,
    note="character edits to the nearest reference, as a share of its characters.",
    applies=with_text_source,
)
EXACT_MATCH = Measure(
    "exact_match",
    "exact match",
    "higher",
    lambda subject: subject.once(_character_edits)[:, 0] == 0,
    note="the share of outputs that equal a reference.",
    applies=with_text_source,
)
