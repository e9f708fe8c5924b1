"""Confidence-aware scheduled sampling (Liu et al. 2021): worse inputs where a model is sure."""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from ssjax._src.core.blends import believer
from ssjax._src.core.decoder import features_after
from ssjax._src.core.entropy import smoothed, token_losses
from ssjax._src.core.fast.chunks import map_logits
from ssjax._src.core.fast.closures import with_frozen_closure
from ssjax._src.core.loss import ForcedPass, Loss
from ssjax._src.core.randomness import position_keys
from ssjax._src.data.batches import Batch
from ssjax._src.errors import refuse_if
from ssjax._src.methods.seam import Decoders, Keys, Knobs, MethodContext, require_share


class Confidence:
    """A teacher-forced pass gives each step's confidence `c = q(y)`, and a second pass is scored.

    A step of the second is fed the reference if `c <= low`, a random word of its own target if
    `c > high`, and otherwise the first pass's belief about the token before it.
    """

    fields = ("method.top_k", "train.label_smoothing")
    traced = ("low", "high")
    follows_reference = True
    why_no_audit = "it feeds beliefs, which are blends, not a prefix that a judge could read"

    def __init__(self, context: MethodContext, low: float = 0.9, high: float = 0.95) -> None:
        require_share("low", low)
        require_share("high", high)
        refuse_if(low > high, f"method.options.low={low} cannot be above .high={high}")
        self.low, self.high = low, high
        self.top_k, self.smoothing = context.settings.top_k, context.label_smoothing
        self.label = f"confidence-aware sampling, thresholds {low:g} and {high:g}"

    def knobs(self, step: int) -> dict[str, float]:
        return {"low": self.low, "high": self.high}

    def loss(self, keys: Keys, decoders: Decoders, batch: Batch, knobs: Knobs) -> Loss:
        along = ForcedPass.of([decoders.model], batch.reference, batch.capacity)
        (model,), packing, labels = along.decoders, along.packing, along.labels
        first = with_frozen_closure(along.features)()
        losses = map_logits(token_losses, [model], first, labels, real=along.real)
        confidence = jnp.exp(-jnp.maximum(jax.lax.stop_gradient(losses), 0))
        # Position t chooses the input of step t + 1, by the confidence of that step.
        ahead = packing.unpack(jnp.where(along.real, confidence, 0))[1:]
        ahead = jnp.pad(ahead, [(0, 1), (0, 0)])
        replaced, randomised = ahead > knobs["low"], ahead > knobs["high"]

        tokens = jnp.where(randomised, _random_words(keys, along), along.tokens)
        believed = packing.pack(replaced & ~randomised)
        beliefs = map_logits(believer(model, self.top_k), [model], first, real=believed)
        chosen = jnp.where(believed[:, None], beliefs, model.embed(packing.pack(tokens)))
        features = features_after(model, chosen, packing)

        def score(logits: Array, labels: Array) -> tuple[Array, dict[str, Array]]:
            return smoothed(token_losses(logits, labels), logits, self.smoothing), {}

        loss = along.loss(score, [features], labels)
        shares = {"belief_share": believed.sum(), "random_share": randomised.sum()}
        extras = {name: (count, loss.choices) for name, count in shares.items()}
        return dataclasses.replace(loss, kept=loss.choices - replaced.sum(), extras=extras)


def _random_words(keys: Keys, along: ForcedPass) -> Int[Array, "time batch"]:
    """For each position, the token at a random place in its row. The end is never drawn."""
    length, batch = along.tokens.shape
    words = (along.packing.mask & (along.tokens != along.decoders[0].end)).sum(0)
    draws = jax.vmap(jax.vmap(jax.random.uniform))(position_keys(keys, "pick", batch, length))
    return jnp.take_along_axis(along.tokens, (draws * words).astype(jnp.int32), 0)
