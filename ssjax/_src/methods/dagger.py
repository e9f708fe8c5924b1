"""DAgger (Ross, Gordon and Bagnell 2011): collect sequences in rounds, and train on all so far."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from ssjax._src.core.decoder import Decoder, Specials, read_logits
from ssjax._src.core.randomness import host_random
from ssjax._src.core.search import sample_decode
from ssjax._src.core.soundness import nan_unless, require_probability
from ssjax._src.errors import refuse_if
from ssjax._src.methods.feeding import Feeding
from ssjax._src.methods.seam import Decoders, Keys, MethodContext, Sampler


class Dagger(Feeding):
    """The expert labels an episode whenever it is replayed, which equals storing the labels."""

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
