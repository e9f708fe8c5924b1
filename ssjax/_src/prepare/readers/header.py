"""Finds a table's separator, its first row and the meaning of its columns."""

import dataclasses
import itertools
import re
from collections.abc import Callable

from ssjax._src.errors import UserError
from ssjax._src.prepare.items import SPLIT_NAMES
from ssjax._src.prepare.readers import columns
from ssjax._src.prepare.readers.cells import Row, scan
from ssjax._src.prepare.readers.columns import Layout, is_picture_name

_SEPARATORS = "\t|;,"
_ROWS_SEARCHED = 50


@dataclasses.dataclass(frozen=True)
class Header:
    """A table's structure. `names` is empty where it has no header row."""

    separator: str
    first_line: int
    names: list[str]
    width: int
    id: int
    captions: list[int]
    split: int | None = None
    number: int | None = None
    counters: tuple[int, ...] = ()


def find_header(text: str, path: str, layout: Layout) -> Header:
    """Recognises the columns by their names, or failing that by what they hold."""
    heads = {s: list(itertools.islice(scan(text, s), _ROWS_SEARCHED)) for s in _SEPARATORS}
    candidates = sorted(
        ((row, separator) for separator, rows in heads.items() for row in rows),
        key=lambda candidate: candidate[0].line,
    )
    for row, separator in candidates:
        if _width(row) < 2:
            continue
        if _names_columns(row, layout):
            return _by_name(row, separator, f"{path}, line {row.line}", layout)
        if not layout.pairs and any(map(is_picture_name, row.cells)):
            rows = heads[separator]
            below = rows[rows.index(row) :]
            # A title such as "Captions, from a.jpg" does not set the separator.
            if sum(any(map(is_picture_name, r.cells)) for r in below) * 2 >= len(below):
                return _by_content(rows, rows.index(row), separator, path, layout)
    numbered = all((c or "").isdecimal() for c in (layout.id_column, layout.caption_column))
    for separator, rows in heads.items():
        if numbered and rows and all(len(row.cells) > 1 for row in rows):
            blank = Row(0, [""] * _width(rows[0]))
            return dataclasses.replace(_by_name(blank, separator, path, layout), names=[])
    first = text.strip().split("\n", 1)[0]
    expected = "source,target" if layout.pairs else "image,caption"
    raise UserError(
        f'{path}: expected a header such as "{expected}", found {first[:80]!r}; {layout.advice}, '
        "by number if there is no header"
    )


def _width(row: Row) -> int:
    return max((i + 1 for i, cell in enumerate(row.cells) if cell.strip()), default=0)


def _names_columns(row: Row, layout: Layout) -> bool:
    def named(role: str, given: str | None) -> bool:
        by_number = given is not None and given.isdecimal()
        return bool(columns.matches(row.cells, role, None if by_number else given))

    if any(map(is_picture_name, row.cells)):
        return False
    return named(layout.id_role, layout.id_column) and named("caption", layout.caption_column)


def _by_name(row: Row, separator: str, where: str, layout: Layout) -> Header:
    names = row.cells[: _width(row) or len(row.cells)]
    (id_column,) = columns.choose(names, layout.id_role, layout.id_column, where)
    captions = columns.choose(names, "caption", layout.caption_column, where)
    if id_column in captions:
        raise UserError(f"{where}: one column cannot be both things; {layout.advice}")
    split = columns.choose(names, "split", layout.split_column, where)
    number = [] if layout.pairs else columns.matches(names, "number")
    return Header(
        separator,
        row.line + 1,
        names,
        len(names),
        id_column,
        captions,
        split=split[0] if split else None,
        number=number[0] if len(number) == 1 else None,
        counters=tuple(columns.matches(names, "counter")),
    )


def _by_content(rows: list[Row], first: int, separator: str, path: str, layout: Layout) -> Header:
    """One column of picture names and one of text; others hold numbers or split names."""
    body = rows[first:]
    where = f"{path}, line {body[0].line}"
    # Unquoted separators in captions widen some rows, so the usual width is the table's.
    widths = sorted(_width(row) for row in body if _width(row) > 1)
    width = widths[-1] if separator == "\t" else widths[(len(widths) - 1) // 2]
    above = rows[first - 1].cells if first else []
    names = above[:width] if first and _width(rows[first - 1]) == width else [""] * width
    kinds = [_kind([r.cells[i].strip() for r in body if i < len(r.cells)]) for i in range(width)]

    def column(role: str, given: str | None) -> list[int]:
        if given is not None:
            return columns.choose(names, role, given, where)
        return [i for i, kind in enumerate(kinds) if kind == role]

    ids, captions = column("id", layout.id_column), column("caption", layout.caption_column)
    if len(captions) > 1 and layout.caption_column is None:
        captions = columns.choose(names, "caption", None, where)
    if len(ids) != 1 or not captions or ids[0] in captions:
        found = columns.listing(names if any(names) else body[0].cells)
        raise UserError(
            f"{where}: cannot tell the picture and the caption among {found}; {layout.advice}"
        )
    split = column("split", layout.split_column)
    return Header(
        separator,
        body[0].line,
        names if any(names) else [],
        width,
        ids[0],
        captions,
        split=split[0] if split else None,
        counters=tuple(column("counter", None)),
    )


def _kind(cells: list[str]) -> str:
    filled = [cell for cell in cells if cell]
    tests: dict[str, Callable[[str], object]] = {
        "id": is_picture_name,
        "counter": re.compile(r"[-+\d.,]+$").match,
        "split": lambda cell: cell.lower() in SPLIT_NAMES,
    }
    for kind, test in tests.items():
        if sum(bool(test(cell)) for cell in filled) * 2 > len(filled):
            return kind
    return "caption" if filled else "blank"
