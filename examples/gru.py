"""Your own model: a GRU in Flax NNX, with one option of its own.

ssjax train --config=scenes --config.model.kind=examples/gru.py:GRU --workdir=runs/gru
ssjax sweep --config=walk --config.model.kind=examples/gru.py:GRU --workdir=runs/grus \
    --vary=model.options.embedding=8,32
"""

import jax
import jax.numpy as jnp
from flax import nnx

import ssjax


class GRU(nnx.Module):
    # The lab passes `context` and `rngs`. Any other parameter is in --config.model.options.
    def __init__(self, context, rngs: nnx.Rngs, embedding: int = 32):
        width, self.rate = context.width, context.dropout
        # The built-in encoder of pictures, features or text. With no source, it gives zeros.
        self.encoder = context.encoder(width, rngs=rngs)
        self.embed = nnx.Embed(context.vocabulary, embedding, dtype=context.precision, rngs=rngs)
        self.cell = nnx.GRUCell(embedding + width, width, rngs=rngs)
        self.readout = nnx.Linear(width, context.vocabulary, rngs=rngs)

    def decoder(self, source, dropout_keys=None) -> ssjax.Decoder:
        """The model for one batch of sources. There is a key for each row, in training only."""
        summary = self.encoder(source).summary

        def drop(key, position, values):
            # A mask follows from the row's key and the position, so a step can be repeated.
            key = jax.random.fold_in(key, position)
            return values * jax.random.bernoulli(key, 1 - self.rate, values.shape) / (1 - self.rate)

        # A step is given embeddings, not tokens, so that a soft feed can give it a blend.
        def step(hidden, inputs, position):
            hidden, features = self.cell(hidden, jnp.concatenate([inputs, summary], axis=-1))
            if dropout_keys is not None and self.rate:
                features = jax.vmap(drop, (0, None, 0))(dropout_keys, position, features)
            return hidden, features

        # The lab fills in the ids of padding, the start and the end.
        return ssjax.Decoder(
            state=jnp.zeros_like(summary), embed=self.embed, step=step, readout=self.readout
        )
