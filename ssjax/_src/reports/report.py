"""Writes a sweep's report, in every format, from its result files alone."""

import logging
from collections.abc import Mapping, Sequence

from etils import epath

from ssjax._src import files
from ssjax._src.errors import UserError
from ssjax._src.reports import document, drawing, figures, formats, notes, page, quantities, tables
from ssjax._src.reports.differences import compare
from ssjax._src.reports.ownership import write_own
from ssjax._src.reports.recovery import oracle_share_table
from ssjax._src.reports.results import Cases, SweepResults, opened, read_cases


def _draw(
    planned: Sequence[figures.Figure], labels: Mapping[str, str]
) -> tuple[dict[str, bytes | None], list[tuple[figures.Figure, bytes]]]:
    """The PDF files, with None for a figure that does not apply, and the others' SVG."""
    pdfs, drawn = dict[str, bytes | None](), []
    for figure in planned:
        pdf, svg = drawing.draw(figure, labels) if figure.panels else (None, None)
        pdfs[f"figures/{figure.name}.pdf"] = pdf
        drawn += [(figure, svg)] if svg else []
    return pdfs, drawn


def _write(folder: epath.Path, sweep: SweepResults) -> tuple[str, str | None]:
    """Returns the terminal's text, and the name that the page was given."""
    first, selected = sweep.primary.measure if sweep.primary else "", [x.select for x in sweep.arms]
    main = quantities.main_measures(sweep.runs, first, selected)
    comparisons = compare(sweep, quantities.compared(sweep.runs))
    # Beside the others, the exposure gap's difference would read as a rank.
    ranked = [*main[:1], *(measure for measure in main[1:] if measure.key != "exposure_gap")]
    means = tables.means_table(sweep, main)
    differences = tables.differences_table(sweep, comparisons, ranked)
    parts = [means, differences]
    for title, group in quantities.SECTIONS.items():
        if present := quantities.measured(group, sweep.runs):
            parts.append(tables.means_table(sweep, present, title))
    parts += [shares] if (shares := oracle_share_table(sweep)).rows else []
    labels = {row.name: notes.joined(": ", row.name, row.detail) for row in means.rows}
    pdfs, drawn = _draw(figures.plan(sweep), labels)
    setting, unfinished = notes.setting(sweep), notes.unfinished(sweep)
    texts = formats.spreadsheets(sweep, comparisons) | {
        "report.md": formats.markdown(parts, 2, setting, unfinished),
        "report.tex": formats.latex(means, differences, setting + unfinished),
        "report.html": page.render(sweep, comparisons, main, parts, drawn),
    }
    places = write_own(folder, pdfs | {name: text.encode() for name, text in texts.items()})
    return formats.for_terminal(sweep, main, differences), places.get("report.html")


def _write_overview(folder: epath.Path, cases: Cases, missing: list[str]) -> str | None:
    """Sets the cases side by side. Returns the name that the Markdown file was given."""
    runs = [run for sweep in cases.values() for run in sweep.runs]
    shares = [table] if (table := tables.stacked(cases, oracle_share_table)).rows else []
    parts = shares + [tables.means_by_case(cases, measure) for measure in quantities.every(runs)]
    setting, unfinished = (notes.by_case(cases, of) for of in (notes.setting, notes.unfinished))
    text = formats.markdown(parts, len(shares), setting, unfinished + missing)
    labels = {arm.name: arm.name for sweep in cases.values() for arm in sweep.arms}
    pdfs, _ = _draw([figures.trade_by_case(cases)], labels)
    return write_own(folder, pdfs | {"report.md": text.encode()}).get("report.md")


def _write_all(
    folder: epath.Path, planned: Mapping[str, SweepResults | None], page_to_fill: str | None
) -> tuple[str, str | None]:
    """Returns the terminal's text, and the name of the file to read first."""
    cases, missing = {}, []
    for name, sweep in planned.items():
        if sweep and sweep.runs:
            cases[name] = sweep
        else:
            why = sweep.why_empty if sweep else ""
            missing.append(f"Missing: every run of the case {name}" + (why and f" ({why})"))
    if page_to_fill:
        if missing:
            raise UserError(f"--page needs a result in every case. {missing[0]}")
        document.fill(files.absolute(page_to_fill), cases)
    texts, pages = zip(*(_write(folder / name, x) for name, x in cases.items()), strict=True)
    main = pages[0] if "" in cases else _write_overview(folder, cases, missing)
    return "\n\n".join([*texts, *missing]), main


def write_report(workdir: str, page_to_fill: str | None = None) -> str:
    """Writes the report of a sweep's folder or archive, and returns the tables for the terminal."""
    written = None
    with opened(files.absolute(workdir)) as (source, folder):
        # If another shard finishes a run meanwhile, this report may just have replaced a newer one.
        while (planned := read_cases(source)) != written:
            written, (text, main) = planned, _write_all(folder, planned, page_to_fill)
    if main:
        logging.getLogger("ssjax").info("The report is %s", folder / main)
    return text
