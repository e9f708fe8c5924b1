"""Splits delimited text into rows of cells.

The `csv` module either obeys every quote or none, and does not say which cells were quoted.
Caption files need both: a quote is CSV's in one file and part of the sentence in the next.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ssjax._src.errors import UserError
from ssjax._src.prepare.readers.columns import is_picture_name

_PAD = "[ \xa0]*+"


class Row(NamedTuple):
    """Cells without their CSV quotes. `quoted` lists the cells that had them."""

    line: int
    cells: list[str]
    quoted: tuple[int, ...] = ()


def scan(text: str, separator: str) -> Iterator[Row]:
    """Yields the rows that are not blank. A cell is quoted only if it is so from end to end."""
    mark = re.escape(separator)
    cell = re.compile(rf'{_PAD}"((?:[^"]++|"")*+)"{_PAD}(?={mark}|\n|\Z)|([^{mark}\n]*+)')
    start, line = 0, 1
    while start < len(text):
        end = text.find("\n", start)
        end = len(text) if end < 0 else end
        if text.find('"', start, end) < 0:
            row = Row(line, text[start:end].split(separator))
        else:
            cells: list[str] = []
            quoted = []
            end = start - 1
            while not cells or text.startswith(separator, end):
                match = cell.match(text, end + 1)
                assert match  # The second alternative matches the empty string.
                if match[1] is not None:
                    quoted.append(len(cells))
                cells.append(match[2] if match[1] is None else match[1].replace('""', '"'))
                end = match.end()
            row = Row(line, cells, tuple(quoted))
        if "".join(row.cells).strip():
            yield row
        line += text.count("\n", start, end) + 1
        start = end + 1


def read_rows(text: str, separator: str, path: str) -> list[Row]:
    """Returns the rows that are not blank, having decided what the file means by a quote."""
    rows = list(scan(text, separator))
    if '"' not in text:
        return rows
    if separator in "\t|":
        if _quotes_are_text(rows, separator):
            lines = enumerate(text.split("\n"), 1)
            return [
                Row(n, s.split(separator)) for n, s in lines if s.replace(separator, "").strip()
            ]
        return rows
    for row in rows:
        if _has_open_quote(row) or _swallows_rows(row, separator):
            raise UserError(
                f"{path}, line {row.line}: a quote opens a cell and does not close it; close it, "
                'and write a quote inside a quoted cell as ""'
            )
    return rows


def _quotes_are_text(rows: list[Row], separator: str) -> bool:
    """Files split by tabs or bars often come from a plain `join`, which escapes nothing."""
    bare = escaped = False
    for row in rows:
        if _swallows_rows(row, separator):
            return True
        for index, cell in enumerate(row.cells):
            if '"' in cell:
                escaped |= index in row.quoted
                bare |= index not in row.quoted
    return bare and not escaped


def _has_open_quote(row: Row) -> bool:
    bare = [cell for index, cell in enumerate(row.cells) if index not in row.quoted]
    if not any(cell.lstrip().startswith('"') for cell in bare):
        return False
    return "".join(bare).count('"') % 2 == 1 or any('\\"' in cell for cell in bare)


def _swallows_rows(row: Row, separator: str) -> bool:
    """Whether two stray quotes have made one cell of what are really several rows."""
    for index in row.quoted:
        lines = row.cells[index].split("\n")
        for parts in (line.split(separator) for line in lines):
            splits = len(lines) > 1 and len(parts) > 1
            if splits and (separator == "\t" or any(map(is_picture_name, parts))):
                return True
    return False
