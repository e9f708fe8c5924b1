"""Writes a sweep's report, in every format, from its result files alone."""

import copy
import logging
import re
from collections.abc import Mapping, Sequence

from etils import epath

from ssjax._src import files
from ssjax._src.errors import UserError, refuse_if
from ssjax._src.reports import (
    document,
    drawing,
    figures,
    formats,
    notes,
    page,
    quantities,
    samples,
    tables,
    terminal,
)
from ssjax._src.reports.differences import compare
from ssjax._src.reports.ownership import write_own
from ssjax._src.reports.quantities import Quantity
from ssjax._src.reports.recovery import oracle_share_table
from ssjax._src.reports.results import Cases, SweepResults, opened, read_cases
from ssjax._src.reports.schema import printable


def _legend(names: Sequence[str]) -> dict[str, str]:
    """A varied field goes by the last part of its name, if that tells the fields apart."""
    fields = {field for name in names for field in re.findall(r" ([\w.]+)=", name)}
    is_clear = len({field.rpartition(".")[2] for field in fields}) == len(fields)
    return {x: re.sub(r" (?:[a-z]+\.)+(?=\w+=)", " ", x) if is_clear else x for x in names}


def _draw(
    planned: Sequence[figures.Figure], arms: Sequence[str]
) -> tuple[dict[str, bytes | None], list[tuple[figures.Figure, bytes]]]:
    """The PDF files, with None for a figure that does not apply, and the others' SVG."""
    pdfs, drawn, labels = dict[str, bytes | None](), [], _legend(arms)
    for figure in planned:
        pdf, svg = drawing.draw(figure, labels) if figure.panels else (None, None)
        pdfs[f"figures/{figure.name}.pdf"] = pdf
        drawn += [(figure, svg)] if svg else []
    return pdfs, drawn


def _main(sweep: SweepResults, columns: Sequence[str]) -> list[Quantity]:
    return quantities.chosen(sweep.runs, columns) or sweep.main_measures


def _write(
    source: epath.Path, folder: epath.Path, sweep: SweepResults, columns: Sequence[str]
) -> tuple[str, str | None]:
    """Returns the terminal's text, and the name that the page was given."""
    main = _main(sweep, columns)
    comparisons = compare(sweep, list(dict.fromkeys([*quantities.compared(sweep.runs), *main])))
    asked = [*(main if columns else main[:1]), *quantities.further(sweep.runs)]
    kept = [measure.label for measure in asked] or ["seeds"]
    means = tables.without_constants(tables.means_table(sweep, main), kept)
    varied = [measure for measure in main if measure.label in means.columns]
    differences = tables.differences_table(sweep, comparisons, varied)
    differences = tables.without_constants(
        differences, {*differences.columns} - {"seeds", "covers"}
    )
    parts = [means, differences]
    for title, group in quantities.SECTIONS.items():
        if present := quantities.measured(group, sweep.runs):
            parts.append(tables.without_constants(tables.means_table(sweep, present, title)))
    parts += [shares] if (shares := oracle_share_table(sweep)).rows else []
    pdfs, drawn = _draw(figures.plan(sweep, main), [arm.name for arm in sweep.arms])
    shown = samples.columns_of(source, sweep)
    setting, unfinished = notes.setting(sweep), notes.unfinished(sweep)
    texts = formats.spreadsheets(sweep, comparisons) | {
        "report.md": formats.markdown(parts, 2, setting, unfinished),
        "report.tex": formats.latex(means, differences, setting + unfinished),
        "report.html": page.render(sweep, comparisons, main, parts, drawn, shown),
    }
    places = write_own(folder, pdfs | {name: text.encode() for name, text in texts.items()})
    return terminal.of_sweep(sweep, comparisons, main, means), places.get("report.html")


def _write_overview(folder: epath.Path, cases: Cases, missing: list[str]) -> str | None:
    """Sets the cases side by side. Returns the name that the Markdown file was given."""
    runs = [run for sweep in cases.values() for run in sweep.runs]
    shares = [table] if (table := tables.stacked(cases, oracle_share_table)).rows else []
    parts = shares + [tables.means_by_case(cases, measure) for measure in quantities.every(runs)]
    setting, unfinished = (notes.by_case(cases, of) for of in (notes.setting, notes.unfinished))
    text = formats.markdown(parts, len(shares), setting, unfinished + missing)
    pdfs, _ = _draw([figures.trade_by_case(cases)], _arms(cases))
    return write_own(folder, pdfs | {"report.md": text.encode()}).get("report.md")


def _arms(cases: Cases) -> list[str]:
    return list(dict.fromkeys(arm.name for sweep in cases.values() for arm in sweep.arms))


def _new_names(cases: Cases, entries: Sequence[str]) -> dict[str, str]:
    """From ARM=NAME, in which either side may hold equals signs."""
    arms, found = _arms(cases), {}
    taken = {*arms, *(arm.method for sweep in cases.values() for arm in sweep.arms)}
    for entry in map(printable, entries):
        old = max((arm for arm in arms if entry.startswith(f"{arm}=")), key=len, default="")
        new = entry[len(old) + 1 :].strip()
        refuse_if(not (old and new), f"--name={entry}: give ARM=NAME, for one of {'; '.join(arms)}")
        # A method's name also says which comparison is the primary one.
        refuse_if(new in taken - {old}, f"--name: {new} already means another arm or a method")
        found[old] = new
        taken.add(new)
    return found


def _write_all(
    source: epath.Path,
    folder: epath.Path,
    planned: Mapping[str, SweepResults | None],
    page_to_fill: str | None,
    columns: Sequence[str],
    names: Sequence[str],
) -> tuple[str, str | None]:
    """Returns the terminal's text, and the name of the file to read first."""
    cases, missing = {}, []
    for name, sweep in planned.items():
        if sweep and sweep.runs:
            cases[name] = copy.copy(sweep)
            cases[name].arms = list(map(copy.copy, sweep.arms))
        else:
            why = sweep.why_empty if sweep else ""
            missing.append(f"Missing: every run of the case {name}" + (why and f" ({why})"))
    known = [x.key for x in quantities.every([x for sweep in cases.values() for x in sweep.runs])]
    for key in (key for key in columns if key not in known):
        usual = [each for each in known if not re.search(r"_\d$", each)]
        raise UserError(f"--columns: this sweep has no {key!r}; choose from {', '.join(usual)}")
    renamed = _new_names(cases, names)
    for sweep in cases.values():
        sweep.rename(renamed)
    if page_to_fill:
        if missing:
            raise UserError(f"--page needs a result in every case. {missing[0]}")
        document.fill(files.absolute(page_to_fill), cases)
    written = [_write(source / name, folder / name, x, columns) for name, x in cases.items()]
    if "" in cases:
        return written[0]
    leads = [lead for sweep in cases.values() for lead in _main(sweep, columns)[:1]]
    return terminal.of_cases(cases, leads, missing), _write_overview(folder, cases, missing)


def write_report(
    workdir: str,
    page_to_fill: str | None = None,
    *,
    columns: Sequence[str] = (),
    names: Sequence[str] = (),
) -> str:
    """Writes the report of a sweep's folder or archive, and returns the summary for the terminal.

    `columns` are the keys of the main table's measures, and each of `names` is ARM=NAME.
    """
    written = None
    with opened(files.absolute(workdir)) as (source, folder):
        # If another shard finishes a run meanwhile, this report may just have replaced a newer one.
        while (planned := read_cases(source)) != written:
            written = planned
            text, main = _write_all(source, folder, planned, page_to_fill, columns, names)
    if main:
        logging.getLogger("ssjax").info("The whole report is %s", folder / main)
    return text
