"""Multi-head attention for every model: in one step, or in a pass over packed slots.

Caches are read where they lie. `jax.nn.dot_product_attention` would need a prompt's joined to the
rest, a copy at every step and for every beam, and on a CPU its gradient takes twice as long.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float

from ssjax._src.core.packing import Packing
from ssjax._src.errors import UserError

ByHead = Float[Array, "n heads depth"]


class Heads(NamedTuple):
    """Of some tokens. Several heads of queries may share one of keys and values."""

    queries: ByHead
    keys: ByHead
    values: ByHead


class Cache(NamedTuple):
    keys: Float[Array, "batch key_heads places depth"]
    values: Float[Array, "batch key_heads places depth"]


class Memory(NamedTuple):
    """What can be attended to, and which of its places each position of a row may see."""

    cache: Cache
    visible: Bool[Array, "#batch #time places"]


def attend(queries: ByHead, memories: Sequence[Memory], packing: Packing | None) -> ByHead:
    """One softmax over all memories, for each slot of `packing`, or with none, for each row."""
    grid = queries[:, :, None] if packing is None else _by_row(packing, queries)
    (batch, heads, _, depth), key_heads = grid.shape, memories[0].cache.keys.shape[1]
    grouped = grid.reshape(batch, key_heads, -1, depth)
    wide, scores = jnp.promote_types(queries.dtype, jnp.float32), []
    for cache, visible in memories:
        if visible.shape[1] > 1:
            visible = jnp.tile(visible, (1, heads // key_heads, 1))
        found = jnp.einsum("bhnd,bhpd->bhnp", grouped, cache.keys, preferred_element_type=wide)
        scores.append(jnp.where(visible[:, None], found * depth**-0.5, -1e30))
    peaks = (jax.lax.stop_gradient(x).max(-1, keepdims=True) for x in scores)
    peak = functools.reduce(jnp.maximum, peaks)
    mixed = total = jnp.zeros((), wide)
    for found, (cache, _) in zip(scores, memories, strict=True):
        weights = jnp.exp(found - peak)
        total += weights.sum(-1, keepdims=True)
        mixed += jnp.matmul(weights.astype(grid.dtype), cache.values, preferred_element_type=wide)
    # Dividing last is less work.
    mixed = (mixed * (1 / total)).astype(grid.dtype).reshape(grid.shape)
    return mixed[:, :, 0] if packing is None else packing.pack(mixed.transpose(2, 0, 1, 3))


def attend_in_step(
    heads: Heads, past: Cache, position: Array, prompt: Memory | None = None
) -> tuple[ByHead, Cache]:
    """What one token a row attends to, and its own cache of one place."""
    own = Cache(heads.keys[:, :, None], heads.values[:, :, None])
    earlier = jnp.arange(past.keys.shape[2])[None, None] < position
    memories = [Memory(past, earlier), Memory(own, jnp.ones((1, 1, 1), bool))]
    return attend(heads.queries, [prompt, *memories] if prompt else memories, None), own


def attend_in_pass(
    heads: Heads, packing: Packing, prompt: Memory | None = None
) -> tuple[ByHead, Cache]:
    """What each slot attends to, causally, and the slots' own cache by row."""

    def cache_in(rows: Packing) -> Cache:
        return Cache(_by_row(rows, heads.keys), _by_row(rows, heads.values))

    causal = jnp.tri(len(packing.mask), dtype=bool)[None]
    own = Memory(cache_in(packing), causal)
    if prompt:
        return attend(heads.queries, [prompt, own], packing), own.cache
    if shared := packing.in_shared_rows():
        examples = shared.unpack(packing.rows + 1).T  # An empty place belongs to none.
        apart = Memory(cache_in(shared), causal & (examples[:, :, None] == examples[:, None]))
        return attend(heads.queries, [apart], shared), own.cache
    return attend(heads.queries, [own], packing), own.cache


def _by_row(packing: Packing, x: ByHead) -> Float[Array, "batch heads time depth"]:
    return packing.unpack(x).transpose(1, 2, 0, 3)


def require_heads(width: int, heads: int) -> None:
    if heads < 1 or width % heads:
        raise UserError(f"model.heads={heads} must divide model.width={width}")


class Attention(nnx.Module):
    """The four projections around attention, for a model that is trained from nothing."""

    def __init__(self, width: int, heads: int, rngs: nnx.Rngs) -> None:
        self.heads = heads
        self.query = nnx.Linear(width, width, rngs=rngs)
        self.key = nnx.Linear(width, width, use_bias=False, rngs=rngs)
        self.value = nnx.Linear(width, width, use_bias=False, rngs=rngs)
        self.output = nnx.Linear(width, width, rngs=rngs)

    def split(self, x: Float[Array, "*n width"]) -> Heads:
        parts = self.query(x), self.key(x), self.value(x)
        return Heads(*(part.reshape(*x.shape[:-1], self.heads, -1) for part in parts))

    def join(self, mixed: ByHead) -> Float[Array, "n width"]:
        return self.output(mixed.reshape(len(mixed), -1))

    def remember(
        self, vectors: Float[Array, "batch places width"], mask: Bool[Array, "batch places"]
    ) -> Memory:
        _, keys, values = self.split(vectors)
        return Memory(Cache(keys.swapaxes(1, 2), values.swapaxes(1, 2)), mask[:, None])

    def __call__(self, x: Array, source: Memory, packing: Packing | None) -> Array:
        return self.join(attend(self.split(x).queries, [source], packing))
