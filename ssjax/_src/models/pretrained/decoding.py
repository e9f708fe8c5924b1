"""A network and a batch of prompts, as a decoder of what follows the prompts.

All of a prompt but its last token is run once, and leaves only keys and values. The last token
is the input of step 0. So every step and every slot of a pass is of one kind, and the last layer
does no more for the prompt than make its keys and values.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from ssjax._src.core import loops
from ssjax._src.core.decoder import PackedDecoder
from ssjax._src.core.fast.closures import hoist
from ssjax._src.core.fast.packing import Packing
from ssjax._src.core.fast.products import on_real_rows, times
from ssjax._src.errors import UserError
from ssjax._src.models.dropout import Dropout
from ssjax._src.models.pretrained.attention import attend_in_pass, attend_in_step
from ssjax._src.models.pretrained.layers import Heads, Network
from ssjax._src.models.pretrained.sharing import shared_packing
from ssjax._src.models.pretrained.stack import Spare, Stack, every_token

CHUNK = 384  # Tokens: enough for a product to run near its best rate on a CPU.


def prompted(
    network: Network,
    prompts: Int[Array, "batch places"],
    real: Bool[Array, "batch places"],
    *,
    vocabulary: int,
    length: int,
    dropout: Dropout,
    dtype: Any,
    capacity: int | None = None,
    remat: bool = False,
) -> PackedDecoder:
    """`real` is true on each row's first tokens, of which there is at least one.

    `capacity` bounds the real tokens of all prompts together. If it is too low, features are NaN.
    So they are in a step past `length`.
    """
    layout, (batch, width) = network.layout, prompts.shape
    _require_positions(layout.positions, width, length)
    stack, rows = Stack(network, dropout, dtype, remat), jnp.arange(batch)

    def embed(tokens: Array) -> Array:
        return network.embed(tokens).astype(dtype)

    def in_pass(packing: Packing) -> Callable:
        return lambda heads, prompt, _: attend_in_pass(packing, heads, prompt, visible)

    earlier, visible = real.sum(1) - 1, real[:, 1:]
    last, memory = embed(prompts[rows, earlier]), None
    sound = real[:, 0].all() & (real[:, :-1] >= visible).all()
    if width > 1:
        own, spare = _pack_prompts(prompts[:, :-1].T, visible.T, capacity, dropout)
        inputs = embed(own.pack(prompts[:, :-1].T))
        _, memory = stack(inputs, own.rows, own.positions, in_pass(own), spare=spare)
        sound &= ~own.overflows

    def step(state: Any, inputs: Array, position: Array, real: Any = None) -> tuple[Any, Array]:
        def attend(heads: Heads, prompt: Any, layer: Any) -> Any:
            caches = [(stack.read(state, layer), jnp.arange(length)[None] < position)]
            return attend_in_step(heads, caches if prompt is None else [(prompt, visible), *caches])

        def on_real(function: Callable, *arrays: Any) -> Any:
            return on_real_rows(function, real, *arrays, weights=layout.width * layout.hidden)

        inputs = jnp.where(position == 0, last, inputs.astype(dtype))
        run = functools.partial(stack, inputs, rows, earlier + position, attend, memory)
        features, new = run() if real is None else _if(real.any(), lambda: run(spare=on_real))
        features = jnp.where(sound & (position < length), features, jnp.nan)
        return stack.write(state, new, position), features

    def packed(inputs: Array, packing: Packing, states: Any) -> Array:
        _require_positions(layout.positions, width, len(packing.mask))
        is_first = (packing.positions == 0)[:, None]
        inputs = jnp.where(is_first, last[packing.rows], inputs.astype(dtype))
        positions = earlier[packing.rows] + packing.positions
        features, _ = stack(inputs, packing.rows, positions, in_pass(packing), memory)
        return jnp.where(sound, features, jnp.nan)

    head = (network.unembed or network.embed).weight[...].astype(dtype)
    read_out = times(head, transpose=True, wide=True)
    return PackedDecoder(
        state=stack.empty_state(batch, length),
        embed=embed,
        step=step,
        readout=lambda features: read_out(features)[:, :vocabulary],
        packed=packed,
    )


def _require_positions(limit: int, width: int, length: int) -> None:
    if width - 1 + length > limit:
        raise UserError(
            f"a prompt of {width} tokens and {length} steps after it need {width - 1 + length} "
            f"positions, and the model has {limit}; shorten the prompt, or take fewer steps "
            "(max_length)"
        )


def _pack_prompts(
    tokens: Array, mask: Bool[Array, "time batch"], capacity: int | None, dropout: Dropout
) -> tuple[Packing, Spare]:
    """With no capacity, many prompts go in chunks, and a chunk of padding is skipped."""
    if capacity or mask.size <= 2 * CHUNK:
        return Packing.of(mask, capacity and max(capacity - mask.shape[1], 1)), every_token
    if dropout.seeds is not None:  # Each row drops its own units, so none is like another.
        tokens = jnp.broadcast_to(jnp.arange(mask.shape[1]), mask.shape)
    slots = mask.size + -mask.size % CHUNK
    packing = shared_packing(tokens, mask, slots)
    return packing, functools.partial(_in_chunks, jnp.arange(0, slots, CHUNK) < packing.mask.sum())


def _if(wanted: Bool[Array, ""], function: Callable[[], Any]) -> Any:
    """`function()`, or zeros. It is traced once."""
    hoisted, closure, shapes = hoist(function)
    return jax.lax.cond(
        wanted, lambda: hoisted(closure), lambda: jax.tree.map(loops.zeros_like, shapes)
    )


def _in_chunks(wanted: Bool[Array, " chunks"], function: Callable, *arrays: Any) -> Any:
    @functools.partial(jax.checkpoint, prevent_cse=False)
    def advance(_: None, chunk: Any) -> tuple[None, Any]:
        return None, _if(chunk[0], lambda: function(*chunk[1]))

    chunks = jax.tree.map(lambda x: x.reshape(-1, CHUNK, *x.shape[1:]), arrays)
    _, results = jax.lax.scan(advance, None, (wanted, chunks))
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), results)
