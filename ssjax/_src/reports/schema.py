"""Checks parsed JSON against a shape, and makes its text printable.

A shape is a type, [shape] for a list, or {key: shape} for an object. The key `str` stands for any
key. A key that ends in "!" must be there; any other value may be null or absent.
"""

import json
import math
import re
from typing import Any

_KINDS = {str: "text", int: "a whole number", float: "a number", bool: "true or false"}
# Control characters, direction overrides and lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    line = re.sub(r"[\t\r\n]+", " ", text)
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], line)


def conform(value: Any, shape: Any, where: str) -> Any:
    """Returns the part of `value` that `shape` describes, less the keys whose value is null."""
    if shape is object:
        return printable(value if isinstance(value, str) else json.dumps(value))
    if shape is float and (value is None or type(value) in (int, float)):
        return value if value is not None and math.isfinite(value) else None
    if isinstance(shape, list) and isinstance(value, list):
        return [conform(item, shape[0], f"{where}[{i}]") for i, item in enumerate(value)]
    if isinstance(shape, dict) and isinstance(value, dict):
        kept = {}
        for field in value if str in shape else shape:
            key, inner = (field, shape[str]) if str in shape else (field.rstrip("!"), shape[field])
            if value.get(key) is not None:
                kept[printable(key)] = conform(value[key], inner, f"{where}.{key}".lstrip("."))
            elif key != field:
                raise ValueError(f"{where or 'it'} has no {key}")
        return kept
    if type(value) is shape:
        return printable(value) if shape is str else value
    if isinstance(shape, list | dict):
        raise ValueError(f"{where} is not {'a list' if isinstance(shape, list) else 'an object'}")
    raise ValueError(f"{where} is not {_KINDS[shape]}")
