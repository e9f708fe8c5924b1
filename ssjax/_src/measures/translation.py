"""Corpus BLEU and chrF, from 0 to 100, computed by sacreBLEU (Post 2018)."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ssjax._src.errors import Undefined
from ssjax._src.measures import matching, pooled, scripts
from ssjax._src.measures.seam import Measure, always, with_text_source

if TYPE_CHECKING:
    from ssjax._src.measures.subject import Subject


class _Counted(NamedTuple):
    rows: np.ndarray
    signature: str


def _counted(scorer: Any, subject: Subject) -> _Counted:
    candidates, references = subject.once(matching.matched)
    # sacreBLEU takes one stream for each reference slot, with None where an item has fewer.
    streams = [
        [texts[slot] if slot < len(texts) else None for texts in references]
        for slot in range(max(map(len, references)))
    ]
    # Its own significance tests get each item's counts so. No public call gives chrF's.
    rows = scorer._extract_corpus_statistics(candidates, streams)
    return _Counted(np.array(rows), str(scorer.get_signature()))


def _bleu(subject: Subject, tokenize: str = "") -> _Counted:
    from sacrebleu.metrics import BLEU  # Slow to load, and most runs have no use for it.

    settings = subject.settings
    # `force` silences the warning that the text looks tokenised; it changes no score.
    scorer = BLEU(force=True, lowercase=settings.lowercase, tokenize=tokenize or settings.tokenize)
    rows, signature = _counted(scorer, subject)
    # From all orders' matches and then their totals, to the layout of `bleu.from_counts`.
    return _Counted(rows[:, [0, 1, 2, 6, 3, 7, 4, 8, 5, 9]], signature)


def _bleu_by_spaces(subject: Subject) -> _Counted:
    if scripts.caveat(str.split, "none", scripts.sides(subject)[0]):
        raise Undefined("the references have no spaces between words")
    return _bleu(subject, tokenize="none")


def _chrf(subject: Subject) -> _Counted:
    from sacrebleu.metrics import CHRF

    return _counted(CHRF(lowercase=subject.settings.lowercase), subject)


def _measure(key: str, label: str, count: Callable[[Subject], _Counted], **fields: Any) -> Measure:
    def rows(subject: Subject) -> np.ndarray:
        return subject.once(count).rows

    return pooled.measure(
        key, label, "higher", rows, decimals=2, applies=with_text_source, **fields
    )


SACREBLEU = _measure(
    "sacrebleu",
    "SacreBLEU",
    _bleu,
    validated=always,
    details={"sacrebleu_signature": lambda subject: subject.once(_bleu).signature},
    caveat=scripts.on_words,
)
SACREBLEU_TOKENISED = _measure(
    "sacrebleu_tokenised",
    "tokenised BLEU",
    _bleu_by_spaces,
    validated=always,
)
CHRF = _measure(
    "chrf", "chrF", _chrf, details={"chrf_signature": lambda subject: subject.once(_chrf).signature}
)
