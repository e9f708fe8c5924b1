"""Refuses settings that are out of range, or that make no sense together."""

import sys
from collections.abc import Callable
from typing import Any

from ssjax._src.core.feeds import require_discrete
from ssjax._src.data.corpus import Corpus
from ssjax._src.errors import UserError
from ssjax._src.measures.validation import selectable
from ssjax._src.methods import method as methods
from ssjax._src.methods.method import needs_checkpoint
from ssjax._src.settings.fields import DEFAULTS, flatten
from ssjax.config import Config, Method

_CHOICES = {
    "model.kind": ("lstm", "attention_lstm", "transformer"),
    "method.feed": ("teacher_forcing", "coin_flip", "soft_mix"),
    "method.pick": ("auto", "argmax", "sample", "uniform", *methods.SOFT_PICKS),
    "method.target": ("reference", "oracle", "checkpoint", "optimal_completion"),
    "method.sequences": ("data", "dagger", "samples"),
    "method.schedule.kind": tuple(methods.SCHEDULE_FIELDS),
    "method.schedule.unit": ("steps", "epochs"),
    "method.temperature.kind": tuple(methods.SCHEDULE_FIELDS),
    "method.temperature.unit": ("steps", "epochs"),
    "train.select": ("auto", "nll", "sacrebleu", "cider", "bleu4", "rouge_l"),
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
    ("in [0, 1)", lambda x: 0 <= x < 1, "model.dropout optimizer.beta1 optimizer.beta2"),
    ("in (0, 1]", lambda x: 0 < x <= 1, "method.gate_threshold"),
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


def check_config(config: Config, corpus: Corpus, devices: int) -> None:
    """Checks that valid fields fit each other, the data and the number of devices."""
    _check_method(config.method)
    temperature = config.method.temperature
    _refuse(
        temperature.kind != "constant" and temperature.value > temperature.initial,
        "method.temperature.value is the floor of a decay, so it cannot be above .initial",
    )
    methods.epsilon_schedule(config, 1)
    methods.temperature_schedule(config, 1)

    train = config.train
    _refuse(
        config.method.target == "oracle" and not corpus.exact,
        "method.target=oracle needs an exact task, and real text has no oracle; use checkpoint",
    )
    _refuse(
        train.batch_size % (devices * train.accumulate) != 0,
        f"train.batch_size={train.batch_size} cannot be split evenly over {devices} devices and "
        f"train.accumulate={train.accumulate}",
    )
    _refuse(
        train.eval_every > 0 and "val" not in corpus.loaders,
        "the dataset has no val split to choose a checkpoint on; set train.eval_every=0",
    )
    _refuse(
        train.select not in ("auto", *selectable(corpus)),
        f"train.select={train.select} is not measured on this data; choose from "
        + ", ".join(selectable(corpus)),
    )


def _check_method(method: Method) -> None:
    _refuse(
        method.feed == "soft_mix" and (method.gate or method.per_sequence),
        "method.gate and method.per_sequence act on a coin, and method.feed=soft_mix has none",
    )
    try:
        feed = methods.feed_of(method)
    except UserError as error:
        raise UserError(f"method.feed={method.feed}, method.pick={method.pick}: {error}") from None
    if method.target != "reference":
        require_discrete(feed, f"method.target={method.target}")
    _refuse(
        method.draw_labels and method.target == "reference",
        "method.draw_labels draws from a target's distribution, and the reference is one token",
    )
    _refuse(
        method.sequences != "data" and method.feed != "teacher_forcing",
        f"method.sequences={method.sequences} trains on whole sequences; "
        "use method.feed=teacher_forcing",
    )
    _refuse(
        method.sequences == "dagger" and method.target not in ("oracle", "checkpoint"),
        "method.sequences=dagger needs an expert; set method.target to oracle or checkpoint",
    )
    _refuse(
        needs_checkpoint(method) and not method.checkpoint,
        "this method needs a frozen model; set method.checkpoint to a run folder",
    )


def _refuse(fault: bool, complaint: str) -> None:
    if fault:
        raise UserError(complaint)
