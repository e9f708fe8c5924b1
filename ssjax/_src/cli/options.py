"""Flags that several commands share."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from absl import flags as absl_flags

from ssjax._src.errors import UserError
from ssjax._src.settings.fields import DEFAULTS, load_config, parse_value, require_field
from ssjax.config import Config

_OVERRIDE = re.compile(r"--?(no)?config\.([^=]*)(?:=(.*))?", re.DOTALL)


def define_workdir(flags: absl_flags.FlagValues, description: str) -> None:
    absl_flags.DEFINE_string("workdir", None, description, flag_values=flags)


def workdir(flags: absl_flags.FlagValues) -> str:
    if not flags.workdir:
        raise UserError(f"--workdir is required: {flags['workdir'].help.lower().rstrip('.')}")
    return flags.workdir


def define_checkpoint(flags: absl_flags.FlagValues, steps: str) -> None:
    define_workdir(flags, "A run's folder.")
    description = f"The checkpoint: {steps}. Step 0 is a pretrained model before any tuning."
    absl_flags.DEFINE_string("step", "best", description, flag_values=flags)
    description = "The folder of the pretrained model that the run tunes, if it has moved."
    absl_flags.DEFINE_string("base", None, description, flag_values=flags)
    define_trust(flags)


def define_trust(flags: absl_flags.FlagValues) -> None:
    description = "Execute a run folder's copy of the model, method or other code that it used."
    absl_flags.DEFINE_bool("trust_code", False, description, flag_values=flags)


def step(flags: absl_flags.FlagValues, *words: str) -> str:
    words = ("best", "latest", *words)
    if flags.step not in words and not flags.step.isdecimal():
        raise UserError(f"--step={flags.step}: give {', '.join(words)} or a number")
    return flags.step


def define_evaluation(flags: absl_flags.FlagValues, split: str, data: str = "") -> None:
    description = f"By default {split}."
    absl_flags.DEFINE_enum("split", None, ["val", "test"], description, flag_values=flags)
    description = f"The run's dataset, if it has moved{data}."
    absl_flags.DEFINE_string("data", None, description, flag_values=flags)
    description = (
        "On real text, the model that stands for the truth: a teacher-forced run's folder, or a "
        "pretrained model's folder or OWNER/NAME[@REVISION]."
    )
    absl_flags.DEFINE_string("judge", None, description, flag_values=flags)


def define_config(flags: absl_flags.FlagValues) -> None:
    description = "A config file, or a shipped config's name. --config.a.b=value sets a field."
    absl_flags.DEFINE_string("config", "scenes", description, flag_values=flags)


class Settings(NamedTuple):
    """A config as its file has it, the name that it was given by, and the command line's fields."""

    name: str
    config: Config
    overrides: dict[str, Any]


def parse(flags: absl_flags.FlagValues, arguments: Sequence[str]) -> list[str]:
    """Returns the positional arguments. `flags.config`, if there is one, becomes a `Settings`."""
    ours, overrides, rest = ["ssjax"], {}, list(arguments)
    while rest:
        argument = rest.pop(0)
        if "config" not in flags or not (match := _OVERRIDE.fullmatch(argument)):
            ours.append(argument)
            continue
        negated, name, text = match.groups()
        require_field(name)
        if text is None and isinstance(DEFAULTS.get(name), bool):
            text = "false" if negated else "true"
        elif text is None and (negated or not rest or rest[0].startswith("--")):
            example = DEFAULTS.get(name, 1)
            raise UserError(f"{argument} needs a value, as in --config.{name}={example}")
        overrides[name] = parse_value(name, rest.pop(0) if text is None else text)
    inputs = flags(ours)[1:]
    if "config" in flags:
        flags["config"].value = Settings(flags.config, load_config(flags.config), overrides)
    return inputs
