"""Optimal completion (Sabour, Chan and Norouzi 2018), as a decoder to use as a target."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from ssjax._src.core.arguments import read_reference
from ssjax._src.core.decoder import END, PAD, START, Decoder, Specials
from ssjax._src.core.soundness import nan_unless, require_count


def optimal_completion(
    reference: Int[Array, "batch time"],
    *,
    vocabulary_size: int,
    pad: int = PAD,
    start: int = START,
    end: int = END,
) -> Decoder:
    """Uniform over the next tokens that keep the edit distance to the reference lowest.

    The state is one row of the edit-distance table: `D[j]`, from the prefix to `reference[:j]`.
    The optimal tokens are `reference[j]` wherever `D[j]` is least. The special ids must be those
    of the decoder that it labels.
    """
    require_count("vocabulary_size", vocabulary_size, 1)
    real, sound = read_reference(reference, Specials(pad, start, end), vocabulary_size)
    batch, length = reference.shape
    columns = jnp.arange(length)

    def step(distances: Array, token: Array, position: Array) -> tuple[Array, Array]:
        substituted = distances[:, :-1] + (reference[:, :-1] != token[:, None])
        extended = (distances + 1).at[:, 1:].min(substituted)
        extended = jax.lax.cummin(extended - columns, axis=1) + columns
        distances = jnp.where(position == 0, distances, extended)
        reachable = jnp.where(real, distances, jnp.inf)
        least = real & (reachable == reachable.min(axis=1, keepdims=True))
        return distances, jnp.where(least, reference, vocabulary_size)

    def readout(optimal: Array) -> Array:
        logits = jnp.full((len(optimal), vocabulary_size), -jnp.inf)
        logits = logits.at[jnp.arange(len(optimal))[:, None], optimal].set(0, mode="drop")
        return nan_unless(sound, logits)

    return Decoder(
        state=jnp.broadcast_to(columns, (batch, length)),
        embed=lambda tokens: tokens,
        step=step,
        readout=readout,
        pad=pad,
        start=start,
        end=end,
    )
