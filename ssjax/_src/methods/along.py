"""A pass along known tokens that skips padding, for a loss that is a function of the logits."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from ssjax._src.core.arguments import admit
from ssjax._src.core.decoder import Decoder, causal_pass, shift_right
from ssjax._src.core.fast.chunks import sum_logits
from ssjax._src.core.fast.packing import Packing
from ssjax._src.core.feeds import teacher_forcing
from ssjax._src.core.loss import Loss
from ssjax._src.core.rollout import Rollout, rollout
from ssjax._src.core.soundness import Sound, nan_unless
from ssjax._src.data.batches import Batch
from ssjax._src.methods.seam import Decoders, Keys, Knobs

FORCED: dict[str, Any] = {"feed": teacher_forcing(), "epsilon": 1.0}


@dataclasses.dataclass(frozen=True)
class Along:
    """Decoders and tokens, in the core's own form. The model comes first, then any teacher."""

    decoders: Sequence[Decoder]
    tokens: Int[Array, "time batch"]
    packing: Packing
    sound: Sound

    @classmethod
    def of(
        cls,
        model: Decoder,
        tokens: Int[Array, "batch time"],
        capacity: int | None,
        teacher: Decoder | None = None,
    ) -> "Along":
        model, teacher, tokens, sound = admit(
            model, tokens, **FORCED, temperature=1.0, passes=0, target=teacher
        )
        packing = Packing.of(jnp.not_equal(tokens.T, model.pad), capacity)
        decoders = [model, teacher] if teacher else [model]
        return cls(decoders, tokens.T, packing, sound & ~packing.overflows)

    @property
    def real(self) -> Bool[Array, " slots"]:
        return self.packing.pack(self.packing.mask)

    @property
    def labels(self) -> Int[Array, " slots"]:
        """Slots that are not real get the end token, so that their loss is a number too."""
        return jnp.where(self.real, self.packing.pack(self.tokens), self.decoders[0].end)

    def features(self) -> list[Float[Array, "slots f"]]:
        """Each decoder's, under teacher forcing."""
        fed = self.packing.pack(shift_right(self.decoders[0], self.tokens))
        return [causal_pass(each, each.embed(fed), self.packing) for each in self.decoders]

    def loss(self, score: Callable[..., Any], features: Sequence[Array], *by_slot: Any) -> Loss:
        """Sums `score(*logits, *by_slot)`, which gives each step's loss and its extras.

        Every choice of input counts as the reference's.
        """
        sums = sum_logits(score, self.decoders, features, *by_slot, real=self.real, has_aux=True)
        total, extras = jax.tree.map(lambda x: nan_unless(self.sound, x), sums)
        tokens, choices = (x.sum(dtype="float32") for x in (self.real, self.packing.mask[1:]))
        return Loss(total=total, tokens=tokens, kept=choices, choices=choices, extras=extras)


def present_reference(
    keys: Keys, decoders: Decoders, batch: Batch, knobs: Knobs
) -> tuple[Rollout, None]:
    """The `present` of a method that feeds the reference and is scored against it."""
    return rollout(keys, decoders.model, batch.reference, **FORCED), None
