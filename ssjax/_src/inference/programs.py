"""What several measures ask of a decoder. Each function is a program for a `Runner`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Key

from ssjax._src.core.decoder import Decoder, features_along
from ssjax._src.core.fast.chunks import map_logits
from ssjax._src.core.sampling import sample_decode

Keys = Key[Array, " batch"]
Tokens = Int[Array, "batch time"]


def sample(keys: Keys, model: Decoder, *, length: int) -> Tokens:
    return sample_decode(keys, model, length=length).tokens


def at_tokens(
    values: Float[Array, "*n vocab"], tokens: Int[Array, "*n"], pad: int
) -> Float[Array, "*n"]:
    """Each position's value at its token, and zero on padding."""
    return jnp.where(tokens != pad, jnp.take_along_axis(values, tokens[..., None], -1)[..., 0], 0)


def along(
    function: Callable[..., Any], models: Sequence[Decoder], tokens: Tokens, *rows: Any, real: Array
) -> Any:
    """`function(*log_probs, *rows)` at each real position, after the `tokens` before it.

    The function sees `[n, vocab]` from each model, a chunk at a time. Other positions get zeros.
    """

    def of_logits(*arrays: Array) -> Any:
        return function(*map(jax.nn.log_softmax, arrays[: len(models)]), *arrays[len(models) :])

    features = [features_along(model, tokens) for model in models]
    return map_logits(of_logits, models, features, *rows, real=real)


def losses(keys: Keys, model: Decoder, tokens: Tokens) -> Float[Array, "batch time"]:
    """The teacher-forced loss of each token."""
    real = tokens != model.pad
    return -along(functools.partial(at_tokens, pad=model.pad), [model], tokens, tokens, real=real)


class Judged(NamedTuple):
    """As `[batch, time]`: ln q(token), ln P(token), and KL(P ‖ q) over the next token."""

    log_q: Any
    log_p: Any
    divergence: Any


def compare(keys: Keys, model: Decoder, judge: Decoder, tokens: Tokens) -> Judged:
    def judged(log_q: Array, log_p: Array, said: Array) -> Judged:
        terms = jnp.where(jnp.isneginf(log_p), 0, jnp.exp(log_p) * (log_p - log_q))
        return Judged(
            at_tokens(log_q, said, model.pad), at_tokens(log_p, said, model.pad), terms.sum(-1)
        )

    return along(judged, [model, judge], tokens, tokens, real=tokens != model.pad)
