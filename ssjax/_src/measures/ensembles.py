"""The sequences that a measure averages over: all of them where that is feasible, else a sample."""

import dataclasses
import itertools
from collections.abc import Callable

import numpy as np

from ssjax._src.core.decoder import Specials
from ssjax._src.data.corpus import Corpus
from ssjax._src.measures import programs
from ssjax._src.measures.runner import ModelOrOracle, Oracle, Runner

_BLOCKS = 32


@dataclasses.dataclass(frozen=True)
class Ensemble:
    """Sequences with their items, and weights that sum to one."""

    items: np.ndarray
    tokens: np.ndarray
    weights: np.ndarray
    exact: bool


@dataclasses.dataclass(frozen=True)
class Estimate:
    """A value, with no standard error if it was enumerated."""

    value: float
    standard_error: float | None = None

    def method(self) -> dict[str, float | str]:
        if self.standard_error is None:
            return {"method": "enumerated"}
        return {"method": "sampled", "standard_error": self.standard_error}


def estimate(statistic: Callable[..., float], *ensembles: Ensemble) -> Estimate:
    """A function of each ensemble's weights, with a jackknife's standard error over blocks.

    Sampled ensembles share their keys row by row, so a block is left out of all of them at once.
    """
    value = statistic(*(ensemble.weights for ensemble in ensembles))
    sizes = [len(ensemble.weights) for ensemble in ensembles if not ensemble.exact]
    if not sizes:
        return Estimate(value)
    blocks = min(_BLOCKS, *sizes)

    def without(ensemble: Ensemble, block: int) -> np.ndarray:
        kept = np.arange(len(ensemble.weights)) % blocks != block
        return ensemble.weights if ensemble.exact else kept / max(kept.sum(), 1)

    values = [statistic(*(without(each, block) for each in ensembles)) for block in range(blocks)]
    return Estimate(value, float(np.std(values) * np.sqrt(blocks - 1)))


def mean(values: np.ndarray, ensemble: Ensemble) -> Estimate:
    value = float(values @ ensemble.weights)
    if ensemble.exact:
        return Estimate(value)
    return Estimate(value, float(np.std(values, ddof=1) / np.sqrt(len(values))))


def spread_over(count: int, samples: int) -> np.ndarray:
    """`samples` numbers below `count`, which cover that range evenly."""
    return np.arange(samples) * count // samples


def sampled(runner: Runner, model: ModelOrOracle, corpus: Corpus, samples: int) -> Ensemble:
    items = spread_over(len(runner.split.ids), samples)
    tokens = runner(programs.sample, [model], items, length=corpus.length)
    return Ensemble(items, tokens, np.full(samples, 1 / samples), exact=False)


def references(runner: Runner, samples: int) -> Ensemble:
    """At most `samples` of the split's own captions."""
    split = runner.split
    rows = spread_over(len(split.tokens), min(samples, len(split.tokens)))
    return Ensemble(split.items[rows], split.tokens[rows], np.full(len(rows), 1 / len(rows)), False)


def of_truth(runner: Runner, corpus: Corpus, *, samples: int, limit: int) -> Ensemble:
    """An exact task's whole support if it has at most `limit` sequences."""
    assert runner.split.truth is not None
    automata = runner.split.truth.automata
    items, sentences, chances = [], [], []
    for item, automaton in enumerate(automata):
        support = automaton.support(limit // len(automata))
        if support is None:
            return sampled(runner, Oracle(corpus.vocabulary.size), corpus, samples)
        items += [item] * len(support)
        sentences += list(support)
        chances += list(support.values())
    tokens = corpus.vocabulary.encode(sentences, words=corpus.length - 1)
    return Ensemble(np.array(items), tokens, np.array(chances) / len(automata), exact=True)


def of_model(
    runner: Runner, model: ModelOrOracle, corpus: Corpus, *, samples: int, limit: int
) -> Ensemble:
    """Everything that a model with no source can say, if that is at most `limit` sequences."""
    specials, length = Specials.of(corpus.vocabulary), corpus.length
    words = [token for token in range(corpus.vocabulary.size) if token not in specials]
    if corpus.source_kind != "none" or sum(len(words) ** n for n in range(length + 1)) > limit:
        return sampled(runner, model, corpus, samples)
    tokens = np.array(
        [
            (*said, specials.end, *[specials.pad] * length)[:length]
            for count in range(length + 1)
            for said in itertools.product(words, repeat=count)
        ],
        np.int32,
    )
    items = np.zeros(len(tokens), int)
    losses = runner(programs.losses, [model], items, tokens)
    weights = np.exp(-losses.sum(1, dtype=np.float64))
    possible = weights > 0
    return Ensemble(items[possible], tokens[possible], weights[possible] / weights.sum(), True)
