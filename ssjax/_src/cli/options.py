"""Flags as tables, those that several commands share, and the parsing of a command line."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from absl import flags as absl_flags

from ssjax._src.errors import UserError, refuse_if
from ssjax._src.settings.fields import DEFAULTS, load_config, parse_value, require_field
from ssjax.config import Config

Flags = absl_flags.FlagValues
# By name: a flag's kind, its help, and perhaps its default and its bounds. The kind is a type, or a
# list of choices. A `list` has commas, and a `tuple` is a flag that may be repeated.
FlagTable = dict[str, tuple[Any, ...]]
_DEFINERS: dict[Any, Any] = {
    str: absl_flags.DEFINE_string,
    bool: absl_flags.DEFINE_bool,
    int: absl_flags.DEFINE_integer,
    float: absl_flags.DEFINE_float,
    list: absl_flags.DEFINE_list,
    tuple: absl_flags.DEFINE_multi_string,
}
_OVERRIDE = re.compile(r"--?(no)?config\.([^=]*)(?:=(.*))?", re.DOTALL)
_SEPARATORS = {"space": " ", "tab": "\t", "\\t": "\t"}

CONFIG: FlagTable = {
    "config": (
        str,
        "A config file, or a shipped one's name. --config.a.b=1 sets a field.",
        "scenes",
    )
}
TRUST: FlagTable = {
    "trust_code": (bool, "Execute a run folder's copy of the model, method or other code it used.")
}
CHECKPOINT: FlagTable = {
    "workdir": (str, "A run's folder."),
    "step": (str, "best (on validation), latest, or a number. 0 is a model untuned.", "best"),
    "base": (str, "The folder of the pretrained model that the run tunes, if it has moved."),
    **TRUST,
}
EVALUATION: FlagTable = {
    "split": (["val", "test"], "By default test."),
    "data": (str, "The run's dataset, if it has moved."),
    "judge": (
        str,
        "On real text, the model that stands for the truth: a teacher-forced run's folder, or a "
        "pretrained model's folder or OWNER/NAME[@REVISION].",
    ),
}
MEASURES: FlagTable = {
    "measures": (tuple, "Further measures, built in or FILE.py:NAME, with commas between.", [])
}
DECODING: FlagTable = {
    "beams": (int, "The beam width, by default the run's eval.beams. 1 is greedy.", None, 1, 1024),
    "length_penalty": (float, "Rank the beams by log-probability / tokens**this."),
    "temperature": (float, "Draw the outputs, with the logits divided by this. 0 is greedy."),
    "top_k": (int, "Draw each token from this many of the likeliest. 0 keeps all."),
    "top_p": (float, "Draw each token from the fewest that hold this share of the mass."),
    "min_p": (
        float,
        "Draw each token from those with at least this share of the likeliest's mass.",
    ),
    "best_of": (int, "Draw so many outputs for each input, and keep the likeliest."),
    "restart": (float, "Draw an output again if a token's probability is below this."),
    "max_length": (int, "The most tokens in an output, with its end. 0 fits the data."),
    "guard": (
        float,
        "Feed the model its belief in place of a token whose probability is below this / the "
        "vocabulary's size. Try 0.01. 0 turns the run's guard off.",
    ),
    "guard_top_k": (int, "The guard's belief blends this many of the likeliest tokens. 0 is all."),
    "noisy_channel": (float, "Allow for this chance that a fed token is another. Try 0.01."),
    "channel_insertion": (float, "Allow for this chance that a fed token was inserted."),
    "channel_deletion": (float, "Allow for this chance that a token was left out."),
    "channel_hypotheses": (int, "The noisy channel keeps this many guesses at the true prefix."),
}


def define(table: FlagTable) -> Flags:
    """A kind that is another flag's name makes an alias of that."""
    flags = Flags()
    for name, (kind, description, *more) in table.items():
        default, *bounds = more or [kind() if kind in (bool, list) else None]
        if isinstance(kind, str):
            absl_flags.DEFINE_alias(name, kind, flag_values=flags)
        elif isinstance(kind, list):
            absl_flags.DEFINE_enum(name, default, kind, description, flags)
        else:
            _DEFINERS[kind](name, default, description, *bounds, flag_values=flags)
    return flags


def given(flags: Flags, names: Iterable[str]) -> dict[str, Any]:
    """Those of the flags that are on the command line, with a separator's name resolved."""
    values = {name: flags[name].value for name in names if flags[name].present}
    if (separator := values.get("separator")) is not None:
        refuse_if(not separator, "--separator is empty; a space is --separator=space")
        values["separator"] = _SEPARATORS.get(separator, separator)
    return values


def required(flags: Flags, name: str) -> str:
    flag = flags[name]
    refuse_if(not flag.value, f"--{name} is required: {flag.help.lower().rstrip('.')}")
    return str(flag.value)


def step(flags: Flags, *words: str) -> str:
    words = ("best", "latest", *words)
    if flags.step not in words and not flags.step.isdecimal():
        raise UserError(f"--step={flags.step}: give {', '.join(words)} or a number")
    return flags.step


class Settings(NamedTuple):
    """A config as its file has it, the name that it was given by, and the command line's fields."""

    name: str
    config: Config
    overrides: dict[str, Any]


def parse(flags: Flags, arguments: Sequence[str]) -> list[str]:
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
