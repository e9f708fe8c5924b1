"""Checks of arguments that may be traced: an error where a value is known, and NaN where not."""

import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from ssjax._src.errors import UserError

# True once checks have passed, or a traced flag that says whether they will.
Sound = bool | Array

_ROUNDING = 1e-6  # A schedule worked out in single precision may miss 0 or 1 by this much.


def is_known(value: Any) -> bool:
    """Whether the host can read all of `value` now."""
    return all(
        not isinstance(leaf, jax.core.Tracer) and getattr(leaf, "is_fully_addressable", True)
        for leaf in jax.tree.leaves(value)
    )


def as_array(value: Any) -> Any:
    """A NumPy array if the value is known, since under `jit` JAX's own operations would hide it."""
    return np.asarray(value) if is_known(value) else jnp.asarray(value)


def require(holds: Any, complaint: str) -> Sound:
    """Raises if `holds` is known to be false anywhere."""
    if not is_known(holds):
        return jnp.all(holds)
    if not np.all(holds):
        raise UserError(complaint)
    return True


def nan_unless(sound: Sound, values: Array) -> Array:
    """`values`, or NaN in value and in gradient."""
    return values if sound is True else values * jnp.where(sound, 1, jnp.nan)


def require_count(name: str, value: Any, least: int) -> None:
    """For a number that sets a shape or the length of a loop."""
    is_whole = isinstance(value, numbers.Integral) or (is_known(value) and is_integer(value))
    if not is_whole:
        raise UserError(f"{name} must be a whole number that is not traced, got {value!r}")
    if value < least:
        raise UserError(f"{name} must be at least {least}, got {value}")


def is_integer(value: Any) -> bool:
    value = as_array(value)
    return value.shape == () and jnp.issubdtype(value.dtype, jnp.integer)


def is_exactly(value: Any, number: float) -> bool:
    """Whether `value` is that plain number, so that the work it would switch on can be left out."""
    return isinstance(value, numbers.Real) and value == number


def one_number(name: str, value: ArrayLike) -> Any:
    array = as_array(value)
    if array.size != 1:
        raise UserError(f"{name} must be one number, got shape {array.shape}")
    return array.reshape(())


def require_probability(name: str, value: ArrayLike) -> Sound:
    chance = as_array(value)
    inside = (chance >= -_ROUNDING) & (chance <= 1 + _ROUNDING)
    return require(inside, f"{name} must be in [0, 1], got {chance}")
