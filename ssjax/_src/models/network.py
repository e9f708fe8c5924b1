"""What the built-in models share: an encoder, two tables of tokens, and their first weights."""

import functools
import math
import zlib
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Key

from ssjax._src.core.decoder import Decoder
from ssjax._src.core.fast.products import times
from ssjax._src.core.randomness import host_random
from ssjax._src.models.dropout import Dropout
from ssjax._src.models.flax_modules import NnxModel
from ssjax._src.models.seam import ModelContext


class NetworkModel(NnxModel):
    """A model around `make(rngs)`, a module whose `bind` gives a state, `step` and `packed`.

    With `attended`, the source comes with vectors. The whole encoder may have an `encoder_width`
    other than the model's, and its `summary` a width other than the encoder's.
    """

    reads: tuple[str, ...] = ("width", "layers", "dropout", "tie_embeddings")

    def __init__(
        self,
        context: ModelContext,
        make: Callable[[nnx.Rngs], Any],
        *,
        attended: bool,
        encoder_width: int = 0,
        summary: int = 0,
    ) -> None:
        width = encoder_width or context.width
        encoder = functools.partial(context.encoder, width, attended=attended, summary=summary)
        super().__init__(functools.partial(_Whole, context, make, encoder))

    def initial(self, seed: int, name: str) -> np.ndarray:
        """Drawn on the host, each from its own name: no compilation, and the same on any mesh."""
        shape, role = self.shapes()[name].shape, name.rsplit("/", 1)[-1]
        if role in ("bias", "scale"):
            return np.full(shape, role == "scale", np.float32)
        fan_in = shape[-1] if role == "embedding" else math.prod(shape[:-1])
        random = host_random(seed, "init", zlib.crc32(name.encode()))
        return (random.uniform(-1, 1, shape) * math.sqrt(3 / fan_in)).astype(np.float32)


def table_parameters(model: Any, vocabulary: int) -> int:
    """The weights that embed and read out, for the config's `model`."""
    return model.width * vocabulary * (1 if model.tie_embeddings else 2)


class _Whole(nnx.Module):
    def __init__(
        self, context: ModelContext, make: Callable, encoder: Callable, rngs: nnx.Rngs
    ) -> None:
        vocabulary, width, self.rate = context.vocabulary, context.width, context.dropout
        self.encoder = encoder(dropout=self.rate, rngs=rngs)
        self.embed = nnx.Embed(vocabulary, width, rngs=rngs)
        self.network = make(rngs)
        self.unembed = None if context.tie_embeddings else nnx.Embed(vocabulary, width, rngs=rngs)
        self.bias = nnx.Param(jnp.zeros(vocabulary))

    def decoder(
        self, source: Array, length: int, dropout_keys: Key[Array, " batch"] | None, **options: Any
    ) -> Decoder:
        """`options` go to the network's `bind`."""
        table = self.embed.embedding[...]
        width, encoded = table.shape[1], self.encoder(source, dropout_keys)
        state, step, packed = self.network.bind(
            encoded, Dropout.of(self.rate, dropout_keys), length, **options
        )
        read_out = times((self.unembed or self.embed).embedding[...], transpose=True, wide=True)
        return Decoder(
            state=state,
            embed=lambda tokens: table[tokens] * width**0.5,
            step=step,
            readout=lambda features: read_out(features) + self.bias[...],
            packed=packed,
        )
