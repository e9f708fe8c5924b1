"""Small decoders whose behaviour is known in closed form, and the plain scan's loss."""

import jax
import jax.numpy as jnp
import numpy as np

import ssjax

PAD, START, END, A, B, Z = range(6)
KEY = jax.random.key(0)


def run(function, *arguments):
    """Compiles `function` whole, and gives its result as NumPy arrays."""
    return jax.device_get(jax.jit(function)(*arguments))


def chances(rows, size=6):
    """A table of logits from `{last token: {next token: probability}}`. Other rows are flat."""
    table = np.zeros((size, size), np.float32)
    for last, row in rows.items():
        table[last] = -1e4
        table[last, list(row)] = np.log(list(row.values()))
    return table


def bigram(table, batch):
    """The logits are `table[last token]`, and a blend of tokens blends the rows."""
    return ssjax.Decoder(
        state=jnp.zeros(batch),
        embed=lambda tokens: jnp.asarray(table)[tokens],
        step=lambda state, inputs, position: (state, inputs),
        readout=lambda features: features,
    )


def rnn_weights(vocabulary=6, batch=4, width=5, dtype=np.float32):
    random = np.random.RandomState(0)
    shapes = {
        "first": (batch, width),
        "embed": (vocabulary, width),
        "recur": (width, width),
        "read": (width, vocabulary),
    }
    return {name: random.randn(*shape).astype(dtype) for name, shape in shapes.items()}


def rnn(weights):
    """Its output depends on the row and on the whole prefix."""

    def step(state, inputs, position):
        state = jnp.tanh(state @ weights["recur"] + inputs)
        return state, state

    return ssjax.Decoder(
        state=jnp.asarray(weights["first"]),
        embed=lambda tokens: jnp.asarray(weights["embed"])[tokens],
        step=step,
        readout=lambda features: features @ weights["read"],
    )


def references(lengths, time, vocabulary=6):
    """Random rows of these lengths, the end token included."""
    words = np.random.RandomState(1).randint(A, vocabulary, (len(lengths), time))
    last = np.array(lengths)[:, None] - 1
    places = np.arange(time)
    return np.select([places < last, places == last], [words, END], PAD).astype(np.int32)


def step_losses(result, reference):
    log_q = jax.nn.log_softmax(result.logits)
    picked = jnp.take_along_axis(log_q, jnp.asarray(reference)[..., None], -1)[..., 0]
    return jnp.where(reference != PAD, -picked, 0)


def assert_close(actual, expected, tolerance=1e-4):
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, tolerance, tolerance, equal_nan=False),
        actual,
        expected,
    )
