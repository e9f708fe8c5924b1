"""Refuses a field whose value is of the wrong type, or out of range."""

from typing import Any

from ssjax._src.errors import UserError, refuse_if
from ssjax._src.settings.fields import DECLARED, DEFAULTS, flatten, is_option
from ssjax._src.settings.user_code import SCALARS, require_type
from ssjax.config import Config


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
