"""JAX's loops, made to run inside a user's `shard_map`.

There, an array's type says along which mesh axes it varies, and a loop's carry must keep its type.
A carry that starts as a constant and then takes in a shard's data does not, so it is cast first.
Each array is cast only as far as it must be, so that a result stays replicated where it is so.
"""

from collections.abc import Callable
from typing import Any

import jax


def _axes(tree: Any) -> frozenset:
    leaves = jax.tree.leaves(tree)
    return frozenset().union(*(jax.typeof(leaf).manual_axis_type.varying for leaf in leaves))


def varying_like(value: Any, *others: Any) -> Any:
    """An array, cast to vary along every axis that one of `others` does."""
    missing = _axes(others) - _axes(value)
    return jax.lax.pcast(value, tuple(sorted(missing, key=str)), to="varying") if missing else value


def zeros_like(shape: Any) -> Any:
    """Zeros of the type of an array, or of one that `eval_shape` describes."""
    return varying_like(jax.numpy.zeros(shape.shape, shape.dtype), shape)


def varies(tree: Any) -> bool:
    """Whether the type of any array says that it differs between shards."""
    return bool(_axes(tree))


def settle(advance: Callable[[Any], Any], carry: Any) -> Any:
    """`carry`, cast so that `advance` keeps its type."""
    axes = jax.sharding.get_abstract_mesh().manual_axes
    # With `check_vma=False` a cast does nothing, and tracing `advance` again would be wasted.
    if not axes or not _axes(jax.lax.pcast(0, axes, to="varying")):
        return carry
    while True:
        cast = jax.tree.map(varying_like, carry, jax.eval_shape(advance, carry))
        if jax.tree.map(_axes, cast) == jax.tree.map(_axes, carry):
            return carry
        carry = cast


def agreed(value: Any) -> Any:
    """The most that any shard has of a flag or a count, where each shard's work is split further.

    Such work holds collectives, some of which wait for every device. So there, no shard may skip
    a branch or leave a loop before the others, and a turn that it does not need must do no harm.
    """
    mesh = jax.sharding.get_abstract_mesh()
    if not all(any(mesh.shape[x] > 1 for x in axes) for axes in (mesh.manual_axes, mesh.auto_axes)):
        return value
    return jax.lax.pmax(jax.numpy.int32(value), mesh.manual_axes).astype(jax.typeof(value).dtype)


def scan(advance: Callable, start: Any, steps: Any = None, length: int | None = None) -> Any:
    def once(carry: Any) -> Any:
        return advance(carry, jax.tree.map(lambda x: x[0], steps))[0]

    return jax.lax.scan(advance, settle(once, start), steps, length)


def while_loop(goes_on: Callable, advance: Callable, start: Any) -> Any:
    # Shards that stop at different times differ in all that they carry.
    def once(carry: Any) -> Any:
        return jax.tree.map(lambda x: varying_like(x, goes_on(carry)), advance(carry))

    return jax.lax.while_loop(lambda carry: agreed(goes_on(carry)), advance, settle(once, start))


def repeat(count: Any, advance: Callable, start: Any) -> Any:
    """`fori_loop` from 0 to `count`."""

    def once(carry: Any) -> Any:
        return jax.tree.map(lambda x: varying_like(x, count), advance(0, carry))

    return jax.lax.fori_loop(0, agreed(count), advance, settle(once, start))
