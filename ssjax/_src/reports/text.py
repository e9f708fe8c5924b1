"""The report as plain text: for a terminal, and as Markdown."""

import itertools
import re
import textwrap
from collections.abc import Iterable, Sequence

from ssjax._src.reports import notes
from ssjax._src.reports.measures import MEASURES, Measure
from ssjax._src.reports.results import SweepResults
from ssjax._src.reports.tables import Table, means_table

WIDTH = 120
_FEWEST_MEASURES = 4
# An underscore inside a word is no emphasis, and names read better without the backslash.
_MARKUP = re.compile(r"[\\`*\[\]<>|&$~#]|(?<![^\W_])_|_(?![^\W_])")


def aligned(table: Table) -> list[str]:
    """The header and the rows' cells, without the rows' names."""
    rows = [table.columns, *(row.cells for row in table.rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.rjust(width) if i in table.numeric else cell.ljust(width)
            for i, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    ]


def _means(table: Table) -> list[str]:
    names = ["arm", *(row.name for row in table.rows)]
    width = max(map(len, names))
    return [f"{name:<{width}}  {line}" for name, line in zip(names, aligned(table), strict=True)]


def _differences(table: Table) -> list[str]:
    if not table.rows:
        return []
    header, *body = aligned(table)
    lines = [table.title, f"  {header}"]
    pairs = zip(table.rows, body, strict=True)
    for heading, group in itertools.groupby(pairs, lambda pair: f"{pair[0].name} {pair[0].detail}"):
        lines += [heading, *(f"  {line}" for _, line in group)]
    return lines


def wrapped(texts: Iterable[str]) -> list[str]:
    return [textwrap.fill(text, WIDTH, subsequent_indent="  ") for text in texts]


def for_terminal(sweep: SweepResults, measures: Sequence[Measure], differences: Table) -> str:
    """The main table, differences, setting and unfinished runs.

    Long names cost columns, but never the first, nor one that the user asked for.
    """
    means = means_table(sweep, measures)
    footnotes = [" ".join(part) for part in (means.notes, differences.notes) if part]
    spare = [measure for measure in measures[1:] if measure == MEASURES.get(measure.key)]
    while spare and len(measures) > _FEWEST_MEASURES and max(map(len, _means(means))) > WIDTH:
        dropped = spare.pop()
        measures = [measure for measure in measures if measure != dropped]
        means = means_table(sweep, measures)
    blocks = [
        [means.title, *_means(means)],
        wrapped(f"{row.name}: {row.detail}" for row in means.rows if row.detail),
        _differences(differences),
        wrapped(footnotes),
        wrapped(notes.setting(sweep)),
        wrapped(notes.unfinished(sweep)),
    ]
    return "\n\n".join("\n".join(block) for block in blocks if block)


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


def excerpt(table: Table, *, with_notes: bool) -> str:
    """A Markdown table for a page that says itself what the table and its arms are."""
    text = textwrap.fill(_escape(" ".join(table.notes)), 100) if with_notes else ""
    return "\n\n".join(filter(None, [_grid(table, details=False), text]))


def bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {_escape(line)}" for line in lines)


def markdown(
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
