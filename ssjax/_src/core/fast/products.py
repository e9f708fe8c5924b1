"""Products of a few rows with a large matrix, as a step of a scan takes them.

XLA on a CPU repacks the right-hand matrix for every product, which for a few rows costs more than
the arithmetic. With the matrix on the left, the time is proportional to the rows.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.lax import optimization_barrier
from jaxtyping import Array, Float

from ssjax._src.core.fast import device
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
        # After `matrix.T`, a loop around a scan of layers would keep them all transposed.
        axes, dtype = "...i,oi->...o" if transpose else "...i,io->...o", _wide(x, matrix, wide)
        if dtype in (None, x.dtype) or x.dtype != matrix.dtype:
            return jnp.einsum(axes, x, matrix, preferred_element_type=dtype)
        return _widened(axes, varying_like(x, matrix), varying_like(matrix, x))

    if matrix.size < LARGE or not device.is_cpu():
        return plain
    flipped = optimization_barrier(matrix.T)
    right, left = (flipped, matrix) if transpose else (matrix, flipped)

    def product(x: Array) -> Array:
        if len(x) > _FEW or x.dtype != matrix.dtype:
            return plain(x)
        # Under `shard_map`, a custom gradient must vary along the same axes as its argument.
        arrays = (varying_like(each, x, matrix) for each in (x, right, left))
        return _product(wide, *arrays)

    return product


def _wide(left: Array, right: Array, wide: bool) -> Any:
    return jnp.result_type(left, right, jnp.float32) if wide else None


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _widened(axes: str, x: Array, matrix: Array) -> Array:
    return jnp.einsum(axes, x, matrix, preferred_element_type=jnp.float32)


@functools.partial(_widened.defjvp, symbolic_zeros=True)
def _narrow_slope(axes: str, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """Its gradient is taken in half precision, which needs no wide copy of the matrix."""
    pairs = (tangents[0], primals[1]), (primals[0], tangents[1])
    moved = (jnp.einsum(axes, *x) for x in pairs if not any(isinstance(y, SymbolicZero) for y in x))
    return _widened(axes, *primals), functools.reduce(jnp.add, moved).astype(jnp.float32)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _product(wide: bool, x: Array, matrix: Array, transposed: Array) -> Array:
    dtype = _wide(x, matrix, wide)
    found = jnp.matmul(transposed, optimization_barrier(x.T), preferred_element_type=dtype)
    return optimization_barrier(found).T


def _backward(wide: bool, saved: Any, cotangent: Array) -> tuple[Array, Array, None]:
    x, matrix, transposed = saved
    cotangent = cotangent.astype(x.dtype)
    return _product(False, cotangent, transposed, matrix), x.T @ cotangent, None


_product.defvjp(lambda *arguments: (_product(*arguments), arguments[1:]), _backward)
