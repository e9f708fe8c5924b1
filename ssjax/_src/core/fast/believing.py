"""The fast path for the belief: settle every input with no gradient, before the gradient pass.

No gradient passes through q, but the embeddings that a belief blends get theirs. Its weights are
not kept for that. They are read out again in the backward pass, and only if the embeddings train.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from ssjax._src.core import loops
from ssjax._src.core.choices import Turn, blender, pack_turns
from ssjax._src.core.decoder import Decoder, causal_pass, first_inputs, shift_inputs, step_real_rows
from ssjax._src.core.fast.choose_first import where_asked
from ssjax._src.core.fast.chunks import map_logits
from ssjax._src.core.fast.closures import with_frozen_closure
from ssjax._src.core.fast.packing import Packing
from ssjax._src.core.fast.products import times
from ssjax._src.core.feeds import Feed


def believing_features(
    decoder: Decoder, feed: Feed, turns: Turn, passes: int, packing: Packing
) -> Float[Array, "slots f"]:
    """The features on the inputs that the scan, or `passes` parallel passes, would choose."""
    blend = blender(decoder, feed, 1.0, times)
    packed = pack_turns(turns, packing)

    def believe(turn: Turn, features: Array) -> Array:
        plain = decoder.embed(turn.reference)
        return where_asked(lambda *now: blend(*now)[1], decoder, turn, features, otherwise=plain)

    def settle() -> tuple[Array, Array, Any]:
        if passes:
            return *_by_passes(decoder, believe, packed, passes, packing), None
        features, chosen, states = _by_scan(decoder, believe, turns, packing.mask)
        return packing.pack(features), packing.pack(chosen), states

    features, chosen, states = with_frozen_closure(settle)()
    chosen = _with_gradient_of(next_inputs(decoder, blend, packed, features), value=chosen)
    return causal_pass(decoder, shift_inputs(decoder, chosen, packing), packing, states)


def next_inputs(
    decoder: Decoder, blend: Callable, turn: Turn, features: Float[Array, "n f"]
) -> Float[Array, "n width"]:
    """Each turn's input to the next step, with a gradient for which no logits are kept."""
    asked = turn.keep != 1

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def blended(features: Array) -> Array:
        return map_logits(
            lambda logits, turn: blend(turn, logits)[1], [decoder], [features], turn, real=asked
        )

    return jnp.where(asked[:, None], blended(features), decoder.embed(turn.reference))


def _by_scan(
    decoder: Decoder, believe: Callable, turns: Turn, reach: Bool[Array, "time batch"]
) -> tuple[Array, Array, Any]:
    """Each step's features, the input that it chose, and the state after it."""

    def advance(carry: Any, now: tuple[Turn, Array, Array]) -> tuple[Any, Any]:
        (state, inputs), (turn, position, real) = carry, now
        state, features = step_real_rows(decoder, state, inputs, position, real)
        inputs = believe(turn, features)
        return (state, inputs), (features, inputs, state)

    start = (decoder.state, first_inputs(decoder))
    return loops.scan(advance, start, (turns, jnp.arange(len(reach)), reach))[1]


def _by_passes(
    decoder: Decoder, believe: Callable, turns: Turn, passes: int, packing: Packing
) -> tuple[Array, Array]:
    """The last pass's features, and the inputs that it chose."""

    def improve(_: Any, last: tuple[Any, Array]) -> tuple[Array, Array]:
        features = causal_pass(decoder, shift_inputs(decoder, last[1], packing), packing)
        return features, believe(turns, features)

    plain = decoder.embed(turns.reference)
    features = loops.zeros_like(jax.eval_shape(improve, 0, (None, plain))[0])
    return loops.repeat(passes, improve, (features, plain))


def _with_gradient_of(again: Array, *, value: Array) -> Array:
    """`value`, which `again` equals. Nothing reads `again`, so the compiler drops it."""
    return _first(loops.varying_like(value, again), loops.varying_like(again, value))


@jax.custom_jvp
def _first(value: Array, again: Array) -> Array:
    return value


_first.defjvp(lambda primals, tangents: (primals[0], tangents[1]))
