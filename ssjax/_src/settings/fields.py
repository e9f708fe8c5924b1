"""A config's fields by their full names: reading, setting and checking them."""

import dataclasses
import difflib
import functools
import importlib
import os
import pkgutil
import re
from collections.abc import Iterator, Mapping
from typing import Any

from ssjax._src.errors import UserError, refuse_if
from ssjax._src.settings import user_code
from ssjax._src.settings.user_code import SCALARS, require_type
from ssjax.config import Config

# Dictionaries whose entries count as fields of their own, as in `method.options.alpha`.
_OPTIONS = ("data.options", "model.options", "method.options")


def is_option(name: str) -> bool:
    group, _, last = name.rpartition(".")
    return group in _OPTIONS and last.isidentifier()


def flatten(config: Any, prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for field in dataclasses.fields(config):
        value = getattr(config, field.name)
        if dataclasses.is_dataclass(value):
            flat |= flatten(value, f"{prefix}{field.name}.")
        elif prefix + field.name in _OPTIONS and isinstance(value, dict):
            flat |= {f"{prefix}{field.name}.{name}": each for name, each in value.items()}
        else:
            flat[prefix + field.name] = value
    return flat


def _declared(group: Any, prefix: str = "") -> Iterator[tuple[str, dataclasses.Field]]:
    for field in dataclasses.fields(group):
        if dataclasses.is_dataclass(field.type):
            yield from _declared(field.type, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name, field


DEFAULTS = flatten(Config())
# Each field as `config.py` declares it, with its meaning and the values that it allows.
DECLARED = dict(_declared(Config))


def build(flat: Mapping[str, Any]) -> Config:
    """A new config. Fields that `flat` lacks, as an older run's may, keep their defaults."""
    config = Config()
    for name, value in flat.items():
        require_field(name)
        *sections, last = name.split(".")
        group: Any = functools.reduce(getattr, sections, config)
        if is_option(name):
            group[last] = value
        else:
            setattr(group, last, value)
    return config


def changed(config: Config, changes: Mapping[str, Any]) -> Config:
    return build(flatten(config) | dict(changes))


def require_field(name: str) -> None:
    if name in DEFAULTS or is_option(name):
        return
    if name in _OPTIONS:
        raise UserError(f"{name} is a dictionary; set an entry, as in {name}.alpha=0.5")
    near = [known for known in DEFAULTS if f".{name}." in f".{known}."]
    near = near[:6] or difflib.get_close_matches(name, DEFAULTS, n=2)
    hint = f"; did you mean {' or '.join(near)}?" if near else ""
    raise UserError(f"there is no config field {name!r}{hint}")


def parse_value(name: str, text: str) -> Any:
    """The value of a field, from its text."""
    require_field(name)
    kind = type(DEFAULTS.get(name, text))
    if kind is dict:
        raise UserError(f"{name} is a dictionary, so only a config file can set it")
    if name in (
        "data.prompt",
        "method.options.teacher_prompt",
    ):  # A shell makes a line break hard to type.
        return re.sub(r"\\([n\\])", lambda match: "\n" if match[1] == "n" else "\\", text)
    return user_code.parse_as(kind, name, text)


def shipped_configs() -> list[str]:
    package = importlib.import_module("ssjax.configs")
    return sorted(module.name for module in pkgutil.iter_modules(package.__path__))


def load_config(name: str) -> Config:
    """A shipped config by its name, or a Python file that defines `get_config()`."""
    if name in shipped_configs():
        return importlib.import_module(f"ssjax.configs.{name}").get_config()
    if not os.path.isfile(os.path.expanduser(name)):
        raise UserError(
            f"--config: {name!r} is not a file, nor one of {', '.join(shipped_configs())}"
        )
    config = user_code.from_file("--config", name, lambda x: x.get("get_config", lambda: None)())
    if not isinstance(config, Config):
        raise UserError(
            f"--config: {name} must define get_config(), returning an ssjax.config.Config"
        )
    return build(flatten(config))


def check_fields(config: Config) -> None:
    """Checks each field on its own."""
    for name, value in flatten(config).items():
        if is_option(name):
            refuse_if(
                value is not None and type(value) not in SCALARS,
                f"{name} takes a number, a text, True, False or None, got {value!r}",
            )
            continue
        refuse_if(name not in DEFAULTS, f"{name} is a group of fields; set those, not the group")
        require_type(name, value, type(DEFAULTS[name]))
        choices, bounds = (DECLARED[name].metadata.get(key) for key in ("choices", "range"))
        if choices and value not in choices:
            raise UserError(f"{name} cannot be {value!r}; choose from {', '.join(choices)}")
        if bounds and not bounds.holds(value):
            raise UserError(f"{name} must be {bounds.text}, got {value}")
        if isinstance(value, dict) and not all(_is_named_fields(*x) for x in value.items()):
            raise UserError(f"{name} takes a dictionary of fields for each name, got {value!r}")


def _is_named_fields(name: Any, fields: Any) -> bool:
    return isinstance(fields, dict) and all(isinstance(key, str) for key in (name, *fields))
