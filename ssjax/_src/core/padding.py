"""Lets the rest of the core assume that padding can be embedded, and is not the end token.

Users' ids need not be so: a pretrained model may pad with its end token, with -100, or with an id
past its vocabulary. Such padding is given an id of its own on the way in, and restored on the way
out.
"""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from ssjax._src.core.decoder import Decoder, Specials
from ssjax._src.core.guards import Sound, as_array, is_known, require
from ssjax._src.errors import UserError

NO_TOKEN = np.iinfo(np.int32).min


def read_reference(reference: Any, specials: Specials, vocabulary: int) -> tuple[Array, Sound]:
    """Which positions of `[batch, time]` hold a word or the end token, and whether all is in order.

    Where padding is the end token, the first of them is the end.
    """
    tokens = as_array(reference)
    if tokens.ndim != 2 or not tokens.shape[1]:
        raise UserError(f"the reference must be [batch, time], got shape {tokens.shape}")
    pad, start, end = map(as_array, specials)
    ends, pads = tokens == end, tokens == pad
    stops = ends | pads
    over = stops.cumsum(1) > stops
    real = ~over & (ends | ~pads)
    ids = f"with pad={pad}, start={start} and end={end}"
    sound = require(
        ~real | ((tokens >= 0) & (tokens < vocabulary) & (tokens % 1 == 0)),
        f"the reference holds a token outside the vocabulary of {vocabulary}, {ids}; "
        "if that is its padding, pass it as `pad`",
    )
    sound &= require(
        ~over | pads,
        f"a row of the reference goes on after its end token or its padding, {ids}; "
        "give the words, one end token, then padding on the right, and pass its id as `pad`",
    )
    sound &= require(
        ~real | ends | (tokens != start),
        f"the reference holds the start token, {ids}; leave it out, as it is fed for you",
    )
    return real, sound


def with_own_padding(decoder: Decoder, vocabulary: int) -> Decoder:
    """The same model. Padding that is unfit becomes `NO_TOKEN`, and is embedded as the start."""
    fit = (decoder.pad >= 0) & (decoder.pad < vocabulary) & (decoder.pad != decoder.end)
    if is_known(fit) and fit:
        return decoder

    def embed(tokens: Int[Array, " n"]) -> Array:
        return decoder.embed(jnp.where(tokens == NO_TOKEN, decoder.start, tokens))

    pad: Any = NO_TOKEN if is_known(fit) else jnp.where(fit, jnp.int32(decoder.pad), NO_TOKEN)
    return dataclasses.replace(decoder, embed=embed, pad=pad)
