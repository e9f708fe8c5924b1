"""What the report's tables say, as plain text that each format then escapes."""

import dataclasses
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ssjax._src.reports import notes
from ssjax._src.reports.comparisons import Comparison
from ssjax._src.reports.quantities import LISTED, Quantity
from ssjax._src.reports.results import ArmResults, Cases, SweepResults
from ssjax._src.reports.statistics import PairedDifference, mean_and_sd

UNDEFINED = "n/a"
_MOST_DECIMALS = 8


class ArmRow(NamedTuple):
    """An arm's cells. `detail` goes with its name: its method in words, or its baseline."""

    name: str
    detail: str
    cells: list[str]


@dataclasses.dataclass(frozen=True)
class ReportTable:
    """`columns` names the cells; those at the indices in `numeric` hold numbers.

    A `grouped` table has several rows for an arm, under a heading. `corner` heads the rows' names.
    """

    title: str
    columns: list[str]
    numeric: range
    rows: list[ArmRow]
    notes: list[str]
    grouped: bool = False
    corner: str = "arm"

    def layout(self, details: bool = False) -> tuple[str, list[list[str] | str]]:
        """For every format: each column's alignment, l or r, and the lines, from the header on.

        A line is its cells, or one text that spans them: a heading, or with `details`, a row's.
        """
        lines: list[list[str] | str] = [[self.corner, *self.columns][self.grouped :]]
        for (name, detail), rows in itertools.groupby(self.rows, lambda x: (x.name, x.detail)):
            if self.grouped:
                lines += [f"{name} {detail}", *(row.cells for row in rows)]
            else:
                lines += [[name, *row.cells] for row in rows]
                lines += [detail] if details and detail else []
        sides = "".join("lr"[i in self.numeric] for i in range(len(self.columns)))
        return f"l{sides}"[self.grouped :], lines


def _span(key: str, arm: ArmResults) -> str:
    values = LISTED[key].values(arm.runs.values())
    ends = sorted({min(values), max(values)}) if values else []
    return " to ".join(f"{end:.0f}" for end in ends)


def _decoding(arms: Sequence[ArmResults]) -> str:
    """How these arms' outputs were made, in words, if all say the same."""
    ways = set()
    for scores in (run["scores"] for arm in arms for run in arm.runs.values()):
        beams = scores.get("beams")
        searched = "greedy decoding" if beams == 1 else f"{beams} beams" if beams else ""
        ways.add(scores.get("decoding") or searched)
    return ways.pop() if len(ways) == 1 else ""


def describe(sweep: SweepResults, arm: ArmResults) -> str:
    """An arm's method in words, with the point at which its runs were stopped."""
    step, steps = _span("step", arm), _span("steps", arm)
    stop = step and f"evaluated at step {step}" + (steps and f" of {steps}")
    count = sum(run.get("stopped_at") is not None for run in arm.runs.values())
    early = f"stopped early in {count} of {len(arm.runs)} seeds" * bool(count)
    diverged = f"diverged in {len(arm.diverged)} of {len(arm.seeds)} seeds" * bool(arm.diverged)
    decoding = "" if _decoding(sweep.arms) else _decoding([arm])
    return "; ".join(filter(None, [arm.description, stop, early, diverged, decoding]))


def _fixed(value: float, decimals: int, sign: str = "") -> str:
    if decimals >= _MOST_DECIMALS and value and not round(value, decimals):
        return f"{value:{sign}.1e}"
    return f"{value:{sign}z.{decimals}f}"


def _decimals(size: float, measure: Quantity) -> int:
    """The measure's usual decimals, or as many as show two digits of a small `size`."""
    if size <= 0 or not measure.decimals:
        return measure.decimals
    return max(measure.decimals, min(6, 1 - math.floor(math.log10(size))))


def column(sweep: SweepResults, measure: Quantity) -> list[str]:
    """Each arm's mean ± sd, after the number of its seeds that count against it."""
    decimals = _decimals(max(map(abs, measure.values(sweep.runs)), default=0), measure)
    cells = []
    for arm in sweep.arms:
        values = measure.values(arm.runs.values())
        parts = [_fixed(part, decimals) for part in mean_and_sd(values) if part is not None]
        lost, mean = arm.lost(measure), " ± ".join(parts)
        if lost and (values or arm.diverged):
            cells.append(f"{len(lost)} of {len(arm.seeds)} failed" + (mean and f"; {mean}"))
        else:
            partial = f" (n={len(values)})" if 0 < len(values) < len(arm.runs) else ""
            cells.append((mean or UNDEFINED) + partial)
    return cells


def _seeds(arm: ArmResults) -> str:
    return str(len(arm.runs)) + f" of {len(arm.seeds)}" * (len(arm.runs) < len(arm.seeds))


