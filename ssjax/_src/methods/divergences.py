"""How far a student's next token is from a teacher's: over all tokens, the top k, or a sample.

`logits` are the student's, q, and `wanted` the teacher's, p. Only `logits` get a gradient.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from ssjax._src.core.entropy import token_losses

Logits = Float[Array, "n vocab"]
_NONE = -1e30  # A logit with no mass, whose gradient is still a number.


@jax.custom_jvp
def divergence(logits: Logits, wanted: Logits, beta: Array) -> Float[Array, " n"]:
    """`β·KL(p‖m) + (1 - β)·KL(q‖m)`, where `m = βp + (1 - β)q`.

    That vanishes at either end, so β = 0 stands for `KL(p‖q)` and β = 1 for `KL(q‖p)`.
    """
    return _divergence_and_slope(logits, wanted, beta)[0]


# Written out, the gradient is one pass over the logits, and is finite where they are not.
@divergence.defjvp
def _divergence_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    value, slope = _divergence_and_slope(*primals)
    return value, (slope * tangents[0]).sum(-1)


def _divergence_and_slope(logits: Logits, wanted: Logits, beta: Array) -> tuple[Array, Logits]:
    log_q, log_p = jax.nn.log_softmax(logits), jax.nn.log_softmax(wanted)
    q, p = jnp.exp(log_q), jnp.exp(log_p)
    log_m = jnp.logaddexp(jnp.log(beta) + log_p, jnp.log1p(-beta) + log_q)
    of_p, of_q = (
        jnp.where(x == 0, 0, x * (log_x - log_m)) for x, log_x in ((p, log_p), (q, log_q))
    )
    from_p, from_q = of_p.sum(-1), of_q.sum(-1)
    weight_p, weight_q = jnp.where(beta == 0, 1, beta), jnp.where(beta == 1, 1, 1 - beta)
    slope = jnp.where(beta == 0, q - p, weight_q * (of_q - q * from_q[:, None]))
    return weight_p * from_p + weight_q * from_q, slope


def on_top_k(logits: Logits, wanted: Logits, k: int, *, tail: bool) -> tuple[Logits, Logits]:
    """Both on the student's k likeliest tokens. With a `tail`, all others count as one more."""
    if k >= logits.shape[-1]:
        return logits, wanted
    rows, (_, tokens) = jnp.arange(len(logits))[:, None], jax.lax.top_k(logits, k)

    def reduced(whole: Logits) -> Logits:
        if not tail:
            return whole[rows, tokens]
        rest = jnp.maximum(whole, _NONE).at[rows, tokens].set(_NONE)
        return jnp.concatenate([whole[rows, tokens], jax.nn.logsumexp(rest, -1, keepdims=True)], -1)

    return reduced(logits), reduced(wanted)


def at_sample(logits: Logits, wanted: Logits, tokens: Int[Array, " n"]) -> Float[Array, " n"]:
    """`ln(q/p)·ln q` at tokens drawn from q, with no gradient through the first factor.

    On average its gradient is that of `KL(q‖p)`. Its value is not that divergence.
    """
    own = token_losses(logits, tokens)
    return jax.lax.stop_gradient(own - token_losses(wanted, tokens)) * own
