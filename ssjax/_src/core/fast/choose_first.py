"""The fast path for hard picks: settle every input with no gradient, before the gradient pass.

No gradient passes through a hard pick, so a teacher-forced pass over the chosen inputs has the
plain scan's loss and gradient. Choosing needs logits only where the coin asks for the model.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from ssjax._src.core import loops
from ssjax._src.core.choices import Choice, Turn, choose_token, pack_turns
from ssjax._src.core.decoder import (
    Decoder,
    causal_pass,
    first_inputs,
    read_logits,
    shift_right,
    step_real_rows,
)
from ssjax._src.core.fast.closures import with_frozen_closure
from ssjax._src.core.fast.packing import Packing
from ssjax._src.core.fast.selective import read_rows
from ssjax._src.core.feeds import Feed

# Below this vocabulary, finding the rows that need a readout costs more than it saves.
SELECTIVE_VOCABULARY = 1024


def choose_by_scan(
    decoder: Decoder,
    feed: Feed,
    turns: Turn,
    temperature: ArrayLike,
    reach: Bool[Array, "time batch"],
    open_ended: bool,
) -> tuple[Choice, Any]:
    """The scan's choices, and the decoder's state after each step, at the positions in `reach`."""

    def advance(carry: Any, now: tuple[Turn, Array, Array]) -> tuple[Any, tuple[Choice, Any]]:
        (state, inputs, ended), (turn, position, real) = carry, now
        state, features = step_real_rows(decoder, state, inputs, position, real)
        turn = dataclasses.replace(turn, keep=turn.keep | ended)  # An ended row asks for nothing.
        choice = _choose(decoder, feed, turn, features, temperature)
        ended |= (open_ended and not decoder.rules.inner_ends) & (choice.token == decoder.end)
        return (state, decoder.embed(choice.token), ended), (choice, state)

    def run() -> tuple[Choice, Any]:
        start = (decoder.state, first_inputs(decoder), jnp.zeros(reach.shape[1], bool))
        return loops.scan(advance, start, (turns, jnp.arange(len(reach)), reach))[1]

    return with_frozen_closure(run)()


def choose_by_passes(
    decoder: Decoder, feed: Feed, turns: Turn, temperature: ArrayLike, passes: int, packing: Packing
) -> Choice:
    """The choices after `passes` parallel passes over the packed positions."""
    packed = pack_turns(turns, packing)

    def improve(_: int, choice: Choice) -> Choice:
        inputs = decoder.embed(packing.pack(shift_right(decoder, choice.token)))
        features = causal_pass(decoder, inputs, packing)
        return jax.tree.map(packing.unpack, _choose(decoder, feed, packed, features, temperature))

    start = Choice(turns.reference, turns.keep)
    return with_frozen_closure(lambda: loops.repeat(passes, improve, start))()


def _choose(
    decoder: Decoder, feed: Feed, turn: Turn, features: Float[Array, "n f"], temperature: ArrayLike
) -> Choice:
    return where_asked(
        lambda turn, logits: choose_token(decoder, feed, turn, logits, temperature),
        decoder,
        turn,
        features,
        otherwise=Choice(turn.reference, turn.keep),
    )


def where_asked(
    choose: Callable[[Turn, Array], Any],
    decoder: Decoder,
    turn: Turn,
    features: Float[Array, "n f"],
    *,
    otherwise: Any,
) -> Any:
    """`choose(turn, logits)`, which gives `otherwise` where the reference is kept whole."""
    if jax.eval_shape(decoder.readout, features).shape[-1] < SELECTIVE_VOCABULARY:
        return choose(turn, read_logits(decoder, features))
    asked = turn.keep != 1
    chosen = read_rows(lambda x, turn: choose(turn, x), decoder, features, turn, real=asked)
    return jax.tree.map(lambda new, old: jnp.where(asked, new.T, old.T).T, chosen, otherwise)
