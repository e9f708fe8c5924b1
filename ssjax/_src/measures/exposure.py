"""The exposure gap: the extra loss on the reference after the model's own history."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ssjax._src.core import loops
from ssjax._src.core.arguments import admit
from ssjax._src.core.choices import Toss, choose_token, toss_coins
from ssjax._src.core.decoder import Decoder, first_inputs
from ssjax._src.core.fast.selective import step_and_read
from ssjax._src.core.feeds import coin_flip
from ssjax._src.core.soundness import nan_unless
from ssjax._src.inference import programs
from ssjax._src.measures import likelihood, table
from ssjax._src.measures.subject import Subject


def _own_history(keys: programs.Keys, model: Decoder, tokens: jax.Array, *, pick: str) -> jax.Array:
    """The losses of a rollout at ε = 0. It keeps no logits, and stops with the longest row."""
    feed = coin_flip(pick)
    model, _, tokens, sound = admit(model, tokens, feed=feed, epsilon=0, temperature=1, passes=0)
    turns = toss_coins(keys, model, tokens, feed, 0.0, open_ended=False)
    real = turns.reference != model.pad

    def read(logits: jax.Array, turn: Toss) -> tuple[jax.Array, jax.Array]:
        loss = -programs.at_tokens(jax.nn.log_softmax(logits), turn.reference, model.pad)
        return choose_token(model, feed, turn, logits, 1.0).token, loss

    def advance(position: jax.Array, carry: Any) -> Any:
        state, inputs, losses = carry
        turn = jax.tree.map(lambda x: x[position], turns)
        state, (token, loss) = step_and_read(
            read, model, state, inputs, position, turn, real=real[position]
        )
        return state, model.embed(token), losses.at[position].set(loss)

    start = (model.state, first_inputs(model), jnp.zeros(real.shape))
    return nan_unless(sound, loops.repeat(real.any(1).sum(), advance, start)[-1].T)


def _losses(subject: Subject) -> dict[str, np.ndarray]:
    """Each token's loss, after each kind of history."""
    losses = {"reference": subject.once(likelihood.reference_losses)}
    for name, pick in (("greedy", "argmax"), ("sampled", "sample")):
        losses[name] = likelihood.along_references(subject, _own_history, pick=pick)
    return losses


def _gap(history: str, subject: Subject) -> float:
    subject.once(likelihood.require_text)
    losses = subject.once(_losses)
    return (losses[history] - losses["reference"]).mean()


def _by_position(subject: Subject) -> dict[str, np.ndarray]:
    count = np.bincount(places := likelihood.reference_rows(subject).places())
    means = {name: np.bincount(places, x) / count for name, x in subject.once(_losses).items()}
    return means | {"count": count}


MEASURES = (
    table.measure(
        "exposure_gap",
        functools.partial(_gap, "greedy"),
        details={"loss_by_position": _by_position},
    ),
    table.measure("exposure_gap_sampled", functools.partial(_gap, "sampled")),
)
