"""What the report's tables say, as plain text that each format then escapes."""

import itertools
import math
import re
from collections.abc import Callable, Container, Sequence
from typing import NamedTuple

import numpy as np

from ssjax._src.reports import notes
from ssjax._src.reports.differences import Comparison, PairedDifference, time_ratio
from ssjax._src.reports.notes import joined
from ssjax._src.reports.quantities import LISTED, Quantity, lookup
from ssjax._src.reports.results import ArmResults, Cases, SweepResults

UNDEFINED, CONSTANT = "n/a", "The same throughout:"
_MOST_DECIMALS = 8
# The columns under these headings hold words, and all others numbers.
_WORDS = ("arm", "case", "measure", "covers", "result", "aim", "cost")


class ArmRow(NamedTuple):
    """An arm's cells. `detail` goes with its name: its method in words, or its baseline."""

    name: str
    detail: str
    cells: list[str]


class ReportTable(NamedTuple):
    """`columns` heads the rows' names and then their cells.

    A `grouped` table has several rows for an arm, under a heading in place of its name.
    """

    title: str
    columns: list[str]
    rows: list[ArmRow]
    notes: list[str]
    grouped: bool = False

    def without(self, headings: Container[str]) -> "ReportTable":
        kept = [place for place, x in enumerate(self.columns[1:]) if x not in headings]
        rows = [row._replace(cells=[row.cells[place] for place in kept]) for row in self.rows]
        columns = [self.columns[0], *(self.columns[1 + place] for place in kept)]
        return self._replace(columns=columns, rows=rows)

    def layout(self, details: bool = False) -> tuple[str, list[list[str] | str]]:
        """For every format: each column's alignment, l or r, and the lines, from the header on.

        A line is its cells, or one text that spans them: a heading, or with `details`, a row's.
        """
        lines: list[list[str] | str] = [self.columns[self.grouped :]]
        for (name, detail), rows in itertools.groupby(self.rows, lambda x: (x.name, x.detail)):
            if self.grouped:
                lines += [f"{name} {detail}", *(row.cells for row in rows)]
            else:
                lines += [[name, *row.cells] for row in rows]
                lines += [detail] if details and detail else []
        return "".join("l" if heading in _WORDS else "r" for heading in lines[0]), lines


def _span(key: str, arm: ArmResults) -> str:
    values = sorted(arm.values(LISTED[key]))
    return " to ".join(f"{end:.0f}" for end in sorted({*values[:1], *values[-1:]}))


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
    return joined("; ", arm.description, stop, early, diverged, decoding)


def _fixed(value: float, decimals: int, sign: str = "") -> str:
    if decimals >= _MOST_DECIMALS and value and not round(value, decimals):
        return f"{value:{sign}.1e}"
    return f"{value:{sign}z.{decimals}f}"


def _decimals(size: float, measure: Quantity) -> int:
    """The measure's usual decimals, or as many as show two digits of a small `size`."""
    if size <= 0 or not measure.decimals:
        return measure.decimals
    return max(measure.decimals, min(6, 1 - math.floor(math.log10(size))))


def mean_and_sd(values: Sequence[float]) -> tuple[float | None, float | None]:
    """The mean and the sample standard deviation, where there are enough values for each."""
    mean = float(np.mean(values)) if values else None
    return mean, float(np.std(values, ddof=1)) if len(values) > 1 else None


def mean_cell(sweep: SweepResults, arm: ArmResults, measure: Quantity) -> str:
    """The arm's mean ± sd, after the number of its seeds that count against it."""
    decimals = _decimals(max(map(abs, measure.values(sweep.runs)), default=0), measure)
    values, lost = arm.values(measure), arm.lost(measure)
    mean = " ± ".join(_fixed(part, decimals) for part in mean_and_sd(values) if part is not None)
    if lost and (values or arm.diverged):
        return joined("; ", f"{lost} of {len(arm.seeds)} failed", mean)
    return (mean or UNDEFINED) + f" (n={len(values)})" * (0 < len(values) < len(arm.runs))


def _seeds(arm: ArmResults) -> str:
    return str(len(arm.runs)) + f" of {len(arm.seeds)}" * (len(arm.runs) < len(arm.seeds))


def shortfall(arm: ArmResults) -> str:
    """What follows a cell, in a table with no column of seeds, if some of the arm's are missing."""
    diverged = f"; {len(arm.diverged)} diverged" * bool(arm.diverged)
    return f" ({_seeds(arm)} seeds{diverged})" * (len(arm.runs) < len(arm.seeds))


def means_table(sweep: SweepResults, measures: Sequence[Quantity], title: str = "") -> ReportTable:
    """One row an arm, in the sweep's own order, with the mean ± sd of each measure."""
    rows = []
    for arm in sweep.arms:
        cells = [mean_cell(sweep, arm, measure) for measure in measures]
        rows.append(ArmRow(arm.name, describe(sweep, arm), [_seeds(arm), *cells]))
    setting = joined(", ", sweep.name, f"{sweep.split} split", _decoding(sweep.arms))
    title = title or f"{setting}: mean ± standard deviation over seeds"
    columns = ["arm", "seeds", *(measure.label for measure in measures)]
    return ReportTable(title, columns, rows, notes.on_means(sweep.arms, measures))


