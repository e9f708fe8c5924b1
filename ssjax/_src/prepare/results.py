"""A system's outputs, each paired with its references."""

import logging
import re
from typing import Any

from ssjax._src.errors import UserError
from ssjax._src.prepare.captions import References
from ssjax._src.prepare.items import checked_text, composed
from ssjax._src.prepare.readers.json_values import looks_like_json, parse_values
from ssjax._src.prepare.readers.parallel import aligned, split_lines
from ssjax._src.prepare.readers.text import read_text

_SHAPE = 'COCO results look like [{"image_id": 7, "caption": "a cat"}, ...]'
# A sentence may begin with a bracket too, but not with an object's key and its colon.
_RECORDS = re.compile(r"""(?:\s|(?://|```).*+|\[)*+\{(?:\s|//.*+)*+["'][^"'\n]*["']\s*:""")

_log = logging.getLogger("ssjax")


def read_results(
    path: str, references: References, *, encoding: str | None = None, lines: bool = False
) -> dict[str, str]:
    """Returns candidates by their key in `references`, and warns of the keys that have none.

    The file is COCO's results JSON. With `lines` it may instead have one candidate a line, in
    the order of `references`.
    """
    text = read_text(path, encoding)
    if looks_like_json(text) and (not lines or _RECORDS.match(text)):
        candidates = _by_id(_entries(text, path), references)
    elif lines:
        outputs = split_lines(composed(text), path)
        outputs, _ = aligned([(path, outputs), ("the reference file", list(references))])
        return dict(zip(references, outputs, strict=True))
    else:
        raise UserError(
            f"{path} is not a list of results: it begins {text.strip()[:40]!r}; {_SHAPE}, and "
            "--translation takes one sentence a line"
        )
    if missing := [key for key in references if key not in candidates]:
        _log.warning(
            f"{len(missing):,} of {len(references):,} items in the references have no candidate "
            f"and are not scored; the first is {missing[0]!r:.80}"
        )
    return candidates


def _entries(text: str, path: str) -> list[tuple[str, Any]]:
    """The members of a list, or the values of JSON lines, each with its place."""
    values = parse_values(text, path)
    if len(values) > 1 or not isinstance(values[0][1], list):
        return [(f"{path}, line {line}", value) for line, value in values]
    if not values[0][1]:
        raise UserError(f"{path} holds no results; {_SHAPE}")
    return [(f"{path}, entry {n}", value) for n, value in enumerate(values[0][1], 1)]


def _by_id(entries: list[tuple[str, Any]], references: References) -> dict[str, str]:
    candidates: dict[str, str] = {}
    places: dict[str, str] = {}
    unknown = []
    for where, entry in entries:
        image_id, caption = _fields(entry, where)
        if (key := references.resolve(image_id)) is None:
            unknown.append((where, image_id))
        elif key in places:
            raise UserError(
                f"{where}: image_id {image_id!r:.80} has a candidate already, at {places[key]}; "
                "keep one for each"
            )
        else:
            candidates[key], places[key] = caption, where
    if unknown:
        where, image_id = unknown[0]
        raise UserError(
            f"{where}: image_id {image_id!r:.80} has no reference ({len(unknown):,} of "
            f"{len(entries):,} results have none); the references' ids look like "
            f"{next(iter(references))!r:.80}"
        )
    return candidates


def _fields(entry: Any, where: str) -> tuple[int | str, str]:
    if not isinstance(entry, dict):
        raise UserError(f"{where}: expected an object, found {entry!r:.60}; {_SHAPE}")
    for key in ("image_id", "caption"):
        if key not in entry:
            hint = "is it the references file? " if "annotations" in entry else ""
            raise UserError(f'{where}: no "{key}" among {list(entry)!r:.100}; {hint}{_SHAPE}')
    image_id = entry["image_id"]
    if isinstance(image_id, float) and image_id.is_integer():
        image_id = int(image_id)  # pandas writes a column of integers so once it has had a gap.
    if type(image_id) not in (int, str):
        raise UserError(f"{where}: image_id must be an integer or a name, found {image_id!r:.60}")
    return image_id, composed(checked_text(entry["caption"], where))
