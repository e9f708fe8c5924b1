"""What a family's file says: how its config.json is read, and the network that follows from it."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Literal

from ssjax._src.models.pretrained import rotary
from ssjax._src.models.pretrained.stated import Stated


@dataclasses.dataclass(frozen=True, kw_only=True)
class Block:
    """How a layer differs from Llama's.

    Attributes:
        norm: The kind of every norm. `rms_plus_one` scales by 1 + its weight.
        norms_inputs, norms_outputs: Whether attention and the MLP each have a norm there.
        query_key_norm: Over each head's units, or over those of all heads.
        fused: One projection gives queries, keys and values: all of each part in turn, or the
            three parts of each head in turn.
        gated: Whether the MLP has a gate.
        parallel: Whether the MLP reads the layer's input, and not what attention made of it.
    """

    norm: Literal["rms", "rms_plus_one", "layer"] = "rms"
    norms_inputs: bool = True
    norms_outputs: bool = False
    query_key_norm: Literal["", "each_head", "all_heads"] = ""
    fused: Literal["", "by_part", "by_head"] = ""
    gated: bool = True
    parallel: bool = False


@dataclasses.dataclass(frozen=True, kw_only=True)
class NetworkLayout:
    """A model's sizes and options, and how its files hold it.

    Attributes:
        rows: The rows of the embedding, which may be more than the tokeniser has ids.
        positions: The most tokens that the model can be fed in a row.
        depth: The size of one head.
        biased: The projections that have a bias.
        frequencies: Each layer's, for the rotary embedding of a head's first units. With none,
            there is a table of positions.
        windows: How many tokens each layer sees, with its own: one size, or 0 for all of them.
        query_scale: Multiplies the scores, besides the usual 1 / sqrt(depth).
        dtype: That of the stored weights.
        names: The files' name for each part of a weight's name.
        flipped: Whether the files hold a projection as `[inputs, outputs]`.
    """

    rows: int
    positions: int
    width: int
    layers: int
    heads: int
    key_heads: int
    depth: int
    hidden: int
    activation: str
    norm_epsilon: float
    biased: tuple[str, ...]
    block: Block = Block()
    frequencies: tuple[tuple[float, ...], ...] = ()
    windows: tuple[int, ...] = ()
    query_scale: float = 1.0
    embedding_scale: float = 1.0
    tied: bool
    dtype: str
    names: Mapping[str, str] = dataclasses.field(hash=False)
    flipped: bool = False


def _usual_version_4(config: Stated) -> dict[str, Any]:
    return rotary.as_version_4(rotary.settings(config), rope_theta="rope_theta")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Family:
    """One `model_type`.

    Attributes:
        architecture: Its class in `transformers`.
        defaults: What that class assumes of a field which the file leaves out.
        read: Takes the file's fields over those defaults, and refuses what it does not build.
        slides: Whether `read` looks at the fields for a sliding window. If not, they are refused.
        as_version_4: The fields that say to `transformers` 4 what rope_parameters says to 5.
    """

    architecture: str
    defaults: dict[str, Any]
    read: Callable[[Stated], NetworkLayout]
    slides: bool = False
    as_version_4: Callable[[Stated], dict[str, Any]] = _usual_version_4
