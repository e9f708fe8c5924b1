"""MixCE (Zhang et al. 2023): likelihood, mixed with a stand-in for the reverse cross-entropy."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from ssjax._src.core.entropy import smoothed, token_losses
from ssjax._src.core.loss import Loss, teacher_forced_loss
from ssjax._src.data.batches import Batch
from ssjax._src.methods.forced import present_reference
from ssjax._src.methods.seam import Decoders, Keys, Knobs, MethodContext, require_share


class MixCE:
    """Each token's loss has the weight `eta + (1 - eta)·q(y)`, which passes no gradient."""

    fields = ("train.label_smoothing",)
    traced = ("eta",)
    follows_reference = True
    present = staticmethod(present_reference)

    def __init__(self, context: MethodContext, eta: float = 0.5) -> None:
        require_share("eta", eta)
        self.eta, self.smoothing = eta, context.label_smoothing
        self.label = f"MixCE, η = {eta:g}"

    def knobs(self, step: int) -> dict[str, float]:
        return {"eta": self.eta}

    def loss(self, keys: Keys, decoders: Decoders, batch: Batch, knobs: Knobs) -> Loss:
        def score(logits: Array, labels: Array) -> tuple[Array, dict[str, Array]]:
            losses = token_losses(logits, labels)
            weights = knobs["eta"] + (1 - knobs["eta"]) * jnp.exp(-jax.lax.stop_gradient(losses))
            return weights * smoothed(losses, logits, self.smoothing), {"cross_entropy": losses}

        return teacher_forced_loss(score, decoders.model, batch.reference, capacity=batch.capacity)
