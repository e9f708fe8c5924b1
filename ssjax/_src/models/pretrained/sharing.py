"""Packs prompts so that a beginning which several rows have in common is run only once.

Attention is causal, so rows with the same first tokens have the same keys and values there.
"""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, Shaped

from ssjax._src.core.fast.packing import Packing


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class SharedPacking(Packing):
    """`mask` is true where a position has a slot of its own. Each reads the one in `sources`."""

    sources: Int[Array, "time batch"]

    def unpack(self, values: Shaped[Array, "slots ..."]) -> Shaped[Array, "time batch ..."]:
        return values.at[self.sources].get(mode="fill", fill_value=0)

    def in_shared_rows(self) -> None:
        """A row's own slots are only part of what it attends to."""


def shared_packing(
    tokens: Int[Array, "time batch"], real: Bool[Array, "time batch"], slots: int
) -> SharedPacking:
    """A position reads the slot of the first row that has the same tokens up to it."""
    times, rows = jnp.arange(len(real)), jnp.arange(real.shape[1])
    alike = (tokens[:, :, None] == tokens[:, None]) & real[:, :, None] & real[:, None]
    common = jnp.where(alike, len(real), times[:, None, None]).min(0)
    owners = jnp.where(common > times[:, None, None], rows, rows[:, None]).min(-1)
    own = real & (owners == rows)
    (origin,) = jnp.nonzero(own.reshape(-1), size=slots, fill_value=own.size)
    places = jnp.where(own, jnp.cumsum(own).reshape(own.shape) - 1, slots)
    return SharedPacking(own, origin, places.reshape(-1), jnp.take_along_axis(places, owners, 1))


def unshared_tokens(tokens: Int[Array, "batch time"], real: Bool[Array, "batch time"]) -> Array:
    """The real tokens, less the beginning that each row has in common with the row before it."""
    alike = (tokens[1:] == tokens[:-1]) & real[1:] & real[:-1]
    return real.sum() - alike.cumprod(1).sum()
