"""Moves the real tokens of a padded batch into one dense list, and back."""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, Shaped

from ssjax._src.core.loops import varying_like
from ssjax._src.core.soundness import require_count


@jax.custom_vjp
def _gather(values: Array, origin: Array, destination: Array) -> Array:
    """Gathers rows, with zeros for indices past the end. `destination` inverts `origin`."""
    return values.at[origin].get(mode="fill", fill_value=0)


# The transpose of a gather is a scatter, which is slow. Here it is the opposite gather.
_gather.defvjp(
    lambda values, *indices: (_gather(values, *indices), indices),
    lambda indices, cotangent: (_gather(cotangent, indices[1], indices[0]), None, None),
)


def _move(values: Array, origin: Array, destination: Array) -> Array:
    # Under `shard_map`, a custom gradient must vary along the same axes as its argument.
    return _gather(varying_like(values, origin), origin, destination)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Packing:
    """A list of slots for the positions in `mask`, which are the first ones of each row.

    With no capacity, every position has a slot and packing is only a reshape. A spare slot packs as
    zeros, and has the row 0 and the position `time`.
    """

    mask: Bool[Array, "time batch"]
    origin: Int[Array, " slots"]
    destination: Int[Array, " time*batch"] | None

    @classmethod
    def of(cls, mask: Bool[Array, "time batch"], capacity: int | None = None) -> "Packing":
        if capacity is not None:
            require_count("capacity", capacity, 1)
        if capacity is None or capacity >= mask.size:
            return cls(mask, jnp.arange(mask.size), None)
        flat = mask.reshape(-1)
        (origin,) = jnp.nonzero(flat, size=capacity, fill_value=mask.size)
        return cls(mask, origin, jnp.where(flat, jnp.cumsum(flat) - 1, capacity))

    @property
    def rows(self) -> Int[Array, " slots"]:
        return self.origin % self.mask.shape[1]

    @property
    def positions(self) -> Int[Array, " slots"]:
        return self.origin // self.mask.shape[1]

    @property
    def slots(self) -> Int[Array, "time batch"]:
        """Each position's slot, which is past the end if it has none."""
        slots = self.origin if self.destination is None else self.destination
        return slots.reshape(self.mask.shape)

    @property
    def overflows(self) -> Bool[Array, ""]:
        return self.mask.sum() > len(self.origin)

    def pack(self, values: Shaped[Array, "time batch ..."]) -> Shaped[Array, "slots ..."]:
        flat = values.reshape(self.mask.size, *values.shape[2:])
        return flat if self.destination is None else _move(flat, self.origin, self.destination)

    def unpack(self, values: Shaped[Array, "slots ..."]) -> Shaped[Array, "time batch ..."]:
        if self.destination is not None:
            values = _move(values, self.destination, self.origin)
        return values.reshape(*self.mask.shape, *values.shape[1:])

    def in_shared_rows(self) -> "Packing | None":
        """The same slots with the examples end to end in fewer rows, if that saves at least half.

        The line of examples is cut into blocks of `time` slots. Those that lie within a block share
        a row. One that lies across a cut gets the row between those of the two blocks.
        """
        (time, batch), slots = self.mask.shape, len(self.origin)
        count = 2 * -(-slots // time) - 1
        if 2 * count > batch:
            return None
        lengths = self.mask.sum(0)
        block, offset = jnp.divmod(lengths.cumsum() - lengths, time)
        is_cut = offset + lengths > time
        first = jnp.where(is_cut, 0, offset) * count + 2 * block + is_cut
        is_real = self.origin < self.mask.size
        origin = jnp.where(is_real, first[self.rows] + self.positions * count, time * count)
        destination = jnp.full(time * count, slots).at[origin].set(jnp.arange(slots), mode="drop")
        return Packing((destination < slots).reshape(time, count), origin, destination)
