"""A pre-norm Transformer decoder, with a key-value cache and cross-attention."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array

from ssjax._src.core.packing import Packing
from ssjax._src.models.attention import Attention, attend_in_pass, attend_in_step, require_heads
from ssjax._src.models.dropout import Drop, Dropout
from ssjax._src.models.encoders import Encoded
from ssjax._src.models.network import NetworkModel, table_parameters
from ssjax._src.models.seam import ModelContext
from ssjax._src.models.stack import Stack


class TransformerModel(NetworkModel):
    reads = (*NetworkModel.reads, "heads")
    can_remat = True

    def __init__(self, context: ModelContext) -> None:
        width, heads, has_source = context.width, context.heads, context.source_kind != "none"
        require_heads(width, heads)
        make = functools.partial(TransformerNetwork, width, context.layers, heads, has_source)
        super().__init__(context, make, attended=True)

    @staticmethod
    def fewest_parameters(model: Any, vocabulary: int) -> int:
        return 12 * model.layers * model.width**2 + table_parameters(model, vocabulary)


class TransformerLayer(nnx.Module):
    def __init__(self, width: int, heads: int, has_source: bool, rngs: nnx.Rngs) -> None:
        self.past_norm = nnx.LayerNorm(width, rngs=rngs)
        self.past = Attention(width, heads, rngs)
        if has_source:
            self.source_norm = nnx.LayerNorm(width, rngs=rngs)
            self.source = Attention(width, heads, rngs)
        self.expand_norm = nnx.LayerNorm(width, rngs=rngs)
        self.expand = nnx.Linear(width, 4 * width, rngs=rngs)
        self.contract = nnx.Linear(4 * width, width, rngs=rngs)


class TransformerNetwork(nnx.Module):
    def __init__(self, width: int, layers: int, heads: int, has_source: bool, rngs: nnx.Rngs):
        self.heads = heads
        self.blocks = nnx.List(
            [TransformerLayer(width, heads, has_source, rngs) for _ in range(layers)]
        )
        self.norm = nnx.LayerNorm(width, rngs=rngs)

    def bind(
        self, source: Encoded, dropout: Dropout, length: int, remat: bool
    ) -> tuple[Any, Callable, Callable]:
        """The initial state, `step` and `packed` for one batch. The cache holds `length` steps."""
        summary, vectors, mask = source
        (batch, width), stack = summary.shape, Stack(self.blocks, summary.dtype, remat)
        clock, memories = jnp.asarray(_sinusoids(length, width), summary.dtype), None
        if vectors is not None:
            _, memories = stack(
                lambda x, layer, *_: (x, layer.source.remember(vectors, mask)), None
            )

        def run(
            x: Array, attend: Callable, packing: Packing | None, drop: Drop, state: Any = None
        ) -> tuple[Array, Any]:
            def advance(
                x: Array, layer: TransformerLayer, number: Any, memory: Any, past: Any
            ) -> Any:
                site = 1 + 3 * number
                mixed, cache = attend(layer.past.split(layer.past_norm(x)), past)
                x += drop(layer.past.join(mixed), site)
                if memory is not None:
                    x += drop(layer.source(layer.source_norm(x), memory, packing), site + 1)
                hidden = jax.nn.relu(layer.expand(layer.expand_norm(x)))
                return x + drop(layer.contract(hidden), site + 2), cache

            x, caches = stack(advance, drop(x, 0), memories, state)
            return self.norm(x), caches

        def step(state: Any, inputs: Array, position: Array, real: Any = None) -> tuple[Any, Array]:
            features, caches = run(
                inputs + summary + clock[position],
                lambda heads, past: attend_in_step(heads, past, position, real=real),
                None,
                dropout.at(jnp.arange(batch), position),
                state,
            )
            return stack.write(state, caches, position), features

        def packed(inputs: Array, packing: Packing, states: Any) -> Array:
            x = inputs + summary[packing.rows] + clock[packing.positions]
            drop = dropout.at(packing.rows, packing.positions)
            return run(x, lambda heads, _: attend_in_pass(heads, packing), packing, drop)[0]

        return stack.empty_state(batch, self.heads, length, width // self.heads), step, packed


def _sinusoids(length: int, width: int) -> np.ndarray:
    units = np.arange(width)
    angles = np.arange(length)[:, None] / 1000 ** (2 * (units // 2) / width)
    return np.sqrt(2) * np.sin(angles + (units % 2) * np.pi / 2)
