"""A method's loss on a batch: the model, the feed and the target put together."""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from ssjax._src.core.completion import optimal_completion
from ssjax._src.core.decoder import Decoder
from ssjax._src.core.feeds import Feed
from ssjax._src.core.loss import Loss, sequence_loss
from ssjax._src.core.randomness import stream_keys
from ssjax._src.data.batches import Batch
from ssjax._src.models.architecture import Architecture, Parameters
from ssjax._src.tasks.oracle import oracle


class Knobs(NamedTuple):
    """The numbers that change from step to step, or from run to run."""

    seed: Any
    step: Any
    epsilon: Any
    position_rate: Any
    temperature: Any
    learning_rate: Any

    @classmethod
    def zeros(cls, shape: tuple[int, ...]) -> "Knobs":
        return cls(*np.zeros((2, *shape), np.uint32), *np.zeros((4, *shape), np.float32))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Objective:
    """`replayed` says that rows are numbered episodes, whose drawn labels must stay the same."""

    architecture: Architecture
    feed: Feed
    passes: int
    target: str
    teacher: Architecture | None
    draw_labels: bool
    replayed: bool
    remat: bool

    def __call__(
        self, parameters: Parameters, teacher: Parameters, knobs: Knobs, batch: Batch, capacity: int
    ) -> Loss:
        length = batch.reference.shape[1]
        dropout_keys = stream_keys(knobs.seed, "dropout", knobs.step, batch.rows)
        return sequence_loss(
            stream_keys(knobs.seed, "feed", 0 if self.replayed else knobs.step, batch.rows),
            self.architecture.decoder(
                parameters, batch.source, length=length, dropout_keys=dropout_keys
            ),
            batch.reference,
            feed=self.feed,
            epsilon=knobs.epsilon * knobs.position_rate ** jnp.arange(length - 1),
            temperature=knobs.temperature,
            passes=self.passes,
            target=self._target(teacher, batch),
            draw_labels=self.draw_labels,
            capacity=capacity,
            remat=self.remat,
        )

    def _target(self, teacher: Parameters, batch: Batch) -> Decoder | None:
        if self.teacher:
            return self.teacher.decoder(teacher, batch.source, length=batch.reference.shape[1])
        if batch.arcs:
            return oracle(batch.arcs, self.architecture.vocabulary)
        if self.target == "optimal_completion":
            return optimal_completion(batch.reference, vocabulary_size=self.architecture.vocabulary)
        return None
