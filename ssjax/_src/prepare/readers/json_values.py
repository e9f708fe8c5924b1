"""Parses JSON and JSON lines, with a limit on nesting."""

import collections
import json
import re
from typing import Any

import numpy as np

from ssjax._src.errors import UserError

MAX_DEPTH = 64
_SPACE = re.compile(r"\s*")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))


def looks_like_json(text: str) -> bool:
    """True for the start of an object or a list, and false for a title such as `[draft]`.

    Comments and a Markdown fence above it count too, so that they are reported as faulty JSON.
    """
    return bool(re.match(r"""(?:\s*+(?://|```).*+)*+\s*(\{\s*["'}/]|\[\s*[\[{\]"/])""", text))


def parse_values(text: str, path: str) -> list[tuple[int, Any]]:
    """Returns each top-level value with the line on which it starts."""
    if _depth(text) > MAX_DEPTH:
        raise UserError(f"{path}: JSON is nested deeper than the limit of {MAX_DEPTH} levels")
    decoder = json.JSONDecoder(object_pairs_hook=_object, strict=False)
    values = []
    line, previous, end = 1, 0, 0
    while (start := _SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        line += text.count("\n", previous, start)
        previous = start
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise UserError(
                f"{path}, line {error.lineno}, column {error.colno}: not valid JSON ({error.msg})"
            ) from None
        except (ValueError, RecursionError) as error:
            raise UserError(f"{path}, in the JSON from line {line}: {error}") from None
        values.append((line, value))
    return values


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        [(key, _)] = collections.Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"an object has the key {key!r:.80} twice; keep one")
    if "raw" in fields:
        fields.pop("tokens", None)  # Most of the memory that Karpathy's COCO file takes.
    return fields


def _depth(text: str) -> int:
    unescaped = text.encode().replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(unescaped.translate(None, _NOT_STRUCTURE), np.uint8)
    marks = marks[~np.logical_xor.accumulate(marks == ord('"'))]
    steps = np.isin(marks, list(b"[{")).astype(np.int8) - np.isin(marks, list(b"]}"))
    return int(np.cumsum(steps, dtype=np.int32).max(initial=0))
