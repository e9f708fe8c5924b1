"""Tables and a figure that set the cases of a sweep side by side."""

import dataclasses
from collections.abc import Mapping

from ssjax._src.reports import figures, notes, setting, tables
from ssjax._src.reports.measures import Measure
from ssjax._src.reports.results import SweepResults
from ssjax._src.reports.tables import Row, Table

Cases = Mapping[str, SweepResults]


def arm_names(cases: Cases) -> list[str]:
    return list(dict.fromkeys(arm.name for sweep in cases.values() for arm in sweep.arms))


def settings(cases: Cases) -> list[str]:
    """Each case's setting, since cases can have been run with different flags."""
    return [
        f"{case}. {line}" if case else line
        for case, sweep in cases.items()
        for line in setting.lines(sweep)
    ]


def by_case(cases: Cases, measure: Measure) -> Table:
    """One measure, with a row an arm and a column a case. A case without that arm is blank."""
    columns = []
    for sweep in cases.values():
        cells = zip(sweep.arms, tables.column(sweep, measure), strict=True)
        columns.append(
            {
                arm.name: cell + f" ({len(arm.runs)} of {len(arm.seeds)} seeds)" * (not arm.is_done)
                for arm, cell in cells
            }
        )
    arms = [arm for sweep in cases.values() for arm in sweep.arms]
    return Table(
        title=f"{measure.label}: mean ± standard deviation over seeds",
        columns=list(cases),
        numeric=range(len(cases)),
        rows=[Row(name, "", [c.get(name, "") for c in columns]) for name in arm_names(cases)],
        notes=notes.on_measures(SweepResults("", "", None, arms, {}), [measure]),
    )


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


def trade(cases: Cases) -> figures.Figure:
    """Fidelity against recovery, with a panel a case. Series are keyed as in `arm_names`."""
    names, panels = arm_names(cases), []
    for case, sweep in cases.items():
        figure = figures.trade(sweep)
        panel = figure.panels[0]
        series = {names.index(sweep.arms[i].name): each for i, each in panel.series.items()}
        if series:
            panels.append(dataclasses.replace(panel, title=case, series=series))
    return dataclasses.replace(figure, panels=panels)
