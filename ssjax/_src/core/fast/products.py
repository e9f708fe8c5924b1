"""Products of a few rows with a large matrix, as a step of a scan takes them.

XLA on a CPU repacks the right-hand matrix for every product, which for a few rows costs more than
the arithmetic. With the matrix on the left, the time is proportional to the rows.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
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
        return _multiply(x, matrix.T if transpose else matrix, wide)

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


def _multiply(left: Array, right: Array, wide: bool) -> Array:
    dtype = jnp.result_type(left, right, jnp.float32) if wide else None
    return jnp.matmul(left, right, preferred_element_type=dtype)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _product(wide: bool, x: Array, matrix: Array, transposed: Array) -> Array:
    return optimization_barrier(_multiply(transposed, optimization_barrier(x.T), wide)).T


def _backward(wide: bool, saved: Any, cotangent: Array) -> tuple[Array, Array, None]:
    x, matrix, transposed = saved
    cotangent = cotangent.astype(x.dtype)
    return _product(False, cotangent, transposed, matrix), x.T @ cotangent, None


_product.defvjp(lambda *arguments: (_product(*arguments), arguments[1:]), _backward)
