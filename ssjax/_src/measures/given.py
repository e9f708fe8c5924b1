"""Scores of outputs that any system made, by the very measures that score a run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ssjax._src.measures import captions, error_rates, matching, translation
from ssjax._src.measures.references import check_references
from ssjax._src.measures.scoring import Scored, score
from ssjax.config import Eval

if TYPE_CHECKING:
    pass

OF_CAPTIONS = (*captions.BLEU, captions.ROUGE_L, captions.CIDER)
OF_TEXT = (
    translation.SACREBLEU,
    translation.SACREBLEU_TOKENISED,
    translation.CHRF,
    error_rates.WER,
    error_rates.CER,
    error_rates.EXACT_MATCH,
    captions.ROUGE_L,
    captions.CIDER,
)


class _Given:
    """A subject with no model: the parts that these measures read are there from the start."""

    def __init__(self, texts: matching.Texts, settings: Eval) -> None:
        ids = tuple(map(str, range(len(texts.candidates))))
        parts = {"ids": ids, "outputs": texts.candidates, "references": texts.references}
        vars(self).update(parts, settings=settings, _kept={})

    def once(self, function: Any) -> Any:
        kept = vars(self)["_kept"]
        if function not in kept:
            kept[function] = function(self)
        return kept[function]


def score_given(
    candidates: Sequence[str],
    references: Sequence[Sequence[str]],
    settings: Eval,
    *,
    translation: bool,
) -> Scored:
    """Scores one candidate an item against that item's references."""
    check_references(candidates, references)
    settings = matching.resolved(settings, references)
    matching.splitter(settings.tokenize)
    subject = _Given(matching.Texts(candidates, references), settings)
    scored = score(OF_TEXT if translation else OF_CAPTIONS, subject)
    scored.scores["tokenize"] = settings.tokenize
    return scored
