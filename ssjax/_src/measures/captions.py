"""BLEU, ROUGE-L and CIDEr-D from raw text, equal to the official COCO scorer's."""

import collections
import itertools
import math
import unicodedata
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from rapidfuzz.distance import LCSseq

from ssjax._src.data.treebank import tokenise
from ssjax._src.errors import Undefined
from ssjax._src.measures import matching, table
from ssjax._src.measures.seam import TextSubject

_ORDERS = (1, 2, 3, 4)
_ROUGE_BETA = 1.2
_CIDER_SIGMA = 6.0

_Ngram = tuple[str, ...]


class Caption:
    """Tokens, and the counts of their n-grams of each order."""

    def __init__(self, tokens: Sequence[str]) -> None:
        self.tokens = tokens
        self.ngrams = [
            collections.Counter(zip(*(tokens[i:] for i in range(n)), strict=False)) for n in _ORDERS
        ]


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
    shared = [(LCSseq.similarity(candidate.tokens, r.tokens), len(r.tokens)) for r in references]
    longest = max(common for common, _ in shared)
    if not longest:
        return 0.0
    precision = longest / len(candidate.tokens)
    recall = max(common / length for common, length in shared if length)
    return (1 + _ROUGE_BETA**2) * precision * recall / (recall + _ROUGE_BETA**2 * precision)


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


def _items(subject: TextSubject) -> list[tuple[Caption, list[Caption]]]:
    """Each output with its references. `<unk>` matches nothing, not even itself."""
    split = word_splitter(subject.settings.tokenize)
    official = split is tokenise  # It keeps `<unk>` whole.
    texts = (subject.outputs, subject.references) if official else matching.unknowns_apart(subject)
    return [
        (as_candidate(split(output)), [Caption(split(text)) for text in references])
        for output, references in zip(*texts, strict=True)
    ]


def _bleu_rows(subject: TextSubject) -> np.ndarray:
    return np.array([bleu_counts(*item) for item in subject.once(_items)])


def _rouge_rows(subject: TextSubject) -> list[float]:
    return [_rouge_l(*item) for item in subject.once(_items)]


def _cider_rows(subject: TextSubject) -> list[float]:
    if len(items := subject.once(_items)) == 1:
        raise Undefined(
            "it weighs an n-gram by how rare it is among the items, and there is only one"
        )
    cider = Cider(references for _, references in items)
    return [cider.against(references)(candidate) for candidate, references in items]


def _caveat(subject: TextSubject) -> str:
    return matching.words_caveat(subject, word_splitter(subject.settings.tokenize))


MEASURES = (
    *(table.pooled(f"bleu{n}", _bleu_rows, caveat=_caveat) for n in _ORDERS),
    table.measure("rouge_l", _rouge_rows, caveat=_caveat),
    table.measure("cider", _cider_rows, caveat=_caveat),
)
