"""Reads out only the rows that need it, where no gradient is wanted.

A CPU takes a few rows at a time, for as long as there are any. An accelerator reads out all rows in
the time that such a loop takes to start.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from ssjax._src.core import loops
from ssjax._src.core.decoder import (
    Decoder,
    ReadingDecoder,
    read_logits,
    step_real_rows,
    vocabulary_size,
)
from ssjax._src.core.fast.chunks import LARGE_VOCABULARY, map_logits

# Reading a large matrix from memory takes as long as its product with this many rows.
_ENOUGH = 32
# Up to this many rows are faster one by one, since a product with one vector repacks nothing.
_SINGLY = 2


def read_rows(
    function: Callable[..., Any],
    decoder: Decoder,
    features: Float[Array, "n f"],
    *rows: Any,
    real: Bool[Array, " n"],
) -> Any:
    """`function(logits, *rows)` at the real rows, and zeros at the others."""
    count, vocabulary = jax.eval_shape(decoder.readout, features).shape

    def read(features: Array, *rows: Any) -> Any:
        return function(read_logits(decoder, features), *rows)

    def by_few() -> Any:
        (order,) = jnp.nonzero(real, size=2 * count, fill_value=count)

        def take(size: int, chunks: Array, results: Any) -> Any:
            def one(index: Array, results: Any) -> Any:
                places = jax.lax.dynamic_slice_in_dim(order, index * size, size)
                new = read(
                    *jax.tree.map(lambda x: x.at[places].get(mode="clip"), (features, *rows))
                )
                return jax.tree.map(lambda x, y: x.at[places].set(y, mode="drop"), results, new)

            return loops.repeat(chunks, one, results)

        results = jax.tree.map(loops.zeros_like, jax.eval_shape(read, features, *rows))
        wanted, is_large = real.sum(), vocabulary >= LARGE_VOCABULARY
        size = min(count, _ENOUGH) if is_large else min(max(count // 8, 1), 64)
        if size == count > 1:
            results = take(1, jnp.where(wanted <= _SINGLY, wanted, 0), results)
            wanted = jnp.where(wanted <= _SINGLY, 0, wanted)
        return take(size, (wanted + size - 1) // size, results)

    def at_once() -> Any:
        return map_logits(function, [decoder], [features], *rows, real=real)

    return jax.lax.platform_dependent(cpu=by_few, default=at_once)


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
    if vocabulary_size(decoder) < LARGE_VOCABULARY:
        state, features = decoder.step(state, inputs, position)
        return state, function(read_logits(decoder, features), *rows)
    if isinstance(decoder, ReadingDecoder):
        return decoder.step_and_read(function, state, inputs, position, *rows, real=real)
    state, features = step_real_rows(decoder, state, inputs, position, real)
    return state, read_rows(function, decoder, features, *rows, real=real)
