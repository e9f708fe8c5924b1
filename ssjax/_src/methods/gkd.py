"""Generalised distillation (Agarwal et al. 2024): a divergence from a teacher, on either's text.

In self-distillation, the teacher is the run's own start, which is shown the answer.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from ssjax._src.core.decoder import Decoder
from ssjax._src.core.fast.closures import with_frozen_closure
from ssjax._src.core.fast.drawn_sequences import sum_over_draws
from ssjax._src.core.loss import Loss, teacher_forced_loss
from ssjax._src.core.randomness import position_keys
from ssjax._src.core.rollout import Rollout, rollout
from ssjax._src.core.sampling import sample_rows
from ssjax._src.data.batches import Batch
from ssjax._src.data.corpus import Corpus
from ssjax._src.errors import refuse_if
from ssjax._src.methods import collapse
from ssjax._src.methods.divergences import Logits, at_sample, divergence, on_top_k
from ssjax._src.methods.forced import FORCED
from ssjax._src.methods.seam import Decoders, Keys, Knobs, require_choice, require_share

_OWN_PROMPT = "its teacher reads a prompt of its own"


class GKD:
    """A divergence at each step of a row, which with probability `lmbda` is the student's sample.

    `lmbda` and `beta` have the names and the defaults that TRL gives them.
    """

    traced = ("lmbda", "beta")
    _NAME = "generalised distillation"

    def __init__(
        self,
        lmbda: float = 0.5,
        beta: float = 0.5,
        teacher: str = "checkpoint",
        teacher_prompt: str = "",
        teacher_update_rate: float = 0.0,
        estimator: str = "full",
        top_k: int = 100,
        add_tail: bool = True,
    ) -> None:
        require_share("lmbda", lmbda)
        require_share("beta", beta)
        require_share("teacher_update_rate", teacher_update_rate)
        require_choice("teacher", teacher, ("checkpoint", "start"))
        require_choice("estimator", estimator, ("full", "top_k", "sampled"))
        refuse_if(
            top_k < 2 - add_tail,
            f"method.options.top_k must be at least {2 - add_tail}, got {top_k}",
        )
        refuse_if(
            estimator == "sampled" and (lmbda, beta) != (1, 1),
            "method.options.estimator=sampled estimates KL(q‖p) from the student's own tokens; "
            "set method.options.lmbda=1 and method.options.beta=1",
        )
        refuse_if(
            teacher == "start" and not teacher_prompt,
            "a model learns nothing from itself on the same prompt; give the teacher more in "
            "method.options.teacher_prompt, such as the {target}",
        )
        refuse_if(
            teacher_update_rate and teacher != "start",
            "method.options.teacher_update_rate moves a copy of the student; set "
            "method.options.teacher=start",
        )
        self.lmbda, self.beta, self.estimator = lmbda, beta, estimator
        self.top_k, self.add_tail = top_k, add_tail
        self.needs = ("start" if teacher == "start" else "teacher",)
        self.teacher_prompt, self.start_rate = teacher_prompt, teacher_update_rate
        self.needs_targets = lmbda < 1 or "{target}" in teacher_prompt
        self.why_no_audit = _OWN_PROMPT * bool(teacher_prompt)
        self.label = f"{self._NAME}, λ = {lmbda:g}, β = {beta:g}"
        self.label += {"full": "", "top_k": f", top {top_k}", "sampled": ", sampled"}[estimator]
        self.label += f", teacher's rate {teacher_update_rate:g}" * bool(teacher_update_rate)

    def prepare(self, corpus: Corpus) -> None:
        self._lengths = corpus.likely_lengths
        if "chat" in corpus.reading:  # It has its own chat template.
            self.why_no_audit = _OWN_PROMPT
        elif not corpus.has_targets:
            self.why_no_audit = "its data has no targets"

    def knobs(self, step: int) -> dict[str, float]:
        return {"lmbda": self.lmbda, "beta": self.beta}

    def loss(self, keys: Keys, decoders: Decoders, batch: Batch, knobs: Knobs) -> Loss:
        sequences, sampled = _choose(keys, decoders.model, batch.reference, knobs["lmbda"])
        return self.along(decoders, sequences, sampled, knobs["beta"])

    def along(self, decoders: Decoders, sequences: Array, sampled: Array, beta: Array) -> Loss:
        """The loss on rows that have been chosen."""
        model, teacher = decoders.model, decoders.teacher or decoders.start
        assert teacher

        def of_step(logits: Logits, wanted: Logits, labels: Array) -> tuple[Array, Any]:
            whole = divergence(logits, wanted, beta)
            extras = {
                "entropy": collapse.entropy(logits),
                "teacher_overlap": collapse.overlap(logits, wanted),
            }
            if self.estimator == "full":
                return whole, extras
            extras["divergence"] = whole
            if self.estimator == "sampled":
                return at_sample(logits, wanted, labels), extras
            top = on_top_k(logits, wanted, self.top_k, tail=self.add_tail)
            return divergence(*top, beta), extras

        def score(both: list[Decoder], tokens: Array, *, capacity: int) -> tuple[Array, Any]:
            found = teacher_forced_loss(of_step, both, tokens, capacity=capacity)
            return found.total, found.extras

        total, extras = sum_over_draws(
            score, [model, teacher], sequences[None], lengths=self._lengths
        )
        extras |= collapse.of_samples(jnp.where(sampled[:, None], sequences, model.pad), model)
        real = sequences != model.pad
        choices = real[:, 1:].sum(1)
        kept = jnp.where(sampled, 0, choices).sum()
        return Loss(total=total, tokens=real.sum(), kept=kept, choices=choices.sum(), extras=extras)

    def present(
        self, keys: Keys, decoders: Decoders, batch: Batch, knobs: Knobs
    ) -> tuple[Rollout, Decoder | None]:
        sequences, _ = _choose(keys, decoders.model, batch.reference, knobs["lmbda"])
        return rollout(keys, decoders.model, sequences, **FORCED), decoders.teacher


class SelfDistillation(GKD):
    """The same, with other defaults (Shenfeld et al. 2026)."""

    _NAME = "self-distillation"

    def __init__(
        self,
        lmbda: float = 1.0,
        beta: float = 1.0,
        teacher_prompt: str = "Here is a correct answer to what follows:\n{target}\n\n{prompt}",
        teacher_update_rate: float = 0.0,
        estimator: str = "full",
        top_k: int = 100,
        add_tail: bool = True,
    ) -> None:
        taught = "start", teacher_prompt, teacher_update_rate
        super().__init__(lmbda, beta, *taught, estimator, top_k, add_tail)


def _choose(
    keys: Keys, model: Decoder, reference: Int[Array, "batch time"], lmbda: Array
) -> tuple[Int[Array, "batch time"], Bool[Array, " batch"]]:
    """Each row's sequence, and whether it is a sample."""
    batch, length = reference.shape
    sampled = jax.vmap(jax.random.uniform)(position_keys(keys, "coin", batch, 1)[0]) < lmbda
    drawn = with_frozen_closure(lambda: sample_rows(keys, model, length, sampled))()
    return jnp.where(sampled[:, None], drawn, reference), sampled
