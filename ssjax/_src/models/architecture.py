"""A whole model: its description, its parameters as a flat dictionary, and its `Decoder`."""

import dataclasses
import functools
import math
import zlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Key

from ssjax._src.core.decoder import PackedDecoder
from ssjax._src.core.fast.products import times
from ssjax._src.core.randomness import host_random
from ssjax._src.errors import UserError
from ssjax._src.models.dropout import Dropout
from ssjax._src.models.encoders import Encoded, FeatureEncoder, PixelEncoder, SentenceEncoder
from ssjax._src.models.recurrent import RecurrentNetwork
from ssjax._src.models.transformer import TransformerNetwork

# Arrays by path, as in "network/layers/0/input/kernel". Checkpoints store these names.
Parameters = dict[str, Any]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Architecture:
    """Everything that fixes a model's shapes and arithmetic. It can key a compilation cache.

    `source_kind` is features, image, source (text) or none. `source_shape` is one item's shape,
    or for text the size of the source vocabulary.
    """

    kind: str
    width: int
    layers: int
    heads: int
    dropout: float
    tie_embeddings: bool
    vocabulary: int
    source_kind: str
    source_shape: tuple[int, ...]
    modulation: int = 0
    precision: str = "float32"

    def __post_init__(self) -> None:
        if self.kind == "attention_lstm" and self.source_kind == "none":
            raise UserError("model.kind=attention_lstm needs a source to attend to; use lstm")
        if self.kind == "lstm" and self.modulation and self.source_kind == "none":
            raise UserError("model.modulation needs a source, and this task has none")
        if self.kind != "lstm" and (self.heads < 1 or self.width % self.heads):
            raise UserError(f"model.heads={self.heads} must divide model.width={self.width}")

    def shapes(self) -> Parameters:
        _, leaves = _skeleton(self)
        return {_name(path): jax.ShapeDtypeStruct(leaf.shape, jnp.float32) for path, leaf in leaves}

    def initial_parameters(self, seed: int) -> Parameters:
        """Drawn on the host, each from its own name: no compilation, and the same on any mesh."""
        return {name: _initial(seed, name, leaf.shape) for name, leaf in self.shapes().items()}

    def trains(self, name: str) -> bool:
        return True

    def decoder(
        self,
        parameters: Parameters,
        source: Array,
        *,
        length: int,
        dropout_keys: Key[Array, " batch"] | None = None,
    ) -> PackedDecoder:
        """Encodes a batch of sources, for at most `length` steps. No keys means no dropout."""
        graph, leaves = _skeleton(self)
        values = {path: parameters[_name(path)].astype(self.precision) for path, _ in leaves}
        model = nnx.merge(graph, nnx.from_flat_state(values))
        return model.decoder(source, Dropout.of(self.dropout, dropout_keys), length)


class Network(nnx.Module):
    def __init__(self, plan: Architecture, rngs: nnx.Rngs) -> None:
        width, has_source = plan.width, plan.source_kind != "none"
        self.encoder = _encoder(plan, rngs)
        self.embed = nnx.Embed(plan.vocabulary, width, rngs=rngs)
        self.network: TransformerNetwork | RecurrentNetwork
        if plan.kind == "transformer":
            self.network = TransformerNetwork(width, plan.layers, plan.heads, has_source, rngs)
        elif plan.kind == "attention_lstm":
            self.network = RecurrentNetwork(width, plan.layers, rngs, heads=plan.heads)
        else:
            self.network = RecurrentNetwork(width, plan.layers, rngs, modulation=plan.modulation)
        self.unembed = None if plan.tie_embeddings else nnx.Embed(plan.vocabulary, width, rngs=rngs)
        self.bias = nnx.Param(jnp.zeros(plan.vocabulary))

    def decoder(self, source: Array, dropout: Dropout, length: int) -> PackedDecoder:
        table = self.embed.embedding[...]
        width = table.shape[1]
        if self.encoder:
            encoded = self.encoder(source, dropout)
        else:
            encoded = Encoded(jnp.zeros((len(source), width), table.dtype))
        state, step, packed = self.network.bind(encoded, dropout, length)
        read_out = times((self.unembed or self.embed).embedding[...], transpose=True)
        return PackedDecoder(
            state=state,
            embed=lambda tokens: table[tokens] * width**0.5,
            step=step,
            readout=lambda features: read_out(features) + self.bias[...],
            packed=packed,
        )


def _encoder(
    plan: Architecture, rngs: nnx.Rngs
) -> FeatureEncoder | PixelEncoder | SentenceEncoder | None:
    if plan.source_kind == "none":
        return None
    attended = plan.kind != "lstm"
    width = plan.width if attended else plan.modulation or plan.width
    if plan.source_kind == "source":
        return SentenceEncoder(plan.source_shape[0], width, rngs)
    kind = FeatureEncoder if plan.source_kind == "features" else PixelEncoder
    return kind(plan.source_shape, width, attended, rngs)


@functools.cache
def _skeleton(plan: Architecture) -> tuple[Any, list]:
    graph, state = nnx.split(nnx.eval_shape(lambda: Network(plan, nnx.Rngs(0))))
    return graph, list(nnx.to_flat_state(state))


def _name(path: tuple) -> str:
    return "/".join(map(str, path))


def _initial(seed: int, name: str, shape: tuple[int, ...]) -> np.ndarray:
    role = name.rsplit("/", 1)[-1]
    if role in ("bias", "scale"):
        return np.full(shape, role == "scale", np.float32)
    fan_in = shape[-1] if role == "embedding" else math.prod(shape[:-1])
    random = host_random(seed, "init", zlib.crc32(name.encode()))
    return (random.uniform(-1, 1, shape) * math.sqrt(3 / fan_in)).astype(np.float32)
