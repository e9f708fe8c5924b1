"""Multi-head attention, for one step or for packed sequences."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float

from ssjax._src.core.fast.packing import Packing
from ssjax._src.errors import UserError


class Memory(NamedTuple):
    """What can be attended to. `visible` broadcasts to `[batch, heads, queries, places]`."""

    keys: Float[Array, "batch heads places depth"]
    values: Float[Array, "batch heads places depth"]
    visible: Bool[Array, "..."]


def require_heads(width: int, heads: int) -> None:
    if heads < 1 or width % heads:
        raise UserError(f"model.heads={heads} must divide model.width={width}")


class Attention(nnx.Module):
    def __init__(self, width: int, heads: int, rngs: nnx.Rngs) -> None:
        self.heads = heads
        self.query = nnx.Linear(width, width, rngs=rngs)
        self.key = nnx.Linear(width, width, use_bias=False, rngs=rngs)
        self.value = nnx.Linear(width, width, use_bias=False, rngs=rngs)
        self.output = nnx.Linear(width, width, rngs=rngs)

    def split_heads(self, x: Float[Array, "batch n width"]) -> Float[Array, "batch heads n depth"]:
        return x.reshape(*x.shape[:2], self.heads, -1).swapaxes(1, 2)

    def remember(
        self, vectors: Float[Array, "batch places width"], mask: Bool[Array, "batch places"]
    ) -> Memory:
        keys, values = self.split_heads(self.key(vectors)), self.split_heads(self.value(vectors))
        return Memory(keys, values, mask[:, None, None])

    def __call__(
        self, inputs: Float[Array, "n width"], memory: Memory, packing: Packing | None
    ) -> Float[Array, "n width"]:
        """Inputs are one for each slot of `packing`, or with none, one for each row."""
        queries = self.query(inputs) * memory.keys.shape[-1] ** -0.5
        if packing is None:
            # One query a row is too thin for a matrix product to pay.
            queries = self.split_heads(queries[:, None])
            scores = (queries * memory.keys).sum(-1)[:, :, None]
            mixed = (_weigh(scores, memory)[:, :, 0, :, None] * memory.values).sum(2)
            return self.output(mixed.reshape(inputs.shape))
        queries = self.split_heads(packing.unpack(queries).swapaxes(0, 1))
        mixed = _weigh(queries @ memory.keys.swapaxes(2, 3), memory) @ memory.values
        return self.output(packing.pack(mixed.transpose(2, 0, 1, 3)).reshape(inputs.shape))


def _weigh(scores: Array, memory: Memory) -> Array:
    wide = scores.astype(jnp.promote_types(scores.dtype, jnp.float32))
    return jax.nn.softmax(jnp.where(memory.visible, wide, -1e30)).astype(scores.dtype)
