"""The report as plain text: for a terminal, and as Markdown."""

import dataclasses
import re
import textwrap
from collections.abc import Iterable, Sequence

from ssjax._src.reports import notes
from ssjax._src.reports.quantities import LISTED, Quantity
from ssjax._src.reports.results import SweepResults
from ssjax._src.reports.tables import ReportTable, means_table

WIDTH = 120
_FEWEST_MEASURES = 4
# An underscore inside a word is no emphasis, and names read better without the backslash.
_MARKUP = re.compile(r"[\\`*\[\]<>|&$~#]|(?<![^\W_])_|_(?![^\W_])")


def aligned(table: ReportTable) -> list[str]:
    """The title, the header and the rows, in columns of spaces."""
    sides, lines = table.layout()
    rows = [line for line in lines if isinstance(line, list)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    pads = [str.rjust if side == "r" else str.ljust for side in sides]

    def joined(cells: list[str]) -> str:
        padded = (pad(x, width) for pad, x, width in zip(pads, cells, widths, strict=True))
        return "  " * table.grouped + "  ".join(padded).rstrip()

    return [table.title, *(line if isinstance(line, str) else joined(line) for line in lines)]


def wrapped(texts: Iterable[str]) -> list[str]:
    return [textwrap.fill(text, WIDTH, subsequent_indent="  ") for text in texts]


def for_terminal(
    sweep: SweepResults, measures: Sequence[Quantity], differences: ReportTable
) -> str:
    """The main table, differences, setting and unfinished runs.

    Long names cost columns, but never the first, nor one that the user asked for.
    """
    means = means_table(sweep, measures)
    footnotes = [" ".join(part) for part in (means.notes, differences.notes) if part]
    spare = [measure for measure in measures[1:] if measure == LISTED.get(measure.key)]
    while spare and len(measures) > _FEWEST_MEASURES and max(map(len, aligned(means)[1:])) > WIDTH:
        dropped = spare.pop()
        measures = [measure for measure in measures if measure != dropped]
        means = means_table(sweep, measures)
    blocks = [
        aligned(means),
        wrapped(f"{row.name}: {row.detail}" for row in means.rows if row.detail),
        aligned(differences) if differences.rows else [],
        wrapped(footnotes),
        wrapped(notes.setting(sweep)),
        wrapped(notes.unfinished(sweep)),
    ]
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _escape(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", text)


def _grid(table: ReportTable, *, details: bool) -> str:
    rows = table.rows
    if details:  # Markdown has no cell that spans others.
        rows = [x._replace(name=f"{x.name} ({x.detail})") if x.detail else x for x in rows]
    sides, (header, *body) = dataclasses.replace(table, rows=rows, grouped=False).layout()
    lines = [header, ["---:" if side == "r" else "---" for side in sides], *body]
    return "\n".join(f"| {' | '.join(map(_escape, line))} |" for line in lines) if rows else ""


def excerpt(table: ReportTable, *, with_notes: bool) -> str:
    """A Markdown table for a page that says itself what the table and its arms are."""
    text = textwrap.fill(_escape(" ".join(table.notes)), 100) if with_notes else ""
    return "\n\n".join(filter(None, [_grid(table, details=False), text]))


def bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {_escape(line)}" for line in lines)


def markdown(
    detailed: Sequence[ReportTable],
    others: Sequence[ReportTable],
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
