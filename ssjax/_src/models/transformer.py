"""A pre-norm Transformer decoder, with a key-value cache and cross-attention."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array

from ssjax._src.core.fast.packing import Packing
from ssjax._src.models.attention import Attention, Memory, require_heads
from ssjax._src.models.dropout import Drop, Dropout
from ssjax._src.models.encoders import Encoded
from ssjax._src.models.network import NetworkModel, table_parameters
from ssjax._src.models.seam import ModelContext


class TransformerModel(NetworkModel):
    reads = (*NetworkModel.reads, "heads")

    def __init__(self, context: ModelContext) -> None:
        width, heads, has_source = context.width, context.heads, context.source_kind != "none"
        require_heads(width, heads)
        make = functools.partial(TransformerNetwork, width, context.layers, heads, has_source)
        super().__init__(context, make, attended=True)

    @staticmethod
    def fewest_parameters(model: Any, vocabulary: int) -> int:
        return 12 * model.layers * model.width**2 + table_parameters(model, vocabulary)


class Block(nnx.Module):
    def __init__(self, width: int, heads: int, has_source: bool, rngs: nnx.Rngs) -> None:
        self.past_norm = nnx.LayerNorm(width, rngs=rngs)
        self.past = Attention(width, heads, rngs)
        if has_source:
            self.source_norm = nnx.LayerNorm(width, rngs=rngs)
            self.source = Attention(width, heads, rngs)
        self.expand_norm = nnx.LayerNorm(width, rngs=rngs)
        self.expand = nnx.Linear(width, 4 * width, rngs=rngs)
        self.contract = nnx.Linear(4 * width, width, rngs=rngs)

    def __call__(
        self,
        x: Array,
        recall: Callable[[Attention, Array], Memory],
        source: Memory | None,
        *,
        packing: Packing | None,
        drop: Drop,
        site: int,
    ) -> tuple[Array, Memory]:
        """`recall` gives the keys and values of the past, those of `x` included."""
        normed = self.past_norm(x)
        past = recall(self.past, normed)
        x += drop(self.past(normed, past, packing), site)
        if source is not None:
            x += drop(self.source(self.source_norm(x), source, packing), site + 1)
        return x + drop(
            self.contract(jax.nn.relu(self.expand(self.expand_norm(x)))), site + 2
        ), past


class TransformerNetwork(nnx.Module):
    def __init__(self, width: int, layers: int, heads: int, has_source: bool, rngs: nnx.Rngs):
        self.heads = heads
        self.blocks = nnx.List([Block(width, heads, has_source, rngs) for _ in range(layers)])
        self.norm = nnx.LayerNorm(width, rngs=rngs)

    def bind(
        self, source: Encoded, dropout: Dropout, length: int
    ) -> tuple[Any, Callable, Callable]:
        """The initial state, `step` and `packed` for one batch. The cache holds `length` steps."""
        (batch, width), dtype = source.summary.shape, source.summary.dtype
        clock = jnp.asarray(_sinusoids(length, width), dtype)
        _, vectors, mask = source
        memories = [
            None if vectors is None or mask is None else block.source.remember(vectors, mask)
            for block in self.blocks
        ]

        def run(x: Array, recalls: list, packing: Packing | None, drop: Drop) -> tuple[Any, Array]:
            x, caches = drop(x, 0), []
            for index, (block, recall) in enumerate(zip(self.blocks, recalls, strict=True)):
                site = 1 + 3 * index
                x, past = block(x, recall, memories[index], packing=packing, drop=drop, site=site)
                caches.append((past.keys, past.values))
            return caches, self.norm(x)

        def step(
            caches: Any, inputs: Array, position: Array, real: Any = None
        ) -> tuple[Any, Array]:
            recalls = [functools.partial(_from_cache, cache, position) for cache in caches]
            x = inputs + source.summary + clock[position]
            return run(x, recalls, None, dropout.at(jnp.arange(batch), position))

        def packed(inputs: Array, packing: Packing, states: Any) -> Array:
            recalls = [functools.partial(_from_sequence, packing)] * len(self.blocks)
            x = inputs + packing.spread(source.summary) + clock[packing.positions]
            return run(x, recalls, packing, dropout.at(packing.rows, packing.positions))[1]

        empty = jnp.zeros((batch, self.heads, length, width // self.heads), dtype)
        return [(empty, empty) for _ in self.blocks], step, packed


def _from_cache(cache: Any, position: Array, attention: Attention, x: Array) -> Memory:
    keys, values = (
        jax.lax.dynamic_update_slice_in_dim(old, attention.split_heads(new[:, None]), position, 2)
        for old, new in zip(cache, (attention.key(x), attention.value(x)), strict=True)
    )
    return Memory(keys, values, jnp.arange(keys.shape[2]) <= position)


def _from_sequence(packing: Packing, attention: Attention, x: Array) -> Memory:
    keys, values = (
        attention.split_heads(packing.unpack(new).swapaxes(0, 1))
        for new in (attention.key(x), attention.value(x))
    )
    return Memory(keys, values, jnp.tri(len(packing.mask), dtype=bool))


def _sinusoids(length: int, width: int) -> np.ndarray:
    units = np.arange(width)
    angles = np.arange(length)[:, None] / 1000 ** (2 * (units // 2) / width)
    return np.sqrt(2) * np.sin(angles + (units % 2) * np.pi / 2)
