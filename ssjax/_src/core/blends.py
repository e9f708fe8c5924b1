"""Inputs that are blends of tokens: over the whole vocabulary, or over its likeliest part."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from ssjax._src.core.decoder import Decoder, vocabulary_size
from ssjax._src.core.fast.likeliest import top_log_probs
from ssjax._src.core.fast.products import times

Logits = Float[Array, "n vocab"]
Inputs = Float[Array, "n width"]


def shortlist(logits: Logits, top_k: int) -> tuple[Float[Array, "n k"], Int[Array, "n k"]]:
    """The `top_k` highest logits and their tokens, in the order of the tokens."""
    tokens = jnp.sort(top_log_probs(jax.lax.stop_gradient(logits), top_k)[1])
    return jnp.take_along_axis(logits, tokens, 1), tokens


def left_out_mass(logits: Logits, top_k: int) -> Float[Array, " n"]:
    """The mass of q outside its `top_k` likeliest tokens. It has no gradient."""
    if top_k >= logits.shape[-1]:
        return jnp.zeros_like(logits[:, 0])
    log_q, _ = top_log_probs(jax.lax.stop_gradient(logits), top_k)
    return jnp.maximum(1 - jnp.exp(log_q).sum(-1), 0)


def blend_of(decoder: Decoder, weights: Float[Array, "n k"], tokens: Int[Array, "n k"]) -> Inputs:
    """`Σ weights·e(tokens)`, which reads only those tokens' embeddings."""
    vectors = decoder.embed(tokens.reshape(-1)).reshape(*tokens.shape, -1)
    return jnp.einsum("nk,nkw->nw", weights.astype(vectors.dtype), vectors)


def believer(decoder: Decoder, top_k: int = 0) -> Callable[[Logits], Inputs]:
    """The belief `Σ q(v)·e(v)`, as a function of the logits. Make it outside the loop.

    No gradient passes through q. With `top_k`, q is renormalised over its likeliest tokens.
    """
    vocabulary = vocabulary_size(decoder)
    if 0 < top_k < vocabulary:

        def of_likeliest(logits: Logits) -> Inputs:
            log_q, tokens = top_log_probs(jax.lax.stop_gradient(logits), top_k)
            return blend_of(decoder, jax.nn.softmax(log_q), tokens)

        return of_likeliest
    table = decoder.embed(jnp.arange(vocabulary))
    mix = times(table)
    return lambda logits: mix(jax.nn.softmax(jax.lax.stop_gradient(logits)).astype(table.dtype))
