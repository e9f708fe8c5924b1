"""Applies a row-by-row function of logits, and never holds more than a chunk of them.

A batch whose logits fit in one chunk takes one plain call. Otherwise the real rows go first, and a
CPU skips a chunk with none of them.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, Bool

from ssjax._src.core import loops
from ssjax._src.core.decoder import Decoder, by_row, read_logits
from ssjax._src.core.fast import device
from ssjax._src.core.fast.closures import hoist

# Logits. XLA on a CPU repacks the readout's matrix for every chunk, so smaller ones are slower.
CHUNK = 2**25
_WIDER = 4  # On an accelerator, which needs about a thousand rows to run at its best rate.
# From this size on, the readout is so much of the work that it pays to spare it every row.
LARGE_VOCABULARY = 2**14


def map_logits(
    function: Callable[..., Any],
    decoders: Sequence[Decoder],
    features: Sequence[Array],
    *rows: Any,
    real: Bool[Array, "*rows"],
) -> Any:
    """`function(*logits, *rows)` at each real row, and zeros at the others.

    Each decoder reads out its `features`. They, `rows` and the results have the axes of `real` in
    front, which `function` sees as one. It may be shown rows that are not real, so its gradient
    must be finite there. The backward pass reads each chunk out again.
    """
    read, arguments, size = _prepare(function, decoders, features, rows, real)
    flat = real.reshape(-1)
    if size == len(flat):
        results = read(*arguments)
    else:
        places = jnp.cumsum(flat) - 1
        results = jax.tree.map(
            lambda x: x[places], map_chunks(read, *_real_first(flat, arguments, size))
        )
    results = jax.tree.map(lambda x: x.reshape(real.shape + x.shape[1:]), results)
    return jax.tree.map(lambda x: by_row(real, x, jnp.zeros_like(x)), results)


def sum_logits(
    function: Callable[..., Any],
    decoders: Sequence[Decoder],
    features: Sequence[Array],
    *rows: Any,
    real: Bool[Array, "*rows"],
    has_aux: bool = False,
) -> Any:
    """The sum of `map_logits`, for a function that gives one number for each row.

    Each chunk's gradient is taken while its logits are at hand, so nothing is read out twice. With
    `has_aux`, the function gives a pair, whose second part is summed too and has no gradient.
    """
    read, arguments, size = _prepare(function, decoders, features, rows, real)
    flat = real.reshape(-1)

    def sums(counted: Array, arguments: Any) -> tuple[Array, Any]:
        values, aux = read(*arguments) if has_aux else (read(*arguments), None)
        results = (values, jax.lax.stop_gradient(aux))
        return jax.tree.map(lambda x: by_row(counted, x, 0).sum(0), results)

    if size == len(flat):
        total, aux = sums(flat, arguments)
    else:
        total, aux = sum_chunks(sums, *_real_first(flat, arguments, size), skips=device.is_cpu())
    return (total, aux) if has_aux else total


def _prepare(
    function: Callable, decoders: Sequence[Decoder], features: Sequence, rows: tuple, real: Array
) -> tuple[Callable, Any, int]:
    """A function of features and rows, those two with one axis in front, and a chunk's size."""

    def logits_of(features: Sequence[Array]) -> list[Array]:
        return [read_logits(*pair) for pair in zip(decoders, features, strict=True)]

    arguments = jax.tree.map(
        lambda x: jnp.asarray(x).reshape(real.size, *x.shape[real.ndim :]), (list(features), rows)
    )
    vocabulary = max(x.shape[-1] for x in jax.eval_shape(logits_of, arguments[0]))
    most = CHUNK if device.is_cpu() else _WIDER * CHUNK
    count = math.ceil(real.size / max(most // vocabulary, 1))  # The fewest that hold all rows.
    size = math.ceil(real.size / count)
    return lambda features, rows: function(*logits_of(features), *rows), arguments, size


def _real_first(real: Bool[Array, " n"], arguments: Any, size: int) -> tuple[Array, Any]:
    """Both as `[chunks, size, ...]`. The first real row fills the places after the last."""
    places = jnp.arange(len(real) + -len(real) % size).reshape(-1, size)
    (order,) = jnp.nonzero(real, size=places.size)
    counted = places < real.sum()
    order = jnp.where(counted, order.reshape(places.shape), order[0])
    return counted, jax.tree.map(lambda x: x[order], arguments)


def if_any(real: Bool[Array, " n"], function: Callable[[], Any]) -> Any:
    """`function()`, or on a CPU, zeros if no row is real. It is traced once."""
    # Where `real` varies, the gradient holds a collective, which no shard may skip.
    if loops.varies(real) or not device.is_cpu():
        return function()
    hoisted, closure, shapes = hoist(function)
    return jax.lax.cond(
        loops.agreed(real.any()),
        lambda: hoisted(closure),
        lambda: jax.tree.map(loops.zeros_like, shapes),
    )


def map_chunks(function: Callable, counted: Bool[Array, "chunks size"], chunks: Any) -> Any:
    """The rows of `function(*chunk)`, end to end. A chunk in which nothing is counted may be zeros.

    The backward pass works each chunk out again.
    """

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def advance(_: None, now: Any) -> tuple[None, Any]:
        return None, if_any(now[0], lambda: function(*now[1]))

    _, results = jax.lax.scan(advance, None, (counted, chunks))
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), results)


