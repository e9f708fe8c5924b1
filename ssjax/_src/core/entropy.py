"""The cross-entropy of single steps."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from ssjax._src.core.soundness import is_exactly


@jax.custom_jvp
def token_losses(logits: Float[Array, "*n vocab"], labels: Int[Array, "*n"]) -> Float[Array, "*n"]:
    """`-ln q(label)`. It is infinite for a padding label, so select with `where`, not a product."""
    chosen = jnp.take_along_axis(logits, labels[..., None], axis=-1)[..., 0]
    return jax.nn.logsumexp(logits, axis=-1) - chosen


# Written out, the gradient is one pass over the logits, with no scatter.
@token_losses.defjvp
def _token_losses_jvp(primals: tuple[Array, Array], tangents: tuple) -> tuple[Array, Array]:
    logits, labels = primals
    top = jax.lax.stop_gradient(logits.max(-1, keepdims=True))
    weights = jnp.exp(logits - top)
    total = weights.sum(-1, keepdims=True)
    chosen = jnp.take_along_axis(logits, labels[..., None], axis=-1)
    slope = weights * (1 / total) - (jnp.arange(logits.shape[-1]) == labels[..., None])
    return (jnp.log(total) + top - chosen)[..., 0], (slope * tangents[0]).sum(-1)


def smoothed(
    losses: Float[Array, "*n"], logits: Float[Array, "*n vocab"], share: ArrayLike
) -> Float[Array, "*n"]:
    """The losses once `share` of each label is spread evenly over the tokens that q can give."""
    if is_exactly(share, 0):
        return losses
    possible = ~jnp.isneginf(logits)
    even = jax.nn.logsumexp(logits, -1) - jnp.where(possible, logits, 0).sum(-1) / possible.sum(-1)
    return (1 - share) * losses + share * even


def distribution_losses(
    logits: Float[Array, "n vocab"], wanted: Float[Array, "n vocab"]
) -> Float[Array, " n"]:
    """`-Σ p(v)·ln q(v)`, where `wanted` are the logits of p."""
    weights = jax.nn.softmax(wanted)
    return -(weights * jnp.where(weights > 0, jax.nn.log_softmax(logits), 0)).sum(-1)
