"""Scores that are no mean over items: which counts they pool, and the formula on the totals.

A measure's value and a report's interval both come from this table.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Float

from ssjax._src.measures import bleu
from ssjax._src.measures.seam import Measure

if TYPE_CHECKING:
    from ssjax._src.measures.subject import Subject

Totals = Float[np.ndarray, "*sets counts"]


class Pooled(NamedTuple):
    """`counts` names one array with `width` columns, or as many arrays with a number an item."""

    counts: tuple[str, ...]
    width: int
    formula: Callable[[Totals], Float[np.ndarray, "*sets"]]


def ratio(totals: Totals) -> Float[np.ndarray, "*sets"]:
    """A sum over a count: a mean over items, a loss over tokens, or edits over words."""
    return totals[..., 0] / totals[..., 1]


def _sacrebleu(totals: Totals) -> np.ndarray:
    """From counts laid out as BLEU's. It smooths an order with no match in its own way."""
    from sacrebleu.metrics import BLEU

    def score(row: np.ndarray) -> float:
        length, wanted, *counts = map(int, row)
        return BLEU.compute_bleu(counts[0::2], counts[1::2], length, wanted, "exp").score

    return np.apply_along_axis(score, -1, totals)


def _chrf(totals: Totals) -> np.ndarray:
    """From the candidate's, the reference's and the matching n-grams of each order."""
    from sacrebleu.metrics import CHRF

    score = CHRF()._compute_score_from_stats
    return np.apply_along_axis(lambda row: score(row.tolist()).score, -1, totals)


def _own(key: str, width: int, formula: Callable[[Totals], np.ndarray]) -> dict[str, Pooled]:
    return {key: Pooled((f"{key}_statistics",), width, formula)}


POOLED = {
    **{
        f"bleu{n}": Pooled(("bleu_statistics",), 10, functools.partial(bleu.from_counts, order=n))
        for n in (1, 2, 3, 4)
    },
    **_own("sacrebleu", 10, _sacrebleu),
    **_own("sacrebleu_tokenised", 10, _sacrebleu),
    **_own("chrf", 18, _chrf),
    **_own("wer", 2, ratio),
    **_own("cer", 2, ratio),
    **_own("bits_per_byte", 2, ratio),
    "nll": Pooled(("nll_sum", "nll_tokens"), 2, ratio),
    "perplexity": Pooled(("nll_sum", "nll_tokens"), 2, lambda totals: np.exp(ratio(totals))),
}


def measure(
    key: str, label: str, better: Any, count: Callable[[Subject], np.ndarray], **fields: Any
) -> Measure:
    """The measure of a score in `POOLED`, whose row for each item `count` gives."""
    (name,), _, formula = POOLED[key]

    def compute(subject: Subject) -> np.ndarray:
        with np.errstate(all="ignore"):  # An error rate is undefined if no reference has text.
            return formula(subject.once(count).sum(0))

    counts = {name: lambda subject: subject.once(count)}
    return Measure(key, label, better, compute, counts=counts, **fields)
