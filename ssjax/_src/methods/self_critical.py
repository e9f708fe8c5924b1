"""Self-critical training (Rennie et al. 2017; Luo 2020): REINFORCE, with no learnt baseline."""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from ssjax._src.core.decoder import Decoder
from ssjax._src.core.fast.drawn_sequences import sum_in_parts, usual_tokens
from ssjax._src.core.loss import Loss, sequence_loss
from ssjax._src.core.sampling import sample_decode
from ssjax._src.core.search import greedy_decode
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

    q is the model with its logits divided by `temperature`. Drawing and scoring drop the same
    units. The mean of the gradient of `total` is then exactly that of minus the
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

    def draw_samples(
        self, keys: Keys, decoders: Decoders, batch: Batch, knobs: Knobs
    ) -> Int[Array, "batch draws time"]:
        """The samples, and after them the greedy output if it is the baseline."""
        model, length = _tempered(decoders.model, knobs["temperature"]), batch.reference.shape[1]
        drawn = sample_decode(keys, model, length=length, samples=self.samples).tokens
        if self.baseline == "greedy":
            drawn = jnp.concatenate([drawn, greedy_decode(model, length=length).tokens[None]])
        return drawn.swapaxes(0, 1)

    def reward_samples(self, samples: np.ndarray, items: np.ndarray) -> np.ndarray:
        batch, draws, length = samples.shape
        return self._reward(samples.reshape(-1, length), items.repeat(draws)).reshape(batch, draws)

    def loss(self, keys: Keys, decoders: Decoders, batch: Batch, knobs: Knobs) -> Loss:
        model, scores = _tempered(decoders.model, knobs["temperature"]), batch.rewards.T
        drawn, reward = batch.samples.swapaxes(0, 1)[: self.samples], scores[: self.samples]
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


def _tempered(model: Decoder, temperature: Array) -> Decoder:
    return dataclasses.replace(
        model, readout=lambda features: model.readout(features) / temperature, last_logits=None
    )
