"""Generalised distillation (Agarwal et al. 2024): a divergence from a teacher, on either's text."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from ssjax._src.core.decoder import Decoder
from ssjax._src.core.fast.closures import with_frozen_closure
from ssjax._src.core.fast.drawn_sequences import sum_in_parts, usual_tokens
from ssjax._src.core.loss import Loss, teacher_forced_loss
from ssjax._src.core.randomness import position_keys
from ssjax._src.core.rollout import Rollout, rollout
from ssjax._src.core.sampling import sample_rows
from ssjax._src.data.batches import Batch
from ssjax._src.data.corpus import Corpus
from ssjax._src.methods.forced import FORCED
from ssjax._src.methods.seam import Decoders, Keys, Knobs, require_share

Logits = Float[Array, "n vocab"]


class GKD:
    """`divergence` at each step of a row, which with probability `lmbda` is the student's sample.

    The options have the names and the defaults that TRL gives them.
    """

    needs = ("teacher",)
    traced = ("lmbda", "beta")

    def __init__(self, lmbda: float = 0.5, beta: float = 0.5) -> None:
        require_share("lmbda", lmbda)
        require_share("beta", beta)
        self.lmbda, self.beta = lmbda, beta
        self.label = f"generalised distillation, λ = {lmbda:g}, β = {beta:g}"

    def prepare(self, corpus: Corpus) -> None:
        self._lengths = corpus.split("train").rows.lengths

    def knobs(self, step: int) -> dict[str, float]:
        return {"lmbda": self.lmbda, "beta": self.beta}

    def loss(self, keys: Keys, decoders: Decoders, batch: Batch, knobs: Knobs) -> Loss:
        model = decoders.model
        sequences, sampled = _choose(keys, model, batch.reference, knobs["lmbda"])

        def of_step(logits: Logits, wanted: Logits, labels: Array) -> Array:
            return divergence(logits, wanted, knobs["beta"])

        def score(tokens: Array, *, capacity: int) -> tuple[Array, None]:
            assert decoders.teacher
            both = [model, decoders.teacher]
            return teacher_forced_loss(of_step, both, tokens, capacity=capacity).total, None

        usual = usual_tokens(self._lengths, len(keys))
        total, _ = sum_in_parts(score, sequences[None], pad=model.pad, usual=usual)
        real = sequences != model.pad
        choices = real[:, 1:].sum(1)
        kept = jnp.where(sampled, 0, choices).sum()
        return Loss(total=total, tokens=real.sum(), kept=kept, choices=choices.sum())

    def present(
        self, keys: Keys, decoders: Decoders, batch: Batch, knobs: Knobs
    ) -> tuple[Rollout, Decoder | None]:
        sequences, _ = _choose(keys, decoders.model, batch.reference, knobs["lmbda"])
        return rollout(keys, decoders.model, sequences, **FORCED), decoders.teacher


def _choose(
    keys: Keys, model: Decoder, reference: Int[Array, "batch time"], lmbda: Array
) -> tuple[Int[Array, "batch time"], Bool[Array, " batch"]]:
    """Each row's sequence, and whether it is a sample."""
    batch, length = reference.shape
    sampled = jax.vmap(jax.random.uniform)(position_keys(keys, "coin", batch, 1)[0]) < lmbda
    drawn = with_frozen_closure(lambda: sample_rows(keys, model, length, sampled))()
    return jnp.where(sampled[:, None], drawn, reference), sampled


@jax.custom_jvp
def divergence(logits: Logits, wanted: Logits, beta: Array) -> Float[Array, " n"]:
    """`β·KL(p‖m) + (1 - β)·KL(q‖m)`, where `m = βp + (1 - β)q` and `wanted` are the logits of p.

    That vanishes at either end, so β = 0 stands for `KL(p‖q)` and β = 1 for `KL(q‖p)`. Only
    `logits` get a gradient.
    """
    return _divergence_and_slope(logits, wanted, beta)[0]


# Written out, the gradient is one pass over the logits, and is finite where they are not.
@divergence.defjvp
def _divergence_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    value, slope = _divergence_and_slope(*primals)
    return value, (slope * tangents[0]).sum(-1)


def _divergence_and_slope(logits: Logits, wanted: Logits, beta: Array) -> tuple[Array, Logits]:
    log_q, log_p = jax.nn.log_softmax(logits), jax.nn.log_softmax(wanted)
    q, p = jnp.exp(log_q), jnp.exp(log_p)
    log_m = jnp.logaddexp(jnp.log(beta) + log_p, jnp.log1p(-beta) + log_q)
    of_p, of_q = (
        jnp.where(x == 0, 0, x * (log_x - log_m)) for x, log_x in ((p, log_p), (q, log_q))
    )
    from_p, from_q = of_p.sum(-1), of_q.sum(-1)
    weight_p, weight_q = jnp.where(beta == 0, 1, beta), jnp.where(beta == 1, 1, 1 - beta)
    slope = jnp.where(beta == 0, q - p, weight_q * (of_q - q * from_q[:, None]))
    return weight_p * from_p + weight_q * from_q, slope
