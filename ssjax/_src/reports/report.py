"""Writes a sweep's report, in every format, from its result files alone."""

import logging
from collections.abc import Sequence

from etils import epath

from ssjax._src import files
from ssjax._src.errors import UserError
from ssjax._src.reports import (
    document,
    drawing,
    figures,
    latex,
    notes,
    ownership,
    page,
    quantities,
    recovery,
    spreadsheets,
    tables,
    text,
)
from ssjax._src.reports.comparisons import compare
from ssjax._src.reports.results import Cases, SweepResults, arm_names, opened, read_cases, why_empty


def _draw(
    planned: Sequence[figures.Figure], labels: Sequence[str]
) -> tuple[dict[str, bytes | None], list[tuple[figures.Figure, bytes]]]:
    """The PDF files, with None for a figure that does not apply, and the others' SVG."""
    pdfs, drawn = dict[str, bytes | None](), []
    for figure in planned:
        pdf, svg = drawing.draw(figure, labels) if figure.panels else (None, None)
        pdfs[f"figures/{figure.name}.pdf"] = pdf
        drawn += [(figure, svg)] if svg else []
    return pdfs, drawn


def _write(folder: epath.Path, sweep: SweepResults) -> tuple[str, dict[str, str]]:
    """Returns the terminal's text, and the names that the files were given."""
    labels = [": ".join(filter(None, [a.name, tables.describe(sweep, a)])) for a in sweep.arms]
    pdfs, drawn = _draw(figures.plan(sweep), labels)
    about = notes.setting(sweep)
    comparisons, unfinished = compare(sweep), notes.unfinished(sweep)
    first, selected = (sweep.primary or {}).get("measure"), [arm.select for arm in sweep.arms]
    main = quantities.main_measures(sweep.runs, first=first, named=selected)
    means = tables.means_table(sweep, main)
    # Beside the others, the exposure gap's difference would read as a rank.
    ranked = [*main[:1], *(measure for measure in main[1:] if measure.key != "exposure_gap")]
    differences = tables.differences_table(sweep, comparisons, ranked)
    others = [
        tables.means_table(sweep, present, title=title)
        for title, group in quantities.SECTIONS.items()
        if (present := quantities.measured(group, sweep.runs))
    ]
    others += [shares] if (shares := recovery.oracle_share_table(sweep)).rows else []
    texts = {
        "report.csv": spreadsheets.arms(sweep),
        "runs.csv": spreadsheets.runs(sweep),
        "differences.csv": spreadsheets.differences(comparisons),
        "report.md": text.markdown([means, differences], others, about, unfinished),
        "report.tex": latex.render(means, differences, [*about, *unfinished]),
        "report.html": page.render(
            sweep,
            comparisons=comparisons,
            main=main,
            means=means,
            differences=differences,
            others=others,
            figures=drawn,
        ),
    }
    places = ownership.write_own(folder, pdfs | {n: each.encode() for n, each in texts.items()})
    return text.for_terminal(sweep, main, differences), places


def _write_overview(folder: epath.Path, cases: Cases, missing: list[str]) -> dict[str, str]:
    runs = [run for sweep in cases.values() for run in sweep.runs]
    found = [tables.by_case(cases, measure) for measure in quantities.every(runs)]
    shares = tables.stacked(
        {case: recovery.oracle_share_table(sweep) for case, sweep in cases.items()}
    )
    unfinished = [f"{n}. {line}" for n, sweep in cases.items() for line in notes.unfinished(sweep)]
    content = text.markdown(
        [shares] * bool(shares.rows), found, notes.settings(cases), [*unfinished, *missing]
    )
    pdfs, _ = _draw([figures.trade_by_case(cases)], arm_names(cases))
    return ownership.write_own(folder, pdfs | {"report.md": content.encode()})


def _missing_case(name: str, sweep: SweepResults | None) -> str:
    why = why_empty(sweep) if sweep else ""
    return f"Missing: every run of the case {name}" + (why and f" ({why})")


def write_report(workdir: str, page_to_fill: str | None = None) -> str:
    """Writes the report of a sweep's folder or archive, and returns the tables for the terminal."""
    with opened(files.absolute(workdir)) as (source, folder):
        return _report(source, folder, page_to_fill)


def _report(source: epath.Path, folder: epath.Path, page_to_fill: str | None) -> str:
    written = None
    # If another shard finishes a run meanwhile, this report may just have replaced a newer one.
    while (planned := read_cases(source)) != written:
        written = planned
        cases = {name: sweep for name, sweep in planned.items() if sweep and sweep.runs}
        missing = [_missing_case(n, sweep) for n, sweep in planned.items() if n not in cases]
        if page_to_fill:
            if missing:
                raise UserError(f"--page needs a result in every case. {missing[0]}")
            document.fill(files.absolute(page_to_fill), cases)
        texts, places = zip(*(_write(folder / n, sweep) for n, sweep in cases.items()), strict=True)
        if "" in cases:
            main = places[0].get("report.html")
        else:
            main = _write_overview(folder, cases, missing).get("report.md")
    if main:
        logging.getLogger("ssjax").info("The report is %s", folder / main)
    return "\n\n".join([*texts, *missing])
