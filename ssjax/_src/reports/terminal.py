"""The report as text for a terminal."""

import itertools
import textwrap
from collections.abc import Iterable, Sequence

from ssjax._src.reports import notes, setting, tables
from ssjax._src.reports.measures import Measure
from ssjax._src.reports.results import SweepResults

WIDTH = 120
_FEWEST_MEASURES = 4


def _aligned(table: tables.Table) -> list[str]:
    rows = [table.columns, *(row.cells for row in table.rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.rjust(width) if i in table.numeric else cell.ljust(width)
            for i, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    ]


def _means(table: tables.Table) -> list[str]:
    names = ["arm", *(row.name for row in table.rows)]
    width = max(map(len, names))
    return [f"{name:<{width}}  {line}" for name, line in zip(names, _aligned(table), strict=True)]


def _differences(table: tables.Table) -> list[str]:
    if not table.rows:
        return []
    header, *body = _aligned(table)
    lines = [table.title, f"  {header}"]
    pairs = zip(table.rows, body, strict=True)
    for heading, group in itertools.groupby(pairs, lambda pair: f"{pair[0].name} {pair[0].detail}"):
        lines += [heading, *(f"  {line}" for _, line in group)]
    return lines


def _wrapped(texts: Iterable[str]) -> list[str]:
    return [textwrap.fill(text, WIDTH, subsequent_indent="  ") for text in texts]


def render(sweep: SweepResults, measures: Sequence[Measure], differences: tables.Table) -> str:
    """The main table, differences, setting and unfinished runs. Long names cost columns."""
    means = tables.means_table(sweep, measures)
    footnotes = [" ".join(part) for part in (means.notes, differences.notes) if part]
    while len(measures) > _FEWEST_MEASURES and max(map(len, _means(means))) > WIDTH:
        measures = measures[:-1]
        means = tables.means_table(sweep, measures)
    blocks = [
        [means.title, *_means(means)],
        _wrapped(f"{row.name}: {row.detail}" for row in means.rows if row.detail),
        _differences(differences),
        _wrapped(footnotes),
        _wrapped(setting.lines(sweep)),
        _wrapped(notes.unfinished(sweep)),
    ]
    return "\n\n".join("\n".join(block) for block in blocks if block)
