"""A method's loss on a batch, given the decoders and the keys that it needs."""

import dataclasses
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from ssjax._src.core.decoder import Specials, retold
from ssjax._src.core.loss import Loss
from ssjax._src.core.randomness import stream_keys
from ssjax._src.data.batches import Batch
from ssjax._src.methods.opening import OpenMethod
from ssjax._src.methods.seam import Decoders
from ssjax._src.models.architecture import Architecture, Parameters
from ssjax._src.tasks.oracle import oracle


class Numbers(NamedTuple):
    """What changes from step to step, or from run to run. `knobs` are the method's."""

    seed: Any
    step: Any
    learning_rate: Any
    knobs: dict[str, Any]

    @classmethod
    def zeros(cls, shape: tuple[int, ...], knobs: Iterable[str]) -> "Numbers":
        seed, step = np.zeros((2, *shape), np.uint32)
        by_name = {name: np.zeros(shape, np.float32) for name in knobs}
        return cls(seed, step, np.zeros(shape, np.float32), by_name)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Objective:
    architecture: Architecture
    method: OpenMethod
    teacher: Architecture | None
    remat: bool = False

    @property
    def stays_split(self) -> bool:
        return self.architecture.stays_split or bool(self.teacher and self.teacher.stays_split)

    def __call__(
        self, parameters: Parameters, frozen: Parameters, now: Numbers, batch: Batch, capacity: int
    ) -> Loss:
        """`frozen` are the teacher's parameters."""
        length = batch.reference.shape[1] * self.method.stretch
        sizes: dict[str, Any] = {"length": length, "source_capacity": batch.source_capacity}
        dropout_keys = stream_keys(now.seed, "dropout", now.step, batch.rows)
        model = self.architecture.decoder(
            parameters, batch.source, dropout_keys=dropout_keys, remat=self.remat, **sizes
        )
        teacher = truth = None
        if self.teacher:
            teacher = self.teacher.decoder(frozen, batch.source, **sizes)
            teacher = retold(teacher, Specials.of(model), model.rules)
        if batch.arcs:
            truth = oracle(batch.arcs, self.architecture.vocabulary, **Specials.of(model)._asdict())
        # A stored sequence is keyed by its number alone, so its draws are the same at every replay.
        keys = stream_keys(
            now.seed, "feed", 0 if self.method.has("store") else now.step, batch.rows
        )
        decoders = Decoders(model=model, teacher=teacher, oracle=truth)
        return self.method.loss(keys, decoders, batch._replace(capacity=capacity), now.knobs)
