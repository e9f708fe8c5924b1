import functools
import itertools

import jax
import numpy as np
import pytest
from scipy import stats

from ssjax._src.core.decoder import END, PAD, START
from ssjax._src.tasks import scenes
from ssjax._src.tasks.automaton import Automaton
from ssjax._src.tasks.catalogue import SHIPPED
from ssjax._src.tasks.oracle import oracle, tabulate

ROWS, LENGTH, SIZE = 100, 16, 35
SCENE = scenes.Scene(
    scenes.Thing("small", "red", "square"), scenes.Thing("large", "blue", "cross"), "row"
)
TASKS = {name: task for name, task in SHIPPED.items() if not callable(task)}
TASKS["scenes"] = scenes.grammar(SCENE)
every_task = pytest.mark.parametrize("name", TASKS)


@jax.jit
def read_out(arcs, tokens):
    """The oracle's own numbers, before any softmax could make them sum to one."""
    decoder = oracle(arcs, SIZE)

    def advance(belief, now):
        belief, features = decoder.step(belief, decoder.embed(now[0]), now[1])
        return belief, decoder.readout(features)

    return jax.lax.scan(advance, decoder.state, (tokens.T, np.arange(LENGTH)))[1]


@functools.cache
def tabulated(name):
    automaton = Automaton(TASKS[name])
    numbers = {word: number for number, word in enumerate(automaton.words, END + 1)}
    arcs = jax.tree.map(lambda x: x.repeat(ROWS, 0), tabulate([automaton], numbers))
    return automaton, {**numbers, "$": END}, arcs


def truth(name, sentences):
    """`[row, position, token]` probabilities, given the words before each position."""
    _, numbers, arcs = tabulated(name)
    tokens = np.full((ROWS, LENGTH), PAD)
    for row, words in zip(tokens, sentences, strict=False):
        row[: len(words) + 1] = [START, *(numbers[word] for word in words)]
    return np.exp(np.asarray(read_out(arcs, tokens))).swapaxes(0, 1)


def after(name, prefix):
    chances = truth(name, [prefix.split()])[0, len(prefix.split())]
    return {word: chances[token] for word, token in tabulated(name)[1].items() if chances[token]}


@every_task
def test_the_oracle_sums_to_one_on_valid_and_impossible_prefixes(name):
    (automaton, numbers, _), random = tabulated(name), np.random.RandomState(0)
    valid = [automaton.sample(random) for _ in range(ROWS // 2)]
    noise = random.choice(list(numbers), (ROWS // 2, LENGTH - 1))
    chances = truth(name, [*valid, *noise])
    np.testing.assert_allclose(chances.sum(-1), 1, atol=1e-5)
    assert not chances[..., :END].any()


@every_task
def test_the_oracle_matches_the_sampler(name):
    # A draw placed at random within its own slice of the oracle's CDF is uniform on [0, 1].
    (automaton, numbers, _), random = tabulated(name), np.random.RandomState(0)
    places = []
    for _ in range(6):
        sentences = [(*automaton.sample(random), "$") for _ in range(ROWS)]
        for words, row in zip(sentences, truth(name, sentences), strict=True):
            for token, chances in zip(map(numbers.get, words), row, strict=False):
                assert chances[token] > 0
                if chances[token] < 0.999:
                    places.append(chances[:token].sum() + random.rand() * chances[token])
    assert stats.kstest(places, "uniform").pvalue > 0.002


@pytest.mark.parametrize("name", ["copy", "recall", "scenes"])
def test_the_oracle_gives_each_sentence_its_enumerated_probability(name):
    automaton, numbers, _ = tabulated(name)
    support = dict(itertools.islice(automaton.support(1000).items(), ROWS))
    for (words, expected), row in zip(support.items(), truth(name, support), strict=False):
        tokens = [numbers[word] for word in (*words, "$")]
        assert row[range(len(tokens)), tokens].prod() == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("name", "prefix", "expected"),
    [
        ("copy", "", {"0": 0.5, "1": 0.5}),
        ("copy", "1", {"1": 1}),
        ("walk", "14", {"15": 0.5, "0": 0.5}),
        ("walk", "0 1 2 3 4 5 6 7 8 9", {"$": 1}),
        ("recall", "c a e _ _ _ c", {"a": 1}),
        ("brackets", "( [ {", {"}": 1}),
        ("brackets", "( )", {"(": 0.25, "[": 0.25, "{": 0.25, "$": 0.25}),
        ("scenes", "", {"a": 0.7, "there": 0.3}),
        ("scenes", "a", {"small": 0.3, "large": 0.3, "red": 0.2, "blue": 0.2}),
        ("scenes", "a blue cross", {"right": 0.8, "next": 0.2}),
        ("scenes", "a red square left of a", {"large": 0.6, "blue": 0.4}),
    ],
)
def test_a_valid_prefix_gives_the_probabilities_of_the_task(name, prefix, expected):
    assert after(name, prefix) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("name", "prefix", "expected"),
    [
        ("walk", "3 12", {"5": 0.25, "6": 0.5, "7": 0.25}),
        ("walk", "3 $", {"5": 0.25, "6": 0.5, "7": 0.25}),
        ("walk", "3 12 12", {"6": 1 / 8, "7": 3 / 8, "8": 3 / 8, "9": 1 / 8}),
        ("walk", "3 12 7", {"8": 0.5, "9": 0.5}),
        ("copy", "0 1", {"$": 1}),
        ("copy", "0 0 1 1", {"$": 1}),
        ("brackets", "( ) ]", dict.fromkeys("([{)]}", 1 / 6)),
    ],
)
def test_an_impossible_token_hides_a_valid_word(name, prefix, expected):
    assert after(name, prefix) == pytest.approx(expected, abs=1e-6)


def test_each_row_follows_its_own_automaton():
    other = scenes.Scene(SCENE.first, SCENE.first, "column")
    numbers = {word: number for number, word in enumerate(scenes.WORDS, END + 1)}
    arcs = tabulate([Automaton(scenes.grammar(scene)) for scene in (SCENE, other)], numbers)
    tokens = np.full((2, LENGTH), PAD)
    tokens[:, :4] = [START, *(numbers[word] for word in ("a", "red", "square"))]
    chances = np.exp(np.asarray(read_out(arcs, tokens)))[3]
    links = [numbers[word] for word in ("left", "above", "below")]
    np.testing.assert_allclose(chances[:, links], [[0.8, 0, 0], [0, 0.4, 0.4]], atol=1e-6)
