"""What the lab asks of a method, and what it gives one. docs/extending.md is the manual."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from jaxtyping import Array, Key

from ssjax import config
from ssjax._src.core.decoder import Decoder
from ssjax._src.core.loss import Loss
from ssjax._src.core.rollout import Rollout
from ssjax._src.data.batches import Batch
from ssjax._src.data.corpus import Corpus
from ssjax._src.errors import refuse_if
from ssjax._src.inference.runner import Runner

Keys = Key[Array, " batch"]
Knobs = Mapping[str, Array]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Decoders:
    """A batch's decoders. All but `model` are there only if the method `needs` them."""

    model: Decoder
    teacher: Decoder | None = None
    oracle: Decoder | None = None
    start: Decoder | None = None


class Method(Protocol):
    """A loss. The constructor's parameters are the method's options, but for one named `context`.

    Only `loss` is required, and `Members` has the rest. A method that owns weights is an
    `nnx.Module`, whose constructor may also take `rngs`.
    """

    def loss(self, keys: Keys, decoders: Decoders, batch: Batch, knobs: Knobs) -> Loss:
        """Sums over the batch's rows. The trainer descends `total / tokens`."""


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Members:
    """A method's optional members, with what stands for each that it lacks.

    Attributes:
        label: The method in a line. By default its name and options.
        needs: Which it uses of "teacher", the frozen model in `method.checkpoint`; "oracle"; and
            "start", the model as the run began.
        start_rate: After each update, "start" moves this share of the way to the model.
        teacher_prompt: If it is a text, the teacher and the start read this template, filled in,
            within their own chat template. An empty one stands for the student's prompt.
        needs_targets: False if it can learn from prompts alone.
        fields: The config's fields that it reads. By default all that its `context` offers.
        resolved: The values that some of those stand for, so that two spellings are one run.
        knobs: The numbers of the update after so many finished ones. They compile nothing.
        traced: Options and fields that act only through `knobs`, so that runs share a program.
        follows_reference: It scores nothing past the references' ends, so batches can be trimmed.
        only_passes: It takes the same causal passes on any batch, and no steps. Devices that share
            a large model may then each take their own rows, and gather one layer at a time.
        draw_samples: Tokens `[batch, draws, time]`, which `loss` is given as `batch.samples`. It is
            a program of its own, before the gradient's. A second result of that shape becomes
            `batch.sample_log_probs`.
        reuse: The number of updates in a row that take the same batch, samples and keys.
        reward_samples: On the host, from those and the rows' items to `batch.rewards`.
        stretch: The steps that its decoders must hold for each position of the text.
        warnings: What is probably an oversight in a run of so many updates.
        prepare: Takes what it needs from the data, or refuses it.
        present: For the audit: what the model is fed, and the decoder that labels it, if any does.
        why_no_audit: Empty for a method whose `present` shows a judge a prefix of tokens.
        is_teacher_forced: It is plain maximum likelihood, so its model can judge its own audit.
        sequences: `(sampler, items, step)` to the tokens that take the references' place.
        store: Makes what collects its sequences as training goes.
        held_sequences: How many sequences it holds in memory, by the field that sets each number.
        wrap_decoder: The model as inference is to see it.
        retries: That is a result of `ssjax.retrying`.
        decode_outputs: `(keys, model, search, length)` to outputs, if they are not simply what
            `search(keys, decoder, length=...)` finds. It is given the model with no wrapper.
        for_transformers: A Python script that decodes an export as those two do.
    """

    label: str = ""
    needs: Sequence[str] = ()
    start_rate: float = 0.0
    teacher_prompt: str | None = None
    needs_targets: bool = True
    fields: Sequence[str] | None = None
    resolved: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    knobs: Callable[[int], Mapping[str, float]] = lambda step: {}
    traced: Sequence[str] = ()
    follows_reference: bool = False
    only_passes: bool = False
    draw_samples: Callable[[Keys, Decoders, Batch, Knobs], Any] | None = None
    reuse: int = 1
    reward_samples: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None
    stretch: int = 1
    warnings: Callable[[int], Sequence[str]] = lambda steps: ()
    prepare: Callable[[Corpus], None] | None = None
    present: Callable[[Keys, Decoders, Batch, Knobs], tuple[Rollout, Decoder | None]] | None = None
    why_no_audit: str = ""
    is_teacher_forced: bool = False
    sequences: Callable[["Sampler", np.ndarray, int], np.ndarray] | None = None
    store: Callable[["Sampler"], "Store"] | None = None
    held_sequences: Mapping[str, int] = dataclasses.field(default_factory=dict)
    wrap_decoder: Callable[[Decoder], Decoder] | None = None
    retries: bool = False
    decode_outputs: Callable[[Keys, Decoder, Callable[..., Array], int], Array] | None = None
    for_transformers: str = ""

    @staticmethod
    def stated_by(method: Method) -> dict[str, Any]:
        found = {x.name: getattr(method, x.name, None) for x in dataclasses.fields(Members)}
        return {name: value for name, value in found.items() if value is not None}


@dataclasses.dataclass(frozen=True, kw_only=True)
class MethodContext:
    """The config's fields and the model's sizes, for a constructor with a parameter `context`.

    A method is also built with no data, only to read its members. Sizes are then stand-ins.
    """

    settings: config.Method
    label_smoothing: float
    remat: bool
    epochs_a_step: float
    mean_length: float = 16.0  # Of the training rows, in tokens.
    length_deviation: float = 0.0
    _sizes: Callable[[], tuple[int, int]] | None = None  # To find them, the model is traced.

    @property
    def feature_width(self) -> int:
        """The width of the features that the model's `step` gives and its `readout` takes."""
        return self._sizes()[0] if self._sizes else 768

    @property
    def vocabulary(self) -> int:
        """The number of its logits."""
        return self._sizes()[1] if self._sizes else 4096


def require_share(option: str, value: float) -> None:
    refuse_if(not 0 <= value <= 1, f"method.options.{option} must be in [0, 1], got {value}")


def require_choice(option: str, value: str, choices: Sequence[str]) -> None:
    refuse_if(
        value not in choices,
        f"method.options.{option} cannot be {value!r}; choose from {', '.join(choices)}",
    )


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
