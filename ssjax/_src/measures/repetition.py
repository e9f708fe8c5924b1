"""How much a model's texts repeat themselves, and each other. Both count words, not tokens."""

import functools
from collections.abc import Iterable

import numpy as np

from ssjax._src.measures import ensembles, matching, scripts
from ssjax._src.measures.seam import Estimate, Measure, on_real_text
from ssjax._src.measures.subject import Subject


def _ngrams(subject: Subject, texts: Iterable[str], order: int) -> list[list[tuple[str, ...]]]:
    split = map(matching.splitter(subject.settings.tokenize), texts)
    return [list(zip(*(words[i:] for i in range(order)), strict=False)) for words in split]


def _repeated(subject: Subject, texts: Iterable[str]) -> np.ndarray:
    """Each text's share of 4-grams that have come before in it: seq-rep-4 (Welleck et al. 2020)."""
    found = _ngrams(subject, texts, 4)
    return np.array([1 - len(set(ngrams)) / len(ngrams) if ngrams else 0.0 for ngrams in found])


def _repetition(subject: Subject) -> Estimate:
    drawn = subject.once(ensembles.sample_of_model)
    return ensembles.mean(_repeated(subject, subject.samples), drawn)


def _reference_repetition(subject: Subject) -> float:
    return float(_repeated(subject, (text for each in subject.references for text in each)).mean())


def _diversity(subject: Subject) -> float:
    """Distinct word pairs over all word pairs, in all samples together: distinct-2."""
    pairs = [pair for ngrams in _ngrams(subject, subject.samples, 2) for pair in ngrams]
    return len(set(pairs)) / len(pairs) if pairs else np.nan


_measure = functools.partial(Measure, applies=on_real_text, caveat=scripts.on_words)

# None ranks models: random words never repeat, and are more diverse than any language.
REPETITION = _measure(
    "repetition",
    "repetition",
    None,
    _repetition,
    note="the share of a sample's word 4-grams that have come before in it.",
    details={"reference_repetition": _reference_repetition},
)
OUTPUT_REPETITION = _measure(
    "output_repetition",
    "output repetition",
    None,
    lambda subject: _repeated(subject, subject.outputs),
    note="the share of a decoded output's word 4-grams that have come before in it.",
)
DIVERSITY = _measure(
    "diversity",
    "diversity",
    None,
    _diversity,
    note="the share of word pairs that are distinct, over all samples together.",
)
