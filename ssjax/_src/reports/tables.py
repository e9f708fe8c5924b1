"""What the report's tables say, as plain text that each format then escapes."""

import dataclasses
import math
from collections.abc import Sequence

from ssjax._src.reports import notes
from ssjax._src.reports.comparisons import Comparison
from ssjax._src.reports.measures import MEASURES, Measure
from ssjax._src.reports.results import ArmResults, SweepResults
from ssjax._src.reports.statistics import mean_and_sd

UNDEFINED = "n/a"
_DIFFERENCE_COLUMNS = (
    "measure",
    "difference",
    "95% interval",
    "detectable",
    "seeds",
    "covers",
    "result",
)


@dataclasses.dataclass(frozen=True)
class Row:
    """An arm's cells. `detail` goes with its name: its method in words, or its baseline."""

    name: str
    detail: str
    cells: list[str]


@dataclasses.dataclass(frozen=True)
class Table:
    """`columns` names the cells; those at the indices in `numeric` hold numbers."""

    title: str
    columns: list[str]
    numeric: range
    rows: list[Row]
    notes: list[str]


def _span(key: str, arm: ArmResults) -> str:
    values = MEASURES[key].values(arm.runs.values())
    ends = sorted({min(values), max(values)}) if values else []
    return " to ".join(f"{end:.0f}" for end in ends)


def _beams(arms: Sequence[ArmResults]) -> str:
    """How these arms were decoded, if they all were alike."""
    counts = {run["scores"].get("beams") for arm in arms for run in arm.runs.values()}
    if len(counts) != 1 or None in counts:
        return ""
    return "greedy decoding" if counts == {1} else f"{counts.pop()} beams"


def describe(sweep: SweepResults, arm: ArmResults) -> str:
    """An arm's method in words, with the point at which its runs were stopped."""
    step, steps = _span("step", arm), _span("steps", arm)
    stop = step and f"evaluated at step {step}" + (steps and f" of {steps}")
    decoding = "" if _beams(sweep.arms) else _beams([arm])
    return "; ".join(filter(None, [arm.description, stop, decoding]))


def _fixed(value: float, decimals: int, sign: str = "") -> str:
    return f"{value:{sign}z.{decimals}f}"


def _decimals(size: float, measure: Measure) -> int:
    """The measure's usual decimals, or as many as show two digits of a small `size`."""
    if size <= 0 or not measure.decimals:
        return measure.decimals
    return min(6, max(measure.decimals, 1 - math.floor(math.log10(size))))


def column(sweep: SweepResults, measure: Measure) -> list[str]:
    """Each arm's mean ± sd."""
    decimals = _decimals(max(map(abs, measure.values(sweep.runs)), default=0), measure)
    cells = []
    for arm in sweep.arms:
        values = measure.values(arm.runs.values())
        parts = [_fixed(part, decimals) for part in mean_and_sd(values) if part is not None]
        partial = f" (n={len(values)})" if 0 < len(values) < len(arm.runs) else ""
        cells.append((" ± ".join(parts) or UNDEFINED) + partial)
    return cells


def _seeds(arm: ArmResults) -> str:
    return str(len(arm.runs)) if arm.is_done else f"{len(arm.runs)} of {len(arm.seeds)}"


def means_table(sweep: SweepResults, measures: Sequence[Measure], *, title: str = "") -> Table:
    """One row an arm, in the sweep's own order, with the mean ± sd of each measure."""
    columns = [column(sweep, measure) for measure in measures]
    rows = [
        Row(arm.name, describe(sweep, arm), [_seeds(arm), *(cells[i] for cells in columns)])
        for i, arm in enumerate(sweep.arms)
    ]
    setting = ", ".join(filter(None, [f"{sweep.split} split", _beams(sweep.arms)]))
    return Table(
        title=title or f"{sweep.name}, {setting}: mean ± standard deviation over seeds",
        columns=["seeds", *(measure.label for measure in measures)],
        numeric=range(1 + len(measures)),
        rows=rows,
        notes=notes.on_measures(sweep, measures),
    )


def _difference_row(comparison: Comparison) -> Row:
    difference, interval = comparison.difference, comparison.interval
    decimals = _decimals(difference.margin or abs(difference.mean), comparison.measure)
    # A bound that rounds to zero would hide which side of zero it is on.
    while decimals < 8 and any(end and not round(end, decimals) for end in interval or ()):
        decimals += 1
    cells = [
        comparison.measure.label,
        _fixed(difference.mean, decimals, "+"),
        " to ".join(_fixed(end, decimals, "+") for end in interval or ()) or UNDEFINED,
        UNDEFINED if difference.detectable is None else _fixed(difference.detectable, decimals),
        str(len(comparison.seeds)),
        comparison.covers or UNDEFINED,
        comparison.verdict + (comparison.role and f" ({comparison.role})"),
    ]
    return Row(comparison.arm.name, f"minus {comparison.arm.baseline}", cells)


def differences_table(
    sweep: SweepResults, comparisons: Sequence[Comparison], measures: Sequence[Measure]
) -> Table:
    """One row for each arm and measure: the paired difference from the arm's baseline."""
    shown = [
        comparison
        for arm in sweep.arms
        for measure in measures
        for comparison in comparisons
        if comparison.arm is arm and comparison.measure == measure
    ]
    return Table(
        title="Differences from the baseline, paired by seed",
        columns=[*_DIFFERENCE_COLUMNS],
        numeric=range(1, 5),
        rows=[_difference_row(comparison) for comparison in shown],
        notes=notes.on_differences(sweep, shown),
    )
