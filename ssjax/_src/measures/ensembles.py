"""The sequences that a measure averages over: all of them where that is feasible, else a sample."""

import dataclasses
import itertools
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ssjax._src.core.decoder import Specials
from ssjax._src.data.corpus import spread_over
from ssjax._src.data.rows import Rows
from ssjax._src.inference.runner import Oracle, Runner
from ssjax._src.measures.seam import Estimate
from ssjax._src.measures.subject import Subject, draw, losses_of
from ssjax._src.tasks.automaton import Sentence

_BLOCKS = 32
_SHORT = 256  # Tokens. No sequence up to this length is cut to save padding.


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
    return Estimate(values @ ensemble.weights) if ensemble.exact else Estimate.of_sample(values)


def _sample(items: np.ndarray, rows: Rows, width: int) -> Ensemble:
    return Ensemble(items, rows.padded(width), np.full(len(items), 1 / len(items)), exact=False)


def _width(lengths: np.ndarray) -> int:
    """The longest, unless it is far longer than nearly all, which would be padded to it."""
    usual = int(np.quantile(lengths, 0.99, method="higher"))
    return min(int(lengths.max()), max(_SHORT, 4 * usual))


def of_draws(subject: Subject, items: np.ndarray, rows: Rows) -> Ensemble:
    """From what `subject.draw` gives."""
    corpus = subject.corpus
    return _sample(items, rows, corpus.length if corpus.exact else _width(subject.limits[items]))


def references(runner: Runner, samples: int, width: int | None = None) -> Ensemble:
    """At most `samples` of the split's own rows. They are cut to a `width`, if that is less."""
    split = runner.split
    rows = spread_over(len(split.rows), min(samples, len(split.rows)))
    width = min(width, split.rows.width) if width else _width(split.rows.lengths)
    return _sample(split.contexts[rows], split.rows[rows], width)


def of_truth(subject: Subject) -> Ensemble:
    """An exact task's whole support if that is small enough, else a sample. Or the references."""
    runner, settings = subject.runner, subject.settings
    if runner.split.truth is None:
        return references(runner, settings.samples)
    automata, supports = runner.split.truth.automata, []
    for automaton in automata:
        if (support := automaton.support(settings.enumerate_limit // len(automata))) is None:
            return subject.once(sample_of_truth)
        supports.append(support)
    return of_supports(subject, supports)


def of_supports(subject: Subject, supports: Sequence[Mapping[Sentence, float]]) -> Ensemble:
    """From the sentences of the first items, with their probabilities."""
    items = np.repeat(np.arange(len(supports)), [len(each) for each in supports])
    sentences, corpus = [*itertools.chain(*supports)], subject.corpus
    chances = np.array([chance for each in supports for chance in each.values()])
    tokens = corpus.vocabulary.encode(sentences, words=corpus.length - 1)
    return Ensemble(items, tokens, chances / len(supports), exact=True)


def sample_of_truth(subject: Subject) -> Ensemble:
    if subject.corpus.exact:
        return of_draws(subject, *draw(subject, Oracle(subject.tokeniser.size)))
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
    rows = Rows.unpadded(tokens, specials.pad)
    if (losses := losses_of(subject, items, rows)).blocks:  # They are estimates.
        return subject.once(sample_of_model)
    weights = np.exp(-rows.sums(losses.total))
    possible = weights > 0
    return Ensemble(items[possible], tokens[possible], weights[possible] / weights.sum(), True)


def sample_of_model(subject: Subject) -> Ensemble:
    return of_draws(subject, *subject.drawn)
