"""The exposure gap: the extra loss on the reference after the model's own history."""

import functools

import jax
import numpy as np

from ssjax._src.core.decoder import Decoder
from ssjax._src.core.feeds import coin_flip
from ssjax._src.core.rollout import rollout
from ssjax._src.measures import programs
from ssjax._src.measures.likelihood import reference_losses
from ssjax._src.measures.seam import Measure, Subject


def _own_history(keys: programs.Keys, model: Decoder, tokens: jax.Array, *, pick: str) -> jax.Array:
    logits = rollout(keys, model, tokens, feed=coin_flip(pick), epsilon=0.0).logits
    return -programs.at_tokens(jax.nn.log_softmax(logits), tokens, model.pad)


def _totals(subject: Subject) -> dict[str, np.ndarray]:
    """The summed loss at each position, after each kind of history."""
    runner, split = subject.runner, subject.runner.split
    totals = {"reference": subject.once(reference_losses).sum(0)}
    for name, pick in (("greedy", "argmax"), ("sampled", "sample")):
        losses = runner.along(_own_history, [subject.model], split.items, split.tokens, pick=pick)
        totals[name] = losses.sum(0, dtype=np.float64)
    return totals


def _gap(history: str, subject: Subject) -> float:
    totals = subject.once(_totals)
    return (totals[history] - totals["reference"]).sum() / subject.runner.split.lengths.sum()


def _by_position(subject: Subject) -> dict[str, np.ndarray]:
    split = subject.runner.split
    count = (split.tokens != split.specials.pad).sum(0)
    used = count > 0
    means = {name: total[used] / count[used] for name, total in subject.once(_totals).items()}
    return means | {"count": count[used]}


GAP = Measure(
    "exposure_gap",
    "exposure gap",
    None,
    functools.partial(_gap, "greedy"),
    note="loss on the model's own history minus loss on the reference's, in nats a "
    "token. It does not rank methods: a model that ignores its prefix has none.",
    details={"loss_by_position": _by_position},
)
SAMPLED_GAP = Measure(
    "exposure_gap_sampled", "exposure gap, sampled", None, functools.partial(_gap, "sampled")
)
