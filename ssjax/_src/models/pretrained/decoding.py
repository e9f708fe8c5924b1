"""A network and a batch of prompts, as a decoder of what follows the prompts.

All of a prompt but its last token is run once, and leaves only keys and values. The last token
is the input of step 0. So every step and every slot of a pass is of one kind, and the last layer
does no more for the prompt than make its keys and values.
"""

import dataclasses
import functools
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, Shaped

from ssjax._src.core.decoder import Decoder, by_row
from ssjax._src.core.fast import device
from ssjax._src.core.fast.chunks import if_any, map_chunks
from ssjax._src.core.fast.products import times
from ssjax._src.core.fast.selective import on_real_rows
from ssjax._src.core.packing import Packing
from ssjax._src.models.attention import Memory, attend_in_pass, attend_in_step
from ssjax._src.models.dropout import Dropout
from ssjax._src.models.pretrained.layers import Network, PretrainedLayer, rotation, window_of
from ssjax._src.models.stack import Stack

CHUNK = 384  # Tokens: enough for a product to run near its best rate on a CPU.


def prompted(
    network: Network,
    stack: Stack,
    prompts: Int[Array, "batch places"],
    real: Bool[Array, "batch places"],
    *,
    vocabulary: int,
    length: int,
    dropout: Dropout,
    dtype: Any,
    source_capacity: int | None,
    shared_sources: bool,
) -> Decoder:
    """`real` is true on each row's first tokens, of which the last is for the caller to feed.

    Features are NaN if `source_capacity` is too low, and in a step past `length`.
    """
    layout, (batch, width) = network.layout, prompts.shape

    def embed(tokens: Array) -> Array:
        vectors = network.embed(tokens).astype(dtype)
        return vectors if layout.embedding_scale == 1 else vectors * layout.embedding_scale

    def run(
        x: Array,
        rows: Array,
        positions: Array,
        attend: Callable,
        caches: Any,
        spare: Callable = operator.call,
        state: Any = None,
    ) -> tuple[Array, Any]:
        """The features of some tokens, and their caches. `caches` are those of the prompts.

        `spare(function, *arrays)` applies a token-by-token function, and may skip unwanted tokens.
        """
        angles_of, x = rotation(layout, positions), x.astype(dtype)
        if network.positions is not None:  # A long prompt's padding may pass the last one.
            x += network.positions(positions.clip(max=layout.positions - 1)).astype(dtype)

        def advance(x: Array, layer: PretrainedLayer, number: Any, cache: Any, past: Any) -> Any:
            def finish(x: Array, mixed: Array, rows: Array, positions: Array) -> Array:
                return layer.after_attention(x, mixed, dropout.at(rows, positions), 1 + 2 * number)

            heads = spare(layer.before_attention, x, angles_of(number))
            prompt = cache and Memory(cache, visible)
            mixed, own = attend(heads, prompt, past, window_of(layout, number))
            return spare(finish, x, mixed, rows, positions), own

        x, own = stack(advance, dropout.at(rows, positions)(x, 0), caches, state)
        return stack.cast(network.norm)(x), own

    def in_pass(packing: Packing, copies: int = 1) -> Callable:
        def attend(heads: Any, prompt: Memory | None, past: None, window: Any) -> Any:
            prompt = jax.tree.map(lambda x: x.repeat(copies, 0), prompt) if copies > 1 else prompt
            return attend_in_pass(heads, packing, prompt, window)

        return attend

    earlier, visible, caches = real.sum(1) - 1, real[:, 1:], None
    sound = real[:, 0].all() & (real[:, :-1] >= visible).all()
    if width > 1:
        tokens = prompts[:, :-1].T
        own, spare = _pack_prompts(tokens, visible.T, source_capacity, shared_sources, dropout)
        _, caches = run(embed(own.pack(tokens)), own.rows, own.positions, in_pass(own), None, spare)
        sound &= ~own.overflows
    if source_capacity and shared_sources:
        sound &= unshared_tokens(prompts, real) <= source_capacity

    def step(
        state: Any, inputs: Array, position: Array, real: Any = None, copies: int = 1
    ) -> tuple[Any, Array]:
        def attend(heads: Any, prompt: Memory | None, past: Any, window: Any) -> Any:
            return attend_in_step(heads, past, position, prompt, real, window)

        def on_real(function: Callable, *arrays: Any) -> Any:
            return on_real_rows(function, real, *arrays, weights=layout.width * layout.hidden)

        rows = jnp.arange(batch).repeat(copies)
        now = functools.partial(
            run, inputs, rows, earlier[rows] + position, attend, caches, state=state
        )
        features, new = now() if real is None else if_any(real, lambda: now(on_real))
        features = by_row(sound & (position < length), features, jnp.nan)
        return stack.write(state, new, position), features

    def packed(inputs: Array, packing: Packing, states: Any, copies: int = 1) -> Array:
        rows = packing.rows // copies
        positions = earlier[rows] + packing.positions
        features, _ = run(inputs, rows, positions, in_pass(packing, copies), caches)
        return jnp.where(sound, features, jnp.nan)

    head = (network.unembed or network.embed).weight[...].astype(dtype)
    read_out = times(head, transpose=True, wide=True)
    return Decoder(
        state=stack.empty_state(batch, layout.key_heads, length, layout.depth),
        embed=embed,
        step=step,
        readout=lambda features: read_out(features)[:, :vocabulary],
        packed=packed,
    )


def _pack_prompts(
    tokens: Array,
    mask: Bool[Array, "time batch"],
    capacity: int | None,
    shared: bool,
    dropout: Dropout,
) -> tuple[Packing, Callable]:
    """With no capacity, a CPU takes many prompts in chunks, and skips a chunk of padding."""
    rows, is_chunked = mask.shape[1], mask.size > 2 * CHUNK and device.is_cpu()
    if (capacity and not shared) or not (capacity or is_chunked):
        # Each row's last token needs no slot.
        return Packing.of(mask, capacity and max(capacity - rows, 1)), operator.call
    if dropout.seeds is not None:  # Each row drops its own units, so none is like another.
        tokens = jnp.broadcast_to(jnp.arange(rows), mask.shape)
    if capacity:
        # It does need one if the next row goes on from it, so only one token is sure to need none.
        return shared_packing(tokens, mask, min(max(capacity - 1, 1), mask.size)), operator.call
    slots = mask.size + -mask.size % CHUNK
    packing = shared_packing(tokens, mask, slots)
    counted = jnp.arange(slots).reshape(-1, CHUNK) < packing.mask.sum()

    def in_chunks(function: Callable, *arrays: Any) -> Any:
        chunks = jax.tree.map(lambda x: x.reshape(-1, CHUNK, *x.shape[1:]), arrays)
        return map_chunks(function, counted, chunks)

    return packing, in_chunks


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class SharedPacking(Packing):
    """Runs once what begins several prompts, whose keys and values are the same there.

    `mask` is true where a position has a slot of its own. Each reads the one in `sources`."""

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
