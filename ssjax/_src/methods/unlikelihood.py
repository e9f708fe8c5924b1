"""Token-level unlikelihood (Welleck et al. 2019): lower the chance of tokens that came before."""

import jax.numpy as jnp
from jax.nn import logsumexp
from jaxtyping import Array

from ssjax._src.core.entropy import smoothed, token_losses
from ssjax._src.core.loss import Loss, teacher_forced_loss
from ssjax._src.data.batches import Batch
from ssjax._src.errors import refuse_if
from ssjax._src.methods.forced import present_reference
from ssjax._src.methods.seam import Decoders, Keys, Knobs, MethodContext

_FLOOR = 1e-5


class Unlikelihood:
    """`-ln q(y) - alpha·Σ ln(1 - q(c))`, over the distinct earlier tokens c of the target but y."""

    fields = ("train.label_smoothing",)
    traced = ("alpha",)
    follows_reference = True
    present = staticmethod(present_reference)

    def __init__(self, context: MethodContext, alpha: float = 1.0) -> None:
        refuse_if(alpha < 0, f"method.options.alpha must be at least 0, got {alpha}")
        self.alpha, self.smoothing = alpha, context.label_smoothing
        self.label = f"unlikelihood, \N{GREEK SMALL LETTER ALPHA} = {alpha:g}"

    def knobs(self, step: int) -> dict[str, float]:
        return {"alpha": self.alpha}

    def loss(self, keys: Keys, decoders: Decoders, batch: Batch, knobs: Knobs) -> Loss:
        model, reference = decoders.model, jnp.asarray(batch.reference)
        targets = jnp.where(reference == model.pad, model.end, reference)
        places = jnp.arange(targets.shape[1])
        order = jnp.argsort(targets, stable=True)
        ranked = jnp.take_along_axis(targets, order, 1)
        is_first = jnp.take_along_axis(jnp.diff(ranked, prepend=-1) > 0, jnp.argsort(order), 1)

        def score(
            logits: Array, labels: Array, rows: Array, positions: Array
        ) -> tuple[Array, dict[str, Array]]:
            losses, earlier = token_losses(logits, labels), targets[rows]
            counts = is_first[rows] & (places < positions[:, None]) & (earlier != labels[:, None])
            log_q = jnp.take_along_axis(logits, earlier, 1) - logsumexp(logits, 1, keepdims=True)
            penalty = -jnp.log(jnp.maximum(-jnp.expm1(log_q), _FLOOR))
            penalty = jnp.where(counts, penalty, 0).sum(1)
            total = smoothed(losses, logits, self.smoothing) + knobs["alpha"] * penalty
            return total, {"cross_entropy": losses, "unlikelihood": penalty}

        steps = jnp.indices(reference.shape)
        return teacher_forced_loss(score, model, reference, *steps, capacity=batch.capacity)
