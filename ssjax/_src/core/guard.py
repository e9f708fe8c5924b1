"""The guard: a decoder that is fed its own belief in place of a token that it finds implausible."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool

from ssjax._src.core import loops
from ssjax._src.core.blends import believer
from ssjax._src.core.decoder import (
    Decoder,
    batch_size,
    first_inputs,
    read_logits,
    step_real_rows,
    vocabulary_size,
    wrapper_of,
)
from ssjax._src.core.fast.selective import read_open_rows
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

    def kept(logits: Array) -> Array:
        return jax.lax.stop_gradient(jax.nn.log_softmax(nan_unless(sound, logits))).astype(float)

    # The features stay the model's. Were they its logits, a causal pass would hold all of those.
    def step(state: Any, tokens: Array, position: Array, real: Any = None) -> tuple[Any, Array]:
        (inner, log_q), own = state, decoder.embed(tokens)
        log_chance = jnp.take_along_axis(log_q, tokens[:, None], 1)[:, 0]
        fires = (position > 0) & is_implausible(log_chance, level, vocabulary)
        fires = fires if real is None else fires & real
        inputs = jax.lax.cond(
            loops.agreed(fires.any()),
            lambda: jnp.where(fires[:, None], believe(log_q), own),
            lambda: own,
        )
        if real is None:
            inner, features = decoder.step(inner, inputs, position)
            features = nan_unless(sound, features)
            return (inner, kept(read_logits(decoder, features))), features
        inner, features = step_real_rows(decoder, inner, inputs, position, real)
        log_q = read_open_rows(kept, decoder, features, real=real)
        return (inner, log_q), nan_unless(sound, features)

    state = (decoder.state, jnp.zeros((batch_size(decoder), vocabulary), float))
    guarded = wrapper_of(decoder, state, step, decoder.readout)
    return dataclasses.replace(guarded, last_logits=lambda state: state[1])


def is_implausible(
    log_chance: ArrayLike, threshold: ArrayLike, vocabulary: int
) -> Bool[Array, "*n"]:
    """Whether the guard fires on a token to which the guarded model gave this log-probability."""
    return jnp.less(log_chance, jnp.log(threshold) - math.log(vocabulary))
