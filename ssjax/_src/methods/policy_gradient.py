"""Methods that raise the reward of the model's own samples: self-critical training and GRPO.

Each draws a group for every row, and weighs a sample's tokens by its advantage within the group.
"""

import abc
import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ssjax._src.core.decoder import Decoder
from ssjax._src.core.entropy import token_losses
from ssjax._src.core.fast.drawn_sequences import sum_over_draws
from ssjax._src.core.loss import Loss, log_probs, teacher_forced_loss
from ssjax._src.core.sampling import sample_decode
from ssjax._src.core.search import greedy_decode
from ssjax._src.data.batches import Batch
from ssjax._src.data.corpus import Corpus
from ssjax._src.errors import refuse_if
from ssjax._src.measures import matching, rewards
from ssjax._src.methods import collapse
from ssjax._src.methods.seam import Decoders, Keys, Knobs, require_choice, require_share
from ssjax._src.settings import user_code

_MOST_SAMPLES = 1024
_FLOOR = 1e-4  # Added to a group's deviation, as in TRL.

Rewards = Float[Array, "draws batch"]
ByStep = Float[Array, " n"]


class _PolicyGradient(abc.ABC):
    """q is the model with its logits divided by `temperature`. Drawing and scoring drop the same
    units, so the distribution that is drawn from is the one that is scored."""

    why_no_audit = "it keeps no target that a prefix could contradict"
    needs_targets = False

    def __init__(self, reward: str, samples: int, temperature: float, tokenize: str) -> None:
        refuse_if(
            temperature <= 0, f"method.options.temperature must be above 0, got {temperature}"
        )
        self.reward, self.samples = reward, samples
        self.temperature, self.tokenize = temperature, tokenize

    def _labelled(self, name: str, *details: str) -> str:
        code = user_code.Reference.parse(self.reward)
        heat = f"temperature {self.temperature:g}" * (self.temperature != 1)
        return ", ".join(
            filter(None, [name, f"reward {code.name if code else self.reward}", *details, heat])
        )

    def prepare(self, corpus: Corpus) -> None:
        field = "method.options.reward"
        self._reward = rewards.open_reward(field, self.reward, corpus, self.tokenize)
        self._lengths = corpus.likely_lengths

    def knobs(self, step: int) -> dict[str, float]:
        return {"temperature": self.temperature}

    def draw_samples(self, keys: Keys, decoders: Decoders, batch: Batch, knobs: Knobs) -> Any:
        model, length = _tempered(decoders.model, knobs), batch.reference.shape[1]
        return sample_decode(keys, model, length=length, samples=self.samples).tokens.swapaxes(0, 1)

    def reward_samples(self, samples: np.ndarray, items: np.ndarray) -> np.ndarray:
        batch, draws, length = samples.shape
        return self._reward(samples.reshape(-1, length), items.repeat(draws)).reshape(batch, draws)

    @abc.abstractmethod
    def advantages(self, rewards: Rewards) -> Rewards:
        """One for each of the samples."""

    @abc.abstractmethod
    def of_steps(
        self, knobs: Knobs, advantage: ByStep, log_q: ByStep, drawn: ByStep, *start: ByStep
    ) -> tuple[ByStep, dict[str, ByStep]]:
        """Tokens' losses and extras, from ln q as it is now, at the draw and at the start."""

    def loss(self, keys: Keys, decoders: Decoders, batch: Batch, knobs: Knobs) -> Loss:
        models = [_tempered(x, knobs) for x in (decoders.model, decoders.start) if x]
        scores, drawn = batch.rewards.T, batch.samples.swapaxes(0, 1)[: self.samples]
        by_step = [jnp.broadcast_to(self.advantages(scores)[..., None], drawn.shape)]
        if batch.sample_log_probs is not None:
            by_step.append(batch.sample_log_probs.swapaxes(0, 1))

        def of_logits(*arrays: Array) -> tuple[Array, dict[str, Array]]:
            logits, (labels, advantage, *then) = arrays[: len(models)], arrays[len(models) :]
            log_q, *start = (-token_losses(each, labels) for each in logits)
            at_draw = then[0] if then else jax.lax.stop_gradient(log_q)
            losses, extras = self.of_steps(knobs, advantage, log_q, at_draw, *start)
            return losses, extras | {"entropy": collapse.entropy(logits[0])}

        def score(models: list[Decoder], *arrays: Array, capacity: int) -> tuple[Array, Any]:
            found = teacher_forced_loss(of_logits, models, *arrays, capacity=capacity)
            return found.total, found.extras

        total, extras = sum_over_draws(score, models, drawn, *by_step, lengths=self._lengths)
        reward, tokens = scores[: self.samples], (drawn != models[0].pad).sum()
        extras |= collapse.of_samples(drawn, models[0]) | {
            "reward": (reward.sum(), reward.size),
            collapse.NO_SIGNAL: (_are_equal(scores).sum(), len(keys)),
        }
        return Loss(total=total, tokens=tokens, choices=tokens - reward.size, extras=extras)


