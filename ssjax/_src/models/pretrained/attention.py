"""Causal attention to a prompt's cache and to the tokens after it, in a pass or in a step."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from ssjax._src.core.fast.packing import Packing
from ssjax._src.models.pretrained.layers import Heads


class Cache(NamedTuple):
    keys: Float[Array, "batch key_heads places depth"]
    values: Float[Array, "batch key_heads places depth"]


def attend_in_pass(
    packing: Packing, heads: Heads, prompt: Cache | None, visible: Bool[Array, "batch places"]
) -> tuple[Float[Array, "slots heads depth"], Cache]:
    """What each slot attends to, and the slots' own cache. `visible` is of the prompt's places."""
    queries, keys, values = (packing.unpack(x).swapaxes(0, 1) for x in heads)
    own, (batch, time) = Cache(keys.swapaxes(1, 2), values.swapaxes(1, 2)), keys.shape[:2]
    mask = jnp.broadcast_to(jnp.tri(time, dtype=bool), (batch, time, time))
    if prompt is not None:
        keys = jnp.concatenate([prompt.keys.swapaxes(1, 2), keys], 1)
        values = jnp.concatenate([prompt.values.swapaxes(1, 2), values], 1)
        mask = jnp.concatenate([jnp.repeat(visible[:, None], time, 1), mask], 2)
    mixed = jax.nn.dot_product_attention(queries, keys, values, mask=mask[:, None])
    return packing.pack(mixed.swapaxes(0, 1)), own


def attend_in_step(
    heads: Heads, earlier: list[tuple[Cache, Bool[Array, "#batch places"]]]
) -> tuple[Float[Array, "batch heads depth"], Cache]:
    """What one token a row attends to, and its own cache of one place.

    The `earlier` caches are read where they lie. A fused kernel would need them joined, which
    copies the prompt's at every step and for every beam.
    """
    own = Cache(heads.keys[:, :, None], heads.values[:, :, None])
    batch, key_heads, depth = heads.keys.shape
    queries = heads.queries.reshape(batch, key_heads, -1, depth) * depth**-0.5
    parts = [*earlier, (own, jnp.ones((1, 1), bool))]
    scores = []
    for cache, visible in parts:
        found = jnp.einsum("bhgd,bhpd->bhgp", queries, cache.keys).astype(jnp.float32)
        scores.append(jnp.where(visible[:, None, None], found, -1e30))
    weights = jax.nn.softmax(jnp.concatenate(scores, -1)).astype(queries.dtype)
    mixed, first = jnp.zeros_like(queries), 0
    for cache, visible in parts:
        last = first + visible.shape[1]
        mixed, first = mixed + weights[..., first:last] @ cache.values, last
    return mixed.reshape(heads.queries.shape), own
