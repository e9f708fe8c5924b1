import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from ssjax._src.core.packing import Packing
from ssjax._src.models.lstm import LSTM
from tests.core.toys import assert_close, run

RANDOM = np.random.RandomState(0)
GRAPH, SHAPES = nnx.split(nnx.eval_shape(lambda: LSTM(3, 4, nnx.Rngs(0))))
WEIGHTS = jax.tree.map(lambda x: RANDOM.randn(*x.shape).astype(np.float32), SHAPES)
INPUTS = RANDOM.randn(5, 3, 3).astype(np.float32)
MASK = np.arange(5)[:, None] < np.array([5, 2, 3])
COTANGENT = RANDOM.randn(5, 3, 4).astype(np.float32) * MASK[..., None]


def stepped(layer, inputs):
    return jax.lax.scan(lambda s, x: (layer.stepper()(s, x, None),) * 2, layer.initial(3), inputs)[
        1
    ]


def differentiate(hidden):
    def score(weights, inputs):
        return (hidden(nnx.merge(GRAPH, weights), inputs) * COTANGENT).sum()

    return run(jax.value_and_grad(score, (0, 1)), WEIGHTS, INPUTS)


@pytest.fixture(scope="module")
def autodiff():
    return differentiate(lambda layer, inputs: stepped(layer, inputs).hidden)


@pytest.mark.parametrize(("capacity", "reuse"), [(None, False), (11, False), (10, True)])
def test_the_custom_gradient_equals_autodiff_of_the_step(autodiff, capacity, reuse):
    def hidden(layer, inputs):
        packing = Packing.of(jnp.asarray(MASK), capacity)
        known = jax.lax.stop_gradient(stepped(layer, inputs)) if reuse else None
        return packing.unpack(layer.packed(packing.pack(inputs), packing, known))

    assert_close(differentiate(hidden), autodiff)


def test_padding_that_comes_first_changes_neither_value_nor_gradient(autodiff):
    def hidden(layer, inputs):
        padded = jnp.pad(inputs, [(2, 0), (0, 0), (0, 0)], constant_values=1)
        return layer.masked(padded, np.pad(MASK, [(2, 0), (0, 0)]))[2:]

    assert_close(differentiate(hidden), autodiff)


def test_the_step_is_the_textbook_lstm_with_a_forget_bias_of_one():
    layer = nnx.merge(GRAPH, WEIGHTS)
    into, bias, recurrent = jax.tree.leaves((layer.input.kernel, layer.input.bias, layer.recurrent))
    hidden = cell = np.zeros((3, 4))
    for inputs in INPUTS:
        write, forget, candidate, show = np.split(inputs @ into + bias + hidden @ recurrent, 4, 1)
        cell = cell / (1 + np.exp(-forget - 1)) + np.tanh(candidate) / (1 + np.exp(-write))
        hidden = np.tanh(cell) / (1 + np.exp(-show))
    states = run(lambda weights: stepped(nnx.merge(GRAPH, weights), INPUTS), WEIGHTS)
    assert_close(states.hidden[-1], hidden)