def means_table(
    sweep: SweepResults, measures: Sequence[Quantity], *, title: str = ""
) -> ReportTable:
    """One row an arm, in the sweep's own order, with the mean ± sd of each measure."""
    columns = [column(sweep, measure) for measure in measures]
    rows = [
        ArmRow(arm.name, describe(sweep, arm), [_seeds(arm), *(cells[i] for cells in columns)])
        for i, arm in enumerate(sweep.arms)
    ]
    setting = ", ".join(filter(None, [f"{sweep.split} split", _decoding(sweep.arms)]))
    return ReportTable(
        title=title or f"{sweep.name}, {setting}: mean ± standard deviation over seeds",
        columns=["seeds", *(measure.label for measure in measures)],
        numeric=range(1 + len(measures)),
        rows=rows,
        notes=notes.on_measures(sweep, measures),
    )


def difference_cells(difference: PairedDifference, measure: Quantity) -> tuple[list[str], int]:
    """A difference and its interval, and the decimals that they needed."""
    interval = difference.interval
    decimals = _decimals(difference.margin or abs(difference.mean), measure)
    # A bound that rounds to zero would hide which side of zero it is on.
    while decimals < _MOST_DECIMALS and any(
        end and not round(end, decimals) for end in interval or ()
    ):
        decimals += 1
    ends = " to ".join(_fixed(end, decimals, "+") for end in interval or ())
    return [_fixed(difference.mean, decimals, "+"), ends or UNDEFINED], decimals


def _difference_row(comparison: Comparison) -> ArmRow:
    difference = comparison.difference
    numbers, decimals = difference_cells(difference, comparison.measure)
    result = ", ".join(filter(None, [comparison.verdict, comparison.judgement]))
    cells = [
        comparison.measure.label,
        *numbers,
        UNDEFINED if difference.detectable is None else _fixed(difference.detectable, decimals),
        str(len(comparison.seeds)),
        comparison.covers or UNDEFINED,
        result + (comparison.role and f" ({comparison.role})"),
    ]
    return ArmRow(comparison.arm.name, f"minus {comparison.arm.baseline}", cells)


def differences_table(
    sweep: SweepResults, comparisons: Sequence[Comparison], measures: Sequence[Quantity]
) -> ReportTable:
    """One row for each arm and measure: the paired difference from the arm's baseline."""
    found = {(each.arm.name, each.measure): each for each in comparisons}
    shown = [each for arm in sweep.arms for m in measures if (each := found.get((arm.name, m)))]
    title = "Differences from the baseline, paired by seed"
    columns = ["measure", "difference", "95% interval", "detectable", "seeds", "covers", "result"]
    rows, said = list(map(_difference_row, shown)), notes.on_differences(sweep, shown, measures)
    return ReportTable(title, columns, range(1, 5), rows, said, grouped=True)


def shortfall(arm: ArmResults) -> str:
    """What follows a cell, in a table with no column of seeds, if some of the arm's are missing."""
    diverged = f"; {len(arm.diverged)} diverged" * bool(arm.diverged)
    return f" ({_seeds(arm)} seeds{diverged})" * (len(arm.runs) < len(arm.seeds))


def of_columns(
    title: str, columns: Mapping[str, Mapping[str, str]], said: list[str]
) -> ReportTable:
    """Each column has cells by the arm's name. One without an arm is blank there."""
    names = dict.fromkeys(name for cells in columns.values() for name in cells)
    rows = [ArmRow(name, "", [cells.get(name, "") for cells in columns.values()]) for name in names]
    return ReportTable(title, list(columns), range(len(columns)), rows, said)


def by_case(cases: Cases, measure: Quantity) -> ReportTable:
    """One measure, with a row an arm and a column a case."""
    columns = {}
    for case, sweep in cases.items():
        cells = zip(sweep.arms, column(sweep, measure), strict=True)
        columns[case] = {arm.name: cell + shortfall(arm) for arm, cell in cells}
    arms = [arm for sweep in cases.values() for arm in sweep.arms]
    said = notes.on_measures(SweepResults("", "", None, arms, {}), [measure], across_cases=True)
    return of_columns(f"{measure.label}: mean ± standard deviation over seeds", columns, said)


def stacked(by_name: Mapping[str, ReportTable]) -> ReportTable:
    """The cases' tables as one, with each arm's rows together."""
    first = next(iter(by_name.values()))
    rows = [
        ArmRow(row.name, row.detail, [case, *row.cells])
        for case, table in by_name.items()
        for row in table.rows
    ]
    order = list(dict.fromkeys(row.name for row in rows))
    return ReportTable(
        title=first.title,
        columns=["case", *first.columns],
        numeric=range(first.numeric.start + 1, first.numeric.stop + 1),
        rows=sorted(rows, key=lambda row: order.index(row.name)),
        notes=list(dict.fromkeys(note for table in by_name.values() for note in table.notes)),
    )
