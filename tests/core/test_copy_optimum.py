"""What each feed learns on `00` and `11` (Huszár 2015), in a table that can learn anything."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import ssjax
from ssjax._src.tasks.automaton import Automaton
from ssjax._src.tasks.catalogue import COPY
from ssjax._src.tasks.oracle import oracle, tabulate
from tests.core import toys
from tests.core.toys import END, KEY, START, A, B

ROWS, STEPS = 128, 400
REFERENCE = np.tile([[A, A, END], [B, B, END]], (ROWS // 2, 1))
ARCS = tabulate([Automaton(COPY)] * ROWS, {"0": A, "1": B})
SAMPLE, ARGMAX, BLEND = ssjax.coin_flip(), ssjax.coin_flip("argmax"), ssjax.soft_mix()
BELIEF = ssjax.coin_flip("belief")


def lookup(table):
    """The logits are `table[position, last token]`."""
    return ssjax.Decoder(
        state=jnp.zeros(ROWS),
        embed=lambda tokens: jax.nn.one_hot(tokens, 5),
        step=lambda state, inputs, position: (state, inputs @ table[position]),
        readout=lambda features: features,
    )


@functools.cache
def trainer(feed, *, frozen=False, with_oracle=False):
    optimiser = optax.adam(optax.cosine_decay_schedule(0.4, STEPS), b2=0.9)
    start = np.zeros((3, 5, 5), np.float32)
    start[0, START, END:] = [-20, 0.01, 0] if frozen else [0, 2, 0]

    @jax.jit
    def train(epsilon):
        def loss(table, key):
            target = oracle(jax.tree.map(jnp.asarray, ARCS), 5) if with_oracle else None
            settings = {"feed": feed, "epsilon": epsilon, "target": target}
            return ssjax.sequence_loss(key, lookup(table), REFERENCE, **settings).mean

        def update(carry, key):
            table, state = carry
            change, state = optimiser.update(jax.grad(loss)(table, key), state)
            return (table + change.at[0].multiply(not frozen), state), None

        (table, _), _ = jax.lax.scan(
            update, (start, optimiser.init(start)), jax.random.split(KEY, STEPS)
        )
        result = ssjax.rollout(KEY, lookup(table), REFERENCE, feed=feed, epsilon=epsilon)
        q = jax.nn.softmax(table.at[..., :END].set(-jnp.inf))
        return {
            "q(0)": q[0, START, A],
            "q(0|0)": q[1, A, A],
            "q(1|1)": q[1, B, B],
            "valid": sum(q[0, START, bit] * q[1, bit, bit] * q[2, bit, END] for bit in (A, B)),
            "second loss": toys.step_losses(result, REFERENCE)[:, 1].mean(),
        }

    return lambda epsilon: {name: float(value) for name, value in train(epsilon).items()}


@pytest.mark.parametrize("epsilon", [1.0, 0.75, 0.5, 0.25, 0.0])
def test_sampling_keeps_the_first_bit_fair_and_breaks_the_copy(epsilon):
    learnt = trainer(SAMPLE)(epsilon)
    assert learnt["q(0)"] == pytest.approx(0.5, abs=0.01)
    assert [learnt["q(0|0)"], learnt["q(1|1)"]] == pytest.approx([(1 + epsilon) / 2] * 2, abs=0.02)


@pytest.mark.parametrize("epsilon", [0.5, 0.25])
def test_the_belief_keeps_the_copy_that_sampling_breaks(epsilon):
    learnt = trainer(BELIEF)(epsilon)
    assert learnt["q(0)"] == pytest.approx(0.5, abs=0.01)
    assert 1 - learnt["valid"] < 0.01
    assert 1 - trainer(SAMPLE)(epsilon)["valid"] == pytest.approx((1 - epsilon) / 2, abs=0.02)


@pytest.mark.parametrize("epsilon", [0.5, 0.0])
def test_oracle_targets_keep_the_copy(epsilon):
    learnt = trainer(SAMPLE, with_oracle=True)(epsilon)
    assert learnt["q(0)"] == pytest.approx(0.5, abs=0.01)
    assert min(learnt["q(0|0)"], learnt["q(1|1)"]) > 0.99


@pytest.mark.parametrize("epsilon", [0.75, 0.5, 0.25])
def test_a_frozen_argmax_damages_only_its_own_side(epsilon):
    learnt = trainer(ARGMAX, frozen=True)(epsilon)
    assert learnt["q(0|0)"] == pytest.approx(1 / (2 - epsilon), abs=0.015)
    assert learnt["q(1|1)"] > 0.99


@pytest.mark.parametrize("epsilon", [1.0, 0.75, 0.5, 0.25])
def test_soft_mix_reads_the_reference_back_out_of_the_blend(epsilon):
    assert trainer(BLEND)(epsilon)["second loss"] < 0.02


def test_soft_mix_with_no_reference_in_the_blend_can_only_guess():
    assert trainer(BLEND)(0.0)["second loss"] == pytest.approx(np.log(2), abs=0.01)
