"""What several measures ask of a decoder. Each function is a program for a `Runner`."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Key

from ssjax._src.core.decoder import Decoder, next_token_log_probs
from ssjax._src.core.search import sample_decode

Keys = Key[Array, " batch"]
Tokens = Int[Array, "batch time"]


def sample(keys: Keys, model: Decoder, *, length: int) -> Tokens:
    return sample_decode(keys, model, length=length).tokens


def at_tokens(
    values: Float[Array, "batch time vocab"], tokens: Tokens, pad: int
) -> Float[Array, "batch time"]:
    """Each position's value at its token, and zero on padding."""
    return jnp.where(tokens != pad, jnp.take_along_axis(values, tokens[..., None], -1)[..., 0], 0)


def losses(keys: Keys, model: Decoder, tokens: Tokens) -> Float[Array, "batch time"]:
    """The teacher-forced loss of each token."""
    return -at_tokens(next_token_log_probs(model, tokens), tokens, model.pad)


class Judged(NamedTuple):
    """As `[batch, time]`: ln q(token), ln P(token), and KL(P ‖ q) over the next token."""

    log_q: Any
    log_p: Any
    divergence: Any


def compare(keys: Keys, model: Decoder, judge: Decoder, tokens: Tokens) -> Judged:
    log_q, log_p = next_token_log_probs(model, tokens), next_token_log_probs(judge, tokens)
    terms = jnp.where(jnp.isneginf(log_p), 0, jnp.exp(log_p) * (log_p - log_q))
    divergence = jnp.where(tokens != model.pad, terms.sum(-1), 0)
    return Judged(
        at_tokens(log_q, tokens, model.pad), at_tokens(log_p, tokens, model.pad), divergence
    )
