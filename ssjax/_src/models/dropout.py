"""Dropout whose mask is a function of the row's key, the site, the position and the unit.

So a step, a parallel pass and a packed pass all drop the same units.
"""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, Key, UInt32

from ssjax._src.core.randomness import GOLDEN, mix

# Takes values `[..., width]` and a number that names the place in the model.
Drop = Callable[[Float[Array, "... width"], ArrayLike], Float[Array, "... width"]]


@dataclasses.dataclass(frozen=True)
class Dropout:
    rate: float
    seeds: UInt32[Array, " batch"] | None

    @classmethod
    def of(cls, rate: float, keys: Key[Array, " batch"] | None) -> "Dropout":
        """With no keys, as in evaluation, nothing is dropped."""
        return cls(rate, None if keys is None or not rate else jax.vmap(jax.random.bits)(keys))

    def at(self, rows: Int[Array, "..."], positions: ArrayLike) -> Drop:
        """Dropout for values whose leading axes belong to these rows and positions."""

        def drop(values: Array, site: ArrayLike) -> Array:
            if self.seeds is None:
                return values
            place = jnp.asarray(positions, jnp.uint32) + (jnp.asarray(site, jnp.uint32) << 20)
            token = mix(self.seeds[rows] ^ mix(place + GOLDEN))
            units = jnp.arange(values.shape[-1], dtype=jnp.uint32) * GOLDEN
            kept = mix(token[..., None] + units) >= np.uint32(self.rate * 2**32)
            return jnp.where(kept, values * (1 / (1 - self.rate)), 0)

        return drop
