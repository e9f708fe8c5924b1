"""What a model's outputs and samples are like, whatever their references say."""

from collections.abc import Iterable

import numpy as np

from ssjax._src.data.tokenisers import unit_of
from ssjax._src.inference import programs
from ssjax._src.measures import matching, table
from ssjax._src.measures.seam import Estimate
from ssjax._src.measures.subject import Subject


def is_valid(subject: Subject, items: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    """Whether an exact task allows each of these sequences."""
    assert subject.judge is not None
    losses = subject.runner.along(programs.losses, [subject.judge], items, tokens)
    return np.isfinite(losses).all(1) & (tokens == subject.tokeniser.end).any(1)


def validity(subject: Subject) -> np.ndarray:
    return is_valid(subject, np.arange(len(subject.ids)), subject.tokens)


def _length(subject: Subject) -> float:
    """A word is a token of the `words` tokeniser, and otherwise what the scores take for one."""
    if unit_of(subject.tokeniser) == "words":
        words = np.isin(subject.output_rows.tokens(), subject.tokeniser.ordinary)
        return words.sum() / len(subject.ids)
    split = matching.splitter(subject.settings.tokenize)
    return float(np.mean([len(split(text)) for text in subject.outputs]))


def _are_cut(subject: Subject) -> np.ndarray:
    rows = subject.output_rows
    return rows.sums(rows.tokens() == subject.tokeniser.end) == 0


def _ngrams(subject: Subject, texts: Iterable[str], order: int) -> list[list[tuple[str, ...]]]:
    split = map(matching.splitter(subject.settings.tokenize), texts)
    return [list(zip(*(words[i:] for i in range(order)), strict=False)) for words in split]


def _repeated(subject: Subject, texts: Iterable[str]) -> np.ndarray:
    """Each text's share of 4-grams that have come before in it: seq-rep-4 (Welleck et al. 2020)."""
    found = _ngrams(subject, texts, 4)
    return np.array([1 - len(set(ngrams)) / len(ngrams) if ngrams else 0.0 for ngrams in found])


def _reference_repetition(subject: Subject) -> float:
    return float(_repeated(subject, matching.all_references(subject)).mean())


def _diversity(subject: Subject) -> float:
    """Distinct word pairs over all word pairs, in all samples together: distinct-2."""
    pairs = [pair for ngrams in _ngrams(subject, subject.samples, 2) for pair in ngrams]
    return len(set(pairs)) / len(pairs) if pairs else np.nan


MEASURES = (
    table.measure("length", _length),
    table.measure("cut_outputs", _are_cut),
    table.measure("valid", lambda subject: subject.once(validity).mean()),
    table.measure("distinct", lambda subject: len(set(subject.outputs)) / len(subject.outputs)),
    table.measure(
        "output_repetition",
        lambda subject: _repeated(subject, subject.outputs),
        caveat=matching.words_caveat,
    ),
    table.measure(
        "repetition",
        lambda subject: Estimate.of_sample(_repeated(subject, subject.samples)),
        details={"reference_repetition": _reference_repetition},
        caveat=matching.words_caveat,
    ),
    table.measure("diversity", _diversity, caveat=matching.words_caveat),
)
