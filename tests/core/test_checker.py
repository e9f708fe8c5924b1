import dataclasses
import itertools

import jax
import jax.numpy as jnp
import pytest

import ssjax
from tests.core import toys

GOOD = toys.rnn(toys.rnn_weights())
CALLS = itertools.count()


def changing_inputs(change):
    return {"step": lambda state, inputs, t: GOOD.step(state, change(inputs, t), t)}


def test_a_sound_decoder_with_a_causal_pass_is_accepted():
    def step(total, inputs, position):
        return total + inputs, total + inputs

    def sequence(inputs):
        return GOOD.state[:, None] + inputs.cumsum(1)

    assert ssjax.check_decoder(dataclasses.replace(GOOD, step=step, sequence=sequence)) is None


@pytest.mark.parametrize(
    ("rule", "change"),
    [
        ("at least one array", {"state": ()}),
        ("batch axis first", {"state": (GOOD.state, GOOD.state.T)}),
        ("at least two rows", {"state": GOOD.state[:1]}),
        ("must fit together", {"embed": lambda tokens: GOOD.embed(tokens)[:, :2]}),
        ("keep the state's layout", {"step": lambda state, x, t: ((state, state), x)}),
        (r"must be \[batch, n\]", {"readout": lambda x: GOOD.readout(x)[:, None]}),
        ("hold NaN", {"readout": lambda x: GOOD.readout(x) * jnp.nan}),
        ("among the 6 tokens", {"end": 6}),
        ("embed must take any number", {"embed": lambda t: GOOD.embed(t) + GOOD.state}),
        ("embed mixes its tokens", {"embed": lambda t: GOOD.embed(t)[::-1]}),
        ("step must be pure", changing_inputs(lambda x, t: x * jnp.cos(next(CALLS)))),
        ("reach other rows", changing_inputs(lambda x, t: x - x.mean(0))),
        ("readout must take any number", {"readout": lambda x: GOOD.readout(x.reshape(4, 5))}),
        ("readout mixes its rows", {"readout": lambda x: GOOD.readout(x - x.mean(0))}),
        ("traced position", changing_inputs(lambda x, t: x if t else -x)),
        ("rows in `real`", {"step": lambda s, x, t, real=None: (s, x if real is None else -x)}),
        ("sequence must give the features", {"sequence": lambda x: x[:, ::-1]}),
        ("packed and sequence must give", {"packed": lambda x, packing, states: x}),
    ],
)
def test_the_checker_names_the_broken_rule(rule, change):
    with pytest.raises(ValueError, match=f"breaks the contract: .*{rule}"):
        ssjax.check_decoder(dataclasses.replace(GOOD, **change))


@pytest.mark.parametrize("ids", [{"pad": 2, "start": 2}, {"pad": -100}, {"pad": 6}])
def test_padding_may_be_the_end_token_or_outside_the_vocabulary(ids):
    assert ssjax.check_decoder(dataclasses.replace(GOOD, **ids)) is None


def test_a_sound_decoder_is_accepted_where_products_default_to_low_precision():
    def product(x, y):
        """As on a TPU, where a product's inputs are rounded unless asked otherwise."""
        if jax.config.jax_default_matmul_precision != "highest":
            x, y = (each.astype(jnp.bfloat16).astype(jnp.float32) for each in (x, y))
        return x @ y

    def step(total, inputs, position):
        return total + inputs, product(total + inputs, matrix)

    def sequence(inputs):
        return product(GOOD.state, matrix)[:, None] + product(inputs, matrix).cumsum(1)

    matrix = jnp.asarray(toys.rnn_weights()["recur"])
    assert ssjax.check_decoder(dataclasses.replace(GOOD, step=step, sequence=sequence)) is None
