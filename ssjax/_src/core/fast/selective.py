"""Works on only the rows that need it, where no gradient is wanted.

A CPU takes a few rows at a time, for as long as there are any. An accelerator takes all rows in the
time that such a loop takes to start.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from ssjax._src.core import loops
from ssjax._src.core.decoder import Decoder, read_logits, step_real_rows, vocabulary_size
from ssjax._src.core.fast import chunks, device, products

# From this many weights on, up to two rows are faster one by one, which repacks nothing.
_SINGLY = 2**23


def on_real_rows(
    function: Callable[..., Any],
    real: Bool[Array, " n"],
    *arrays: Any,
    weights: int,
    at_once: Callable[[], Any] | None = None,
) -> Any:
    """Applies a row-by-row function with `weights` parameters. Other rows may get zeros.

    `at_once` stands in for the function on all rows.
    """
    count, at_once = len(real), at_once or functools.partial(function, *arrays)
    # Gathering rows pays only before a large product.
    is_light = weights < products.LARGE or (count <= products.TILE and weights < _SINGLY)
    if is_light or not device.is_cpu():
        return at_once()
    sizes = {min(count, products.BEST), min(count, products.TILE), *[1] * (weights >= _SINGLY)}
    (order,), wanted = jnp.nonzero(real, size=2 * count, fill_value=count), real.sum()

    def take(size: int, done: Array, results: Any) -> tuple[Array, Any]:
        places = jax.lax.dynamic_slice_in_dim(order, done, size)
        new = function(*jax.tree.map(lambda x: x.at[places].get(mode="clip"), arrays))
        results = jax.tree.map(lambda x, y: x.at[places].set(y, mode="drop"), results, new)
        return done + size, results

    # Each size is taken for as long as the next smaller one would not do for what is left.
    results = jax.tree.map(loops.zeros_like, jax.eval_shape(function, *arrays))
    carry = jnp.zeros_like(wanted), results
    for size, smaller in itertools.pairwise([*sorted(sizes, reverse=True), 0]):
        least = 2 if smaller == 1 else smaller
        carry = loops.while_loop(
            lambda now, least=least: wanted - now[0] > least,
            lambda now, size=size: take(size, *now),
            carry,
        )
    return carry[1]


def read_rows(
    function: Callable[..., Any],
    decoder: Decoder,
    features: Float[Array, "n f"],
    *rows: Any,
    real: Bool[Array, " n"],
) -> Any:
    """`function(logits, *rows)` at the real rows, and zeros at the others."""
    return on_real_rows(
        lambda features, *rows: function(read_logits(decoder, features), *rows),
        real,
        features,
        *rows,
        weights=features[0].size * jax.eval_shape(decoder.readout, features).shape[-1],
        at_once=lambda: chunks.map_logits(function, [decoder], [features], *rows, real=real),
    )


def read_open_rows(
    function: Callable[..., Any], decoder: Decoder, features: Array, *rows: Any, real: Array
) -> Any:
    """The same in a search, where most rows are real. The others may get anything.

    If the step has read all rows out itself, the compiler shares that product when it is whole.
    """
    if not decoder.last_logits and vocabulary_size(decoder) >= chunks.LARGE_VOCABULARY:
        return read_rows(function, decoder, features, *rows, real=real)
    return function(read_logits(decoder, features), *rows)


def step_and_read(
    function: Callable[..., Any],
    decoder: Decoder,
    state: Any,
    inputs: Array,
    position: Array,
    *rows: Any,
    real: Bool[Array, " batch"],
) -> tuple[Any, Any]:
    """One step's state, and `function(logits, *rows)`. Rows that are not real may get anything."""
    state, features = step_real_rows(decoder, state, inputs, position, real)
    if decoder.last_logits:
        return state, function(decoder.last_logits(state), *rows)
    return state, read_open_rows(function, decoder, features, *rows, real=real)
