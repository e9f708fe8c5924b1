"""Finds a table's separator, its first row and the meaning of its columns."""

import itertools
import re
from collections.abc import Callable
from typing import NamedTuple

from ssjax._src.prepare.items import SPLIT_NAMES
from ssjax._src.prepare.readers.cells import Row, scan
from ssjax._src.prepare.readers.columns import Layout, are_named, find_roles, is_picture_name

_SEPARATORS = "\t|;,"
_ROWS_SEARCHED = 50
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


def find_header(text: str, path: str, layout: Layout) -> Header | None:
    """Recognises the columns by their names, or failing that by what they hold."""
    heads = {s: list(itertools.islice(scan(text, s), _ROWS_SEARCHED)) for s in _SEPARATORS}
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
    line = rows[first].line
    return Header(separator, line, names, find_roles(names, f"{path}, line {line}", layout, kinds))


def _kind(cells: list[str]) -> str:
    filled = [cell for cell in cells if cell]
    for kind, test in _KINDS.items():
        if sum(bool(test(cell)) for cell in filled) * 2 > len(filled):
            return kind
    return "blank"
