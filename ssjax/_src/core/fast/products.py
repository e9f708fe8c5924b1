"""Products of a few rows with a large matrix, as a step of a scan takes them.

XLA on a CPU repacks the right-hand matrix for every product, which for a few rows costs more than
the arithmetic. With the matrix on the left, the time is proportional to the rows.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax.lax import optimization_barrier
from jaxtyping import Array, Float

from ssjax._src.core.loops import varying_like

LARGE = 2**18  # Weights.
_FEW = 64  # Rows.


def times(
    matrix: Float[Array, "inputs outputs"], *, transpose: bool = False
) -> Callable[[Array], Array]:
    """`x @ matrix`, or `x @ matrix.T`, as a function of `x`. Make it outside the loop."""

    def plain(x: Array) -> Array:
        return x @ (matrix.T if transpose else matrix)

    if matrix.size < LARGE:
        return plain
    flipped = optimization_barrier(matrix.T)
    right, left = (flipped, matrix) if transpose else (matrix, flipped)

    def product(x: Array) -> Array:
        if len(x) > _FEW or x.dtype != matrix.dtype:
            return plain(x)
        # Under `shard_map`, a custom gradient must vary along the same axes as its argument.
        return _product(*(varying_like(each, x, matrix) for each in (x, right, left)))

    return product


@jax.custom_vjp
def _product(x: Array, matrix: Array, transposed: Array) -> Array:
    return jax.lax.platform_dependent(
        cpu=lambda: optimization_barrier(transposed @ optimization_barrier(x.T)).T,
        default=lambda: x @ matrix,
    )


def _backward(saved: Any, cotangent: Array) -> tuple[Array, Array, None]:
    x, matrix, transposed = saved
    return _product(cotangent, transposed, matrix), x.T @ cotangent, None


_product.defvjp(lambda *arguments: (_product(*arguments), arguments), _backward)
