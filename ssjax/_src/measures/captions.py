"""BLEU, ROUGE-L and CIDEr-D from raw text, equal to the official COCO scorer's."""

from __future__ import annotations

import collections
import dataclasses
import itertools
import math
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ssjax._src.data.treebank import tokenise
from ssjax._src.errors import Undefined
from ssjax._src.measures import bleu, matching, scripts
from ssjax._src.measures.references import check_references
from ssjax._src.measures.seam import Conditions, Measure, with_source

if TYPE_CHECKING:
    from ssjax._src.measures.subject import Subject

_ORDERS = (1, 2, 3, 4)
_ROUGE_BETA = 1.2
_CIDER_SIGMA = 6.0

_Ngram = tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class CaptionScores:
    """Scores under the keys `bleu1` to `bleu4`, `rouge_l` and `cider`, on the official scale.

    Corpus BLEU pools counts over the items, so it is not the mean of `items`; the others are.
    `bleu_statistics` has those counts, one row an item: the length, the closest reference length,
    and then the matches and the total of each order in turn.
    """

    corpus: dict[str, float]
    items: dict[str, np.ndarray]
    bleu_statistics: np.ndarray


class Caption:
    """Tokens, and the counts of their n-grams of each order."""

    def __init__(self, tokens: Sequence[str]) -> None:
        self.tokens = tokens
        self.ngrams = [
            collections.Counter(zip(*(tokens[i:] for i in range(n)), strict=False)) for n in _ORDERS
        ]


_Item = tuple[Caption, list[Caption]]


def caption_scores(
    candidates: Sequence[str], references: Sequence[Sequence[str]], tokenize: str = matching.USUAL
) -> CaptionScores:
    """Scores one candidate an item against that item's references.

    An empty candidate scores 0 and still counts. `<unk>` matches nothing, not even itself.
    Any `tokenize` but the default takes the place of the official scorer's tokeniser.
    """
    check_references(candidates, references)
    if tokenize != matching.USUAL:
        candidates, references = matching.unknowns_apart(candidates, references)
    split = word_splitter(tokenize)
    items = [
        (as_candidate(split(candidate)), [Caption(split(text)) for text in texts])
        for candidate, texts in zip(candidates, references, strict=True)
    ]
    counts = np.array([bleu_counts(*item) for item in items])
    averaged = {"rouge_l": np.array([_rouge_l(*item) for item in items]), "cider": _cider(items)}
    return CaptionScores(
        corpus={f"bleu{n}": float(bleu.from_counts(counts.sum(0), order=n)) for n in _ORDERS}
        | {name: float(values.mean()) for name, values in averaged.items()},
        items={f"bleu{n}": bleu.from_counts(counts, order=n) for n in _ORDERS} | averaged,
        bleu_statistics=counts,
    )


def word_splitter(tokenize: str) -> Callable[[str], list[str]]:
    """A caption's words, in lower case and without punctuation."""
    if tokenize == matching.USUAL:
        return tokenise
    split = matching.splitter(tokenize)
    return lambda text: [word for word in split(text.lower()) if not _is_punctuation(word)]


def _is_punctuation(word: str) -> bool:
    return all(unicodedata.category(character).startswith("P") for character in word)


def as_candidate(tokens: Sequence[str]) -> Caption:
    # The official tokeniser keeps `<unk>` whole, and never gives upper case, so no reference holds
    # this spelling.
    return Caption([token.upper() if token == matching.UNKNOWN else token for token in tokens])


def bleu_counts(candidate: Caption, references: Sequence[Caption]) -> list[int]:
    """The length, the closest reference length, and by order the clipped matches and the totals."""
    length = len(candidate.tokens)
    closest = min((len(r.tokens) for r in references), key=lambda n: (abs(n - length), n))
    matches = [
        sum(
            min(count, max(r.ngrams[order].get(ngram, 0) for r in references))
            for ngram, count in ngrams.items()
        )
        for order, ngrams in enumerate(candidate.ngrams)
    ]
    totals = [ngrams.total() for ngrams in candidate.ngrams]
    return [length, closest, *itertools.chain(*zip(matches, totals, strict=True))]


def _rouge_l(candidate: Caption, references: list[Caption]) -> float:
    """The F-measure of the best precision and the best recall, taken separately (Lin 2004)."""
    shared = [(_common_length(candidate.tokens, r.tokens), len(r.tokens)) for r in references]
    longest = max(common for common, _ in shared)
    if not longest:
        return 0.0
    precision = longest / len(candidate.tokens)
    recall = max(common / length for common, length in shared if length)
    return (1 + _ROUGE_BETA**2) * precision * recall / (recall + _ROUGE_BETA**2 * precision)


