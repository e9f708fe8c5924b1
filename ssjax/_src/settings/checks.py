"""Refuses a field whose value is of the wrong type, or out of range."""

import sys
from collections.abc import Callable
from typing import Any

from ssjax._src.errors import UserError
from ssjax._src.settings import user_code
from ssjax._src.settings.fields import DEFAULTS, flatten, is_option
from ssjax.config import Config

_DECAYS = ("constant", "linear", "exponential", "inverse_sigmoid", "staircase")
_CHOICES = {
    "method.feed": ("teacher_forcing", "coin_flip", "soft_mix"),
    "method.pick": ("auto", "argmax", "sample", "uniform", "softmax", "gumbel", "straight_through"),
    "method.target": ("reference", "oracle", "checkpoint", "optimal_completion"),
    "method.sequences": ("data", "dagger", "samples"),
    "method.schedule.kind": _DECAYS,
    "method.schedule.unit": ("steps", "epochs"),
    "method.temperature.kind": _DECAYS,
    "method.temperature.unit": ("steps", "epochs"),
    "train.precision": ("float32", "bfloat16"),
    "sweep.split": ("val", "test"),
}
# Every other number must be at least 0.
_RANGES: list[tuple[str, Callable[[Any], bool], str]] = [
    (
        "in [0, 1]",
        lambda x: 0 <= x <= 1,
        "method.schedule.epsilon method.schedule.position_rate method.dagger.beta "
        "optimizer.final_fraction",
    ),
    (
        "in [0, 1)",
        lambda x: 0 <= x < 1,
        "model.dropout optimizer.beta1 optimizer.beta2 train.label_smoothing",
    ),
    ("in (0, 1]", lambda x: 0 < x <= 1, "method.gate_threshold eval.top_p"),
    ("from 0 to 2**31 - 1", lambda x: 0 <= x < 2**31, "seed data.seed"),
    ("from 1 to 2,000", lambda x: 1 <= x <= 2000, "data.max_length"),
    ("at least 2", lambda x: x >= 2, "model.width eval.samples"),
    (
        "above 0",
        lambda x: x > 0,
        "data.min_count data.train_size data.eval_size model.layers model.heads "
        "method.temperature.value method.temperature.initial method.dagger.every "
        "method.dagger.episodes method.dagger.capacity optimizer.learning_rate train.steps "
        "train.batch_size train.log_every train.checkpoint_every train.accumulate eval.beams "
        "eval.batch_size mesh.fsdp sweep.seeds",
    ),
]


def check_fields(config: Config) -> None:
    """Checks each field on its own."""
    ranges = {name: (text, holds) for text, holds, names in _RANGES for name in names.split()}
    for name, value in flatten(config).items():
        if is_option(name):
            if type(value) not in user_code.SCALARS:
                raise UserError(f"{name} takes a number, a text, True or False, got {value!r}")
            continue
        require = DEFAULTS.get(name)
        if require is None:
            raise UserError(f"{name} is a group of fields; set those, not the group")
        kind = type(require)
        if type(value) is not kind and (kind, type(value)) != (float, int):
            raise UserError(f"{name} takes a value of type {kind.__name__}, got {value!r}")
        if name in _CHOICES and value not in _CHOICES[name]:
            raise UserError(f"{name} cannot be {value!r}; choose from {', '.join(_CHOICES[name])}")
        text, holds = ranges.get(name, ("at least 0", lambda x: x >= 0))
        if kind in (int, float) and not abs(value) <= sys.float_info.max:
            raise UserError(f"{name} must be a finite number, got {value!s:.40}")
        if kind in (int, float) and not holds(value):
            raise UserError(f"{name} must be {text}, got {value}")
        if kind is dict and not all(_is_named_fields(*entry) for entry in value.items()):
            raise UserError(f"{name} takes a dictionary of fields for each name, got {value!r}")


def _is_named_fields(name: Any, fields: Any) -> bool:
    return isinstance(fields, dict) and all(isinstance(key, str) for key in (name, *fields))
