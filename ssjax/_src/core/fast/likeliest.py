"""The likeliest tokens of a large vocabulary, found without ranking all of it."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

_BLOCK = 64


def top_log_probs(
    logits: Float[Array, "n vocab"], k: int
) -> tuple[Float[Array, "n k"], Int[Array, "n k"]]:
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
