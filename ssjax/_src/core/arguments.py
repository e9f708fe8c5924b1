"""Checks what the rollout and the losses are given, and puts it in the core's own form."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Int

from ssjax._src.core.decoder import Decoder, Specials, batch_size, vocabulary_size
from ssjax._src.core.feeds import Feed, is_discrete
from ssjax._src.core.guards import Sound, one_number, require, require_count, require_probability
from ssjax._src.core.padding import read_reference, with_own_padding
from ssjax._src.errors import UserError


class Admitted(NamedTuple):
    """Decoders and a reference with the core's own padding, and whether a result may be trusted."""

    decoder: Decoder
    target: Decoder | None
    reference: Int[Array, "batch time"]
    sound: Sound


def admit(
    decoder: Decoder,
    reference: Int[Array, "batch time"],
    *,
    feed: Feed,
    epsilon: ArrayLike,
    temperature: ArrayLike,
    passes: int,
    target: Decoder | None = None,
) -> Admitted:
    require_count("passes", passes, 0)
    specials, vocabulary = Specials.of(decoder), vocabulary_size(decoder)
    real, sound = read_reference(reference, specials, vocabulary)
    _require_rows(decoder, len(real), "the decoder")
    in_range = require_probability("epsilon", epsilon)
    if feed.pick is not None:
        sound &= in_range
    if not is_discrete(feed):
        sound &= _require_temperature(temperature)
    if target is not None:
        _require_rows(target, len(real), "the target")
        sound &= specials.require_in(target, "the target")
        if (theirs := vocabulary_size(target)) != vocabulary:
            raise UserError(
                f"the target has a vocabulary of {theirs} and the decoder one of {vocabulary}; "
                "they must share their tokens"
            )
        target = with_own_padding(target, vocabulary)
    decoder = with_own_padding(decoder, vocabulary)
    tokens = jnp.where(real, jnp.asarray(reference, jnp.int32), decoder.pad)
    return Admitted(decoder, target, tokens, sound)


def _require_rows(decoder: Decoder, rows: int, role: str) -> None:
    if batch_size(decoder) != rows:
        raise UserError(
            f"the state of {role} has {batch_size(decoder)} rows and the reference has {rows}; "
            "each array of the state needs the batch axis first"
        )


def _require_temperature(temperature: ArrayLike) -> Sound:
    value = one_number("temperature", temperature)
    return require(
        (value > 0) & (value < np.inf), f"temperature must be finite and above 0, got {value}"
    )
