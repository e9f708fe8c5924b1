"""Writes a sweep's report, in every format, from its result files alone."""

import logging

from etils import epath

from ssjax._src import files
from ssjax._src.errors import UserError
from ssjax._src.experiments import (
    document,
    drawing,
    figures,
    latex,
    markdown,
    measures,
    notes,
    overview,
    page,
    spreadsheets,
    tables,
    terminal,
)
from ssjax._src.experiments.aim import aim_table
from ssjax._src.experiments.comparisons import compare
from ssjax._src.experiments.results import Sweep, read_cases

_GROUPS = {
    "Agreement with the references": measures.OVERLAP,
    "Decoded outputs": measures.OUTPUTS,
    "Fidelity": measures.FIDELITY,
    "Recovery and exposure": measures.EXPOSURE,
    "Dose and cost": measures.DOSE,
    "Audit": measures.AUDIT,
}


def _write_figures(folder: epath.Path, sweep: Sweep) -> list[tuple[figures.Figure, bytes]]:
    labels = [": ".join(filter(None, [a.name, tables.describe(sweep, a)])) for a in sweep.arms]
    drawn = []
    for figure in figures.plan(sweep):
        path = folder / f"{figure.name}.pdf"
        if figure.panels:
            pdf, svg = drawing.draw(figure, labels)
            files.write_bytes(path, pdf)
            drawn.append((figure, svg))
        else:
            path.unlink(missing_ok=True)
    return drawn


def _write(folder: epath.Path, sweep: Sweep) -> str:
    comparisons, unfinished = compare(sweep), notes.unfinished(sweep)
    main = measures.main_measures(sweep.runs, first=(sweep.primary or {}).get("measure"))
    means = tables.means_table(sweep, main)
    differences = tables.differences_table(sweep, comparisons, measures.main_differences(main))
    others = [
        tables.means_table(sweep, present, title=title)
        for title, group in _GROUPS.items()
        if (present := measures.measured(group, sweep.runs))
    ]
    others += [aim] if (aim := aim_table(sweep)).rows else []
    texts = {
        "report.csv": spreadsheets.arms(sweep),
        "runs.csv": spreadsheets.runs(sweep),
        "differences.csv": spreadsheets.differences(comparisons),
        "report.md": markdown.render([means, differences], others, unfinished),
        "report.tex": latex.render(means, differences, unfinished),
        "report.html": page.render(
            sweep,
            means=means,
            differences=differences,
            all_differences=tables.differences_table(sweep, comparisons, measures.COMPARED),
            others=others,
            figures=_write_figures(folder / "figures", sweep),
        ),
    }
    for name, text in texts.items():
        files.write_text(folder / name, text)
    return terminal.render(sweep, main, differences)


def _write_overview(folder: epath.Path, cases: overview.Cases, missing: list[str]) -> None:
    runs = [run for sweep in cases.values() for run in sweep.runs]
    shown = measures.measured(measures.MEASURES.values(), runs)
    found = [overview.by_case(cases, measure) for measure in shown]
    aim = overview.stacked({case: aim_table(sweep) for case, sweep in cases.items()})
    files.write_text(folder / "report.md", markdown.render([aim] * bool(aim.rows), found, missing))
    figure = overview.trade(cases)
    if figure.panels:
        pdf, _ = drawing.draw(figure, overview.arm_names(cases))
        files.write_bytes(folder / "figures" / f"{figure.name}.pdf", pdf)


def write_report(workdir: str, page_to_fill: str | None = None) -> str:
    """Writes the report's files into a sweep's folder, and returns the tables for the terminal."""
    folder, written = epath.Path(workdir), None
    # If another shard finishes a run meanwhile, this report may just have replaced a newer one.
    while (planned := read_cases(folder)) != written:
        written, cases = planned, {name: sweep for name, sweep in planned.items() if sweep}
        missing = [f"Missing: every run of the case {n}" for n in planned if n not in cases]
        if page_to_fill:
            if missing:
                raise UserError(f"--page needs a result in every case. {missing[0]}")
            document.fill(epath.Path(page_to_fill), cases)
        texts = [_write(folder / name, sweep) for name, sweep in cases.items()]
        if "" not in cases:
            _write_overview(folder, cases, missing)
    main = "report.html" if "" in cases else "report.md"
    logging.getLogger("ssjax").info("The report is %s", folder / main)
    return "\n\n".join([*texts, *missing])