def without_constants(table: ReportTable, kept: Container[str] = ()) -> ReportTable:
    """Moves into a note each column that has one value, or only zeros, unless it is `kept`."""
    constant = {}
    for place, heading in enumerate(table.columns[1:]):
        cells = {row.cells[place] for row in table.rows}
        defined = sorted(cells - {UNDEFINED}) or [UNDEFINED]
        is_constant = len(cells) == 1 or all(re.fullmatch(r"[0. ±]+", x) for x in defined)
        if is_constant and len(table.rows) > 1 and heading not in kept:
            constant[heading] = f"{heading} {defined[0]}"
    said = [f"{CONSTANT} {'; '.join(constant.values())}."] * bool(constant)
    table = table.without(constant)._replace(notes=said + table.notes)
    return table if table.columns[1:] else table._replace(rows=[])


def cost(sweep: SweepResults, arm: ArmResults) -> str:
    """What an arm spends, beside its baseline: in training, and in decoding if that is more."""
    ratio, attempts = time_ratio(arm, sweep.baseline_of(arm)), arm.values(LISTED["attempts"])
    runs = list(arm.runs.values())
    hypotheses = lookup(runs, 0, "scores", "depends_on", "channel_hypotheses")
    return joined(
        " and ",
        None if ratio is None else f"{ratio:.1f} times the training time",
        f"{np.mean(attempts):.1f} attempts" if attempts else None,
        f"{hypotheses} hypotheses" if isinstance(hypotheses, int) else None,
    )


def difference_cells(difference: PairedDifference, measure: Quantity) -> tuple[list[str], int]:
    """A difference and its interval, and the decimals that they needed."""
    ends = difference.interval or ()
    decimals = _decimals(difference.margin or abs(difference.mean), measure)
    # A bound that rounds to zero would hide which side of zero it is on.
    while decimals < _MOST_DECIMALS and any(end and not round(end, decimals) for end in ends):
        decimals += 1
    interval = " to ".join(_fixed(end, decimals, "+") for end in ends)
    return [_fixed(difference.mean, decimals, "+"), interval or UNDEFINED], decimals


def differences_table(
    sweep: SweepResults, comparisons: Sequence[Comparison], measures: Sequence[Quantity]
) -> ReportTable:
    """One row for each arm and measure: the paired difference from the arm's baseline."""
    found = {(each.arm.name, each.measure): each for each in comparisons}
    shown = [each for arm in sweep.arms for m in measures if (each := found.get((arm.name, m)))]
    rows = []
    for each in shown:
        numbers, decimals = difference_cells(paired := each.difference, each.measure)
        detectable = _fixed(paired.detectable, decimals) if paired.detectable else UNDEFINED
        result = joined(", ", each.verdict, each.judgement) + (each.role and f" ({each.role})")
        cells = [*numbers, detectable, str(paired.seeds), each.covers or UNDEFINED, result]
        detail = joined("; ", f"minus {each.arm.baseline}", cost(sweep, each.arm))
        rows.append(ArmRow(each.arm.name, detail, [each.measure.label, *cells]))
    columns = ["measure", "difference", "95% interval", "detectable", "seeds", "covers", "result"]
    title = "Differences from the baseline, paired by seed"
    said = notes.on_differences(sweep, shown, measures)
    return ReportTable(title, ["arm", *columns], rows, said, grouped=True)


def by_case(
    cases: Cases, title: str, said: list[str], cell: Callable[[SweepResults, ArmResults], str]
) -> ReportTable:
    """A column a case, and a row for each arm that has a `cell` in any. It is blank in others."""
    found: dict[str, list[str]] = {}
    for i, sweep in enumerate(cases.values()):
        for arm in sweep.arms:
            if text := cell(sweep, arm):
                found.setdefault(arm.name, [""] * len(cases))[i] = text + shortfall(arm)
    columns = ["arm", *(case or sweep.name for case, sweep in cases.items())]
    return ReportTable(title, columns, [ArmRow(name, "", x) for name, x in found.items()], said)


def means_by_case(cases: Cases, measure: Quantity) -> ReportTable:
    arms = [arm for sweep in cases.values() for arm in sweep.arms]
    title = f"{measure.label}: mean ± standard deviation over seeds"
    said = notes.on_means(arms, [measure], across_cases=True)
    return by_case(cases, title, said, lambda sweep, arm: mean_cell(sweep, arm, measure))


def stacked(cases: Cases, make: Callable[[SweepResults], ReportTable]) -> ReportTable:
    """Each case's table, as one with each arm's rows together."""
    found = {case: make(sweep) for case, sweep in cases.items()}
    if "" in found:
        return found[""]
    rows = [x._replace(cells=[case, *x.cells]) for case, table in found.items() for x in table.rows]
    names, first = [row.name for row in rows], next(iter(found.values()))
    rows.sort(key=lambda row: names.index(row.name))
    said = dict.fromkeys(note for table in found.values() for note in table.notes)
    return ReportTable(first.title, ["arm", "case", *first.columns[1:]], rows, list(said))
