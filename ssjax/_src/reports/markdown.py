"""The report's tables as Markdown."""

import re
import textwrap
from collections.abc import Iterable, Sequence

from ssjax._src.reports.tables import Table

# An underscore inside a word is no emphasis, and names read better without the backslash.
_MARKUP = re.compile(r"[\\`*\[\]<>|&$~#]|(?<![^\W_])_|_(?![^\W_])")


def _escape(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", text)


def _line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(map(_escape, cells))} |"


def _grid(table: Table, *, details: bool) -> str:
    alignments = ["---:" if i in table.numeric else "---" for i in range(len(table.columns))]
    lines = [_line(["arm", *table.columns]), _line(["---", *alignments])]
    for row in table.rows:
        name = f"{row.name} ({row.detail})" if details and row.detail else row.name
        lines.append(_line([name, *row.cells]))
    return "\n".join(lines) if table.rows else ""


def excerpt(table: Table, *, notes: bool) -> str:
    """A table for a page that says itself what the table and its arms are."""
    text = textwrap.fill(_escape(" ".join(table.notes)), 100) if notes else ""
    return "\n\n".join(filter(None, [_grid(table, details=False), text]))


def bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {_escape(line)}" for line in lines)


def render(
    detailed: Sequence[Table],
    others: Sequence[Table],
    setting: Sequence[str],
    unfinished: Sequence[str],
) -> str:
    """A section a table. The `detailed` ones describe each arm, so the others only name it."""
    blocks = []
    for index, table in enumerate([*detailed, *others]):
        if table.rows or table.notes:
            grid = _grid(table, details=index < len(detailed))
            blocks += [f"## {_escape(table.title)}", grid, _escape(" ".join(table.notes))]
    for title, lines in (("Setting", setting), ("Unfinished runs", unfinished)):
        blocks += [f"## {title}", bullets(lines)] * bool(lines)
    return "\n\n".join(filter(None, blocks)) + "\n"
