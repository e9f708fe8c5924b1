"""For methods that feed tokens which are known."""

from typing import Any

from jaxtyping import Array, Float, Int

from ssjax._src.core.decoder import Decoder
from ssjax._src.core.feeds import teacher_forcing
from ssjax._src.core.loss import ForcedPass
from ssjax._src.core.rollout import Rollout, rollout
from ssjax._src.core.soundness import nan_unless
from ssjax._src.data.batches import Batch
from ssjax._src.methods.seam import Decoders, Keys, Knobs

FORCED: dict[str, Any] = {"feed": teacher_forcing(), "epsilon": 1.0}


def present_reference(
    keys: Keys, decoders: Decoders, batch: Batch, knobs: Knobs
) -> tuple[Rollout, None]:
    """The `present` of a method that feeds the reference and is scored against it."""
    return rollout(keys, decoders.model, batch.reference, **FORCED), None


def forced_features(
    decoder: Decoder, tokens: Int[Array, "batch time"], *, capacity: int | None = None
) -> Float[Array, "batch time f"]:
    """What `readout` is given to predict each token, in one pass. Those of padding mean nothing.

    `tokens` are laid out as a reference is, and `capacity` is as in `sequence_loss`.
    """
    forced = ForcedPass.of([decoder], tokens, capacity)
    features = forced.packing.unpack(forced.features()[0]).swapaxes(0, 1)
    return nan_unless(forced.sound & ~forced.packing.overflows, features)
