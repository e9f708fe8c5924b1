"""What the report's tables say, as plain text that each format then escapes."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ssjax._src.reports import notes
from ssjax._src.reports.comparisons import Comparison
from ssjax._src.reports.measures import CORRUPTIONS, MEASURES, Measure, Result
from ssjax._src.reports.results import ArmResults, Cases, SweepResults
from ssjax._src.reports.statistics import Difference, mean_and_sd, paired_difference

UNDEFINED = "n/a"
_MOST_DECIMALS = 8
_DIFFERENCE_COLUMNS = (
    "measure",
    "difference",
    "95% interval",
    "detectable",
    "seeds",
    "covers",
    "result",
)
_SHARE_COLUMNS = ("seeds", "extra KL", *(f"share, {kind}" for kind in CORRUPTIONS))
_SHARE_NOTES = (
    "Extra KL: over the baseline's, in nats a sequence, with the half-width of its 95% interval.",
    "Share: the arm's gain in recovery over the baseline, straight after that damage, divided by "
    "the gain of oracle targets under the same pick and ε. It is n/a unless the oracle's gain is "
    "above 0.01 and its interval above zero.",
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


def decoding_of(run: Result) -> str:
    """How a run's outputs were made, in words, if it says."""
    beams = run["scores"].get("beams")
    searched = "greedy decoding" if beams == 1 else f"{beams} beams" if beams else ""
    return run["scores"].get("decoding") or searched


def _decoding(arms: Sequence[ArmResults]) -> str:
    """How these arms were decoded, if they all were alike."""
    ways = {decoding_of(run) for arm in arms for run in arm.runs.values()}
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


def _decimals(size: float, measure: Measure) -> int:
    """The measure's usual decimals, or as many as show two digits of a small `size`."""
    if size <= 0 or not measure.decimals:
        return measure.decimals
    return max(measure.decimals, min(6, 1 - math.floor(math.log10(size))))


def column(sweep: SweepResults, measure: Measure) -> list[str]:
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
    return str(len(arm.runs)) if arm.is_done else f"{len(arm.runs)} of {len(arm.seeds)}"


def means_table(sweep: SweepResults, measures: Sequence[Measure], *, title: str = "") -> Table:
    """One row an arm, in the sweep's own order, with the mean ± sd of each measure."""
    columns = [column(sweep, measure) for measure in measures]
    rows = [
        Row(arm.name, describe(sweep, arm), [_seeds(arm), *(cells[i] for cells in columns)])
        for i, arm in enumerate(sweep.arms)
    ]
    setting = ", ".join(filter(None, [f"{sweep.split} split", _decoding(sweep.arms)]))
    return Table(
        title=title or f"{sweep.name}, {setting}: mean ± standard deviation over seeds",
        columns=["seeds", *(measure.label for measure in measures)],
        numeric=range(1 + len(measures)),
        rows=rows,
        notes=notes.on_measures(sweep, measures),
    )


def difference_cells(difference: Difference, measure: Measure) -> tuple[list[str], int]:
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


def _difference_row(comparison: Comparison) -> Row:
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
        if comparison.arm is arm and comparison.measure.key == measure.key
    ]
    return Table(
        title="Differences from the baseline, paired by seed",
        columns=[*_DIFFERENCE_COLUMNS],
        numeric=range(1, 5),
        rows=[_difference_row(comparison) for comparison in shown],
        notes=notes.on_differences(sweep, shown, measures),
    )


def _gains(measure: Measure, baseline: ArmResults, *arms: ArmResults) -> np.ndarray:
    """Each arm less the baseline, as `[arms, seeds]`, on the seeds that all of them have."""
    by_seed = [
        measure.values(arm.runs.get(seed, {}) for arm in (baseline, *arms))
        for seed in baseline.runs
    ]
    whole = np.reshape([row for row in by_seed if len(row) > len(arms)], (-1, 1 + len(arms)))
    return (whole[:, 1:] - whole[:, :1]).T


def _share(kind: str, arm: ArmResults, baseline: ArmResults, oracle: ArmResults) -> float | None:
    own, oracles = _gains(MEASURES[f"recovery_{kind}_1"], baseline, arm, oracle)
    if not len(own) or oracles.mean() <= max(paired_difference(oracles).margin or 0, 0.01):
        return None
    return own.mean() / oracles.mean()