def sum_chunks(
    sums: Callable, counted: Bool[Array, "chunks size"], chunks: Any, *, skips: bool = True
) -> Any:
    """Adds up the pairs `sums(counted, chunk)`. It `skips` chunks in which nothing is counted.

    A pair is a number, whose gradient is taken on the spot, and further sums that have none. Only
    what is being differentiated gets a gradient, so frozen weights cost no product.
    """
    leaves, structure = jax.tree.flatten(chunks)
    hoisted, closure, _ = hoist(sums, *jax.tree.map(lambda x: x[0], (counted, chunks)))
    if loops.varies((closure, counted, leaves)):
        # A checked `shard_map` adds the shards' gradients itself, wherever they are taken.
        again = jax.checkpoint(lambda _, now: (None, sums(*now)), prevent_cse=False)
        return jax.tree.map(lambda x: x.sum(0), jax.lax.scan(again, None, (counted, chunks))[1])

    def run(counted: Array, closure: list, leaves: list, *, moving: tuple[list, list]) -> Any:
        """The sums, and their gradient at the places in `closure` and `leaves` that are named."""

        def of_chunk(real: Array, chunk: list) -> Any:
            def total(*moved: dict) -> Any:
                weights, rows = (
                    [new.get(place, x) for place, x in enumerate(old)]
                    for old, new in zip((closure, chunk), moved, strict=True)
                )
                return hoisted(weights, real, jax.tree.unflatten(structure, rows))

            moved = {i: closure[i] for i in moving[0]}, {i: chunk[i] for i in moving[1]}
            result, slopes = jax.value_and_grad(total, (0, 1), has_aux=True)(*moved)
            return (result, slopes[0]), slopes[1]

        def advance(so_far: Any, now: Any) -> Any:
            def add() -> Any:
                more, by_leaf = of_chunk(*now)
                return jax.tree.map(jnp.add, so_far, more), by_leaf

            if not skips:
                return add()
            return jax.lax.cond(loops.agreed(now[0].any()), add, lambda: (so_far, zeros[1]))

        first = jax.tree.map(lambda x: x[0], (counted, leaves))
        zeros = jax.tree.map(loops.zeros_like, jax.eval_shape(of_chunk, *first))
        (result, by_weight), by_leaf = jax.lax.scan(advance, zeros[0], (counted, leaves))
        return result, (by_weight, by_leaf)

    @jax.custom_jvp
    def summed(counted: Array, closure: list, leaves: list) -> Any:
        return run(counted, closure, leaves, moving=([], []))[0]

    @functools.partial(summed.defjvp, symbolic_zeros=True)
    def with_slopes(primals: Any, tangents: Any) -> Any:
        by_weight, by_leaf = ([i for i, x in enumerate(each) if _moves(x)] for each in tangents[1:])
        (total, aux), slopes = run(*primals, moving=(by_weight, by_leaf))
        change = sum(
            (slope * each[place]).sum().astype(total.dtype)
            for found, each in zip(slopes, tangents[1:], strict=True)
            for place, slope in found.items()
        )
        still = jax.tree.map(lambda x: SymbolicZero(jax.typeof(x).to_tangent_aval()), (total, aux))
        return (total, aux), (change if by_weight or by_leaf else still[0], still[1])

    return summed(counted, closure, leaves)


def _moves(tangent: Any) -> bool:
    return not isinstance(tangent, SymbolicZero) and tangent.dtype != jax.dtypes.float0
