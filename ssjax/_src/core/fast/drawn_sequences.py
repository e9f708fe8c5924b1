"""Scores drawn sequences with little work on padding, though their lengths are not known ahead.

A batch is cut into parts that each fit a fixed number of tokens. That number is chosen so that the
first part usually holds every row, and a part with no row is skipped.
"""

import dataclasses
import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from ssjax._src.core.decoder import Decoder
from ssjax._src.core.fast import device
from ssjax._src.core.fast.chunks import sum_chunks

# If the usual tokens fill more than this share of a batch, packing saves too little.
_WORTH_PACKING = 0.8
# Tokens that fill a CPU, and an accelerator. Short draws are scored together, up to so many.
_A_PASS = 512, 8192


def usual_tokens(lengths: Int[np.ndarray, " sequences"], rows: int) -> int:
    """A bound on the tokens in `rows` sequences of such lengths that about 98% of batches keep."""
    return math.ceil(rows * lengths.mean() + 2 * math.sqrt(rows) * lengths.std())


def is_worth_packing(usual: int, places: int) -> bool:
    return usual <= _WORTH_PACKING * places


def sum_over_draws(
    score: Callable[..., tuple[Array, Any]],
    decoders: Sequence[Decoder],
    sequences: Int[Array, "draws batch time"],
    *by_row: Array,
    lengths: Int[np.ndarray, " sequences"],
) -> tuple[Array, Any]:
    """`sum_in_parts` of `score(decoders, ...)`, for sequences that are likely to have `lengths`.

    Decoders whose pass takes `copies` are given several of a row's draws at once.
    """
    (draws, batch, _), most = sequences.shape, _A_PASS[not device.is_cpu()]
    can = all(x.packed and "copies" in inspect.signature(x.packed).parameters for x in decoders)
    fitting = [n for n in range(2, draws + 1) if usual_tokens(lengths, n * batch) <= most]
    copies = max((n for n in fitting if can and not draws % n), default=1)

    def widened(decoder: Any) -> Decoder:
        state = jax.tree.map(lambda x: x.repeat(copies, 0), decoder.state)
        step, packed = (functools.partial(x, copies=copies) for x in (decoder.step, decoder.packed))
        return dataclasses.replace(decoder, state=state, step=step, packed=packed, sequence=None)

    def side_by_side(x: Array) -> Array:
        grouped = x.reshape(-1, copies, *x.shape[1:]).swapaxes(1, 2)
        return grouped.reshape(-1, batch * copies, *x.shape[2:])

    given = list(map(widened, decoders)) if copies > 1 else decoders
    return sum_in_parts(
        functools.partial(score, given),
        *map(side_by_side, (sequences, *by_row)),
        pad=decoders[0].pad,
        usual=usual_tokens(lengths, batch * copies),
    )


def sum_in_parts(
    score: Callable[..., tuple[Array, Any]],
    sequences: Int[Array, "draws batch time"],
    *by_row: Array,
    pad: int,
    usual: int,
) -> tuple[Array, Any]:
    """Adds up `score(tokens, *by_row, capacity=...)` over the draws. `usual` sets only the speed.

    `score` is given `[batch, time]` tokens, in which the rows of other parts are all padding, and
    a bound on the rest. It returns a sum, and a pytree of sums with no gradient. Each part's
    gradient is taken on the spot, so memory does not grow with the number of draws.
    """
    _, batch, length = sequences.shape
    capacity = max(usual, length) if is_worth_packing(usual, batch * length) else batch * length

    def place(filling: tuple[Array, Array], size: Array) -> tuple[tuple[Array, Array], Array]:
        part, held = filling
        is_full = held + size > capacity
        return (part + is_full, jnp.where(is_full, 0, held) + size), part + is_full

    sizes = (sequences != pad).sum(2).T
    _, part = jax.lax.scan(place, (jnp.zeros_like(sizes[0]),) * 2, sizes)
    count = math.ceil(batch / (capacity // length))  # The most that there can be.
    members = (part.T[:, None] == jnp.arange(count)[:, None]).reshape(-1, batch)

    def of_part(rows: Array, arrays: list[Array]) -> tuple[Array, Any]:
        tokens, *rest = arrays
        return score(jnp.where(rows[:, None], tokens, pad), *rest, capacity=capacity)

    return sum_chunks(of_part, members, [jnp.repeat(x, count, 0) for x in (sequences, *by_row)])
