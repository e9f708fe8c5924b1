"""Choose, then score: every input is settled with no gradient, before one gradient pass.

No gradient passes through a hard pick or through the weights of a belief, so a teacher-forced pass
over the chosen inputs has the plain scan's loss and gradient. Choosing needs logits only where the
coin asks for the model.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ssjax._src.core import loops
from ssjax._src.core.choices import Choice, Toss, pack_tosses
from ssjax._src.core.decoder import Decoder, by_row, features_after, first_inputs, step_real_rows
from ssjax._src.core.fast.chunks import map_logits
from ssjax._src.core.fast.closures import tap, with_frozen_closure
from ssjax._src.core.fast.selective import read_rows
from ssjax._src.core.packing import Packing
from ssjax._src.core.rollout import parallel_passes


class Chosen(NamedTuple):
    """Each step's choice, the input that it gives, and the features that it was made from.

    All are `[time, batch, ...]`. After a scan, there are the decoder's states too.
    """

    choice: Choice
    inputs: Array
    features: Array
    states: Any = None


def choose_first(
    decoder: Decoder, choose: Callable, tosses: Toss, passes: int, reach: Packing, open_ended: bool
) -> Chosen:
    """What the scan, or that many parallel passes, would choose at the positions in `reach`."""

    def respond(toss: Toss, features: Array) -> tuple[Chosen, Array]:
        asked, kept = toss.keep != 1, Choice(toss.reference, toss.keep)
        offered = read_rows(lambda x, toss: choose(toss, x), decoder, features, toss, real=asked)
        choice, inputs = jax.tree.map(
            functools.partial(by_row, asked), offered, (kept, decoder.embed(toss.reference))
        )
        return Chosen(choice, inputs, features), inputs

    def advance(carry: Any, now: tuple[Toss, Array, Array]) -> tuple[Any, Chosen]:
        (state, inputs, ended), (toss, position, real) = carry, now
        state, features = step_real_rows(decoder, state, inputs, position, real)
        # A row that has ended asks for nothing.
        chosen, inputs = respond(toss._replace(keep=jnp.where(ended, True, toss.keep)), features)
        if open_ended and not decoder.rules.inner_ends:
            ended |= chosen.choice.token == decoder.end
        return (state, inputs, ended), chosen._replace(states=state)

    def run() -> Chosen:
        if passes:
            chosen, _ = parallel_passes(decoder, respond, tosses, passes, reach)
            return jax.tree.map(reach.unpack, chosen)
        time, batch = reach.mask.shape
        start = (decoder.state, first_inputs(decoder), jnp.zeros(batch, bool))
        return loops.scan(advance, start, (tosses, jnp.arange(time), reach.mask))[1]

    return with_frozen_closure(run)()


def believing_features(
    decoder: Decoder, choose: Callable, tosses: Toss, passes: int, packing: Packing
) -> Float[Array, "slots f"]:
    """The features under a belief. The embeddings that it blends get their gradient.

    Its weights are not kept for that. They are read out again in the backward pass, and only if the
    embeddings train.
    """
    chosen = choose_first(decoder, choose, tosses, passes, packing, open_ended=False)
    again = next_inputs(
        decoder, choose, pack_tosses(tosses, packing), packing.pack(chosen.features)
    )
    return features_after(decoder, tap(packing.pack(chosen.inputs), again), packing, chosen.states)


def next_inputs(
    decoder: Decoder, choose: Callable, toss: Toss, features: Float[Array, "n f"]
) -> Float[Array, "n width"]:
    """The input that each toss gives, with a gradient for which no logits are kept."""
    asked = toss.keep != 1

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def blended(features: Array) -> Array:
        return map_logits(
            lambda logits, toss: choose(toss, logits)[1], [decoder], [features], toss, real=asked
        )

    return by_row(asked, blended(features), decoder.embed(toss.reference))
