"""The report's numbers as CSV, unrounded. An empty cell is an undefined value."""

import csv
import io
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from ssjax._src.reports import notes
from ssjax._src.reports.comparisons import Comparison
from ssjax._src.reports.quantities import Quantity, Result, every, lookup
from ssjax._src.reports.results import ArmResults, SweepResults
from ssjax._src.reports.statistics import mean_and_sd

_OF_DIFFERENCES = "arm baseline measure difference low high detectable seeds items covers result "
_OF_DIFFERENCES += "role judgement"


def _inert(cell: Any) -> Any:
    """Keeps a spreadsheet program from reading text as a formula."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell


def _csv(lines: Sequence[Iterable[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_inert, line) for line in lines)
    return text.getvalue()


def _every_column(sweep: SweepResults, rows: Sequence[tuple[ArmResults, dict[str, Any]]]) -> str:
    """The arm's setting comes last, since its cells are long."""
    settings = {arm.name: notes.setting_columns(sweep, arm) for arm in sweep.arms}
    columns = dict.fromkeys(itertools.chain(*(row for _, row in rows), *settings.values()))
    return _csv([columns, *((columns | row | settings[arm.name]).values() for arm, row in rows)])


def _identity(sweep: SweepResults, arm: ArmResults) -> dict[str, Any]:
    varied = {f"varied.{field}": arm.varied.get(field) for a in sweep.arms for field in a.varied}
    scores: dict[str, Any] = next((run["scores"] for run in arm.runs.values()), {})
    row = {"arm": arm.name, "method": arm.method, **varied, "split": sweep.split}
    row["beams"] = scores.get("beams")
    if any("decoding" in run["scores"] for run in sweep.runs):
        row["decoding"] = scores.get("decoding")
    return row


def _estimate(run: Result, measure: Quantity) -> dict[str, Any]:
    return lookup(run, "scores", "estimates", measure.path[-1]) or {}


def arms(sweep: SweepResults) -> str:
    """One row an arm, with each measure's mean, standard deviation and number of seeds."""
    rows, measures = [], every(sweep.runs)
    for arm in sweep.arms:
        row = _identity(sweep, arm)
        row.update(description=arm.description, baseline=arm.baseline)
        row.update(
            seeds=len(arm.runs), planned_seeds=len(arm.seeds), diverged_seeds=len(arm.diverged)
        )
        for measure in measures:
            key, values = measure.key, measure.values(arm.runs.values())
            # A mean of the seeds that are left would flatter the arm. `runs.csv` has their values.
            row[f"{key}_mean"], row[f"{key}_sd"] = mean_and_sd([] if arm.lost(measure) else values)
            row[f"{key}_n"] = len(values)
            estimates = [_estimate(run, measure) for run in arm.runs.values()]
            if methods := {estimate.get("method") for estimate in estimates} - {None}:
                row[f"{key}_estimate"] = " and ".join(sorted(map(str, methods)))
        rows.append((arm, row))
    return _every_column(sweep, rows)


def runs(sweep: SweepResults) -> str:
    """One row a finished run."""
    rows, measures = [], every(sweep.runs)
    for arm in sweep.arms:
        for seed, run in arm.runs.items():
            row = {**_identity(sweep, arm), "seed": seed}
            for measure in measures:
                row[measure.key] = measure.of(run)
                if estimate := _estimate(run, measure):
                    row[f"{measure.key}_estimate"] = estimate["method"]
                    row[f"{measure.key}_standard_error"] = estimate.get("standard_error")
            rows.append((arm, row))
    return _every_column(sweep, rows)


def differences(comparisons: Sequence[Comparison]) -> str:
    """One row for each arm and measure."""
    rows = [
        (
            *(c.arm.name, c.arm.baseline, c.measure.key, c.difference.mean),
            *(c.interval or (None, None)),
            *(c.difference.detectable, len(c.seeds), c.difference.items),
            *(c.covers, c.verdict, c.role, c.judgement),
        )
        for c in comparisons
    ]
    return _csv([_OF_DIFFERENCES.split(), *rows])
