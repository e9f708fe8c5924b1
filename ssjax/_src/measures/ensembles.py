"""The sequences that a measure averages over: all of them where that is feasible, else a sample."""

import dataclasses
import itertools
from collections.abc import Callable

import numpy as np

from ssjax._src.core.decoder import Specials
from ssjax._src.data.corpus import spread_over
from ssjax._src.inference import programs
from ssjax._src.inference.runner import ModelOrOracle, Oracle, Runner
from ssjax._src.measures.seam import Estimate
from ssjax._src.measures.subject import Subject

_BLOCKS = 32


@dataclasses.dataclass(frozen=True)
class Ensemble:
    """Sequences with their items, and weights that sum to one."""

    items: np.ndarray
    tokens: np.ndarray
    weights: np.ndarray
    exact: bool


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


def _sampled(items: np.ndarray, tokens: np.ndarray) -> Ensemble:
    return Ensemble(items, tokens, np.full(len(items), 1 / len(items)), exact=False)


def sampled(subject: Subject, model: ModelOrOracle, temperature: float = 1.0) -> Ensemble:
    return _sampled(*subject.draw(model, temperature))


def references(runner: Runner, samples: int, width: int | None = None) -> Ensemble:
    """At most `samples` of the split's own rows. They are cut to a `width`, if that is less."""
    split = runner.split
    rows = spread_over(len(split.rows), min(samples, len(split.rows)))
    width = min(width or split.rows.width, split.rows.width)
    return _sampled(split.contexts[rows], split.rows[rows].padded(width))


def of_truth(subject: Subject) -> Ensemble:
    """An exact task's whole support if that is small enough, else a sample. Or the references."""
    runner, corpus, settings = subject.runner, subject.corpus, subject.settings
    if runner.split.truth is None:
        return references(runner, settings.samples)
    automata = runner.split.truth.automata
    items, sentences, chances = [], [], []
    for item, automaton in enumerate(automata):
        support = automaton.support(settings.enumerate_limit // len(automata))
        if support is None:
            return subject.once(sample_of_truth)
        items += [item] * len(support)
        sentences += list(support)
        chances += list(support.values())
    tokens = corpus.vocabulary.encode(sentences, words=corpus.length - 1)
    return Ensemble(np.array(items), tokens, np.array(chances) / len(automata), exact=True)


def sample_of_truth(subject: Subject) -> Ensemble:
    if subject.corpus.exact:
        return sampled(subject, Oracle(subject.tokeniser.size))
    return references(subject.runner, subject.settings.samples)


def of_model(subject: Subject) -> Ensemble:
    """Everything that the model can say, on an exact task where that is little. Else a sample."""
    corpus, limit = subject.corpus, subject.settings.enumerate_limit
    if not corpus.exact or corpus.source_kind != "none":
        return subject.once(sample_of_model)
    specials, length = Specials.of(corpus.tokeniser), corpus.length
    words = [token for token in range(corpus.tokeniser.size) if token not in specials]
    if sum(len(words) ** n for n in range(length + 1)) > limit:
        return subject.once(sample_of_model)
    tokens = np.array(
        [
            (*said, specials.end, *[specials.pad] * length)[:length]
            for count in range(length + 1)
            for said in itertools.product(words, repeat=count)
        ],
        np.int32,
    )
    items = np.zeros(len(tokens), int)
    losses = subject.runner(programs.losses, [subject.model], items, tokens)
    weights = np.exp(-losses.sum(1, dtype=np.float64))
    possible = weights > 0
    return Ensemble(items[possible], tokens[possible], weights[possible] / weights.sum(), True)


def sample_of_model(subject: Subject) -> Ensemble:
    return _sampled(*subject.drawn)


def judged_truth(subject: Subject) -> tuple[Ensemble, programs.Judged]:
    """The true sequences, and what the model and the judge make of each token."""
    return _judged(subject, subject.once(of_truth))


def judged_model(subject: Subject) -> tuple[Ensemble, programs.Judged]:
    """The same for the model's own sequences."""
    return _judged(subject, subject.once(of_model))


def _judged(subject: Subject, ensemble: Ensemble) -> tuple[Ensemble, programs.Judged]:
    assert subject.judge is not None
    models = [subject.model, subject.judge]
    return ensemble, subject.runner.along(programs.compare, models, ensemble.items, ensemble.tokens)
