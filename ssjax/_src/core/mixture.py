"""DAgger's roll-in policy (Ross, Gordon and Bagnell 2011), as a decoder to sample from."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from ssjax._src.core.decoder import Decoder, Specials, read_logits
from ssjax._src.core.guards import nan_unless, require_probability


def mixture(expert: Decoder, learner: Decoder, beta: ArrayLike) -> Decoder:
    """Each move is the expert's with probability `beta`, and otherwise the learner's."""
    specials = Specials.of(learner)
    sound = specials.require_in(expert, "the expert") & require_probability("beta", beta)

    def step(states: Any, tokens: Array, position: Array) -> tuple[Any, Array]:
        new_states, chances = [], []
        for decoder, state in zip((expert, learner), states, strict=True):
            state, features = decoder.step(state, decoder.embed(tokens), position)
            new_states.append(state)
            chances.append(jax.nn.softmax(read_logits(decoder, features)))
        return tuple(new_states), nan_unless(sound, beta * chances[0] + (1 - beta) * chances[1])

    return Decoder(
        state=(expert.state, learner.state),
        embed=lambda tokens: tokens,
        step=step,
        readout=jnp.log,
        **specials._asdict(),
    )
