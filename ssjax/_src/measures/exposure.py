"""Held-out likelihood, and the exposure gap: the extra loss after the model's own history."""

from typing import Any

import jax
import numpy as np

from ssjax._src.core.decoder import Decoder
from ssjax._src.core.feeds import coin_flip
from ssjax._src.core.rollout import rollout
from ssjax._src.measures import programs
from ssjax._src.measures.runner import ModelOrOracle, Runner


def reference_losses(runner: Runner, model: ModelOrOracle) -> np.ndarray:
    """The teacher-forced loss of each token of each caption, whatever the training method."""
    split = runner.split
    return runner.along(programs.losses, [model], split.items, split.tokens).astype(np.float64)


def exposure_gap(runner: Runner, model: ModelOrOracle, clean: np.ndarray) -> dict[str, Any]:
    """Nats a token, in total and by position. `clean` is the result of `reference_losses`."""
    split = runner.split
    count = (split.tokens != split.specials.pad).sum(0)
    used = count > 0
    totals = {"reference": clean.sum(0)}
    for name, pick in (("greedy", "argmax"), ("sampled", "sample")):
        losses = runner.along(_own_history, [model], split.items, split.tokens, pick=pick)
        totals[name] = losses.sum(0, dtype=np.float64)
    by_position = {name: total[used] / count[used] for name, total in totals.items()}
    return {
        "exposure_gap": (totals["greedy"] - totals["reference"]).sum() / count.sum(),
        "exposure_gap_sampled": (totals["sampled"] - totals["reference"]).sum() / count.sum(),
        "loss_by_position": by_position | {"count": count[used]},
    }


def _own_history(keys: programs.Keys, model: Decoder, tokens: jax.Array, *, pick: str) -> jax.Array:
    logits = rollout(keys, model, tokens, feed=coin_flip(pick), epsilon=0.0).logits
    return -programs.at_tokens(jax.nn.log_softmax(logits), tokens, model.pad)
