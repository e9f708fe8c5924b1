"""The scores of outputs against their references, from raw text.

BLEU, ROUGE-L and CIDEr-D equal the official COCO scorer's. A text source also has sacreBLEU's BLEU
and chrF (Post 2018), error rates and exact match.
"""

import collections
import itertools
import math
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ssjax._src.data.treebank import tokenise
from ssjax._src.errors import Undefined
from ssjax._src.measures import matching, table
from ssjax._src.measures.matching import words_caveat
from ssjax._src.measures.seam import Measure, TextSubject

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
    from rapidfuzz.distance import LCSseq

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


def _cider_rows(subject: TextSubject) -> list[float]:
    if len(items := subject.once(_items)) == 1:
        raise Undefined(
            "it weighs an n-gram by how rare it is among the items, and there is only one"
        )
    cider = Cider(references for _, references in items)
    return [cider.against(references)(candidate) for candidate, references in items]


def _caveat(subject: TextSubject) -> str:
    return words_caveat(subject, word_splitter(subject.settings.tokenize))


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


def _sacrebleu(subject: TextSubject, tokenize: str = "") -> tuple[np.ndarray, str]:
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
    return _sacrebleu(subject, tokenize="none")[0]


def _chrf(subject: TextSubject) -> tuple[np.ndarray, str]:
    from sacrebleu.metrics import CHRF

    return _counted(CHRF(lowercase=subject.settings.lowercase), subject)


def _edits(subject: TextSubject, units: Callable[[str], Sequence[str]] = str.strip) -> np.ndarray:
    """For each item: the fewest edits to a reference, and that one's length, the longer on a tie.

    The units are characters by default. A blank reference counts only if the item has no other,
    since it is near any short output.
    """
    from rapidfuzz.distance import Levenshtein

    rows = []
    for candidate, texts in zip(*subject.once(_matched), strict=True):
        ours, references = units(candidate), [*filter(None, map(units, texts))] or [""]
        pairs = [(Levenshtein.distance(ours, theirs), len(theirs)) for theirs in references]
        rows.append(min(pairs, key=lambda pair: (pair[0], -pair[1])))
    return np.array(rows)


def _signed(key: str, count: Callable[[Any], tuple[np.ndarray, str]], **fields: Any) -> Measure:
    fields[f"{key}_signature"] = lambda subject: subject.once(count)[1]
    return table.pooled(key, lambda subject: subject.once(count)[0], **fields)


MEASURES = (
    _signed("sacrebleu", _sacrebleu, caveat=words_caveat),
    table.pooled("sacrebleu_tokenised", _bleu_by_spaces),
    _signed("chrf", _chrf),
    table.pooled("wer", lambda x: _edits(x, matching.splitter(x.settings.tokenize)), words_caveat),
    table.pooled("cer", _edits),
    table.measure("exact_match", lambda subject: subject.once(_edits)[:, 0] == 0),
    *(table.pooled(f"bleu{n}", _bleu_rows, _caveat) for n in _ORDERS),
    table.measure("rouge_l", lambda x: [_rouge_l(*item) for item in x.once(_items)], _caveat),
    table.measure("cider", _cider_rows, _caveat),
)
