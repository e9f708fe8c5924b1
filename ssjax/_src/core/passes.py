"""Parallel passes: run all positions at once, apply the feed everywhere, shift right, repeat."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from ssjax._src.core import loops
from ssjax._src.core.choices import Choice, Turn, choose_blend, choose_token
from ssjax._src.core.decoder import Decoder, causal_pass, first_inputs, read_logits, shift_right
from ssjax._src.core.fast.packing import Packing
from ssjax._src.core.feeds import Feed, is_discrete


def parallel_passes(
    decoder: Decoder, feed: Feed, turns: Turn, temperature: ArrayLike, passes: int
) -> tuple[Float[Array, "time batch vocab"], Choice]:
    """Chooses `passes` times with the same coins and noise, then scores the last inputs."""
    packing = Packing.of(jnp.ones(turns.keep.shape, bool))
    flat_turns = jax.tree.map(packing.pack, turns)
    first = first_inputs(decoder)

    def logits_on(inputs: Array) -> Array:
        return read_logits(decoder, causal_pass(decoder, inputs, packing))

    def improve(carry: tuple[Array, Choice], _: None) -> tuple[tuple[Array, Choice], None]:
        logits = logits_on(carry[0])
        if is_discrete(feed):
            choice = choose_token(decoder, feed, flat_turns, logits, temperature)
            inputs = decoder.embed(choice.token)
        else:
            choice, inputs = choose_blend(decoder, feed, flat_turns, logits, temperature)
        return (jnp.concatenate([first, inputs[: -len(first)]]), choice), None

    inputs = decoder.embed(packing.pack(shift_right(decoder, turns.reference)))
    start = (inputs, Choice(flat_turns.reference, flat_turns.keep))
    (inputs, choice), _ = loops.scan(improve, start, length=passes)
    return jax.tree.map(packing.unpack, (logits_on(inputs), choice))
