"""The model seam: what a model offers the lab, and what the lab tells it."""

import dataclasses
import functools
from typing import Any, NamedTuple, Protocol, cast

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Key

from ssjax._src.core.decoder import Decoder, by_row
from ssjax._src.core.retry import Retrying
from ssjax._src.errors import UserError, refuse_if
from ssjax._src.models import encoders

# Arrays by path, as in "network/layers/0/input/kernel". Checkpoints store these names.
Parameters = dict[str, Any]

# The fields of the config's `model` that a context passes on.
FIELDS = ("width", "layers", "heads", "dropout", "tie_embeddings", "modulation")
# A model with no `reads` gets these only if it has a base.
PRETRAINED_FIELDS = ("name", "revision", "lora_rank", "lora_alpha")
ALL_FIELDS = FIELDS + PRETRAINED_FIELDS


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelContext:
    """What a model's constructor is given, if it has a parameter `context`.

    The fields from `width` to `lora_alpha` are those of the config's `model`.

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
    name: str = ""
    revision: str = ""
    lora_rank: int = 8
    lora_alpha: float = 16.0
    precision: str = "float32"

    def encoder(
        self,
        width: int,
        *,
        rngs: nnx.Rngs,
        attended: bool = False,
        dropout: float = 0.0,
        summary: int = 0,
    ) -> encoders.Encoder:
        """The built-in encoder for this kind of source, as an NNX module.

        Called with `(source, dropout_keys=None)`, it gives `summary [batch, width]`, which is zero
        if there is no source. With `attended`, a source also has `vectors [batch, places, width]`,
        and `mask [batch, places]`, which is false on padding. `summary` gives the summary a width
        of its own.
        """
        encoder: encoders.Encoder
        summary, places = summary or width, width * attended
        if self.source_kind == "none":
            encoder = encoders.NoSource(summary, self.precision)
        elif self.source_kind == "source":
            encoder = encoders.SentenceEncoder(
                self.source_vocabulary, self.source_pad, width, summary, rngs
            )
        elif self.source_kind == "features":
            encoder = encoders.FeatureEncoder(self.source_shape, summary, places, rngs)
        else:
            encoder = encoders.PixelEncoder(self.source_shape, summary, places, rngs)
        encoder.rate = dropout
        return encoder


class Abilities(NamedTuple):
    """What a model can do. It declares each as an attribute of its class, as in `can_remat = True`.

    Attributes:
        can_remat: `decoder` takes `remat`, under which a backward pass works each layer out again.
        packs_sources: A text source is a prompt that takes up positions, and `decoder` takes
            `source_capacity` and `shared_sources`, as `Architecture.decoder` describes them.
        casts_weights: It is given its weights as they are stored, and casts each to
            `context.precision` where it uses it, so as not to hold a wide copy.
        stays_split: Its weights stay split among the devices that share them, at any size.
        has_base: It tunes the published model in `model.name`, and reads text in its tokens.
    """

    can_remat: bool = False
    packs_sources: bool = False
    casts_weights: bool = False
    stays_split: bool = False
    has_base: bool = False

    @classmethod
    def of(cls, kind: Any) -> "Abilities":
        return cls(*(bool(getattr(kind, name, False)) for name in cls._fields))

    def options(
        self, remat: bool = False, source_capacity: int | None = None, shared_sources: bool = False
    ) -> dict[str, Any]:
        """Those that the model's `decoder` takes."""
        prompts = {"source_capacity": source_capacity, "shared_sources": shared_sources}
        return ({"remat": remat} if self.can_remat else {}) | (
            prompts if self.packs_sources else {}
        )


class Model(Protocol):
    """Named weights, and a `Decoder` for any values of them. It holds no weights itself.

    `model.kind` names the class, whose parameters other than `context` are `model.options`. It may
    also have `trains(name) -> bool`, which is false for weights that stay as they start; `reads`,
    the names of the fields of `model` that it takes from its context; `max_positions`, the most
    tokens that it can be fed in a row; and any of `Abilities`.

    A Flax module needs only `decoder(source, length, dropout_keys)`, and the lab adds the rest.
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
        """Encodes a batch of sources, for at most `length` steps. No keys means no dropout.

        The lab sets the result's special ids.
        """


def require_decoder(result: Any) -> Decoder:
    if not isinstance(result, Decoder):
        raise UserError(f"`decoder` must return an ssjax.Decoder, not {type(result).__name__}")
    return result


def require_positions(limit: int, prompt: int, length: int) -> None:
    if prompt - 1 + length > limit:
        raise UserError(
            f"a prompt of {prompt} tokens and {length} steps after it need {prompt - 1 + length} "
            f"positions, and the model has {limit}; shorten the prompt, or take fewer steps "
            "(max_length)"
        )


def limited(decoder: Decoder, length: int, passes: int = 0) -> Decoder:
    """For a user's hands: past its cache or its positions, a model would give wrong numbers.

    A step past `length` is NaN. A pass needs no cache, so it may have more positions, in `passes`.
    """
    if isinstance(decoder, Retrying):
        of_rows = decoder.of_rows
        return dataclasses.replace(
            decoder,
            proposal=limited(decoder.proposal, length, passes),
            of_rows=of_rows and (lambda rows: limited(of_rows(rows), length, passes)),
        )
    most, inner = max(length, passes), cast(Any, decoder)

    def require_within(steps: int) -> None:
        way_out = "the model has no more positions" if passes else f"build it with length={steps}"
        refuse_if(steps > most, f"this decoder holds {most} steps; {way_out}")

    @functools.wraps(decoder.step, updated=())  # It takes `real` only if that does.
    def step(state: Any, inputs: Array, position: Array, **real: Any) -> tuple[Any, Array]:
        state, features = inner.step(state, inputs, position, **real)
        return state, by_row(jnp.less(position, length), features, jnp.nan)

    def sequence(inputs: Array) -> Array:
        require_within(inputs.shape[1])
        return inner.sequence(inputs)

    def packed(inputs: Array, packing: Any, states: Any) -> Array:
        require_within(len(packing.mask))
        return inner.packed(inputs, packing, states)

    passes_on = {"sequence": inner.sequence and sequence, "packed": inner.packed and packed}
    return dataclasses.replace(inner, step=step, **passes_on)


def blank_source(context: ModelContext, rows: int = 2) -> Array:
    """A batch with the shape and the dtype of a real one."""
    if context.source_kind == "source":
        return jnp.zeros((rows, 2), jnp.int32)
    dtype = {"features": jnp.float16, "image": jnp.uint8}.get(context.source_kind, jnp.int32)
    return jnp.zeros((rows, *context.source_shape), dtype)
