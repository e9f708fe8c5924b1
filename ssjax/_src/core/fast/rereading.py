"""The path for soft feeds over a large vocabulary: it keeps features, and reads them out again.

Nothing of the vocabulary's size is saved for the backward pass. As in `deferral`, the scan treats
the readout and the embeddings as constants, and their gradients are taken after it, in chunks.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from ssjax._src.core import loops
from ssjax._src.core.choices import Turn, blender, pack_turns
from ssjax._src.core.decoder import Decoder, causal_pass, first_inputs, read_logits, shift_inputs
from ssjax._src.core.fast import chunks
from ssjax._src.core.fast.believing import next_inputs
from ssjax._src.core.fast.closures import with_frozen_closure
from ssjax._src.core.fast.deferral import defer, tap, taps_like
from ssjax._src.core.fast.packing import Packing
from ssjax._src.core.fast.products import times
from ssjax._src.core.feeds import Feed


def keeps_logits(positions: int, vocabulary: int) -> bool:
    """Whether a soft feed's logits are few enough to be saved, which is faster."""
    return vocabulary < chunks.LARGE_VOCABULARY and positions * vocabulary <= chunks.CHUNK


def blended_features(
    decoder: Decoder,
    feed: Feed,
    turns: Turn,
    temperature: ArrayLike,
    passes: int,
    packing: Packing,
    remat: bool,
) -> Float[Array, "slots f"]:
    """The features of the scan, or of the pass after `passes` parallel ones."""
    blend, packed = blender(decoder, feed, temperature, times), pack_turns(turns, packing)
    if not passes:
        return packing.pack(_by_scan(decoder, blend, turns, packing, remat))

    def features_on(chosen: Array) -> Array:
        return causal_pass(decoder, shift_inputs(decoder, chosen, packing), packing)

    def improve(chosen: Array, _: None) -> tuple[Array, None]:
        return next_inputs(decoder, blend, packed, features_on(chosen)), None

    return features_on(loops.scan(improve, decoder.embed(packed.reference), length=passes)[0])


def _by_scan(
    decoder: Decoder, blend: Callable, turns: Turn, packing: Packing, remat: bool
) -> Float[Array, "time batch f"]:
    def respond(turn: Turn, features: Array) -> Array:
        return blend(turn, read_logits(decoder, features))[1]

    def plainly(carry: Any) -> Any:
        state, features = decoder.step(carry[0], carry[1], jnp.int32(0))
        return state, respond(first_turn, features)

    first_turn = jax.tree.map(lambda x: x[0], turns)
    _, first = start = loops.settle(plainly, (decoder.state, first_inputs(decoder)))
    example = jax.eval_shape(decoder.step, *start, jnp.int32(0))[1]
    frozen = jax.checkpoint(with_frozen_closure(respond, first_turn, example), prevent_cse=False)
    step = jax.checkpoint(decoder.step, prevent_cse=False) if remat else decoder.step

    def advance(carry: Any, now: Any) -> tuple[Any, Array]:
        (state, inputs), (turn, position, zeros) = carry, now
        state, features = step(state, inputs, position)
        return (state, tap(loops.varying_like(frozen(turn, features), zeros), zeros)), features

    def run(taps: Array) -> tuple[Array, Array]:
        _, features = jax.lax.scan(advance, start, (turns, jnp.arange(len(taps)), taps))
        return features, features

    def inputs_from(features: Array) -> Array:
        packed = pack_turns(turns, packing), packing.pack(features)
        return loops.varying_like(packing.unpack(next_inputs(decoder, blend, *packed)), first)

    return defer(run, inputs_from, taps_like(len(turns.keep), first))
