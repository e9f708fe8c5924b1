"""Products of a few rows with a large matrix, as a step of a scan takes them.

XLA on a CPU repacks the right-hand matrix for every product, which for a few rows costs more than
the arithmetic. With the matrix on the left, the time is proportional to the rows, so a CPU is also
spared the rows whose sequences have ended. An accelerator takes all rows at once.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.lax import optimization_barrier
from jaxtyping import Array, Bool, Float

from ssjax._src.core.fast.closures import hoist
from ssjax._src.core.loops import varying_like

LARGE = 2**18  # Weights.
_FEW = 64  # Rows.
TILE = 16  # Rows. A CPU takes as long for part of a tile as for all of it.
BEST = 32  # Rows. Fewer wait for the matrix to come from memory, and more are no faster.


def times(
    matrix: Float[Array, "inputs outputs"], *, transpose: bool = False, wide: bool = False
) -> Callable[[Array], Array]:
    """`x @ matrix`, or `x @ matrix.T`, as a function of `x`. Make it outside the loop.

    A `wide` product of half-precision arrays is not rounded back to half precision.
    """

    def plain(x: Array) -> Array:
        return _multiply(x, matrix.T if transpose else matrix, wide)

    if matrix.size < LARGE:
        return plain
    flipped = optimization_barrier(matrix.T)
    right, left = (flipped, matrix) if transpose else (matrix, flipped)

    def product(x: Array) -> Array:
        if len(x) > _FEW or x.dtype != matrix.dtype:
            return plain(x)
        # Under `shard_map`, a custom gradient must vary along the same axes as its argument.
        arrays = (varying_like(each, x, matrix) for each in (x, right, left))
        return _product(transpose, wide, *arrays)

    return product


def _multiply(left: Array, right: Array, wide: bool) -> Array:
    dtype = jnp.result_type(left, right, jnp.float32) if wide else None
    return jnp.matmul(left, right, preferred_element_type=dtype)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _product(is_copy: bool, wide: bool, x: Array, matrix: Array, transposed: Array) -> Array:
    """`is_copy` says which of the two an accelerator must not read, so that it is never made."""
    return jax.lax.platform_dependent(
        cpu=lambda: optimization_barrier(_multiply(transposed, optimization_barrier(x.T), wide)).T,
        default=lambda: _multiply(x, transposed.T if is_copy else matrix, wide),
    )


def _backward(is_copy: bool, wide: bool, saved: Any, cotangent: Array) -> tuple[Array, Array, None]:
    x, matrix, transposed = saved
    cotangent = cotangent.astype(x.dtype)
    return _product(not is_copy, False, cotangent, transposed, matrix), x.T @ cotangent, None


_product.defvjp(lambda *arguments: (_product(*arguments), arguments[2:]), _backward)


def _sizes(rows: int, weights: int) -> list[int]:
    """The numbers of rows to compile for. Gathering rows pays only before a large product."""
    if rows < 32 or weights < LARGE:
        return [rows]
    quarter = TILE * -(-rows // (4 * TILE))
    return [*range(quarter, rows, quarter), rows]


def on_real_rows(
    function: Callable[..., Any], real: Bool[Array, " batch"], *arrays: Any, weights: int
) -> Any:
    """Applies a row-by-row function with `weights` parameters. Other rows may get zeros."""
    *fewer, every = _sizes(len(real), weights)

    def of_size(size: int) -> Any:
        (rows,) = jnp.nonzero(real, size=size, fill_value=every)
        part = function(*jax.tree.map(lambda x: x.at[rows].get(mode="clip"), arrays))
        places = jnp.where(real, jnp.cumsum(real) - 1, size)
        return jax.tree.map(lambda x: x.at[places].get(mode="fill", fill_value=0), part)

    if not fewer:
        return function(*arrays)
    ways: list[Callable] = [functools.partial(of_size, size) for size in fewer]
    ways.append(lambda: function(*arrays))
    return jax.lax.platform_dependent(
        cpu=lambda: jax.lax.switch((real.sum() - 1) // fewer[0], ways), default=ways[-1]
    )


def frozen_on_real_rows(
    function: Callable[[Array], Array], example: Any, *, weights: int
) -> Callable[[Array, Array], Array]:
    """`on_real_rows` as a function of `(real, x)`, with a gradient for `x` and for nothing else."""
    sized, frozen = {}, {}
    for size in _sizes(example.shape[0], weights):
        shape = example.update(shape=(size, *example.shape[1:]))
        sized[size], frozen[size], _ = hoist(function, shape)

    @jax.custom_vjp
    def apply(closures: dict, real: Array, x: Array) -> Array:
        return on_real_rows(lambda x: sized[len(x)](closures[len(x)], x), real, x, weights=weights)

    def backward(saved: Any, cotangent: Array) -> tuple[None, None, Array]:
        closures, real, x = saved

        def pull_back(x: Array, cotangent: Array) -> Array:
            return jax.vjp(functools.partial(sized[len(x)], closures[len(x)]), x)[1](cotangent)[0]

        return None, None, on_real_rows(pull_back, real, x, cotangent, weights=weights)

    apply.defvjp(lambda *arguments: (apply(*arguments), arguments), backward)
    return functools.partial(apply, jax.lax.stop_gradient(frozen))
