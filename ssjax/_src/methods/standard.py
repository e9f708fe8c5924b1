"""The default `method.kind`, which the other fields under `method` describe.

Teacher forcing, scheduled sampling and soft-mix are each a feed, a schedule for epsilon and a
target. DAgger and whole samples put a model's sequences in the references' place.
"""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from ssjax._src.core import feeds, schedules
from ssjax._src.core.completion import optimal_completion
from ssjax._src.core.decoder import Decoder, Specials, read_logits, vocabulary_size
from ssjax._src.core.loss import Loss, sequence_loss
from ssjax._src.core.randomness import host_random
from ssjax._src.core.rollout import Rollout, rollout
from ssjax._src.core.sampling import sample_decode
from ssjax._src.core.soundness import nan_unless, require_probability
from ssjax._src.data.batches import Batch
from ssjax._src.errors import UserError, refuse_if
from ssjax._src.methods import decays
from ssjax._src.methods.catalogue import SOFT_PICKS
from ssjax._src.methods.seam import Decoders, Keys, Knobs, Method, MethodContext, Sampler

_NEEDS = {"checkpoint": ["teacher"], "oracle": ["oracle"]}


def standard(context: MethodContext) -> Method:
    settings = context.settings
    refuse_if(
        settings.sequences != "data" and settings.feed != "teacher_forcing",
        f"method.sequences={settings.sequences} trains on whole sequences; "
        "use method.feed=teacher_forcing",
    )
    return {"data": Feeding, "dagger": Dagger, "samples": WholeSamples}[settings.sequences](context)


