"""What the lab asks of a method, and what it gives one. docs/own_method.md is the manual."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from jaxtyping import Array, Key

from ssjax import config
from ssjax._src.core.decoder import Decoder
from ssjax._src.core.loss import Loss
from ssjax._src.data.batches import Batch
from ssjax._src.errors import refuse_if
from ssjax._src.inference.runner import Runner

Keys = Key[Array, " batch"]
Knobs = Mapping[str, Array]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Decoders:
    """A batch's decoders. `teacher` and `oracle` are there if the method `needs` them."""

    model: Decoder
    teacher: Decoder | None = None
    oracle: Decoder | None = None


class Method(Protocol):
    """A loss. The constructor's parameters are the method's options, but for one named `context`.

    Only `loss` is required. `opening.OpenMethod` has the optional members and their defaults.
    """

    def loss(self, keys: Keys, decoders: Decoders, batch: Batch, knobs: Knobs) -> Loss:
        """Sums over the batch's rows. The trainer descends `total / tokens`."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class MethodContext:
    """The config's fields for methods, given to a constructor with a parameter `context`."""

    settings: config.Method
    label_smoothing: float
    remat: bool
    epochs_a_step: float


def require_share(option: str, value: float) -> None:
    refuse_if(not 0 <= value <= 1, f"method.options.{option} must be in [0, 1], got {value}")


@dataclasses.dataclass(frozen=True)
class Sampler:
    """Runs a function of a split's decoders on the devices, for a method that makes sequences.

    `model` gives the model as it now stands, and `others` the teacher or the oracle by name.
    """

    runner: Runner
    model: Callable[[], Any]
    others: Mapping[str, Any]
    length: int

    @property
    def seed(self) -> int:
        return self.runner.seed

    @property
    def item_count(self) -> int:
        return len(self.runner.split.ids)

    def __call__(
        self,
        function: Callable[..., Any],
        items: np.ndarray,
        *inputs: np.ndarray,
        numbers: np.ndarray | None = None,
    ) -> Any:
        """`function(keys, decoders, *inputs, length=...)`, with a row for each of `items`.

        A row's key comes from its entry in `numbers`, by default its place.
        """
        models = {"model": self.model(), **self.others}
        options: dict[str, Any] = {"function": function, "roles": tuple(models)}
        return self.runner(
            _by_role,
            [*models.values()],
            items,
            *inputs,
            numbers=numbers,
            length=self.length,
            **options,
        )


def _by_role(
    keys: Keys, *rest: Any, function: Callable[..., Any], roles: Sequence[str], length: int
) -> Any:
    decoders = Decoders(**dict(zip(roles, rest, strict=False)))
    return function(keys, decoders, *rest[len(roles) :], length=length)


class Store(Protocol):
    """Sequences that a method collects as it trains. `arrays` is saved with every checkpoint."""

    every: int
    arrays: dict[str, np.ndarray]

    def collect(self, step: int) -> None:
        """Called before the updates that follow each multiple of `every` steps."""

    def draw(self, step: int, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A step's sequences, their items, and a number for each that keys its draws."""
