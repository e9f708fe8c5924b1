"""Rewards: a score for each sequence that a model draws for an item of the training split."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ssjax._src.data.corpus import Corpus
from ssjax._src.errors import UserError, refuse_if
from ssjax._src.measures import catalogue, matching, overlap, table
from ssjax._src.measures.functions import as_measure
from ssjax._src.measures.overlap import Caption
from ssjax._src.measures.scoring import read
from ssjax._src.measures.seam import Conditions, TextSubject
from ssjax._src.measures.subject import Subject, columns_of, sources_of
from ssjax._src.settings import user_code
from ssjax.config import Eval

# From `[rows, time]` tokens and each row's item to a number for each row. Higher is better.
Reward = Callable[[np.ndarray, np.ndarray], np.ndarray]

_OWN = ("cider", "bleu", "valid")  # These differ from the measures of the same names.
BUILT_IN = dict.fromkeys(_OWN) | {
    key: measure
    for key, measure in catalogue.BUILT_IN.items()
    if key in table.OUTPUTS - table.SAMPLES and measure.better
}

_END = " "  # No word holds a space.
_CACHED_ITEMS = 8192


def open_reward(field: str, name: str, corpus: Corpus, tokenize: str) -> Reward:
    """`name`, the value of `field`, is one of `BUILT_IN`, or a user's as FILE.py:NAME."""
    found = user_code.find(field, name, BUILT_IN)
    tokenize = matching.resolved(Eval(tokenize=tokenize), corpus.split("train").captions).tokenize
    refuse_if(
        name in BUILT_IN and not corpus.has_targets,
        f"{field}={name} compares a sample with its target, and this data has only prompts; give a "
        "function of your own as FILE.py:NAME",
    )
    if name not in _OWN:
        return _of_measure(f"{field}: {name.partition('@')[0]}", found, corpus, tokenize)
    if name == "valid":
        refuse_if(not corpus.exact, f"{field}=valid needs an exact task, which can check a text")
        return _of_truth(corpus)
    refuse_if(
        corpus.source_kind == "none",
        f"{field}={name} compares a sample with the references of its source, and this data has "
        "no source; give a measure of your own as FILE.py:NAME",
    )
    refuse_if(
        name == "cider" and len(corpus.split("train").ids) < 2,
        f"{field}=cider is always 0 with one training item, since no n-gram is then rare; use bleu",
    )
    return _of_ngrams(name, corpus, tokenize)


def _of_truth(corpus: Corpus) -> Reward:
    """1 for a text that the task allows, and otherwise 0."""
    truth, vocabulary = corpus.split("train").truth, corpus.vocabulary

    def score(row: list[int], item: int) -> bool:
        assert truth
        return vocabulary.end in row and truth.allows(item, vocabulary.decode(row))

    return lambda tokens, items: np.array(list(map(score, tokens.tolist(), items.tolist())), float)


def _of_ngrams(name: str, corpus: Corpus, tokenize: str) -> Reward:
    """CIDEr-D or BLEU against all of an item's references, with the end counted as a word.

    Without that word, nothing would tell a whole sentence from one that stops at "with a".
    """
    texts, split = corpus.split("train").captions, overlap.word_splitter(tokenize)

    def references(item: int) -> list[Caption]:
        return [Caption([*split(text), _END]) for text in texts[item]]

    cider = functools.cache(lambda: overlap.Cider(map(references, range(len(texts)))))

    @functools.lru_cache(_CACHED_ITEMS)
    def scorer(item: int) -> Callable[[Caption], float]:
        own = references(item)
        return functools.partial(_smoothed_bleu, own) if name == "bleu" else cider().against(own)

    def score(row: list[int], item: int) -> float:
        end = [_END] * (corpus.tokeniser.end in row)
        return scorer(item)(overlap.as_candidate([*split(corpus.tokeniser.decode(row)), *end]))

    return lambda tokens, items: np.array(list(map(score, tokens.tolist(), items.tolist())))


def _smoothed_bleu(references: Sequence[Caption], candidate: Caption) -> float:
    """BLEU-4 with one added to the counts above order 1 (Lin and Och 2004), or most would be 0."""
    counts = np.array(overlap.bleu_counts(candidate, references), float)
    counts[4:] += 1
    return float(table.bleu(counts, order=4)) if counts[2] else 0.0


def _of_measure(where: str, measure: Any, corpus: Corpus, tokenize: str) -> Reward:
    measure = as_measure(measure, where)
    refuse_if(measure.better is None, f'{where} needs better="higher" or "lower" to be a reward')
    refuse_if(
        not measure.applies(Conditions(corpus.source_kind, corpus.exact, judged=False)),
        f"{where} is not measured on this data, or needs a judge, which a reward does not have"
        + "; an exact task has the reward valid" * corpus.exact,
    )
    pooling = measure in BUILT_IN.values() and table.DESCRIPTIONS[measure.key].pooling

    def reward(tokens: np.ndarray, items: np.ndarray) -> np.ndarray:
        subject = _Drawn(corpus, tokens, items, tokenize)
        values: np.ndarray | None
        if pooling:  # Each sample is a corpus of its own.
            values = pooling.formula(measure.counts[pooling.counts[0]](subject))
        else:
            values = read(measure, subject).by_item
        if values is None:
            raise UserError(f"{where} must give a number for each output, and gave one for all")
        if not np.isfinite(values).all():
            row = np.argmin(np.isfinite(values))
            text = corpus.tokeniser.decode(tokens[row])
            raise UserError(f"{where} must be finite, and gave {values[row]} for {text!r:.80}")
        return values if measure.better == "higher" else -values

    return reward


class _Drawn(TextSubject):
    """Each drawn sequence is the output of an item of its own."""

    def __init__(self, corpus: Corpus, tokens: np.ndarray, items: np.ndarray, tokenize: str):
        split, outputs = corpus.split("train"), tuple(map(corpus.tokeniser.decode, tokens.tolist()))
        super().__init__(outputs, [split.captions[item] for item in items], Eval(tokenize=tokenize))
        self.ids, self.columns = tuple(split.ids[item] for item in items), columns_of(split, items)
        self.tokens, self.tokeniser = tokens, corpus.tokeniser
        self._sources = functools.partial(sources_of, split, items, corpus.source_kind)

    @functools.cached_property
    def sources(self) -> Any:
        return self._sources()  # Pictures may have to come from disk.

    def __getattr__(self, name: str) -> Any:
        refuse_if(
            hasattr(Subject, name) or name in Subject.__annotations__,
            "a reward scores texts and cannot run a model: it may read the subject's outputs, "
            "tokens, references, sources, columns, ids and tokeniser",
        )
        raise AttributeError(f"the subject has no member {name}")
