"""What a method that learns from its own samples logs, so that a collapse can be seen coming."""

import logging

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from ssjax._src.core.decoder import Decoder

NO_SIGNAL = "no_signal"  # The share of groups whose rewards are all equal.
_WARNED_AT = (10, 100, 1_000, 10_000)  # Updates in a row.


def entropy(logits: Float[Array, "n vocab"]) -> Float[Array, " n"]:
    log_q = jax.nn.log_softmax(jax.lax.stop_gradient(logits))
    return -jnp.where(jnp.isneginf(log_q), 0, jnp.exp(log_q) * log_q).sum(-1)


def overlap(logits: Float[Array, "n vocab"], other: Float[Array, "n vocab"]) -> Float[Array, " n"]:
    """The mass that two distributions have in common."""
    return jnp.minimum(*map(jax.nn.softmax, jax.lax.stop_gradient((logits, other)))).sum(-1)


def of_samples(
    tokens: Int[Array, "*samples time"], model: Decoder
) -> dict[str, tuple[ArrayLike, ArrayLike]]:
    """Their mean length, and the share that were cut at the limit. A row of padding is none."""
    real = tokens != model.pad
    count, ended = real.any(-1).sum(), (real & (tokens == model.end)).any(-1).sum()
    return {"sample_length": (real.sum(), count), "cut_samples": (count - ended, count)}


class SignalWatch:
    """Warns at the first update in which no group has any signal, and again if that lasts."""

    def __init__(self, name: str) -> None:
        self._name, self._in_a_row, self._has_warned = name, 0, False

    def note(self, step: int, extras: dict[str, float]) -> None:
        self._in_a_row = self._in_a_row + 1 if extras.get(NO_SIGNAL) == 1 else 0
        if not self._in_a_row or (self._has_warned and self._in_a_row not in _WARNED_AT):
            return
        self._has_warned, first = True, step - self._in_a_row + 1
        when = f"step {step}" if first == step else f"steps {first} to {step}"
        is_cut = extras.get("cut_samples", 0) > 0.5
        way_out = (
            "raise data.max_length, which most samples reach"
            if is_cut
            else "check the reward, draw more samples, or change how hard the prompts are"
        )
        logging.getLogger("ssjax").warning(
            "%s: no group had any signal in %s: each prompt's samples all got the same reward, "
            "most lately %.3g on average. If this lasts, %s",
            *(self._name, when, extras.get("reward", 0), way_out),
        )