class Feeding:
    def __init__(self, context: MethodContext) -> None:
        self.context, self.settings = context, (settings := context.settings)
        self.chooses = settings.feed != "teacher_forcing"
        auto = "softmax" if settings.feed == "soft_mix" else "sample"
        self.pick = auto if settings.pick == "auto" else settings.pick
        # A sweep's other arms share the config, so a pick that blends nothing ignores `top_k`.
        self.blends = self.chooses and self.pick in (*SOFT_PICKS, "belief")
        self.top_k = settings.top_k if self.blends else 0
        self.feed = self._feed()
        if settings.target != "reference":
            feeds.require_discrete(self.feed, f"method.target={settings.target}")
        refuse_if(
            settings.draw_labels and settings.target == "reference",
            "method.draw_labels draws from a target's distribution, and the reference is one token",
        )
        self._epsilon = (
            decays.epsilon_schedule(settings.schedule, context.epochs_a_step)
            if self.chooses
            else schedules.constant(1.0)
        )
        self._temperature = decays.temperature_schedule(settings.temperature, context.epochs_a_step)

        self.needs = _NEEDS.get(settings.target, [])
        self.fields = [*self._fields()]
        self.resolved = {"method.pick": self.pick}
        self.traced = decays.fields_read(settings.schedule) + decays.fields_read(
            settings.temperature
        )
        self.follows_reference = settings.target == "reference"
        self.is_teacher_forced = self.follows_reference and not self.chooses
        self.only_passes = self.follows_reference and bool(settings.passes or not self.chooses)
        self.label = ", ".join([*self._describe_inputs(), *self._describe_target()])
        if settings.feed == "soft_mix" or feeds.is_belief(self.feed):
            cause = "feed=soft_mix" if settings.feed == "soft_mix" else "pick=belief"
            self.why_no_audit = (
                f"method.{cause} presents blends, not a prefix that a judge could read"
            )

    def knobs(self, step: int) -> dict[str, float]:
        return {
            "epsilon": self._epsilon(step),
            "position_rate": self.settings.schedule.position_rate if self.chooses else 1.0,
            "temperature": self._temperature(step),
        }

    def loss(self, keys: Keys, decoders: Decoders, batch: Batch, knobs: Knobs) -> Loss:
        return sequence_loss(
            keys,
            decoders.model,
            batch.reference,
            **self._feeding(batch, knobs),
            target=self._target(decoders, batch),
            draw_labels=self.settings.draw_labels,
            capacity=batch.capacity,
            remat=self.context.remat,
            label_smoothing=self.context.label_smoothing,
        )

    def present(
        self, keys: Keys, decoders: Decoders, batch: Batch, knobs: Knobs
    ) -> tuple[Rollout, Decoder | None]:
        target, feeding = self._target(decoders, batch), self._feeding(batch, knobs)
        open_ended = target is not None
        return rollout(
            keys, decoders.model, batch.reference, **feeding, open_ended=open_ended
        ), target

    def warnings(self, steps: int) -> list[str]:
        schedule = self.settings.schedule
        return decays.horizon_warnings(schedule, self._epsilon, steps) if self.chooses else []

    def _feeding(self, batch: Batch, knobs: Knobs) -> dict[str, Any]:
        choices = jnp.arange(batch.reference.shape[1] - 1)
        return {
            "feed": self.feed,
            "epsilon": knobs["epsilon"] * knobs["position_rate"] ** choices,
            "temperature": knobs["temperature"],
            "passes": self.settings.passes,
        }

    def _target(self, decoders: Decoders, batch: Batch) -> Decoder | None:
        if self.settings.target == "optimal_completion":
            size, specials = vocabulary_size(decoders.model), Specials.of(decoders.model)
            return optimal_completion(batch.reference, vocabulary_size=size, **specials._asdict())
        return {"checkpoint": decoders.teacher, "oracle": decoders.oracle}.get(self.settings.target)

    def _feed(self) -> feeds.Feed:
        settings, pick = self.settings, self.pick
        refuse_if(
            settings.feed == "soft_mix" and (settings.gate or settings.per_sequence),
            "method.gate and method.per_sequence act on a coin, and method.feed=soft_mix has none",
        )
        if pick == "straight_through" and settings.gumbel_noise:
            pick = "straight_through_gumbel"
        gate = settings.gate_threshold if settings.gate else None
        top_k = self.top_k
        try:
            if settings.feed == "coin_flip":
                per_sequence = settings.per_sequence
                return feeds.coin_flip(pick, per_sequence=per_sequence, gate=gate, top_k=top_k)
            return feeds.soft_mix(pick, top_k=top_k) if self.chooses else feeds.teacher_forcing()
        except UserError as error:
            fields = f"method.feed={settings.feed}, method.pick={settings.pick}"
            raise UserError(f"{fields}: {error}") from None

    def _fields(self) -> Iterator[str]:
        settings = self.settings
        yield from ("method.feed", "method.target", "method.draw_labels", "method.sequences")
        yield "train.label_smoothing"
        if not self.chooses:
            return
        yield from ("method.pick", "method.passes", "method.per_sequence", "method.gate")
        yield from decays.fields_read(settings.schedule)
        yield from ["method.gate_threshold"] * settings.gate
        yield from ["method.gumbel_noise"] * (self.pick == "straight_through")
        yield from ["method.top_k"] * self.blends
        if self.pick in SOFT_PICKS:
            yield from decays.fields_read(settings.temperature)
            yield from ["train.remat"] * (not settings.passes)

    def _describe_inputs(self) -> list[str]:
        settings = self.settings
        if not self.chooses:
            return ["teacher forcing"]
        return [
            "coin" if settings.feed == "coin_flip" else "blend",
            self.pick,
            *[f"top {self.top_k}"] * bool(self.top_k),
            decays.describe(settings.schedule),
            *["one coin a sequence"] * settings.per_sequence,
            *[f"gate at {settings.gate_threshold:g}"] * settings.gate,
            *["1 parallel pass"] * (settings.passes == 1),
            *[f"{settings.passes} parallel passes"] * (settings.passes > 1),
        ]

    def _describe_target(self) -> list[str]:
        labels = "drawn labels" if self.settings.draw_labels else "targets"
        target = self.settings.target.replace("_", " ")
        return [] if self.follows_reference else [f"{target} {labels}"]


class WholeSamples(Feeding):
    """Teacher forcing on a frozen model's own sequences: a control for training on model output."""

    def __init__(self, context: MethodContext) -> None:
        super().__init__(context)
        self.needs = [*self.needs, "teacher"]
        self.is_teacher_forced = False

    def sequences(self, sampler: Sampler, items: np.ndarray, step: int) -> np.ndarray:
        return sampler(_draw, items)

    def _describe_inputs(self) -> list[str]:
        return ["a frozen model's whole samples"]


