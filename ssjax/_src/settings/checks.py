"""Refuses a field whose value is of the wrong type, or out of range."""

import sys
from typing import Any

from ssjax._src.errors import UserError
from ssjax._src.settings import user_code
from ssjax._src.settings.declared import DECLARED
from ssjax._src.settings.fields import DEFAULTS, flatten, is_option
from ssjax.config import Config


def check_fields(config: Config) -> None:
    """Checks each field on its own."""
    for name, value in flatten(config).items():
        if is_option(name):
            if value is not None and type(value) not in user_code.SCALARS:
                raise UserError(
                    f"{name} takes a number, a text, True, False or None, got {value!r}"
                )
            continue
        require = DEFAULTS.get(name)
        if require is None:
            raise UserError(f"{name} is a group of fields; set those, not the group")
        kind = type(require)
        if type(value) is not kind and (kind, type(value)) != (float, int):
            raise UserError(f"{name} takes a value of type {kind.__name__}, got {value!r}")
        choices, bounds = (DECLARED[name].metadata.get(key) for key in ("choices", "range"))
        if choices and value not in choices:
            raise UserError(f"{name} cannot be {value!r}; choose from {', '.join(choices)}")
        if kind in (int, float) and not abs(value) <= sys.float_info.max:
            raise UserError(f"{name} must be a finite number, got {value!s:.40}")
        if bounds and not bounds.holds(value):
            raise UserError(f"{name} must be {bounds.text}, got {value}")
        if kind is dict and not all(_is_named_fields(*entry) for entry in value.items()):
            raise UserError(f"{name} takes a dictionary of fields for each name, got {value!r}")


def _is_named_fields(name: Any, fields: Any) -> bool:
    return isinstance(fields, dict) and all(isinstance(key, str) for key in (name, *fields))
