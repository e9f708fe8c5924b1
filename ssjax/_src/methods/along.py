"""A pass along known tokens that skips padding, for a loss that is a function of the logits."""

from typing import Any

from ssjax._src.core.feeds import teacher_forcing
from ssjax._src.core.rollout import Rollout, rollout
from ssjax._src.data.batches import Batch
from ssjax._src.methods.seam import Decoders, Keys, Knobs

FORCED: dict[str, Any] = {"feed": teacher_forcing(), "epsilon": 1.0}


def present_reference(
    keys: Keys, decoders: Decoders, batch: Batch, knobs: Knobs
) -> tuple[Rollout, None]:
    """The `present` of a method that feeds the reference and is scored against it."""
    return rollout(keys, decoders.model, batch.reference, **FORCED), None
