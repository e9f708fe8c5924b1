"""Backspace training (after Cundy and Ermon 2023, and Ye et al. 2024).

Before each token, with the chance `rate`, a wrong word and a backspace are typed. Both stay in the
context, and decoding removes them. If the wrong word is `scored`, the best model types as the
training data was typed, so the text that survives has the data's distribution. If it is masked,
the best model makes no mistake on purpose, but takes back some right words, rare ones most often.
"""

import dataclasses
from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Int

from ssjax._src.core.backspace import STRETCH, require_spare_token, survivors, with_backspace
from ssjax._src.core.decoder import Decoder, Specials
from ssjax._src.core.feeds import teacher_forcing
from ssjax._src.core.loss import Loss, sequence_loss
from ssjax._src.data.batches import Batch
from ssjax._src.data.corpus import Corpus
from ssjax._src.errors import refuse_if
from ssjax._src.methods.seam import Decoders, Keys, Knobs, MethodContext
from ssjax._src.methods.wrong_words import other_words, uniforms


class Backspace:
    fields = ("train.label_smoothing",)
    traced = ("rate",)
    follows_reference = True
    stretch = STRETCH
    wrap_decoder = staticmethod(with_backspace)

    def __init__(self, context: MethodContext, rate: float = 0.1, scored: bool = True) -> None:
        refuse_if(not 0 <= rate < 1, f"method.options.rate must be in [0, 1), got {rate}")
        self.rate, self.scored, self.smoothing = rate, scored, context.label_smoothing
        self.label = (
            f"backspace at a rate of {rate:g}, wrong words {'scored' if scored else 'masked'}"
        )

    def prepare(self, corpus: Corpus) -> None:
        require_spare_token(Specials.of(corpus.tokeniser))

    def knobs(self, step: int) -> dict[str, float]:
        return {"backspace_rate": self.rate}

    def loss(self, keys: Keys, decoders: Decoders, batch: Batch, knobs: Knobs) -> Loss:
        typist = with_backspace(decoders.model)
        tokens, wrong = typed(keys, decoders.model, batch.reference, knobs["backspace_rate"])
        counted = (tokens != typist.pad) & (self.scored | ~wrong)
        loss = sequence_loss(
            keys,
            typist,
            tokens,
            feed=teacher_forcing(),
            epsilon=1.0,
            capacity=batch.capacity and STRETCH * batch.capacity,
            weights=counted,
            label_smoothing=self.smoothing,
        )
        return dataclasses.replace(loss, tokens=counted.sum(dtype=jnp.float32))

    def decode_outputs(
        self, keys: Keys, model: Decoder, search: Callable[..., Array], length: int
    ) -> Int[Array, "batch length"]:
        tokens = search(keys, with_backspace(model), length=STRETCH * length)
        return survivors(tokens, Specials.of(model), length)


def typed(
    keys: Keys, decoder: Decoder, reference: Int[Array, "batch time"], rate: ArrayLike
) -> tuple[Int[Array, "batch steps"], Bool[Array, "batch steps"]]:
    """The references with mistakes and backspaces in them, and where the wrong words are."""
    batch, length = reference.shape
    errs = (uniforms(keys, "coin", length) < rate) & (reference != decoder.pad)
    triples = (other_words(keys, decoder, reference), jnp.full_like(reference, decoder.start))
    tokens = jnp.stack([*triples, reference], -1).reshape(batch, -1)
    present = jnp.stack([errs, errs, reference != decoder.pad], -1).reshape(batch, -1)
    order = jnp.argsort(~present, axis=1, stable=True)
    tokens = jnp.take_along_axis(jnp.where(present, tokens, decoder.pad), order, 1)
    return tokens, (order % STRETCH == 0) & (tokens != decoder.pad)