def _draw(keys: Keys, decoders: Decoders, *, length: int) -> jax.Array:
    assert decoders.teacher
    return sample_decode(keys, decoders.teacher, length=length).tokens


class Dagger(Feeding):
    """DAgger (Ross, Gordon and Bagnell 2011): collect sequences in rounds, and train on all so far.

    The expert labels an episode whenever it is replayed, which equals storing the labels.
    """

    def __init__(self, context: MethodContext) -> None:
        refuse_if(
            context.settings.target not in ("oracle", "checkpoint"),
            "method.sequences=dagger needs an expert; set method.target to oracle or checkpoint",
        )
        super().__init__(context)
        self.rounds = context.settings.dagger
        self.fields += [f"method.dagger.{x}" for x in ("every", "episodes", "beta", "capacity")]
        self.held_sequences = {
            "method.dagger.capacity": self.rounds.capacity,
            "method.dagger.episodes": self.rounds.episodes,
        }

    def sequences(
        self, sampler: Sampler, items: np.ndarray, step: int, numbers: np.ndarray | None = None
    ) -> np.ndarray:
        """In round i, from 0, a move is the expert's with probability `beta**i`."""
        beta = np.full(len(items), self.rounds.beta ** (step // self.rounds.every), np.float32)
        return sampler(_roll_in, items, beta, numbers=numbers)

    def store(self, sampler: Sampler) -> "Reservoir":
        return Reservoir(self, sampler)

    def _describe_inputs(self) -> list[str]:
        return ["DAgger"]


class Reservoir:
    """A uniform sample of every round's episodes: their `tokens`, `items` and `numbers`."""

    def __init__(self, method: Dagger, sampler: Sampler) -> None:
        self._method, self._sampler, self.every = method, sampler, method.rounds.every
        items, numbers = np.zeros((2, method.rounds.capacity), np.int32)
        tokens = np.zeros((len(items), sampler.length), np.int32)
        self.arrays = {"tokens": tokens, "items": items, "numbers": numbers}

    def collect(self, step: int) -> None:
        rounds, round_ = self._method.rounds, step // self.every
        random = host_random(self._sampler.seed, "collect", round_)
        numbers = round_ * rounds.episodes + np.arange(rounds.episodes)
        items = random.randint(self._sampler.item_count, size=rounds.episodes)
        tokens = self._method.sequences(self._sampler, items, step, numbers)
        slots = np.where(numbers < rounds.capacity, numbers, random.randint(numbers + 1))
        for row in np.nonzero(slots < rounds.capacity)[0]:
            for name, values in (("tokens", tokens), ("items", items), ("numbers", numbers)):
                self.arrays[name][slots[row]] = values[row]

    def draw(self, step: int, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rounds, arrays = self._method.rounds, self.arrays
        held = min((step // self.every + 1) * rounds.episodes, rounds.capacity)
        slots = host_random(self._sampler.seed, "data", step, 2).randint(held, size=size)
        return arrays["tokens"][slots], arrays["items"][slots], arrays["numbers"][slots]


def _roll_in(keys: Keys, decoders: Decoders, beta: Array, *, length: int) -> Array:
    expert = decoders.teacher or decoders.oracle
    assert expert
    return sample_decode(keys, mixture(expert, decoders.model, beta[0]), length=length).tokens


def mixture(expert: Decoder, learner: Decoder, beta: ArrayLike) -> Decoder:
    """Each move is the expert's with probability `beta`, and otherwise the learner's."""
    specials = Specials.of(learner)
    sound = specials.require_in(expert, "the expert") & require_probability("beta", beta)

    def step(states: Any, tokens: Array, position: Array) -> tuple[Any, Array]:
        new_states, chances = [], []
        for decoder, state in zip((expert, learner), states, strict=True):
            state, features = decoder.step(state, decoder.embed(tokens), position)
            new_states.append(state)
            chances.append(jax.nn.softmax(read_logits(decoder, features)))
        return tuple(new_states), nan_unless(sound, beta * chances[0] + (1 - beta) * chances[1])

    return Decoder(
        state=(expert.state, learner.state),
        embed=lambda tokens: tokens,
        step=step,
        readout=jnp.log,
        rules=learner.rules,
        **specials._asdict(),
    )
