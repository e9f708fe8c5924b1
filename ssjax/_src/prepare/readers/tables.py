"""Captions in CSV and TSV files, Kaggle's files and Flickr's token files."""

import ast
import contextlib
import itertools
import json
import logging
import re
import warnings
from collections.abc import Iterator

from ssjax._src.errors import UserError
from ssjax._src.prepare.items import MAX_CHARACTERS, Item, checked_split, checked_text
from ssjax._src.prepare.readers.cells import Row, read_rows
from ssjax._src.prepare.readers.columns import Layout, find_roles, is_picture_name
from ssjax._src.prepare.readers.header import Header, find_header

_TOKEN_SUFFIX = re.compile(r"(\.\w+)(?:#[\w-]+)+#\d+$|#\d+$")
_WHOLE_NUMBER = re.compile(r"(\d{1,19})(?:[.,]0+)?")  # pandas writes 7.0 in a column with a gap.
_SPACED_NAME = re.compile(r"^ *((?=\S*(?:\d|\.\w))[^\s,;|]++)(?: ++(?![,;|])|$)", re.MULTILINE)
_COUNTER_AND_CAPTION = re.compile(r"\s*(\d+)\s+(.*)", re.DOTALL)
_LIST = re.compile(r"""\[\s*["'].*["']\s*\]""", re.DOTALL)

_log = logging.getLogger("ssjax")


def read_table(text: str, path: str, layout: Layout) -> Iterator[Item]:
    """Yields one item a row."""
    text, header = _with_header(text, path, layout)
    names, roles = [name.strip().lower() for name in header.names], header.roles
    for row in read_rows(text, header.separator, path):
        where = f"{path}, line {row.line}"
        if row.line < header.line:
            _log.warning(f"{where}: taken for a title or a header: {row.cells[:5]!r:.100}")
        # Files joined end to end repeat their header.
        is_header = any(names) and [c.strip().lower() for c in row.cells[: len(names)]] == names
        if row.line < header.line + header.is_named or is_header:
            continue
        cells = _with_caption_from_counter(_fit(row, header, where, layout), header)
        name, split = (next((cells[i] for i in roles[role]), "") for role in ("id", "split"))
        name = checked_text(name, where, next(iter(layout.needed)))
        if not layout.pairs:
            bare = _TOKEN_SUFFIX.sub(r"\1", name)
            name = bare if not any(names) or "." in bare else name
            name = _digits(name) or name
        captions = [checked_text(c, where) for i in roles["caption"] for c in _unpack(cells[i])]
        if len(roles["caption"]) > 1:
            captions = [caption for caption in captions if caption] or [""]
        digits = _digits(cells[roles["number"][0]]) if len(roles["number"]) == 1 else None
        number = int(digits) if digits else None
        yield Item(name, captions, where, checked_split(split, where), number)


def _with_header(text: str, path: str, layout: Layout) -> tuple[str, Header]:
    """Where a space parts each name from its caption, the text has a tab there instead."""
    if "\t" not in text and re.match(r"\s*[^\s,;|]+#\d+ ", text):
        text = _SPACED_NAME.sub("\\1\t", text)
    if header := find_header(text, path, layout):
        return text, header
    spaced, count = _SPACED_NAME.subn("\\1\t", text)
    if "id" in layout.needed and count == len(re.findall(r"\S.*", text)) and "\t" not in text:
        roles = find_roles(["", ""], path, layout, kinds=["id", "caption"])
        return spaced, Header("\t", 1, ["", ""], roles)
    first = text.strip().split("\n", 1)[0]
    expected = "text" if layout.text else "source,target" if layout.pairs else "image,caption"
    raise UserError(
        f'{path}: expected a header such as "{expected}", found {first[:80]!r}; {layout.advice}, '
        "by number if there is no header"
    )


def _fit(row: Row, header: Header, where: str, layout: Layout) -> list[str]:
    """Returns one cell a column, mending a row only where one reading is possible."""
    cells, roles, width = list(row.cells), header.roles, len(header.names)
    while len(cells) > width and not cells[-1].strip():
        cells.pop()
    caption, extra = roles["caption"][0], len(cells) - width
    if extra == 0:
        return cells
    if extra > 0:
        parts = cells[caption : caption + extra + 1]
        known = {caption, *roles["id"], *roles["split"], *roles["number"], *roles["counter"]}
        if not layout.pairs and len(known) == width and not row.quoted and _is_one_sentence(parts):
            cells[caption : caption + extra + 1] = [header.separator.join(parts)]
            return cells
    elif extra == -1 and caption == len(cells) and caption - 1 in roles["counter"]:
        if _COUNTER_AND_CAPTION.fullmatch(cells[-1]) or cells[-1].strip().isdecimal():
            return [*cells, ""]
    elif any(is_picture_name(cells[i]) for i in roles["id"] if i < len(cells)):
        lacks_only_the_caption = len(cells) == 1
        lacks_only_later_cells = len(cells) > max([caption, *roles["split"]]) and (
            len(roles["caption"]) > 1 or caption < len(cells) - 1 or caption <= 1
        )
        if lacks_only_the_caption or lacks_only_later_cells:
            return cells + [""] * -extra
    expected = header.separator.join(name.strip() for name in header.names)
    raise UserError(
        f"{where}: expected {width} columns{f' ({expected!r})' if any(header.names) else ''}, found"
        f" {len(cells)}; put a caption that holds {header.separator!r} or a line break in quotes"
    )


def _with_caption_from_counter(cells: list[str], header: Header) -> list[str]:
    """Mends a row that lacks the separator after its caption's number, as in Kaggle's Flickr30k.

    A spreadsheet pads such a row and can move its columns, so this looks at every counter.
    """
    caption = header.roles["caption"][0]
    for index in [] if cells[caption].strip() else header.roles["counter"]:
        match = _COUNTER_AND_CAPTION.fullmatch(cells[index])
        if match and index not in header.roles["id"]:
            cells[index], cells[caption] = match.groups()
            break
    return cells


def _digits(cell: str) -> str | None:
    match = _WHOLE_NUMBER.fullmatch(cell.strip())
    return match[1] if match else None


def _is_one_sentence(parts: list[str]) -> bool:
    """Punctuation is followed by a space or groups digits; a further column is neither."""
    return all(
        re.match(r" +[^\s\d]| +\d+\W* +\w", after)
        or (before[-1:].isdecimal() and re.match(r"\d{3}\b", after))
        for before, after in itertools.pairwise(parts)
    )


def _unpack(cell: str) -> list[str]:
    """A list of captions that pandas or JSON wrote into one cell, or else the cell itself."""
    if len(text := cell.strip()) < 10 * MAX_CHARACTERS and _LIST.fullmatch(text):
        for parse in (json.loads, ast.literal_eval):
            with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
                if isinstance(value := parse(text), list) and set(map(type, value)) == {str}:
                    return value
    return [cell]
