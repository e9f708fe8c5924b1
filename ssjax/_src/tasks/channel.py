"""A task's words as they arrive through random damage, and the exact prediction from them."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from ssjax._src.core.decoder import Decoder, batch_size, vocabulary_size


class Channel(NamedTuple):
    """The chances of what may befall each token that arrives, as in `ssjax.noisy_channel`.

    Attributes:
        substitution: The next true word arrives as another, drawn uniformly.
        insertion: A uniformly drawn word arrives, and the true text waits.
        deletion: The next true word is left out, and the token after it arrives.

    The end token is never replaced or left out.
    """

    substitution: float
    insertion: float
    deletion: float


def posterior(oracle: Decoder, channel: Channel, words: int) -> Decoder:
    """The distribution of the next true token, given the words that have arrived.

    `oracle` is that of a task with `words` words, which must be at least 2. Its belief and its
    prediction are linear in the chances of the automaton's states. So every history can be summed,
    where `ssjax.noisy_channel` must keep a few.
    """

    def blend(*terms: tuple[Any, Any]) -> Any:
        weights, states = zip(*terms, strict=True)
        return jax.tree.map(
            lambda *parts: sum(w * part for w, part in zip(weights, parts, strict=True)), *states
        )

    def step(state: tuple[Array, Array], tokens: Array, position: Array) -> tuple[Any, Array]:
        belief, chances = state
        # To the oracle, a token that it does not know is a slip, which hides any word.
        slipped = oracle.step(belief, jnp.full_like(tokens, -1), position)
        any_word = chances.at[:, oracle.end].set(0).sum(1, keepdims=True)
        each_other = channel.substitution / (words - 1)
        # Where the token arrived as it is. `slipped` counts it too, so that share is taken off.
        belief, chances = blend(
            (1 - sum(channel) - each_other, state), (channel.deletion * any_word, slipped)
        )
        this_word = jnp.take_along_axis(chances, tokens[:, None], 1, mode="clip")
        joint = blend(
            (this_word, oracle.step(belief, tokens, position)),
            (each_other * any_word, slipped),
            (channel.insertion / words, state),
        )
        total = joint[1].sum(1, keepdims=True)
        # The start token moves the oracle nowhere, and gives its first prediction.
        state = jax.tree.map(lambda x, y: jnp.where(position > 0, x / total, y), joint, slipped)
        return state, state[1]

    nothing = jnp.zeros((batch_size(oracle), vocabulary_size(oracle)), oracle.state.dtype)
    return dataclasses.replace(oracle, state=(oracle.state, nothing), step=step)
