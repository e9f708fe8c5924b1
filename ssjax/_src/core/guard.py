"""The guard: a decoder that is fed its own belief in place of a token that it finds implausible."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Int

from ssjax._src.core.blends import believer
from ssjax._src.core.decoder import (
    Decoder,
    ReadingDecoder,
    Specials,
    batch_size,
    first_inputs,
    read_logits,
    vocabulary_size,
)
from ssjax._src.core.fast import selective
from ssjax._src.core.soundness import is_exactly, nan_unless, one_number, require, require_count
from ssjax._src.errors import UserError


def guard(decoder: Decoder, *, threshold: ArrayLike = 0.01, top_k: int = 64) -> Decoder:
    """Feeds `Σ q(v)·e(v)` in place of a token with `q(token) < threshold / vocabulary size`.

    Up to the first such token, a row has exactly the model's own distribution. No gradient passes
    through `q`. The result is fed whole tokens, so it refuses a soft feed.

    Args:
        decoder: The model. Its inputs must be vectors that can be blended.
        threshold: 0 turns the guard off. It may be traced.
        top_k: The belief blends this many of the likeliest tokens, renormalised. 0 blends all.
    """
    require_count("top_k", top_k, 0)
    level = one_number("threshold", threshold)
    sound = require(
        (level >= 0) & (level < math.inf), f"threshold must be finite and at least 0, got {level}"
    )
    if is_exactly(threshold, 0):
        return decoder
    if not jnp.issubdtype(jax.eval_shape(lambda: first_inputs(decoder)).dtype, jnp.floating):
        raise UserError(
            "a guard blends embeddings, and this decoder is fed token ids, as an oracle or a "
            "wrapped model is; put the guard directly around a model"
        )
    vocabulary, believe = vocabulary_size(decoder), believer(decoder, int(top_k))

    def inputs_for(log_q: Array, tokens: Int[Array, " batch"], judged: Array) -> Array:
        own = decoder.embed(tokens)
        log_chance = jnp.take_along_axis(log_q, tokens[:, None], 1)[:, 0]
        fires = judged & is_implausible(log_chance, level, vocabulary)
        return jax.lax.cond(
            fires.any(), lambda: jnp.where(fires[:, None], believe(log_q), own), lambda: own
        )

    def kept(logits: Array) -> Array:
        return jax.lax.stop_gradient(jax.nn.log_softmax(logits)).astype(float)

    # The features stay the model's. Were they its logits, a causal pass would hold all of those.
    def step(state: Any, tokens: Int[Array, " batch"], position: Array) -> tuple[Any, Array]:
        inner, log_q = state
        inner, features = decoder.step(inner, inputs_for(log_q, tokens, position > 0), position)
        features = nan_unless(sound, features)
        return (inner, kept(read_logits(decoder, features))), features

    def step_and_read(
        function: Callable, state: Any, tokens: Array, position: Array, *rows: Any, real: Array
    ) -> tuple[Any, Any]:
        def both(logits: Array, *rows: Any) -> tuple[Array, Any]:
            return kept(logits), function(nan_unless(sound, logits), *rows)

        inner, log_q = state
        inputs = inputs_for(log_q, tokens, real & (position > 0))
        inner, (log_q, result) = selective.step_and_read(
            both, decoder, inner, inputs, position, *rows, real=real
        )
        return (inner, log_q), result

    return ReadingDecoder(
        state=(decoder.state, jnp.zeros((batch_size(decoder), vocabulary), float)),
        embed=jnp.asarray,
        step=step,
        readout=decoder.readout,
        step_and_read=step_and_read,
        rules=decoder.rules,
        **Specials.of(decoder)._asdict(),
    )


def is_implausible(
    log_chance: ArrayLike, threshold: ArrayLike, vocabulary: int
) -> Bool[Array, "*n"]:
    """Whether the guard fires on a token to which the guarded model gave this log-probability."""
    return jnp.less(log_chance, jnp.log(threshold) - math.log(vocabulary))
