"""Which fields have an effect on a run, and warnings about those that probably were meant to."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from ssjax._src.files import absolute
from ssjax._src.methods import method as methods
from ssjax._src.methods.method import needs_checkpoint
from ssjax._src.models.catalogue import model_fields
from ssjax._src.settings import user_code
from ssjax._src.settings.fields import DEFAULTS, build, flatten
from ssjax.config import Config, Schedule, Temperature

_logger = logging.getLogger("ssjax")


def resolved(config: Config) -> Config:
    """The config as a run folder keeps it, with paths that hold in any working directory."""
    flat = flatten(config)
    paths = ["data.path", "method.checkpoint", "eval.judge"]
    paths += ["data.task"] * config.data.task.endswith(".py")
    numbers = {name: float(flat[name]) for name in flat if isinstance(DEFAULTS.get(name), float)}
    flat = user_code.rewritten(flat, lambda code: code._replace(path=str(absolute(code.path))))
    return build(flat | numbers | {n: str(absolute(flat[n])) for n in paths if flat[n]})


def effective(config: Config) -> dict[str, Any]:
    """The fields that the run's training or evaluation reads. Equal results mean equal runs."""
    method, pick = config.method, methods.pick_of(config.method)
    chooses = method.feed != "teacher_forcing"
    soft = chooses and pick in methods.SOFT_PICKS
    unused = {
        "sweep": True,
        "data.task data.train_size data.eval_size data.seed": bool(config.data.path),
        "data.min_count data.max_length data.memory_gb eval.judge": not config.data.path,
        "eval.enumerate_limit": bool(config.data.path),
        "model": True,
        "method.pick method.schedule method.passes method.per_sequence method.gate": not chooses,
        "method.gate_threshold": not (chooses and method.gate),
        "method.temperature": not soft,
        "method.temperature.initial": method.temperature.kind == "constant",
        "method.gumbel_noise": not (chooses and pick == "straight_through"),
        "method.checkpoint": not needs_checkpoint(method),
        "method.dagger": method.sequences != "dagger",
        "optimizer.final_fraction": not config.optimizer.decay_steps,
        "train.select": not config.train.eval_every,
        "train.remat": not soft or bool(method.passes),
        _unread("method.schedule", method.schedule): True,
        _unread("method.temperature", method.temperature): True,
    }
    prefixes = tuple(f"{name}." for names, idle in unused.items() if idle for name in names.split())
    flat = flatten(config) | {"method.pick": pick}
    read = {name: value for name, value in flat.items() if not f"{name}.".startswith(prefixes)}
    return user_code.rewritten(read | model_fields(config), lambda code: code.identity)


def _unread(prefix: str, decay: Schedule | Temperature) -> str:
    every = {"unit", *(name for names in methods.SCHEDULE_FIELDS.values() for name in names)}
    read = methods.SCHEDULE_FIELDS[decay.kind]
    return " ".join(f"{prefix}.{name}" for name in every - {*read, *["unit"] * bool(read)})


def warn_of_idle_overrides(overrides: Mapping[str, Any], runs: Sequence[Config]) -> None:
    """Names the command line's fields that no run reads, or that a later value replaced."""
    for name, value in overrides.items():
        if not any(name in effective(run) and flatten(run)[name] == value for run in runs):
            _logger.warning("%s has no effect on %s", name, "any run" if runs[1:] else "this run")
        elif name == "eval.length_penalty" and value and all(run.eval.beams == 1 for run in runs):
            _logger.warning("%s has no effect with eval.beams=1, since it ranks beams", name)


def horizon_warnings(config: Config, captions: int) -> list[str]:
    """Nothing depends on `train.steps`, so a horizon far from it is usually an oversight."""
    steps, decay_steps, found = config.train.steps, config.optimizer.decay_steps, []
    if decay_steps and not decay_steps / 2 <= steps <= 2 * decay_steps:
        found.append(f"train.steps={steps} is far from optimizer.decay_steps={decay_steps}")
    if 0 < decay_steps <= config.optimizer.warmup_steps:
        found.append(
            f"optimizer.decay_steps={decay_steps} is not past optimizer.warmup_steps="
            f"{config.optimizer.warmup_steps}, so the learning rate falls to its floor in one step"
        )
    if steps < config.optimizer.warmup_steps:
        found.append(f"train.steps={steps} ends inside optimizer.warmup_steps")
    schedule = config.method.schedule
    if "method.schedule.unit" in effective(config) and schedule.epsilon < 1:
        epsilon = methods.epsilon_schedule(config, captions)
        early, last = ((1 - epsilon(k)) / (1 - schedule.epsilon) for k in (steps // 20, steps))
        if last < 0.25:
            found.append(
                f"method.schedule has hardly acted by train.steps={steps}: "
                f"epsilon is still {epsilon(steps):.3f}"
            )
        elif early > 0.99:
            found.append(
                f"method.schedule reaches its floor in the first 5% of train.steps={steps}"
            )
    return found
