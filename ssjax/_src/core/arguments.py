"""Checks what the rollout and the losses are given, and puts it in the core's own form.

The rest of the core assumes that padding can be embedded, and is not the end token. Users' ids need
not be so: a pretrained model may pad with its end token, with -100, or with an id past its
vocabulary. Such padding is given an id of its own on the way in, and restored on the way out.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Int

from ssjax._src.core.decoder import (
    USUAL_RULES,
    Decoder,
    Specials,
    TokenRules,
    batch_size,
    first_inputs,
    retold,
    vocabulary_size,
)
from ssjax._src.core.feeds import Feed, is_discrete
from ssjax._src.core.soundness import (
    Sound,
    as_array,
    is_known,
    one_number,
    require,
    require_count,
    require_probability,
)
from ssjax._src.errors import UserError

NO_TOKEN = np.iinfo(np.int32).min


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
    real, sound = read_reference(reference, specials, vocabulary, decoder.rules)
    _require_rows(decoder, len(real), "the decoder")
    in_range = require_probability("epsilon", epsilon)
    if feed.pick is not None:
        sound &= in_range
    if not is_discrete(feed):
        sound &= _require_temperature(temperature)
        _require_vectors(decoder)
    if target is not None:
        _require_rows(target, len(real), "the target")
        if decoder.rules.says_start and target.rules.says_start:  # Both are pretrained.
            target = retold(target, specials, decoder.rules)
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


def _require_vectors(decoder: Decoder) -> None:
    if not jnp.issubdtype(jax.eval_shape(lambda: first_inputs(decoder)).dtype, jnp.floating):
        raise UserError(
            "a soft feed or a belief blends embeddings, and this decoder is fed token ids, as an "
            "oracle, a guard or a noisy channel is; feed whole tokens, or use the model inside it"
        )


def _require_temperature(temperature: ArrayLike) -> Sound:
    value = one_number("temperature", temperature)
    return require(
        (value > 0) & (value < np.inf), f"temperature must be finite and above 0, got {value}"
    )


def read_reference(
    reference: Any, specials: Specials, vocabulary: int, rules: TokenRules = USUAL_RULES
) -> tuple[Array, Sound]:
    """Which positions of `[batch, time]` hold a word or the end token, and whether all is in order.

    Where padding is the end token, the first of them is the end.
    """
    tokens = as_array(reference)
    if tokens.ndim != 2 or not tokens.shape[1]:
        raise UserError(f"the reference must be [batch, time], got shape {tokens.shape}")
    pad, start, end = map(as_array, specials)
    ends, pads = tokens == end, tokens == pad
    stops = pads if rules.inner_ends else ends | pads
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
        ~real | ends | (tokens != start) | rules.says_start,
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
