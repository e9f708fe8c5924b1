"""DAgger (Ross, Gordon and Bagnell 2011): collect sequences in rounds, and train on all so far."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from ssjax._src.core.decoder import Decoder, Specials, read_logits
from ssjax._src.core.randomness import host_random
from ssjax._src.core.search import sample_decode
from ssjax._src.core.soundness import nan_unless, require_probability
from ssjax._src.data.batches import Batch, Batches
from ssjax._src.measures.programs import Keys
from ssjax._src.measures.runner import ModelOrOracle, Runner
from ssjax.config import Dagger


def roll_in(
    keys: Keys, expert: Decoder, learner: Decoder, beta: jax.Array, *, length: int
) -> jax.Array:
    """A program for a `Runner`: sequences whose moves are the expert's with probability `beta`."""
    return sample_decode(keys, mixture(expert, learner, beta[0]), length=length).tokens


@dataclasses.dataclass
class Store:
    """A uniform sample of every round's episodes, by reservoir sampling.

    The expert labels an episode's states whenever it is replayed, which equals storing the labels.
    `arrays` has each episode's `tokens`, `items` and `numbers`, and is saved with the model.
    """

    settings: Dagger
    batches: Batches
    arrays: dict[str, np.ndarray]

    @classmethod
    def empty(cls, settings: Dagger, batches: Batches) -> "Store":
        tokens = np.zeros((settings.capacity, batches.split.tokens.shape[1]), np.int32)
        items, numbers = np.zeros((2, settings.capacity), np.int32)
        return cls(settings, batches, {"tokens": tokens, "items": items, "numbers": numbers})

    def collect(
        self, step: int, runner: Runner, expert: ModelOrOracle, learner: ModelOrOracle
    ) -> None:
        """Adds the episodes of the round that begins at `step`."""
        count, round_ = self.settings.episodes, step // self.settings.every
        random = host_random(self.batches.seed, "collect", round_)
        numbers = round_ * count + np.arange(count)
        items = random.randint(len(self.batches.split.ids), size=count)
        beta = np.full(count, self.settings.beta**round_, np.float32)
        length = self.arrays["tokens"].shape[1]
        tokens = runner(roll_in, [expert, learner], items, beta, numbers=numbers, length=length)
        slots = np.where(numbers < self.settings.capacity, numbers, random.randint(numbers + 1))
        for row in np.nonzero(slots < self.settings.capacity)[0]:
            for name, values in (("tokens", tokens), ("items", items), ("numbers", numbers)):
                self.arrays[name][slots[row]] = values[row]

    def batch(self, step: int) -> tuple[Batch, int]:
        settings, batches = self.settings, self.batches
        held = min((step // settings.every + 1) * settings.episodes, settings.capacity)
        slots = host_random(batches.seed, "data", step, 2).randint(held, size=batches.size)
        slots = slots[batches.rows]
        batch = batches.assemble(self.arrays["tokens"][slots], self.arrays["items"][slots])
        return batch._replace(rows=self.arrays["numbers"][slots]), batches.shapes[-1].capacity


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
        **specials._asdict(),
    )
