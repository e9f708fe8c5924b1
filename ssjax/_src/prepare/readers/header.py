"""Finds a table's separator, its first row and the meaning of its columns."""

import collections
import itertools
import re
from collections.abc import Callable
from typing import NamedTuple

from ssjax._src.prepare.items import SPLIT_NAMES
from ssjax._src.prepare.readers.cells import SEPARATORS, Row, scan
from ssjax._src.prepare.readers.columns import Layout, are_named, find_roles, is_picture_name

_ROWS_SEARCHED = 50
_NUMBER = re.compile(r"\s*[-+]?\d[\d.]*\s*")
_COLUMN_NAME = re.compile(r"([^\W\d][\w.-]+( [\w.-]+)?)?", re.ASCII)
_FILE_NAME = re.compile(r"\s*\S+\.[a-zA-Z]\w{1,4}\s*")
_KINDS: dict[str, Callable[[str], object]] = {
    "id": is_picture_name,
    "counter": re.compile(r"[-+\d.,]+$").match,
    "split": lambda cell: cell.lower() in SPLIT_NAMES,
    "caption": bool,
}


class Header(NamedTuple):
    """A table's structure. It begins at `line`, which holds the `names` if `is_named`."""

    separator: str
    line: int
    names: list[str]
    roles: dict[str, list[int]]
    is_named: bool = False


def find_header(text: str, path: str, layout: Layout, separators: str) -> Header | None:
    """Recognises the columns by their names, or failing that by what they hold."""
    heads = {separator: _head(text, separator) for separator in separators}
    candidates = ((row, s) for s, rows in heads.items() for row in rows)
    for row, separator in sorted(candidates, key=lambda c: (c[0].line, len(c[0].cells) == 1)):
        if len(names := row.cells[: _width(row)]) < len(layout.needed):
            continue
        if not any(map(is_picture_name, names)):
            if are_named(names, layout):
                roles = find_roles(names, f"{path}, line {row.line}", layout)
                return Header(separator, row.line, names, roles, is_named=True)
        elif "id" in layout.needed:
            rows = heads[separator]
            below = rows[rows.index(row) :]
            # A title such as "Captions, from a.jpg" does not set the separator.
            if sum(any(map(is_picture_name, r.cells)) for r in below) * 2 >= len(below):
                return _by_content(rows, rows.index(row), separator, path, layout)
    if all((given or "").isdecimal() for given in layout.needed.values()):
        for least, (separator, rows) in itertools.product((2, len(layout.needed)), heads.items()):
            if rows and all(len(row.cells) >= least for row in rows):
                names = [""] * _width(rows[0])
                return Header(separator, 1, names, find_roles(names, path, layout))
    return None


def table_like(text: str) -> Row | None:
    """The first row, if what could be lines of text could as well be a table.

    Sentences have commas too, so those need a header or a column of numbers.
    """
    text = "\n".join(line.strip() for line in text[:100_000].split("\n"))
    for separator in SEPARATORS:
        head = _head(text, separator)
        for width, count in collections.Counter(len(row.cells) for row in head).most_common(1):
            first, *body = (row for row in head if len(row.cells) == width)
            # A title, or a separator left unquoted, gives a few rows another width.
            if width == 1 or not body or 4 * count < 3 * len(head):
                continue
            columns = list(zip(*(row.cells for row in body), strict=True))
            numeric = [all(map(_NUMBER.fullmatch, column)) for column in columns]
            has_numbers = any(numeric) and not all(map(_NUMBER.fullmatch, first.cells))
            is_header = all(map(_COLUMN_NAME.fullmatch, first.cells)) and not any(
                name in column for name in first.cells if name for column in columns
            )
            if separator == "\t" or is_header or (has_numbers and not _is_sentence(first)):
                return first
    return None


def _is_sentence(row: Row) -> bool:
    """As in `1,000 people came` and `In May, 1990, it rained`: the numbers are part of the text."""
    goes_on = (re.match(r" |\d{3}\b", cell) for cell in row.cells[1:])
    return all(goes_on) and any(" " in cell.strip() for cell in row.cells)


def _head(text: str, separator: str) -> list[Row]:
    return list(itertools.islice(scan(text, separator), _ROWS_SEARCHED))


def _width(row: Row) -> int:
    return max((i + 1 for i, cell in enumerate(row.cells) if cell.strip()), default=0)


def _by_content(rows: list[Row], first: int, separator: str, path: str, layout: Layout) -> Header:
    """One column of picture names and one of text; others hold numbers or split names."""
    body = rows[first:]
    # Unquoted separators in captions widen some rows, so the usual width is the table's.
    widths = sorted(_width(row) for row in body if _width(row) > 1)
    width = widths[-1] if separator == "\t" else widths[(len(widths) - 1) // 2]
    kinds = [_kind([r.cells[i].strip() for r in body if i < len(r.cells)]) for i in range(width)]
    # The first pictures may have an extension that `is_picture_name` does not know.
    while first and _width(rows[first - 1]) >= width and "id" in kinds:
        if not _FILE_NAME.fullmatch(rows[first - 1].cells[kinds.index("id")]):
            break
        first -= 1
    above = rows[first - 1]
    names = above.cells[:width] if first and _width(above) == width else [""] * width
    kinds = ["counter" if layout.ignores(n) else kind for n, kind in zip(names, kinds, strict=True)]
    line = rows[first].line
    return Header(separator, line, names, find_roles(names, f"{path}, line {line}", layout, kinds))


def _kind(cells: list[str]) -> str:
    filled = [cell for cell in cells if cell]
    for kind, test in _KINDS.items():
        if sum(bool(test(cell)) for cell in filled) * 2 > len(filled):
            return kind
    return "blank"
