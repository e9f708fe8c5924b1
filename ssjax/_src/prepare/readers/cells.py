"""Splits delimited text into rows of cells.

The `csv` module either obeys every quote or none, and does not say which cells were quoted.
Caption files need both: a quote is CSV's in one file and part of the sentence in the next.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ssjax._src.errors import UserError
from ssjax._src.prepare.readers.columns import is_picture_name

_QUOTED = '[ \xa0]*+"((?:[^"]++|"")*+)"[ \xa0]*+'


class Row(NamedTuple):
    """Cells without their CSV quotes. `quoted` and `bare` list them again, by whether they had."""

    line: int
    cells: list[str]
    quoted: list[str]
    bare: list[str]


def scan(text: str, separator: str, quoted: str = _QUOTED) -> Iterator[Row]:
    """Yields the rows that are not blank. A cell is quoted only if it is so from end to end."""
    row, line = Row(1, [], [], []), 1
    for match in re.finditer(rf"(?:{quoted}|([^{separator}\n]*+))([{separator}\n]|\Z)", text):
        inner, bare, end = match.groups()
        row.cells.append(bare if inner is None else inner.replace('""', '"'))
        (row.bare if inner is None else row.quoted).append(row.cells[-1])
        line += match[0].count("\n")
        if end != separator:
            if "".join(row.cells).strip():
                yield row
            row = Row(line, [], [], [])


def read_rows(text: str, separator: str, path: str) -> list[Row]:
    """Returns the rows that are not blank, having decided what the file means by a quote."""
    rows = list(scan(text, separator))
    if separator in "\t|":
        # Such files often come from a plain `join`, which escapes nothing.
        bare = any('"' in cell for row in rows for cell in row.bare)
        escaped = any('"' in cell for row in rows for cell in row.quoted)
        if (bare and not escaped) or any(_swallows_rows(row, separator) for row in rows):
            return list(scan(text, separator, quoted="((?!))"))
        return rows
    for row in rows:
        if _has_open_quote(row) or _swallows_rows(row, separator):
            raise UserError(
                f"{path}, line {row.line}: a quote opens a cell and does not close it; close it, "
                'and write a quote inside a quoted cell as ""'
            )
    return rows


def _has_open_quote(row: Row) -> bool:
    if not any(cell.lstrip().startswith('"') for cell in row.bare):
        return False
    return "".join(row.bare).count('"') % 2 == 1 or any('\\"' in cell for cell in row.bare)


def _swallows_rows(row: Row, separator: str) -> bool:
    """Whether two stray quotes have made one cell of what are really several rows."""
    lines = (line for cell in row.quoted if "\n" in cell for line in cell.split("\n"))
    parts = (part for line in lines if separator in line for part in line.split(separator))
    return any(separator == "\t" or is_picture_name(part) for part in parts)
