"""Renumbering the tokens changes no loss, gradient or search."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ssjax
from ssjax._src.methods.standard import mixture
from tests.core import toys
from tests.core.toys import END, KEY, START, A, assert_close, run

WEIGHTS = toys.rnn_weights()
WEIGHTS["embed"][START] = WEIGHTS["embed"][END]  # So that the two can share an id.
REFERENCE = toys.references([5, 1, 3, 4], 5)
RANDOM = np.random.RandomState(0)
# The new ids of pad, start, end and the three words.
LAYOUTS = {
    "permuted": RANDOM.permutation(6),
    "all three are one, as in GPT-2": [3, 3, 3, *RANDOM.permutation(3)],
    "padding is the end": [2, 1, 2, *RANDOM.permutation([0, 3, 4])],
    "padding is -100": [-100, *RANDOM.permutation(5)],
    "padding is past the vocabulary": [4, 0, 0, *RANDOM.permutation([1, 2, 3])],
}
FORCING = ssjax.teacher_forcing()
ROUTES = {
    "forcing": {"feed": FORCING, "capacity": 15},
    "coin": {"feed": ssjax.coin_flip("argmax", gate=0.8)},
    "passes": {"feed": ssjax.coin_flip("argmax"), "passes": 2},
    "blend": {"feed": ssjax.soft_mix()},
}


def specials(ids):
    return {"pad": int(ids[0]), "start": int(ids[1]), "end": int(ids[2])}


def model(weights, ids):
    """The toy RNN. As in Flax, an id that has no embedding gives NaN."""
    old = np.zeros(max(ids[1:]) + 1, int)
    old[ids[1:]] = range(1, 6)
    usual = toys.rnn(weights)
    return ssjax.Decoder(
        state=usual.state,
        embed=lambda tokens: jnp.take(weights["embed"][old], tokens, axis=0),
        step=usual.step,
        readout=lambda features: usual.readout(features)[:, old],
        **specials(ids),
    )


@functools.cache
def outcomes(*ids):
    """The numbers and the tokens that the library gives under these ids."""
    ids = np.array(ids)
    reference = ids[REFERENCE]

    def loss(weights, **settings):
        found = ssjax.sequence_loss(KEY, model(weights, ids), reference, epsilon=0.5, **settings)
        return found.total, (found.tokens, found.kept, found.choices)

    def everything(weights):
        decoder, teacher = model(weights, ids), model({**weights, "read": -weights["read"]}, ids)
        size = max(ids[1:]) + 1
        completion = ssjax.optimal_completion(reference, vocabulary_size=size, **specials(ids))
        numbers, tokens = {}, {}
        for name, route in ROUTES.items():
            numbers[name], gradient = jax.value_and_grad(loss, has_aux=True)(weights, **route)
            shared = gradient["embed"].at[END].add(gradient["embed"][START]).at[START].set(0)
            numbers[f"{name} gradient"] = gradient | {"embed": shared}
        for name, target in {"teacher": teacher, "completion": completion}.items():
            numbers[name] = loss(weights, target=target, **ROUTES["coin"])
        for name in ("coin", "blend"):
            rolled = ssjax.rollout(KEY, decoder, reference, epsilon=0.4, **ROUTES[name])
            numbers[f"{name} mask"], tokens[f"{name} fed"] = rolled.mask, rolled.fed
        for name, found in {
            "greedy": ssjax.greedy_decode(decoder, length=5),
            "beam": ssjax.beam_search(decoder, length=5, beams=7, length_penalty=0.7),
            "mixture": ssjax.greedy_decode(mixture(teacher, decoder, 0.3), length=5),
        }.items():
            numbers[name], tokens[name] = found.log_prob, found.tokens
        # The noise of a draw goes by id, so a sample is compared with its own likelihood.
        drawn = ssjax.sample_decode(KEY, decoder, length=5)
        forced = ssjax.sequence_loss(KEY, decoder, drawn.tokens, feed=FORCING, epsilon=1.0)
        numbers["sample"] = drawn.log_prob.sum() + forced.total
        return numbers, tokens

    return run(everything, WEIGHTS)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_other_ids_give_the_same_losses_gradients_and_searches(layout):
    ids = np.array(LAYOUTS[layout])
    (numbers, tokens), (usual_numbers, usual_tokens) = outcomes(*ids), outcomes(*range(6))
    assert_close(numbers, usual_numbers)
    assert numbers["sample"] == pytest.approx(0, abs=1e-4)
    for name, usual in usual_tokens.items():
        np.testing.assert_array_equal(tokens[name], ids[usual], name)


@pytest.mark.parametrize("pad", [50256, 50257, -100])
def test_with_gpt_2_s_ids_each_row_scores_its_words_and_exactly_one_end(pad):
    def loss(reference, pad):
        decoder = ssjax.Decoder(
            state=jnp.zeros(2),
            embed=lambda tokens: jnp.take(jnp.zeros((50257, 1)), tokens, axis=0),
            step=lambda state, inputs, position: (state, inputs),
            readout=lambda features: features + jnp.zeros(50257),
            pad=pad,
            start=50256,
            end=50256,
        )
        return ssjax.sequence_loss(KEY, decoder, reference, feed=FORCING, epsilon=1.0)

    found = run(loss, np.array([[0, 1, 2, 50256], [0, 50256, pad, pad]]), pad)
    assert (found.tokens, found.mean) == (6, pytest.approx(np.log(50257)))


def test_a_mixture_refuses_an_expert_with_other_ids():
    with pytest.raises(ValueError, match="the expert has pad=0 where pad=3 is in use"):
        mixture(toys.rnn(WEIGHTS), model(WEIGHTS, np.array([A, 1, 2, 0, 4, 5])), 0.5)
