"""Self-critical training (Rennie et al. 2017; Luo 2020): REINFORCE, with no learnt baseline."""

import dataclasses
import functools
import logging

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ssjax._src import sharding
from ssjax._src.core.decoder import Decoder
from ssjax._src.core.fast.closures import with_frozen_closure
from ssjax._src.core.fast.drawn_sequences import sum_in_parts, usual_tokens
from ssjax._src.core.loss import Loss, sequence_loss
from ssjax._src.core.search import greedy_decode, sample_decode
from ssjax._src.data.batches import Batch
from ssjax._src.data.corpus import Corpus
from ssjax._src.errors import refuse_if
from ssjax._src.measures import matching, rewards
from ssjax._src.methods.forced import FORCED
from ssjax._src.methods.seam import Decoders, Keys, Knobs
from ssjax._src.settings import user_code

_BASELINES = ("leave_one_out", "greedy")
_MOST_SAMPLES = 1024


class SelfCritical:
    """`-Σ A·ln q(sample)` over `samples` draws a row, where A is the reward less a baseline.

    q is the model with its logits divided by `temperature`. One decoder draws and scores, so both
    drop the same units. The mean of the gradient of `total` is then exactly that of minus the
    expected reward under q, times the number of samples.
    """

    traced = ("temperature",)
    why_no_audit = "it keeps no target that a prefix could contradict"

    def __init__(
        self,
        reward: str = "cider",
        baseline: str = "leave_one_out",
        samples: int = 5,
        temperature: float = 1.0,
        tokenize: str = matching.AUTO,
    ) -> None:
        refuse_if(
            baseline not in _BASELINES,
            f"method.options.baseline cannot be {baseline!r}; choose from {', '.join(_BASELINES)}",
        )
        refuse_if(
            not 1 <= samples <= _MOST_SAMPLES,
            f"method.options.samples must be from 1 to {_MOST_SAMPLES:,}, got {samples}",
        )
        refuse_if(
            samples == 1 and baseline == "leave_one_out",
            "method.options.samples=1 leaves no other sample for the leave_one_out baseline; "
            "draw at least 2, or set method.options.baseline=greedy",
        )
        refuse_if(
            temperature <= 0, f"method.options.temperature must be above 0, got {temperature}"
        )
        self.reward, self.baseline, self.samples = reward, baseline, samples
        self.temperature, self.tokenize = temperature, tokenize
        name = code.name if (code := user_code.Reference.parse(reward)) else reward
        self.label = (
            f"self-critical, reward {name}, {baseline.replace('_', '-')} baseline, K = {samples}"
        ) + f", temperature {temperature:g}" * (temperature != 1)

    def prepare(self, corpus: Corpus) -> None:
        field = "method.options.reward"
        self._reward = rewards.open_reward(field, self.reward, corpus, self.tokenize)
        self._train = corpus.split("train")

    def knobs(self, step: int) -> dict[str, float]:
        return {"temperature": self.temperature}

    def loss(self, keys: Keys, decoders: Decoders, batch: Batch, knobs: Knobs) -> Loss:
        model, length = _tempered(decoders.model, knobs["temperature"]), batch.reference.shape[1]
        drawn = with_frozen_closure(lambda: self._draw(keys, model, length))()
        scores = self._scores(drawn, batch.items)
        drawn, reward = drawn[: self.samples], scores[: self.samples]
        if self.baseline == "greedy":
            advantage = reward - scores[-1]
        else:
            advantage = reward - (reward.sum(0) - reward) / (self.samples - 1)

        def score(tokens: Array, weights: Array, *, capacity: int) -> tuple[Array, None]:
            loss = sequence_loss(keys, model, tokens, **FORCED, capacity=capacity, weights=weights)
            return loss.total, None

        usual = usual_tokens(self._train.rows.lengths, len(keys))
        total, _ = sum_in_parts(score, drawn, advantage, pad=model.pad, usual=usual)
        tokens = (drawn != model.pad).sum()
        extras = {"reward": (reward.sum(), reward.size), "sample_length": (tokens, reward.size)}
        return Loss(total=total, tokens=tokens, choices=tokens - reward.size, extras=extras)

    def _draw(self, keys: Keys, model: Decoder, length: int) -> Int[Array, "draws batch time"]:
        """The samples, and after them the greedy output if it is the baseline."""

        def sample(number: Array) -> Array:
            own = jax.vmap(jax.random.fold_in, (0, None))(keys, number)
            return sample_decode(own, model, length=length).tokens

        drawn = jax.lax.map(sample, jnp.arange(self.samples))
        if self.baseline != "greedy":
            return drawn
        return jnp.concatenate([drawn, greedy_decode(model, length=length).tokens[None]])

    def _scores(self, drawn: Array, items: Array) -> Float[Array, "draws batch"]:
        """Rewards are scores of text, so the host works them out."""
        # Tried while tracing, where a mistake in a user's measure can still be raised as one.
        self._reward(self._train.rows[:2].padded(), self._train.items[:2])
        like = jax.ShapeDtypeStruct(drawn.shape[:2], jnp.float32)
        call = functools.partial(jax.pure_callback, self._on_host, like, vmap_method="sequential")
        return sharding.on_each_device(call)(drawn, items)

    def _on_host(self, drawn: Array, items: Array) -> np.ndarray:
        rows = np.asarray(drawn).reshape(-1, drawn.shape[-1])
        try:
            scores = self._reward(rows, np.tile(np.asarray(items), len(drawn)))
        except Exception as error:
            # Raised here, it would leave the other devices waiting. NaN stops them all.
            logging.getLogger("ssjax").error(
                "the reward failed, so the loss will be NaN: %s", user_code.blame(error) or error
            )
            scores = np.full(len(rows), np.nan)
        return scores.astype(np.float32).reshape(drawn.shape[:2])


def _tempered(model: Decoder, temperature: Array) -> Decoder:
    return dataclasses.replace(
        model, readout=lambda features: model.readout(features) / temperature, last_logits=None
    )