def _common_length(first: Sequence[str], second: Sequence[str]) -> int:
    """The length of the longest common subsequence.

    One integer holds a row of the usual table: bit j is 0 where the row steps up at column j.
    """
    places: dict[str, int] = collections.defaultdict(int)
    for place, token in enumerate(second):
        places[token] |= 1 << place
    row = full = (1 << len(second)) - 1
    for token in first:
        matched = row & places.get(token, 0)
        row = ((row + matched) | (row - matched)) & full
    return len(second) - row.bit_count()


class Cider:
    """CIDEr-D (Vedantam et al. 2015), with document frequencies from some items' references."""

    def __init__(self, items: Iterable[Sequence[Caption]]) -> None:
        frequencies: collections.Counter[_Ngram] = collections.Counter()
        count = 0
        for references in items:
            frequencies.update(set().union(*(ngrams for r in references for ngrams in r.ngrams)))
            count += 1
        self._unseen = math.log(count)
        # An n-gram that one item has is as rare as one that none has. Most are so.
        self._rarity = {g: self._unseen - math.log(n) for g, n in frequencies.items() if n > 1}

    def against(self, references: Sequence[Caption]) -> Callable[[Caption], float]:
        """The score of any candidate for the item that has these references."""
        rarity, unseen = self._rarity.get, self._unseen
        # For each n-gram: the references that have it, how often, and its weight in their cosines.
        found: dict[_Ngram, list[tuple[int, int, float]]] = collections.defaultdict(list)
        for number, reference in enumerate(references):
            for ngrams in reference.ngrams:
                norm = self._norm(ngrams)
                for ngram, count in ngrams.items() if norm else ():
                    found[ngram].append((number, count, count * rarity(ngram, unseen) ** 2 / norm))
        lengths = [len(reference.tokens) for reference in references]

        def score(candidate: Caption) -> float:
            gaps = (len(candidate.tokens) - length for length in lengths)
            penalties = [math.exp(-(gap**2) / (2 * _CIDER_SIGMA**2)) for gap in gaps]
            total = 0.0
            for ngrams in candidate.ngrams:
                overlap = sum(
                    penalties[number] * min(ours, theirs) * weight
                    for ngram, ours in ngrams.items()
                    for number, theirs, weight in found.get(ngram, ())
                )
                if overlap:
                    total += overlap / self._norm(ngrams)
            return 10 * total / (len(_ORDERS) * len(lengths))

        return score

    def _norm(self, ngrams: collections.Counter[_Ngram]) -> float:
        rarity, unseen = self._rarity.get, self._unseen
        return math.hypot(*[count * rarity(ngram, unseen) for ngram, count in ngrams.items()])


def _cider(items: list[_Item]) -> np.ndarray:
    cider = Cider(references for _, references in items)
    return np.array([cider.against(references)(candidate) for candidate, references in items])


def _scores(subject: Subject) -> CaptionScores:
    return caption_scores(subject.outputs, subject.references, subject.settings.tokenize)


def _caveat(subject: Subject) -> str:
    tokenize = subject.settings.tokenize
    return scripts.caveat(word_splitter(tokenize), tokenize, *scripts.sides(subject))


def _on_pictures(on: Conditions) -> bool:
    return on.source_kind in ("image", "features")


def _measure(key: str, label: str, *, pooled: bool = False) -> Measure:
    def compute(subject: Subject) -> float | np.ndarray:
        if key == "cider" and len(subject.ids) == 1:
            raise Undefined(
                "it weighs an n-gram by how rare it is among the items, and there is only one"
            )
        scores = subject.once(_scores)
        return scores.corpus[key] if pooled else scores.items[key]

    counts = {"bleu_statistics": lambda subject: subject.once(_scores).bleu_statistics}
    return Measure(
        key,
        label,
        "higher",
        compute,
        applies=_on_pictures if pooled else with_source,  # A text source has sacreBLEU's BLEU.
        validated=_on_pictures,
        counts=counts if pooled else {},
        caveat=_caveat,
    )


BLEU = tuple(_measure(f"bleu{n}", f"BLEU-{n}", pooled=True) for n in _ORDERS)
ROUGE_L = _measure("rouge_l", "ROUGE-L")
CIDER = _measure("cider", "CIDEr")
