"""The likeliest tokens of a vocabulary, and inputs that blend those or all of it."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from ssjax._src.core.decoder import Decoder, vocabulary_size
from ssjax._src.core.fast.products import times

Logits = Float[Array, "n vocab"]
Inputs = Float[Array, "n width"]
_BLOCK = 64


def top_log_probs(logits: Logits, k: int) -> tuple[Float[Array, "n k"], Int[Array, "n k"]]:
    """The top k of `log_softmax(logits)`, from the k blocks with the highest peaks.

    A row in which no token is possible gives minus infinity.
    """
    rows, vocabulary = logits.shape
    if vocabulary < 8 * k * _BLOCK:
        top, tokens = jax.lax.top_k(jax.nn.log_softmax(logits), k)
        return jnp.where(jnp.isneginf(logits.max(-1, keepdims=True)), -jnp.inf, top), tokens
    # All else reads `padded` in this shape, or XLA makes a copy of the logits for each use.
    padded = jnp.pad(logits, [(0, 0), (0, -vocabulary % _BLOCK)], constant_values=-jnp.inf)
    best = jnp.sort(jax.lax.top_k(padded.reshape(rows, -1, _BLOCK).max(-1), k)[1])
    tokens = (best[..., None] * _BLOCK + jnp.arange(_BLOCK)).reshape(rows, -1)
    top, places = jax.lax.top_k(jnp.take_along_axis(padded, tokens, 1), k)
    total = jax.nn.logsumexp(padded, -1, keepdims=True)
    top = jnp.where(jnp.isneginf(total), -jnp.inf, top - total)
    return top, jnp.take_along_axis(tokens, places, 1)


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
