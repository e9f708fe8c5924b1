"""A model's features, for a method with heads of its own."""

from jaxtyping import Array, Float, Int

from ssjax._src.core.decoder import Decoder
from ssjax._src.core.soundness import nan_unless
from ssjax._src.methods.along import Along


def forced_features(
    decoder: Decoder, tokens: Int[Array, "batch time"], *, capacity: int | None = None
) -> Float[Array, "batch time f"]:
    """What `readout` is given to predict each token, in one pass. Those of padding mean nothing.

    `tokens` are laid out as a reference is, and `capacity` is as in `sequence_loss`.
    """
    along = Along.of(decoder, tokens, capacity)
    return nan_unless(along.sound, along.packing.unpack(along.features()[0])).swapaxes(0, 1)
