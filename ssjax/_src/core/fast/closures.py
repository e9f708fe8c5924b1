"""Reaches the arrays that a function closes over. A decoder's weights are nowhere else."""

from collections.abc import Callable
from typing import Any

import jax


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
