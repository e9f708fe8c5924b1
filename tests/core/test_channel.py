import collections
import functools
import itertools

import jax
import numpy as np
import pytest

import ssjax
from ssjax._src.core.decoder import next_token_log_probs
from ssjax._src.tasks.automaton import Automaton
from ssjax._src.tasks.catalogue import WALK
from ssjax._src.tasks.oracle import oracle, tabulate
from tests.core import cached
from tests.core.cached import CACHE, Cached
from tests.core.toys import END, PAD, A, B, Z, run

MIXED = {"substitution": 0.2, "insertion": 0.1, "deletion": 0.15}
TOKENS = np.array([[A, B, B, END], [Z, A, Z, END]])


def turns(model, row, true, substitution=0, insertion=0, deletion=0):
    """Every outcome of one turn of the damage: its chance, what is shown, and the true prefix."""
    words = model.words
    for word in words:
        yield insertion / len(words), word, true
    for word, chance in zip(words, model.after(row, true)[words], strict=True):
        yield chance * (1 - substitution - insertion - deletion), word, (*true, word)
        for other in set(words) - {word}:
            yield chance * substitution / (len(words) - 1), other, (*true, word)
        for then, onward in zip(words, model.after(row, (*true, word))[words], strict=True):
            yield chance * deletion * onward, then, (*true, word, then)


def posterior(model, row, shown, **chances):
    """The next true token's probabilities, by summing over every way to have shown these words."""
    weights = {(): 1.0}
    for word in shown:
        before, weights = weights, collections.Counter()
        for true, weight in before.items():
            for chance, seen, after in turns(model, row, true, **chances):
                if seen == word and chance:
                    weights[after] += weight * chance
    total = sum(weight * model.after(row, true) for true, weight in weights.items())
    return total / total.sum()


@pytest.mark.parametrize("kinds", [[kind] for kind in MIXED] + [list(MIXED)], ids="+".join)
def test_with_enough_hypotheses_it_is_the_posterior(kinds):
    model, chances = Cached("lab"), dict.fromkeys(MIXED, 0) | {kind: MIXED[kind] for kind in kinds}
    channel = ssjax.noisy_channel(model.decoder(), **chances, hypotheses=7**3, length=CACHE)
    found = np.exp(run(lambda: next_token_log_probs(channel, TOKENS)))
    for row, tokens in enumerate(TOKENS):
        expected = [posterior(model, row, tokens[:at], **chances) for at in range(len(tokens))]
        np.testing.assert_allclose(found[row], expected, atol=1e-5)
        assert np.abs(expected[-1] - model.after(row, tokens[:-1])).max() > 0.01


def test_no_hypothesis_runs_past_the_decoders_length():
    model = Cached("lab")
    channel = ssjax.noisy_channel(model.decoder(), substitution=0, deletion=0.9, length=2)
    found = np.exp(run(lambda: next_token_log_probs(channel, TOKENS[:, :2])))
    expected = [model.after(row, tokens[:1]) for row, tokens in enumerate(TOKENS)]
    np.testing.assert_allclose(found[:, 1], expected, atol=1e-5)


@pytest.mark.parametrize("layout", cached.LAYOUTS)
def test_searches_on_a_channel_equal_brute_force(layout):
    model = Cached(layout)
    cached.assert_searches_agree(
        model,
        lambda decoder: ssjax.noisy_channel(decoder, **MIXED, hypotheses=49, length=CACHE),
        functools.cache(lambda row, prefix: posterior(model, row, prefix, **MIXED)),
        run,
    )


def on_walk(sentences):
    """The next token's probabilities after each sentence: by the slip rule, and by the channel."""
    numbers = {str(place): A + place for place in range(16)}
    tokens = np.full((len(sentences), 12), PAD)
    for row, places in zip(tokens, sentences, strict=True):
        row[: len(places)] = A + np.array(places) % 16
    arcs = jax.tree.map(lambda x: x.repeat(len(tokens), 0), tabulate([Automaton(WALK)], numbers))

    def both(arcs):
        truth = oracle(arcs, A + 16)
        channel = ssjax.noisy_channel(truth, substitution=1e-6, hypotheses=64)
        return [next_token_log_probs(decoder, tokens) for decoder in (truth, channel)]

    last = (np.arange(len(tokens)), [len(places) for places in sentences])
    return [np.exp(log_q[last]) for log_q in run(both, arcs)]


def test_around_an_oracle_it_is_the_slip_rule_unless_an_earlier_slip_explains_as_much():
    slips = [(0, 1, 3, wrong) for wrong in range(7, 16)]
    narrowed = [(0, 1, 3, 10, then) for then in (5, 6, 7)]
    bursts = [(0, 1, 3, 10, 14), (0, 1, 3, 10, 14, 0)]
    clean = [tuple(itertools.accumulate(steps)) for steps in ((5,), (0, 2, 1), (1,) * 10)]
    too_long = tuple(range(11))
    rule, channel = on_walk([*slips, *narrowed, *bursts, *clean, too_long, (0, 1, 2, 5)])
    np.testing.assert_allclose(channel[:-1], rule[:-1], atol=1e-4)
    np.testing.assert_allclose(channel[0, A + 5 : A + 8], [1 / 4, 1 / 2, 1 / 4], atol=1e-4)
    assert channel[-2, END] == pytest.approx(1)
    # 5 hides 3 or 4, or else it is true and 2 hid 3. These three paths are equally likely.
    np.testing.assert_allclose(channel[-1, A + 4 : A + 8], np.array([1, 2, 2, 1]) / 6, atol=1e-4)
    np.testing.assert_allclose(rule[-1, A + 4 : A + 8], [1 / 4, 1 / 2, 1 / 4, 0], atol=1e-4)


def test_chances_of_zero_change_nothing_even_if_they_are_traced():
    model = Cached("lab")
    decoder = model.decoder()
    assert ssjax.noisy_channel(decoder, substitution=0) is decoder

    def both(zero):
        channel = ssjax.noisy_channel(decoder, **dict.fromkeys(MIXED, zero), length=CACHE)
        return [ssjax.log_probs(each, TOKENS) for each in (decoder, channel)]

    np.testing.assert_allclose(*run(both, 0.0), atol=1e-6)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"substitution": -0.1}, "each must be at least 0"),
        ({"substitution": 0.6, "insertion": 0.4}, "sum below 1"),
        ({"hypotheses": 0}, "hypotheses must be at least 1"),
        ({"deletion": 0.1}, "give `length`"),
    ],
)
def test_options_that_make_no_sense_are_refused(options, complaint):
    with pytest.raises(ValueError, match=complaint):
        ssjax.noisy_channel(Cached("lab").decoder(), **options)
