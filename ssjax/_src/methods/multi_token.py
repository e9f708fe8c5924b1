"""Multi-token prediction (Gloeckle et al. 2024): extra heads predict tokens further ahead.

The heads shape the model's features in training, and inference does without them. This file uses
only public names, so a copy of it is a method of your own.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Key

import ssjax
from ssjax import lab

MOST_HEADS = 32


class Head(nnx.Module):
    """A residual layer before the model's own readout. It begins as the identity."""

    def __init__(self, width: int, rngs: nnx.Rngs) -> None:
        self.hidden = nnx.Linear(width, width, rngs=rngs)
        self.output = nnx.Linear(width, width, kernel_init=nnx.initializers.zeros, rngs=rngs)

    def __call__(self, features: Float[Array, "n f"]) -> Float[Array, "n f"]:
        hidden = jax.nn.gelu(self.hidden(jax.nn.standardize(features.astype(jnp.float32))))
        return features + self.output(hidden).astype(features.dtype)


class MultiToken(nnx.Module):
    """`-ln q(y[t]) - weight·Σ ln q_k(y[t + k])`, where head k, from 1, reads step t's features."""

    fields = ("train.label_smoothing",)
    traced = ("weight",)
    follows_reference = True

    def __init__(
        self, context: lab.MethodContext, rngs: nnx.Rngs, heads: int = 3, weight: float = 1.0
    ) -> None:
        if not 1 <= heads <= MOST_HEADS:
            raise ValueError(f"method.options.heads must be from 1 to {MOST_HEADS}, got {heads}")
        if weight < 0:
            raise ValueError(f"method.options.weight must be at least 0, got {weight}")
        self.heads = nnx.List([Head(context.feature_width, rngs) for _ in range(heads)])
        self.weight, self.smoothing = weight, context.label_smoothing
        self.label = f"multi-token prediction, {heads} ahead, weight {weight:g}"

    def knobs(self, step: int) -> dict[str, float]:
        return {"weight": self.weight}

    def loss(
        self, keys: Key[Array, " batch"], decoders: Any, batch: Any, knobs: Mapping[str, Array]
    ) -> ssjax.Loss:
        model, reference = decoders.model, batch.reference
        features = lab.forced_features(model, reference, capacity=batch.capacity)

        def loss_of(ahead: int, head: Any) -> ssjax.Loss:
            # It replays the features, so the model runs once and logits come a chunk at a time.
            replay = ssjax.Decoder(
                state=features,
                embed=lambda tokens: jnp.zeros((len(tokens), 1)),
                step=lambda state, inputs, position: (state, state[:, position]),
                sequence=lambda inputs: features,
                readout=lambda rows: model.readout(head(rows)),
                **{name: getattr(model, name) for name in ("pad", "start", "end", "rules")},
            )
            later = jnp.pad(reference, [(0, 0), (0, ahead)], constant_values=model.pad)[:, ahead:]
            return ssjax.sequence_loss(
                keys,
                replay,
                later,
                feed=ssjax.teacher_forcing(),
                epsilon=1.0,
                capacity=batch.capacity,
                label_smoothing=self.smoothing,
            )

        own, *further = (loss_of(*each) for each in enumerate([lambda rows: rows, *self.heads]))
        extras = {f"head_{k}": (x.total, x.tokens) for k, x in enumerate(further, 1)}
        total = own.total + knobs["weight"] * sum(x.total for x in further)
        return dataclasses.replace(own, total=total, extras={"cross_entropy": own.total, **extras})

    def present(
        self, keys: Key[Array, " batch"], decoders: Any, batch: Any, knobs: Mapping[str, Array]
    ) -> tuple[Any, None]:
        feed = ssjax.teacher_forcing()
        return ssjax.rollout(keys, decoders.model, batch.reference, feed=feed, epsilon=1.0), None
