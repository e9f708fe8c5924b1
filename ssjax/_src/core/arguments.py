"""Checks what the rollout and the losses are given, and puts it in the core's own form.

The rest of the core assumes that padding can be embedded, and is not the end token. Users' ids need
not be so: a pretrained model may pad with its end token, with -100, or with an id past its
vocabulary. Such padding is given an id of its own on the way in, and restored on the way out.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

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


def admit(
    decoder: Decoder,
    reference: Int[Array, "batch time"],
    *,
    feed: Feed,
    epsilon: ArrayLike,
    temperature: ArrayLike,
    passes: int,
    target: Decoder | None = None,
) -> tuple[Decoder, Decoder | None, Int[Array, "batch time"], Sound]:
    """`admit_tokens` for a decoder and its target, with the checks of a feed's settings."""
    require_count("passes", passes, 0)
    decoders, tokens, sound = admit_tokens([decoder, target] if target else [decoder], reference)
    in_range = require_probability("epsilon", epsilon)
    if feed.pick is not None:
        sound &= in_range
    if not is_discrete(feed):
        heat = one_number("temperature", temperature)
        sound &= require(
            (heat > 0) & (heat < np.inf), f"temperature must be finite and above 0, got {heat}"
        )
        if not jnp.issubdtype(jax.eval_shape(lambda: first_inputs(decoder)).dtype, jnp.floating):
            raise UserError(
                "a soft feed or a belief blends embeddings, and this decoder is fed token ids, as "
                "an oracle, a guard or a noisy channel is; feed whole tokens, or use the model "
                "inside it"
            )
    return decoders[0], target and decoders[1], tokens, sound


def admit_tokens(
    decoders: Sequence[Decoder], reference: Int[Array, "batch time"]
) -> tuple[list[Decoder], Int[Array, "batch time"], Sound]:
    """Both with the core's own padding, and whether a result may be trusted.

    The first decoder is the model. The others are targets, which must share its tokens.
    """
    model, *targets = decoders
    specials, vocabulary = Specials.of(model), vocabulary_size(model)
    real, sound = read_reference(reference, specials, vocabulary, model.rules)
    _require_rows(model, len(real), "the decoder")
    admitted = [_with_own_padding(model, vocabulary)]
    for target in targets:
        _require_rows(target, len(real), "the target")
        if model.rules.says_start and target.rules.says_start:  # Both are pretrained.
            target = retold(target, specials, model.rules)
        sound &= specials.require_in(target, "the target")
        if (theirs := vocabulary_size(target)) != vocabulary:
            raise UserError(
                f"the target has a vocabulary of {theirs} and the decoder one of {vocabulary}; "
                "they must share their tokens"
            )
        admitted.append(_with_own_padding(target, vocabulary))
    return admitted, jnp.where(real, jnp.asarray(reference, jnp.int32), admitted[0].pad), sound


def _require_rows(decoder: Decoder, rows: int, role: str) -> None:
    if batch_size(decoder) != rows:
        raise UserError(
            f"the state of {role} has {batch_size(decoder)} rows and the reference has {rows}; "
            "each array of the state needs the batch axis first"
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


def _with_own_padding(decoder: Decoder, vocabulary: int) -> Decoder:
    """The same model. Padding that is unfit becomes `NO_TOKEN`, and is embedded as the start."""
    fit = (decoder.pad >= 0) & (decoder.pad < vocabulary) & (decoder.pad != decoder.end)
    if is_known(fit) and fit:
        return decoder

    def embed(tokens: Int[Array, " n"]) -> Array:
        return decoder.embed(jnp.where(tokens == NO_TOKEN, decoder.start, tokens))

    pad: Any = NO_TOKEN if is_known(fit) else jnp.where(fit, jnp.int32(decoder.pad), NO_TOKEN)
    return dataclasses.replace(decoder, embed=embed, pad=pad)
