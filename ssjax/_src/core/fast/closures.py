"""Reaches the arrays that a function closes over. A decoder's weights are nowhere else."""

from collections.abc import Callable
from typing import Any

import jax
from jaxtyping import Array

from ssjax._src.core.loops import varying_like


def hoist(function: Callable, *examples: Any) -> tuple[Callable, list, Any]:
    """A function of `(closure, *arguments)`, the closure's arrays, and the result's shapes."""
    closed, shapes = jax.make_jaxpr(function, return_shape=True)(*examples)
    jaxpr, structure = closed.jaxpr, jax.tree.structure(shapes)

    def hoisted(closure: list, *arguments: Any) -> Any:
        results = jax.core.eval_jaxpr(jaxpr, closure, *jax.tree.leaves(arguments))
        return jax.tree.unflatten(structure, results)

    return hoisted, list(closed.consts), shapes


def with_frozen_closure(function: Callable, *examples: Any) -> Callable:
    """The same function, with the gradient stopped at everything but its arguments."""
    hoisted, closure, _ = hoist(function, *examples)
    return lambda *arguments: hoisted(jax.lax.stop_gradient(closure), *arguments)


def tap(value: Array, other: Array) -> Array:
    """`value`, whose gradient goes to `other` too. Nothing reads `other`, so it is never made."""
    return _tap(varying_like(value, other), varying_like(other, value))


@jax.custom_jvp
def _tap(value: Array, other: Array) -> Array:
    return value


_tap.defjvp(lambda primals, tangents: (primals[0], tangents[0] + tangents[1]))
