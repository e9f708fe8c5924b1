"""The noisy channel as a teacher: plain weights learn what it predicts after damage.

The reference is damaged as `ssjax.noisy_channel` assumes. Each step's label is the distribution of
that channel, around the frozen model in `method.checkpoint`, on the damaged prefix.
"""

import jax.numpy as jnp
from jaxtyping import Array, Int

from ssjax._src.core.channel import is_word, noisy_channel
from ssjax._src.core.decoder import Decoder, Specials
from ssjax._src.core.feeds import teacher_forcing
from ssjax._src.core.loss import Loss, sequence_loss
from ssjax._src.data.batches import Batch
from ssjax._src.errors import refuse_if
from ssjax._src.methods.seam import Decoders, Keys, Knobs, MethodContext
from ssjax._src.methods.wrong_words import other_words, uniforms


class ChannelTeacher:
    needs = ("teacher",)
    fields = ("train.label_smoothing",)
    follows_reference = True

    def __init__(
        self,
        context: MethodContext,
        substitution: float = 0.05,
        insertion: float = 0.0,
        deletion: float = 0.0,
        hypotheses: int = 8,
    ) -> None:
        self.chances = {"substitution": substitution, "insertion": insertion, "deletion": deletion}
        refuse_if(
            not (min(self.chances.values()) >= 0 and sum(self.chances.values()) < 1),
            "method.options: substitution, insertion and deletion are chances, so each must be at "
            f"least 0 and their sum below 1; got {substitution}, {insertion} and {deletion}",
        )
        refuse_if(hypotheses < 1, f"method.options.hypotheses must be at least 1, got {hypotheses}")
        self.hypotheses, self.smoothing = hypotheses, context.label_smoothing
        # Insertions lengthen what is fed, and deletions let hypotheses run ahead of it.
        self.stretch = 2 if insertion or deletion else 1
        chances = [f"{kind} {chance:g}" for kind, chance in self.chances.items() if chance]
        self.label = ", ".join(["a noisy channel's targets", *chances, f"{hypotheses} hypotheses"])

    def loss(self, keys: Keys, decoders: Decoders, batch: Batch, knobs: Knobs) -> Loss:
        assert decoders.teacher
        width, grows = batch.reference.shape[1], self.chances["insertion"] > 0
        channel = noisy_channel(
            decoders.teacher,
            **self.chances,
            hypotheses=self.hypotheses,
            length=self.stretch * width,
        )
        turns = self.stretch * width if grows else width
        return sequence_loss(
            keys,
            decoders.model,
            damaged(keys, decoders.model, batch.reference, turns, **self.chances),
            feed=teacher_forcing(),
            epsilon=1.0,
            target=channel,
            capacity=None if grows else batch.capacity,
            label_smoothing=self.smoothing,
        )


def damaged(
    keys: Keys,
    decoder: Decoder,
    reference: Int[Array, "batch time"],
    turns: int,
    *,
    substitution: float,
    insertion: float,
    deletion: float,
) -> Int[Array, "batch turns"]:
    """What the channel's first `turns` turns show of each reference, and then padding."""
    specials, coins = Specials.of(decoder), uniforms(keys, "coin", turns)
    inserts = coins < insertion
    deletes = ~inserts & (coins < insertion + deletion)
    hides = ~inserts & ~deletes & (coins < insertion + deletion + substitution)
    taken = 1 + deletes.astype(int) - inserts

    def true_token(places: Array) -> Array:
        return jnp.take_along_axis(reference, places, 1, mode="fill", fill_value=specials.pad)

    places = taken.cumsum(1) - taken
    true = true_token(places)
    noise = other_words(keys, decoder, jnp.where(inserts, specials.pad, true))
    at_word = is_word(true, specials)
    shown = jnp.where(deletes & at_word, true_token(places + 1), true)
    shown = jnp.where((hides & at_word) | (inserts & (true != specials.pad)), noise, shown)
    stops = ~is_word(shown, specials)
    return jnp.where(stops.cumsum(1) > stops, specials.pad, shown)
