"""The plain scan: every feed, one step after another. Faster routes are tested against it."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from ssjax._src.core import loops
from ssjax._src.core.arguments import admit
from ssjax._src.core.choices import (
    Choice,
    Turn,
    blender,
    choose_token,
    plan_turns,
    scored_positions,
)
from ssjax._src.core.decoder import Decoder, causal_pass, first_inputs, read_logits, shift_right
from ssjax._src.core.fast.chunks import map_logits
from ssjax._src.core.fast.packing import Packing
from ssjax._src.core.feeds import Feed, is_discrete, require_discrete
from ssjax._src.core.soundness import nan_unless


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


def _chooser(decoder: Decoder, feed: Feed, temperature: ArrayLike) -> Callable:
    """From a turn and its logits to the choice and the next input."""
    if not is_discrete(feed):
        return blender(decoder, feed, temperature)

    def choose(turn: Turn, logits: Array) -> tuple[Choice, Array]:
        choice = choose_token(decoder, feed, turn, logits, temperature)
        return choice, decoder.embed(choice.token)

    return choose


def scan(
    decoder: Decoder, feed: Feed, turns: Turn, temperature: ArrayLike, *, remat: bool = False
) -> tuple[Float[Array, "time batch vocab"], Choice]:
    choose = _chooser(decoder, feed, temperature)

    def advance(carry: Any, now: tuple[Turn, Array]) -> tuple[Any, tuple[Array, Choice]]:
        (state, inputs), (turn, position) = carry, now
        state, features = decoder.step(state, inputs, position)
        logits = read_logits(decoder, features)
        choice, inputs = choose(turn, logits)
        return (state, inputs), (logits, choice)

    body = jax.checkpoint(advance, prevent_cse=False) if remat else advance
    start = (decoder.state, first_inputs(decoder))
    return loops.scan(body, start, (turns, jnp.arange(len(turns.keep))))[1]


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
    turns = plan_turns(key, decoder, reference, feed, epsilon, open_ended=open_ended)
    if passes:
        logits, choice = parallel_passes(decoder, feed, turns, temperature, passes)
    else:
        logits, choice = scan(decoder, feed, turns, temperature)
    fed = shift_right(decoder, choice.token).T
    return Rollout(
        logits=nan_unless(sound, logits.swapaxes(0, 1)),
        fed=jnp.where(fed == decoder.pad, pad, fed),
        kept=nan_unless(sound, choice.kept[:-1].T.astype(jnp.float32)),
        mask=scored_positions(decoder, turns, choice.token, open_ended=open_ended).T,
    )


def parallel_passes(
    decoder: Decoder, feed: Feed, turns: Turn, temperature: ArrayLike, passes: int
) -> tuple[Float[Array, "time batch vocab"], Choice]:
    """Chooses `passes` times with the same coins and noise, then scores the last inputs."""
    packing = Packing.of(jnp.ones(turns.keep.shape, bool))
    flat_turns = jax.tree.map(packing.pack, turns)
    first, choose = first_inputs(decoder), _chooser(decoder, feed, temperature)

    def improve(carry: tuple[Array, Choice], _: None) -> tuple[tuple[Array, Choice], None]:
        choice, inputs = map_logits(
            lambda logits, turn: choose(turn, logits),
            [decoder],
            [causal_pass(decoder, carry[0], packing)],
            flat_turns,
            real=packing.pack(packing.mask),
        )
        return (jnp.concatenate([first, inputs[: -len(first)]]), choice), None

    inputs = decoder.embed(packing.pack(shift_right(decoder, turns.reference)))
    start = (inputs, Choice(flat_turns.reference, flat_turns.keep))
    (inputs, choice), _ = loops.scan(improve, start, length=passes)
    logits = read_logits(decoder, causal_pass(decoder, inputs, packing))
    return jax.tree.map(packing.unpack, (logits, choice))
