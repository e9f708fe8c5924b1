"""The model seam: what a model offers the lab, and what the lab tells it."""

import dataclasses
from typing import Any, Protocol

import numpy as np
from jaxtyping import Array, Key

from ssjax._src.core.decoder import Decoder

# Arrays by path, as in "network/layers/0/input/kernel". Checkpoints store these names.
Parameters = dict[str, Any]


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelContext:
    """What a model's constructor is given, if it has a parameter `context`.

    The fields from `width` to `modulation` are those of the config's `model`.

    Attributes:
        vocabulary: The number of ids that the model embeds and has logits for.
        pad: The id of padding. It is never embedded if it is not below `vocabulary`.
        source_kind: features, image, source (text) or none.
        source_shape: The shape of one item's features or picture.
        source_vocabulary: The number of ids in a text source, padding included. Otherwise 0.
        source_pad: The id that pads a text source.
        precision: The dtype in which the model is given its parameters.
    """

    vocabulary: int
    pad: int = 0
    start: int = 1
    end: int = 2
    source_kind: str = "none"
    source_shape: tuple[int, ...] = ()
    source_vocabulary: int = 0
    source_pad: int = 0
    width: int = 256
    layers: int = 1
    heads: int = 4
    dropout: float = 0.0
    tie_embeddings: bool = False
    modulation: int = 0
    precision: str = "float32"


class Model(Protocol):
    """Named weights, and a `Decoder` for any values of them. It holds no weights itself.

    It may also have `trains(name) -> bool`, which is false for weights that stay as they start.
    """

    def shapes(self) -> Parameters:
        """A `jax.ShapeDtypeStruct` for each weight, by its name."""

    def initial(self, seed: int, name: str) -> np.ndarray:
        """One weight's first value, drawn or loaded."""

    def decoder(
        self,
        parameters: Parameters,
        source: Array,
        *,
        length: int,
        dropout_keys: Key[Array, " batch"] | None = None,
    ) -> Decoder:
        """Encodes a batch of sources, for at most `length` steps. No keys means no dropout."""
