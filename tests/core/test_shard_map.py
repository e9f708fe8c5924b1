"""Feeds and searches inside a user's `shard_map`, with its checks on, against the same without it.

The checks are of types, so one device is enough to fail them. `JAX_NUM_CPU_DEVICES=4` uses four.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, PartitionSpec

import ssjax
from tests.core import toys
from tests.core.toys import KEY, assert_close, run

SIDE = math.isqrt(math.gcd(jax.device_count(), 4))
MESH = Mesh(np.reshape(jax.devices()[: SIDE**2], (SIDE, SIDE)), ("rows", "model"))
ROWS, WHOLE = PartitionSpec("rows"), PartitionSpec()


def decoder(weights, source, model_axis=None):
    """Part of the state starts as a constant. With `model_axis`, the readout is split over it."""

    def step(state, inputs, position):
        hidden = jnp.tanh(state["hidden"] @ weights["recur"] + inputs + state["source"])
        return {**state, "hidden": hidden}, hidden

    def readout(features):
        if not model_axis:
            return features @ weights["read"]
        size = len(weights["read"]) // SIDE
        first = jax.lax.axis_index(model_axis) * size
        part = jax.lax.dynamic_slice_in_dim(features, first, size, 1)
        matrix = jax.lax.dynamic_slice_in_dim(weights["read"], first, size)
        return jax.lax.psum(part @ matrix, model_axis)

    state = {"hidden": jnp.zeros(source.shape), "source": source}
    return ssjax.Decoder(
        state=state, embed=lambda tokens: weights["embed"][tokens], step=step, readout=readout
    )


def inputs(vocabulary=6, batch=4, width=4):
    weights = jax.tree.map(lambda x: x / width**0.5, toys.rnn_weights(vocabulary, batch, width))
    reference = toys.references(np.arange(batch) % 4 + 1, 4)
    return weights, (weights.pop("first"), jax.random.split(KEY, batch), reference)


SMALL, LARGE = {}, {"vocabulary": 4096, "batch": 64, "width": 64}  # Large takes the shortcuts.


@pytest.mark.parametrize(
    ("sizes", "model_axis", "settings"),
    [
        (SMALL, None, {"feed": ssjax.teacher_forcing(), "capacity": 11}),
        (SMALL, "model", {"feed": ssjax.coin_flip(), "target": True, "draw_labels": True}),
        (SMALL, None, {"feed": ssjax.coin_flip(), "passes": 2}),
        (SMALL, "model", {"feed": ssjax.soft_mix("gumbel")}),
        (SMALL, None, {"feed": ssjax.soft_mix(), "remat": True}),
        (SMALL, None, {"feed": ssjax.soft_mix(), "weights": True, "label_smoothing": 0.1}),
        (SMALL, None, {"feed": ssjax.soft_mix(), "passes": 2}),
        (LARGE, None, {"feed": ssjax.coin_flip("argmax"), "capacity": 160}),
        (LARGE, None, {"feed": ssjax.soft_mix(), "capacity": 160}),
    ],
)
@pytest.mark.slow
def test_a_loss_and_its_gradient_are_the_same_under_shard_map(sizes, model_axis, settings):
    def total(weights, batch, model_axis=None):
        source, keys, reference = batch
        model, options = decoder(weights, source, model_axis), dict(settings)
        if "target" in options:
            options["target"] = ssjax.optimal_completion(reference, vocabulary_size=6)
        if "weights" in options:
            options["weights"] = source[:, 0]
        return ssjax.sequence_loss(keys, model, reference, epsilon=0.5, **options).total

    def summed(weights, batch):
        return jax.lax.psum(total(weights, batch, model_axis), "rows")

    def mapped(function):
        return jax.shard_map(function, mesh=MESH, in_specs=(WHOLE, ROWS), out_specs=WHOLE)

    expected = run(jax.value_and_grad(total), *inputs(**sizes))
    assert_close(run(mapped(jax.value_and_grad(summed)), *inputs(**sizes)), expected)
    if model_axis:  # The gradient is also taken from outside.
        assert_close(run(jax.value_and_grad(mapped(summed)), *inputs()), expected)


def test_searches_and_rollouts_are_the_same_under_shard_map():
    def results(weights, batch):
        source, keys, reference = batch
        model = decoder(weights, source)
        return (
            ssjax.greedy_decode(model, length=4),
            ssjax.sample_decode(keys, model, length=4),
            ssjax.sample_decode(keys, model, length=4, temperature=2.0, top_k=3, top_p=0.8),
            ssjax.log_probs(model, reference),
            ssjax.beam_search(model, length=4, beams=3),
            ssjax.rollout(keys, model, reference, feed=ssjax.coin_flip(), epsilon=0.5),
        )

    mapped = jax.shard_map(results, mesh=MESH, in_specs=(WHOLE, ROWS), out_specs=ROWS)
    assert_close(run(mapped, *inputs()), run(results, *inputs()))
