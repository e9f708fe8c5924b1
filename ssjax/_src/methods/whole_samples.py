"""Teacher forcing on a frozen model's own sequences: a control for training on model output."""

import jax
import numpy as np

from ssjax._src.core.search import sample_decode
from ssjax._src.methods.feeding import Feeding
from ssjax._src.methods.seam import Decoders, Keys, MethodContext, Sampler


class WholeSamples(Feeding):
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
