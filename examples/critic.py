"""A control for `retry`: the same sampler, with a head that never sees the model's own attempts.

The model is teacher-forced. Its head learns to keep a reference, and to throw away a copy in which
one word was replaced at random.

  ssjax sweep --config=star --methods=teacher_forcing,retry,examples/critic.py:Critic \
      --workdir=runs/critic
"""

import jax
import jax.numpy as jnp
from flax import nnx

import ssjax
from ssjax import lab


class Critic(nnx.Module):
    fields = ()
    retries = True

    def __init__(self, context, rngs, weight=1.0):
        self.hidden = nnx.Linear(context.feature_width, 128, rngs=rngs)
        self.output = nnx.Linear(128, 2, kernel_init=nnx.initializers.zeros, rngs=rngs)
        self.weight, self.vocabulary = weight, context.vocabulary

    def prepare(self, corpus):
        """The words that references hold, which leaves out those of prompts alone."""
        said = set(corpus.split("train").tokens.ravel().tolist())
        self.words = tuple(sorted(said & set(corpus.tokeniser.ordinary.tolist())))

    def keep(self, features):
        return 2 + self.output(jax.nn.relu(self.hidden(jax.nn.standardize(features))))

    def wrap_decoder(self, model):
        return ssjax.retrying(model, self.keep, lambda features: jnp.zeros(len(features)))

    def log_w(self, model, tokens):
        """A step judges the token that it has read, and an end token that it gives."""
        log_k = jax.nn.log_sigmoid(self.keep(lab.forced_features(model, tokens)))
        after_words = jnp.where(tokens != model.pad, log_k[..., 0], 0)[:, 1:]
        return after_words.sum(1) + jnp.where(tokens == model.end, log_k[..., 1], 0).sum(1)

    def loss(self, keys, decoders, batch, knobs):
        model, reference = decoders.model, batch.reference
        tokens = (reference != model.pad).sum(1)
        choices = jnp.full(self.vocabulary, -jnp.inf).at[jnp.array(self.words)].set(0)

        def corrupted(key, row, length):
            first, second = jax.random.split(key)
            place = jax.random.randint(first, (), 0, length - 1)
            other = jax.random.categorical(second, choices.at[row[place]].set(-jnp.inf))
            return row.at[place].set(other)

        wrong = self.log_w(model, jax.vmap(corrupted)(keys, reference, tokens))
        judged = -self.log_w(model, reference) - jnp.log(1e-6 - jnp.expm1(wrong))
        total = self.weight * judged.sum() - ssjax.log_probs(model, reference).sum()
        return ssjax.Loss(total=total, tokens=tokens.sum())
