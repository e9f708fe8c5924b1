"""Spares a CPU the rows of a step whose sequences have ended. An accelerator takes all at once."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from ssjax._src.core.fast.closures import hoist
from ssjax._src.core.fast.products import LARGE


def _sizes(rows: int, weights: int) -> list[int]:
    """The numbers of rows to compile for. Gathering rows pays only before a large product."""
    if rows < 32 or weights < LARGE:
        return [rows]
    return [*(n * -(-rows // 4) for n in (1, 2, 3)), rows]


def on_real_rows(
    function: Callable[..., Array], real: Bool[Array, " batch"], *arrays: Array, weights: int
) -> Array:
    """Applies a row-by-row function with `weights` parameters. Other rows may get zeros."""
    *fewer, every = _sizes(len(real), weights)

    def of_size(size: int) -> Array:
        (rows,) = jnp.nonzero(real, size=size, fill_value=every)
        part = function(*(x.at[rows].get(mode="clip") for x in arrays))
        return part.at[jnp.where(real, jnp.cumsum(real) - 1, size)].get(mode="fill", fill_value=0)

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
