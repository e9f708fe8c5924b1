"""Splits delimited text into rows of cells.

The `csv` module either obeys every quote or none, and does not say which cells were quoted.
Caption files need both: a quote is CSV's in one file and part of the sentence in the next.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ssjax._src.errors import UserError
from ssjax._src.prepare.readers.columns import is_picture_name

SEPARATORS = "\t|;,"
# Stands in for any other separator. Such files know no quoting.
OTHER_SEPARATOR = "\x1f"
_QUOTED = '[ \xa0]*+"((?:[^"]++|"")*+)"[ \xa0]*+'
_NEVER = "((?!))"


class Row(NamedTuple):
    """Cells without their CSV quotes, and whether each had them."""

    line: int
    cells: list[str]
    had_quotes: list[bool]

    @property
    def quoted(self) -> list[str]:
        return [cell for cell, had in zip(self.cells, self.had_quotes, strict=True) if had]

    @property
    def bare(self) -> list[str]:
        return [cell for cell, had in zip(self.cells, self.had_quotes, strict=True) if not had]


def scan(text: str, separator: str, *, quoting: bool = True) -> Iterator[Row]:
    """Yields the rows that are not blank. A cell is quoted only if it is so from end to end."""
    quoted = _QUOTED if quoting and separator in SEPARATORS else _NEVER
    row, line = Row(1, [], []), 1
    for match in re.finditer(rf"(?:{quoted}|([^{separator}\n]*+))([{separator}\n]|\Z)", text):
        inner, bare, end = match.groups()
        row.cells.append(bare if inner is None else inner.replace('""', '"'))
        row.had_quotes.append(inner is not None)
        line += match[0].count("\n")
        if end != separator:
            if "".join(row.cells).strip():
                yield row
            row = Row(line, [], [])


def read_rows(text: str, separator: str, path: str, first_line: int) -> list[Row]:
    """Returns the rows that are not blank, having decided what the file means by a quote.

    The table begins at `first_line`.
    """
    rows = list(scan(text, separator))
    if separator not in ",;" and not any(any(row.had_quotes) for row in rows):
        return rows
    if separator not in ",;":
        # Such files often come from a plain `join`, which escapes nothing.
        plain = list(scan(text, separator, quoting=False))
        if any(_swallows_rows(row, separator) for row in rows):
            return plain
        table, plain_table = ([r for r in each if r.line >= first_line] for each in (rows, plain))
        needs_quotes = _is_even(table) and not _is_even(plain_table)
        return rows if needs_quotes or _is_from_a_writer(table, separator) else plain
    for row in rows:
        if _has_open_quote(row) or _swallows_rows(row, separator):
            raise UserError(
                f"{path}, line {row.line}: a quote opens a cell and does not close it; close it, "
                'and write a quote inside a quoted cell as ""'
            )
    return rows


def _is_even(rows: Sequence[Row]) -> bool:
    return len({len(row.cells) for row in rows}) == 1


def _is_from_a_writer(rows: Sequence[Row], separator: str) -> bool:
    """A CSV writer leaves no quote bare. It quotes a whole column, or the cells that need it.

    A spreadsheet also quotes the cells that hold a comma or a semicolon.
    """
    if any('"' in cell for row in rows for cell in row.bare):
        return False
    for index, has_quoted_head in enumerate(rows[0].had_quotes if rows else ()):
        cells = [(r.cells[index], r.had_quotes[index]) for r in rows if index < len(r.cells)]
        bare = [c for c, had in cells[1:] if not had and re.search(r"[^\d\s.,+-]", c)]
        if 10 * len(bare) < len(cells) or (has_quoted_head and 2 * len(bare) < len(cells) - 1):
            continue
        marks = ['"', "\n", separator, *(m for m in ",;" if not any(m in cell for cell in bare))]
        if any(had and c.strip() and not any(mark in c for mark in marks) for c, had in cells):
            return False
    return True


def _has_open_quote(row: Row) -> bool:
    if not any(cell.lstrip().startswith('"') for cell in row.bare):
        return False
    return "".join(row.bare).count('"') % 2 == 1 or any('\\"' in cell for cell in row.bare)


def _swallows_rows(row: Row, separator: str) -> bool:
    """Whether two stray quotes have made one cell of what are really several rows."""
    lines = (line for cell in row.quoted if "\n" in cell for line in cell.split("\n"))
    parts = (part for line in lines if separator in line for part in line.split(separator))
    return any(separator == "\t" or is_picture_name(part) for part in parts)
