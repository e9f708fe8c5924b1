"""Each field as `config.py` declares it, with its meaning and values, and the help from that."""

import dataclasses
import textwrap
from collections.abc import Iterator
from typing import Any

from ssjax.config import Config


def _declared(group: Any, prefix: str) -> Iterator[tuple[str, dataclasses.Field]]:
    for field in dataclasses.fields(group):
        if dataclasses.is_dataclass(field.type):
            yield from _declared(field.type, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name, field


DECLARED = dict(_declared(Config, ""))


def fields_help() -> str:
    """Every field with its type, the values that it allows, its default and its meaning."""
    lines = [
        "Set a field as --config.NAME=VALUE. A config file may change the defaults given here.",
        "",
    ]
    for name, field in DECLARED.items():
        about = field.metadata
        default = {} if field.default is dataclasses.MISSING else field.default
        bounds = f", {about['range'].text}" if "range" in about else ""
        choices = f" One of {', '.join(about['choices'])}." if about.get("choices") else ""
        lines.append(f"  {name} ({type(default).__name__}{bounds}; default: {default!r})")
        lines.append(textwrap.indent(textwrap.fill(about["meaning"] + choices, 90), "      "))
    return "\n".join(lines)
