"""A sweep's summary, which fits one screen. The report's files have the rest."""

import textwrap
from collections.abc import Container, Sequence

from ssjax._src.reports import formats, notes, tables
from ssjax._src.reports.differences import Comparison
from ssjax._src.reports.formats import WIDTH
from ssjax._src.reports.quantities import Quantity, further
from ssjax._src.reports.results import Cases, SweepResults
from ssjax._src.reports.tables import ArmRow, ReportTable

HEIGHT = 30
_ALERTS = 4  # Lines that no table may take from the warnings.


def _first(lines: Sequence[str], most: int, what: str) -> list[str]:
    if len(lines) <= most:
        return list(lines)
    return [*lines[: most - 1], f"... and {len(lines) - most + 1} more {what}, in the report"]


def _narrow(table: ReportTable, kept: Container[str] = ()) -> list[str]:
    """Without its last columns, if the lines would be too long. The first measure stays."""
    spare = [x for x in table.columns[3 if "seeds" in table.columns else 2 :] if x not in kept]
    while max(map(len, (lines := formats.aligned(table))[1:])) > WIDTH and spare:
        table = table.without([spare.pop()])
    return lines


def _against_baselines(
    sweep: SweepResults, comparisons: Sequence[Comparison], lead: Quantity
) -> list[str]:
    rows, baselines = [], set()
    for each in (each for each in comparisons if each.measure == lead):
        numbers, _ = tables.difference_cells(each.difference, lead)
        result = (each.judgement or each.verdict) + " (primary)" * (each.role == "primary")
        cost = tables.cost(sweep, each.arm).replace(" times the training time", "x training")
        rows.append(ArmRow(each.arm.name, "", [*numbers, result, cost]))
        baselines.add(each.arm.baseline)
    against = baselines.pop() if len(baselines) == 1 else "each arm's baseline"
    columns = ["arm", "difference", "95% interval", "result", "cost"]
    title = f"{lead.label} minus that of {against}, paired by seed"
    return _narrow(ReportTable(title, columns, rows, [])) if rows else []


def _with_alerts(parts: Sequence[list[str]], alerts: Sequence[str]) -> str:
    """Parts after the first are left out if they do not fit. A line is left for the file's name."""
    alerts = "\n".join(formats.wrapped(alerts)).splitlines()
    room = HEIGHT - 2 - (min(len(alerts), _ALERTS) + 1) * bool(alerts)
    kept = [_first(parts[0], room, "arms")]
    for part in parts[1:]:
        if sum(len(each) + 1 for each in kept) + len(part) <= room:
            kept.append(part)
    left = HEIGHT - 2 - sum(len(each) + 1 for each in kept if each)
    return formats.paragraphs(*kept, _first(alerts, left, "lines of warnings"))


def _alerts(sweep: SweepResults, measures: Sequence[Quantity]) -> list[str]:
    said_of = [*measures, *notes.absent(sweep)]
    concerns = notes.warnings(sweep.arms, lambda arm: notes.concerns(arm, said_of))
    return notes.unfinished(sweep) + concerns + notes.unlike(sweep.arms, measures)


def of_sweep(
    sweep: SweepResults,
    comparisons: Sequence[Comparison],
    measures: Sequence[Quantity],
    means: ReportTable,
) -> str:
    """The main table, and each arm's difference on its first measure."""
    constant = [x for x in means.notes if x.startswith(tables.CONSTANT)]
    first = _narrow(means, [measure.label for measure in further(sweep.runs)])
    first += [textwrap.shorten(x, WIDTH, placeholder=" ...") for x in constant]
    second = _against_baselines(sweep, comparisons, measures[0]) if measures else []
    return _with_alerts([first, second], _alerts(sweep, measures))


def of_cases(cases: Cases, leads: Sequence[Quantity], missing: Sequence[str]) -> str:
    """A table for each measure that leads a case's report, with a column a case."""
    parts = [_narrow(tables.means_by_case(cases, lead)) for lead in dict.fromkeys(leads)]
    alerts = notes.by_case(cases, lambda sweep: _alerts(sweep, leads))
    return _with_alerts(parts or [[]], [*missing, *alerts])