class PassMark(NamedTuple):
    """What a study asks of an arm: the most extra KL, and the least share of the oracle's gain."""

    kl: float
    share: float

    def verdict(self, extra_kl: float, share: float | None) -> str:
        missed = ["KL"] * (extra_kl > self.kl)
        missed += ["recovery"] * (share is not None and bool(share < self.share))
        if missed:
            return f"misses {' and '.join(missed)}"
        return "no gain to match" if share is None else "met"


def oracle_share_table(sweep: SweepResults, mark: PassMark | None = None) -> Table:
    """How much of the oracle's recovery an arm has without an oracle, and at what cost in KL.

    It has a row for each arm whose sweep also has its coin with oracle targets.
    """
    arms, rows = {arm.name: arm for arm in sweep.arms}, []
    for arm in sweep.arms:
        if arm.baseline is None or arm.oracle is None:
            continue
        baseline, oracle = arms[arm.baseline], arms[arm.oracle]
        extra = _gains(MEASURES["kl"], baseline, arm, oracle)[0]
        if not len(extra):
            continue
        kl = paired_difference(extra)
        shares = [_share(kind, arm, baseline, oracle) for kind in CORRUPTIONS]
        cells = [
            str(len(extra)) + f"; {len(arm.diverged)} diverged" * bool(arm.diverged),
            f"{kl.mean:+z.3f}" + (f" ± {kl.margin:.3f}" if kl.margin else ""),
            *(UNDEFINED if share is None else f"{share:z.2f}" for share in shares),
            *([mark.verdict(kl.mean, shares[0])] if mark else []),
        ]
        rows.append(Row(arm.name, f"against {oracle.name}", cells))
    columns, said = [*_SHARE_COLUMNS], [*_SHARE_NOTES]
    if mark:
        columns.append("aim")
        said.append(
            f"Aim: a mean extra KL of at most {mark.kl:g}, with a share of at least {mark.share:g} "
            "after a substitution."
        )
    return Table("Recovery without an oracle", columns, range(len(_SHARE_COLUMNS)), rows, said)


def shortfall(arm: ArmResults) -> str:
    """What follows a cell, in a table with no column of seeds, if some of the arm's are missing."""
    diverged = f"; {len(arm.diverged)} diverged" * bool(arm.diverged)
    return f" ({_seeds(arm)} seeds{diverged})" * (not arm.is_done)


def of_columns(title: str, columns: Mapping[str, Mapping[str, str]], said: list[str]) -> Table:
    """Each column has cells by the arm's name. One without an arm is blank there."""
    names = dict.fromkeys(name for cells in columns.values() for name in cells)
    rows = [Row(name, "", [cells.get(name, "") for cells in columns.values()]) for name in names]
    return Table(title, list(columns), range(len(columns)), rows, said)


def by_case(cases: Cases, measure: Measure) -> Table:
    """One measure, with a row an arm and a column a case."""
    columns = {}
    for case, sweep in cases.items():
        cells = zip(sweep.arms, column(sweep, measure), strict=True)
        columns[case] = {arm.name: cell + shortfall(arm) for arm, cell in cells}
    arms = [arm for sweep in cases.values() for arm in sweep.arms]
    said = notes.on_measures(SweepResults("", "", None, arms, {}), [measure], across_cases=True)
    return of_columns(f"{measure.label}: mean ± standard deviation over seeds", columns, said)


def stacked(by_name: Mapping[str, Table]) -> Table:
    """The cases' tables as one, with each arm's rows together."""
    first = next(iter(by_name.values()))
    rows = [
        Row(row.name, row.detail, [case, *row.cells])
        for case, table in by_name.items()
        for row in table.rows
    ]
    order = list(dict.fromkeys(row.name for row in rows))
    return Table(
        title=first.title,
        columns=["case", *first.columns],
        numeric=range(first.numeric.start + 1, first.numeric.stop + 1),
        rows=sorted(rows, key=lambda row: order.index(row.name)),
        notes=list(dict.fromkeys(note for table in by_name.values() for note in table.notes)),
    )
