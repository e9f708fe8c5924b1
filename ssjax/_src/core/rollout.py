"""The plain scan: every feed, one step after another. Faster routes are tested against it."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from ssjax._src.core import loops
from ssjax._src.core.arguments import admit
from ssjax._src.core.choices import Toss, chooser, pack_tosses, scored_positions, toss_coins
from ssjax._src.core.decoder import (
    Decoder,
    features_after,
    first_inputs,
    read_logits,
    shift_right,
)
from ssjax._src.core.fast.chunks import map_logits
from ssjax._src.core.feeds import Feed, require_discrete
from ssjax._src.core.packing import Packing
from ssjax._src.core.soundness import nan_unless

# From some tosses and their steps' features to anything worth keeping, and the next inputs.
Respond = Callable[[Any, Float[Array, "n f"]], tuple[Any, Float[Array, "n width"]]]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Rollout:
    """What a decoder was fed, and what it said.

    Attributes:
        logits: The model's output at each step.
        fed: Each step's input, the start token first. For a blend, its heaviest token.
        kept: The reference's weight in each choice; `kept[:, t]` made `fed[:, t + 1]`.
        mask: The steps that count towards the loss.
    """

    logits: Float[Array, "batch time vocab"]
    fed: Int[Array, "batch time"]
    kept: Float[Array, "batch time-1"]
    mask: Bool[Array, "batch time"]


def rollout(
    key: PRNGKeyArray,
    decoder: Decoder,
    reference: Int[Array, "batch time"],
    *,
    feed: Feed,
    epsilon: ArrayLike,
    temperature: ArrayLike = 1.0,
    passes: int = 0,
    open_ended: bool = False,
) -> Rollout:
    """Runs a decoder along a reference, choosing each input by the feed.

    An argument that makes no sense raises a `ValueError`. If it is traced, the logits are NaN.

    Args:
        key: One key, or one for each row.
        decoder: The model.
        reference: Target tokens, then the end token, then padding. No start token.
        feed: How inputs are chosen.
        epsilon: The probability or weight of the reference: a number, or one for each of the
            `time - 1` choices. It may be traced.
        temperature: The temperature of a soft pick. It may be traced.
        passes: 0 for the scan, or that many parallel passes (Duckworth et al. 2019). With the
            same key, k passes make the scan's first k choices.
        open_ended: End each row at the end token that is fed, not at the reference's.
    """
    if open_ended:
        require_discrete(feed, "an open-ended rollout")
    pad = decoder.pad
    decoder, _, reference, sound = admit(
        decoder, reference, feed=feed, epsilon=epsilon, temperature=temperature, passes=passes
    )
    tosses = toss_coins(key, decoder, reference, feed, epsilon, open_ended=open_ended)
    choose = chooser(decoder, feed, temperature)

    def in_step(toss: Toss, features: Array) -> tuple[Any, Array]:
        logits = read_logits(decoder, features)
        choice, inputs = choose(toss, logits)
        return (choice, logits), inputs

    def in_pass(toss: Toss, features: Array) -> tuple[Any, Array]:
        every = jnp.ones(len(features), bool)
        return map_logits(lambda x, toss: choose(toss, x), [decoder], [features], toss, real=every)

    if passes:
        packing = Packing.of(jnp.ones(tosses.keep.shape, bool))
        choice, inputs = parallel_passes(decoder, in_pass, tosses, passes, packing)
        logits = read_logits(decoder, features_after(decoder, inputs, packing))
        choice, logits = jax.tree.map(packing.unpack, (choice, logits))
    else:
        choice, logits = scan(decoder, in_step, tosses)
    fed = shift_right(decoder, choice.token).T
    return Rollout(
        logits=nan_unless(sound, logits.swapaxes(0, 1)),
        fed=jnp.where(fed == decoder.pad, pad, fed),
        kept=nan_unless(sound, choice.kept[:-1].T.astype(jnp.float32)),
        mask=scored_positions(decoder, tosses, choice.token, open_ended=open_ended).T,
    )


def scan(decoder: Decoder, respond: Respond, tosses: Any, *, remat: bool = False) -> Any:
    """What `respond` keeps at each step. That and `tosses` are pytrees of `[time, batch, ...]`."""

    def advance(carry: Any, now: tuple[Any, Array]) -> tuple[Any, Any]:
        (state, inputs), (toss, position) = carry, now
        state, features = decoder.step(state, inputs, position)
        kept, inputs = respond(toss, features)
        return (state, inputs), kept

    body = jax.checkpoint(advance, prevent_cse=False) if remat else advance
    positions = jnp.arange(len(jax.tree.leaves(tosses)[0]))
    return loops.scan(body, (decoder.state, first_inputs(decoder)), (tosses, positions))[1]


def parallel_passes(
    decoder: Decoder, respond: Respond, tosses: Toss, passes: int, packing: Packing
) -> tuple[Any, Float[Array, "slots width"]]:
    """The last response by slot. Each pass reads the inputs that the one before it chose.

    The first reads the reference, and all have the same coins and noise.
    """
    packed = pack_tosses(tosses, packing)

    def improve(chosen: Array, _: None) -> tuple[Array, Any]:
        return respond(packed, features_after(decoder, chosen, packing))[::-1]

    chosen, kept = loops.scan(improve, decoder.embed(packed.reference), length=passes)
    return jax.tree.map(lambda x: x[-1], kept), chosen
