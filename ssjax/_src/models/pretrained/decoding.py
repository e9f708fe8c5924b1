"""A network and a batch of prompts, as a decoder of what follows the prompts.

All of a prompt but its last token is run once, and leaves only keys and values. The last token
is the input of step 0. So every step and every slot of a pass is of one kind, and the last layer
does no more for the prompt than make its keys and values.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from ssjax._src.core.decoder import PackedDecoder
from ssjax._src.core.fast.packing import Packing
from ssjax._src.core.fast.products import times
from ssjax._src.errors import UserError
from ssjax._src.models.dropout import Dropout
from ssjax._src.models.pretrained.layers import Heads, Network, rotation


class Cache(NamedTuple):
    keys: Float[Array, "batch key_heads places depth"]
    values: Float[Array, "batch key_heads places depth"]


# Takes the tokens' heads and one layer's memory, and gives what they attend to and a cache.
Attend = Callable[[Heads, Any], tuple[Array, Cache]]


def prompted(
    network: Network,
    prompts: Int[Array, "batch places"],
    real: Bool[Array, "batch places"],
    *,
    vocabulary: int,
    length: int,
    dropout: Dropout,
    capacity: int | None = None,
) -> PackedDecoder:
    """`real` is true on each row's first tokens, of which there is at least one.

    `capacity` bounds the real tokens of all prompts together. If it is too low, features are NaN.
    So they are in a step past `length`.
    """
    layout, (batch, width) = network.layout, prompts.shape
    _require_positions(layout.positions, width, length)
    rows, earlier = jnp.arange(batch), real.sum(1) - 1
    last, visible = network.embed(prompts[rows, earlier]), real[:, 1:]
    run = functools.partial(_run, network, dropout)

    memories: list[Any] = [None] * layout.layers
    sound: Any = earlier.min() >= 0
    if width > 1:
        own = Packing.of(visible.T, capacity and max(capacity - batch, 1))
        inputs = network.embed(own.pack(prompts[:, :-1].T))
        attend = functools.partial(_attend_in_pass, own, visible)
        memories = run(inputs, own.rows, own.positions, attend, memories)[1]
        sound &= ~own.overflows

    def step(caches: Any, inputs: Array, position: Array, real: Any = None) -> tuple[Any, Array]:
        inputs = jnp.where(position == 0, last, inputs.astype(last.dtype))
        attend = functools.partial(_attend_in_step, position, visible)
        pairs = list(zip(memories, caches, strict=True))
        features, caches = run(inputs, rows, earlier + position, attend, pairs)
        return caches, jnp.where(sound & (position < length), features, jnp.nan)

    def packed(inputs: Array, packing: Packing, states: Any) -> Array:
        _require_positions(layout.positions, width, len(packing.mask))
        is_first = (packing.positions == 0)[:, None]
        inputs = jnp.where(is_first, last[packing.rows], inputs.astype(last.dtype))
        attend = functools.partial(_attend_in_pass, packing, visible)
        positions = earlier[packing.rows] + packing.positions
        return jnp.where(sound, run(inputs, packing.rows, positions, attend, memories)[0], jnp.nan)

    read_out = times((network.unembed or network.embed).weight[...], transpose=True)
    empty = jnp.zeros((batch, layout.key_heads, length, layout.depth), last.dtype)
    return PackedDecoder(
        state=[Cache(empty, empty)] * layout.layers,
        embed=network.embed,
        step=step,
        readout=lambda features: read_out(features)[:, :vocabulary],
        packed=packed,
    )


def _require_positions(limit: int, width: int, length: int) -> None:
    if width - 1 + length > limit:
        raise UserError(
            f"a prompt of {width} tokens and {length} steps after it need {width - 1 + length} "
            f"positions, and the model has {limit}; shorten the prompt, or lower the length "
            "(data.max_length)"
        )


def _run(
    network: Network,
    dropout: Dropout,
    x: Float[Array, "n width"],
    rows: Int[Array, " n"],
    positions: Int[Array, " n"],
    attend: Attend,
    memories: list[Any],
) -> tuple[Float[Array, "n width"], list[Cache]]:
    """The features of some tokens, and each layer's cache. The compiler drops what goes unread."""
    drop, turn = dropout.at(rows, positions), rotation(network.layout, positions)
    if network.positions is not None:
        x += network.positions(positions)
    x, caches = drop(x, 0), []
    for index, (block, memory) in enumerate(zip(network.blocks, memories, strict=True)):
        mixed, cache = attend(block.before_attention(x, turn), memory)
        x = block.after_attention(x, mixed, drop, 1 + 2 * index)
        caches.append(cache)
    return network.norm(x), caches


def _attend_in_pass(
    packing: Packing, visible: Bool[Array, "batch places"], heads: Heads, prompt: Cache | None
) -> tuple[Array, Cache]:
    queries, keys, values = (packing.unpack(x).swapaxes(0, 1) for x in heads)
    own, (batch, time) = Cache(keys.swapaxes(1, 2), values.swapaxes(1, 2)), keys.shape[:2]
    mask = jnp.broadcast_to(jnp.tri(time, dtype=bool), (batch, time, time))
    if prompt is not None:
        keys = jnp.concatenate([prompt.keys.swapaxes(1, 2), keys], 1)
        values = jnp.concatenate([prompt.values.swapaxes(1, 2), values], 1)
        mask = jnp.concatenate([jnp.repeat(visible[:, None], time, 1), mask], 2)
    mixed = jax.nn.dot_product_attention(queries, keys, values, mask=mask[:, None])
    return packing.pack(mixed.swapaxes(0, 1)), own


def _attend_in_step(
    position: Array, visible: Bool[Array, "batch places"], heads: Heads, memory: Any
) -> tuple[Array, Cache]:
    """Attends to the two caches where they lie. To join them would copy both at every step."""
    prompt, old = memory
    own = Cache(
        jax.lax.dynamic_update_slice_in_dim(old.keys, heads.keys[:, :, None], position, 2),
        jax.lax.dynamic_update_slice_in_dim(old.values, heads.values[:, :, None], position, 2),
    )
    batch, key_heads, length, depth = own.keys.shape
    queries = heads.queries.reshape(batch, key_heads, -1, depth) * depth**-0.5
    parts = [(own, jnp.arange(length) <= position)]
    if prompt is not None:
        parts.append((prompt, visible[:, None, None]))
    wide = jnp.promote_types(queries.dtype, jnp.float32)
    scores = [
        jnp.where(seen, jnp.einsum("bhgd,bhpd->bhgp", queries, cache.keys).astype(wide), -1e30)
        for cache, seen in parts
    ]
    weights = jax.nn.softmax(jnp.concatenate(scores, -1)).astype(queries.dtype)
    mixed = sum(
        jnp.einsum("bhgp,bhpd->bhgd", share, cache.values)
        for share, (cache, _) in zip(jnp.split(weights, [length], -1), parts, strict=False)
    )
    return jnp.reshape(mixed, heads.queries.shape), own