class SelfCritical(_PolicyGradient):
    """`-Σ A·ln q(sample)`, where A is the reward less a baseline (Rennie et al. 2017; Luo 2020).

    The mean of the gradient of `total` is exactly that of minus the expected reward under q,
    times the number of samples.
    """

    traced = ("temperature",)

    def __init__(
        self,
        reward: str = "cider",
        baseline: str = "leave_one_out",
        samples: int = 5,
        temperature: float = 1.0,
        tokenize: str = matching.AUTO,
    ) -> None:
        super().__init__(reward, samples, temperature, tokenize)
        require_choice("baseline", baseline, ("leave_one_out", "greedy"))
        _require_group("samples", samples, 1)
        refuse_if(
            samples == 1 and baseline == "leave_one_out",
            "method.options.samples=1 leaves no other sample for the leave_one_out baseline; "
            "draw at least 2, or set method.options.baseline=greedy",
        )
        self.baseline = baseline
        shown = baseline.replace("_", "-")
        self.label = self._labelled("self-critical", f"{shown} baseline", f"K = {samples}")

    def draw_samples(self, keys: Keys, decoders: Decoders, batch: Batch, knobs: Knobs) -> Array:
        """The samples, and after them the greedy output if it is the baseline."""
        drawn = super().draw_samples(keys, decoders, batch, knobs)
        if self.baseline != "greedy":
            return drawn
        greedy = greedy_decode(decoders.model, length=drawn.shape[2]).tokens
        return jnp.concatenate([drawn, greedy[:, None]], 1)

    def advantages(self, rewards: Rewards) -> Rewards:
        if self.baseline == "greedy":
            return rewards[:-1] - rewards[-1]
        return _centred(rewards) * self.samples / (self.samples - 1)

    def of_steps(
        self, knobs: Knobs, advantage: ByStep, log_q: ByStep, drawn: ByStep, *start: ByStep
    ) -> tuple[ByStep, dict[str, ByStep]]:
        return -advantage * log_q, {}


class GRPO(_PolicyGradient):
    """`-min(rA, clip(r)·A) + β·r·(s - ln s - 1)` at each token (Shao et al. 2024).

    r is q over what it was at the draw, and s the start's probability over q. The options have the
    names and the defaults that TRL gives them.
    """

    traced = ("temperature", "epsilon", "epsilon_high")

    def __init__(
        self,
        reward: str = "accuracy",
        num_generations: int = 8,
        num_iterations: int = 1,
        epsilon: float = 0.2,
        epsilon_high: float | None = None,
        beta: float = 0.0,
        scale_rewards: str = "group",
        temperature: float = 1.0,
        tokenize: str = matching.AUTO,
    ) -> None:
        super().__init__(reward, num_generations, temperature, tokenize)
        high = epsilon if epsilon_high is None else epsilon_high
        _require_group("num_generations", num_generations, 2)
        require_choice("scale_rewards", scale_rewards, ("group", "none"))
        require_share("epsilon", epsilon)
        for name, value, least in (
            ("num_iterations", num_iterations, 1),
            ("epsilon_high", high, 0),
            ("beta", beta, 0),
        ):
            refuse_if(
                type(value) not in (int, float) or not value >= least,
                f"method.options.{name} must be a number of at least {least}, got {value!r}",
            )
        self.reuse, self.beta, self.is_scaled = num_iterations, beta, scale_rewards == "group"
        self.bounds = {"lowest_ratio": 1 - epsilon, "highest_ratio": 1 + high}
        self.needs = ("start",) * bool(beta)
        self.label = self._labelled(
            "GRPO",
            f"groups of {num_generations}",
            f"{num_iterations} updates a draw" * (num_iterations > 1),
            f"β = {beta:g}" * bool(beta),
            "unscaled" * (not self.is_scaled),
        )

    def knobs(self, step: int) -> dict[str, float]:
        return super().knobs(step) | self.bounds

    def draw_samples(self, keys: Keys, decoders: Decoders, batch: Batch, knobs: Knobs) -> Any:
        drawn = super().draw_samples(keys, decoders, batch, knobs)
        return drawn, self.as_drawn(decoders, drawn, knobs)

    def as_drawn(self, decoders: Decoders, samples: Array, knobs: Knobs) -> Array | None:
        """The log-probabilities of samples that are to be used again, as a pass gives them."""
        if self.reuse == 1:
            return None
        of_draw = functools.partial(log_probs, _tempered(decoders.model, knobs))
        return jax.lax.map(of_draw, samples.swapaxes(0, 1)).swapaxes(0, 1)

    def advantages(self, rewards: Rewards) -> Rewards:
        centred = _centred(rewards)
        return centred / (centred.std(0, ddof=1) + _FLOOR) if self.is_scaled else centred

    def of_steps(
        self, knobs: Knobs, advantage: ByStep, log_q: ByStep, drawn: ByStep, *start: ByStep
    ) -> tuple[ByStep, dict[str, ByStep]]:
        ratio = jnp.exp(log_q - drawn)
        bounded = ratio.clip(knobs["lowest_ratio"], knobs["highest_ratio"])
        is_clipped = bounded * advantage < ratio * advantage
        losses = -jnp.where(is_clipped, bounded, ratio) * advantage
        extras = {"clipped": is_clipped * 1.0} if self.reuse > 1 else {}
        if start:
            gap = start[0] - log_q
            extras["start_kl"] = ratio * (jnp.expm1(gap) - gap)
            losses += self.beta * extras["start_kl"]
        return losses, extras


def _require_group(option: str, size: int, least: int) -> None:
    refuse_if(
        not least <= size <= _MOST_SAMPLES,
        f"method.options.{option} must be from {least} to {_MOST_SAMPLES:,}, got {size}",
    )


def _are_equal(rewards: Rewards) -> Array:
    return (rewards == rewards[0]).all(0)


def _centred(rewards: Rewards) -> Rewards:
    """Exactly 0 in a group of equal rewards, whose rounding errors scaling would magnify."""
    shifted = rewards - rewards[0]
    return shifted - shifted.mean(0)


def _tempered(model: Decoder, knobs: Knobs) -> Decoder:
    def readout(features: Array) -> Array:
        return model.readout(features) / knobs["temperature"]

    return dataclasses.replace(model, readout=readout, last_logits=None)
