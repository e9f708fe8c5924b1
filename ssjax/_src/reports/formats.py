"""The report's tables as text: for a terminal, as Markdown, as LaTeX and as CSV."""

import csv
import io
import re
import textwrap
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

from ssjax._src.reports import notes
from ssjax._src.reports.differences import Comparison, time_ratio
from ssjax._src.reports.quantities import COMPARED, every, further
from ssjax._src.reports.results import ArmResults, SweepResults
from ssjax._src.reports.tables import ReportTable, mean_and_sd

WIDTH = 120
# An underscore inside a word is no emphasis, and names read better without the backslash.
_MARKUP = re.compile(r"[\\`*\[\]<>|&$~#]|(?<![^\W_])_|_(?![^\W_])")
_ROWS_A_FLOAT = 36
_SYMBOLS = {
    **{character: rf"\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*`"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "\N{EN DASH}": r"\textendash{}",
    "\N{MINUS SIGN}": "$-$",
    "\N{MULTIPLICATION SIGN}": r"$\times$",
    "±": r"$\pm$",
    "→": r"$\to$",
    "≤": r"$\le$",
    "≥": r"$\ge$",
    "ε": r"$\varepsilon$",
    "\N{GREEK SMALL LETTER ALPHA}": r"$\alpha$",
    "β": r"$\beta$",
    "τ": r"$\tau$",
    "ß": r"\ss{}",
}
_OF_DIFFERENCES = (
    "arm baseline measure difference low high detectable seeds items covers result role judgement"
    " time_ratio"
)


def paragraphs(*blocks: Iterable[str]) -> str:
    return notes.joined("\n\n", *map("\n".join, blocks))


def aligned(table: ReportTable) -> list[str]:
    """The title, the header and the rows, in columns of spaces."""
    sides, lines = table.layout()
    rows = [line for line in lines if isinstance(line, list)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    pads = [str.rjust if side == "r" else str.ljust for side in sides]

    def line_of(cells: list[str]) -> str:
        padded = (pad(x, width) for pad, x, width in zip(pads, cells, widths, strict=True))
        return "  " * table.grouped + "  ".join(padded).rstrip()

    return [table.title, *(line if isinstance(line, str) else line_of(line) for line in lines)]


def wrapped(texts: Iterable[str]) -> list[str]:
    return [textwrap.fill(text, WIDTH, subsequent_indent="  ") for text in texts if text]


def _as_markdown(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", text)


def _grid(table: ReportTable, *, details: bool = False) -> list[str]:
    rows = table.rows
    if details:  # Markdown has no cell that spans others.
        rows = [x._replace(name=f"{x.name} ({x.detail})") if x.detail else x for x in rows]
    sides, (header, *body) = table._replace(rows=rows, grouped=False).layout()
    lines = [header, ["---:" if side == "r" else "---" for side in sides], *body]
    return [f"| {' | '.join(map(_as_markdown, line))} |" for line in lines if rows]


def excerpt(table: ReportTable) -> str:
    """A Markdown table for a page that says itself what the table and its arms are."""
    return paragraphs(_grid(table), textwrap.wrap(_as_markdown(" ".join(table.notes)), 100))


def bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {_as_markdown(line)}" for line in lines)


def markdown(
    tables: Sequence[ReportTable], detailed: int, setting: Sequence[str], unfinished: Sequence[str]
) -> str:
    """A section a table. The first `detailed` describe each arm, so the others only name it."""
    sections = []
    for i, table in enumerate(tables):
        grid = _grid(table, details=i < detailed)
        sections.append((table.title, paragraphs(grid, [_as_markdown(" ".join(table.notes))])))
    sections += [("Setting", bullets(setting)), ("Unfinished runs", bullets(unfinished))]
    return "\n".join(f"## {_as_markdown(title)}\n\n{body}\n" for title, body in sections if body)


def _as_latex(text: str) -> str:
    def spelt(letter: str) -> str:
        # Anything else would stop pdfLaTeX, whose default fonts lack it.
        is_latin = letter <= "ÿ" and unicodedata.normalize("NFD", letter)[0].isascii()
        return _SYMBOLS.get(letter, letter if is_latin else f"(U+{ord(letter):04X})")

    # Two hyphens in a row would be set as one dash.
    return "".join(map(spelt, text)).replace("--", "-{}-{}")


def _float(table: ReportTable) -> list[str]:
    sides, (header, *lines) = table.layout(details=True)
    minus, body = ["\N{MINUS SIGN}" if side == "r" else "-" for side in sides], []
    for line in lines:
        if isinstance(line, str):
            style = r"\itshape" if table.grouped else r"\quad\footnotesize"
            body.append(rf"\multicolumn{{{len(sides)}}}{{l}}{{{style} {_as_latex(line)}}} \\")
        else:
            cells = (_as_latex(x.replace("-", sign)) for x, sign in zip(line, minus, strict=True))
            body.append(r"\quad " * table.grouped + " & ".join(cells) + r" \\")
    return [
        r"\begin{table}[tp]",
        r"\centering\small\setlength{\tabcolsep}{4pt}",
        rf"\caption{{{_as_latex(table.title)}.}}\smallskip",
        r"\providecommand{\resizebox}[3]{#3}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{sides}}}",
        r"\toprule",
        " & ".join(map(_as_latex, header)) + r" \\",
        r"\midrule",
        *body,
        r"\bottomrule",
        r"\end{tabular}}",
        rf"\par\smallskip\parbox{{\linewidth}}{{\footnotesize {_as_latex(' '.join(table.notes))}}}",
        r"\end{table}",
    ]


def latex(means: ReportTable, differences: ReportTable, remarks: Sequence[str]) -> str:
    """Booktabs floats to `\\input`: the main table with `remarks`, then the differences by page."""
    parts = [means._replace(notes=[*means.notes, *(f"{remark}." for remark in remarks)])]
    for start in range(0, len(differences.rows), _ROWS_A_FLOAT):
        parts.append(differences._replace(rows=differences.rows[start : start + _ROWS_A_FLOAT]))
    header = r"% Needs \usepackage{booktabs}. With graphicx, a wide table shrinks to the line."
    return paragraphs([header], *map(_float, parts)) + "\n"


def _csv(lines: Iterable[Iterable[Any]]) -> str:
    """Numbers are unrounded, and an empty cell is undefined. No text can be read as a formula."""

    def inert(cell: Any) -> Any:
        is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{cell}" if is_formula else cell

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(inert, line) for line in lines)
    return text.getvalue()


def _sheet(sweep: SweepResults, rows: Sequence[tuple[ArmResults, dict[str, Any]]]) -> str:
    """Each row after its arm's name, and before its setting, whose cells are long."""
    measures, before, after = [*COMPARED, *further(sweep.runs)], {}, {}
    varied = [field for arm in sweep.arms for field in arm.varied]
    ways = ["beams"] + ["decoding"] * any("decoding" in run["scores"] for run in sweep.runs)
    start = {"sweep.pretrain_steps": str(sweep.pretrain_steps)} if sweep.pretrain_steps else {}
    for arm in sweep.arms:
        scores: dict[str, Any] = next((run["scores"] for run in arm.runs.values()), {})
        before[arm.name] = {
            "arm": arm.name,
            "method": arm.method,
            **{f"varied.{field}": arm.varied.get(field) for field in varied},
            "split": sweep.split,
            **{way: scores.get(way) for way in ways},
        }
        fields = notes.fields_of(arm) | start
        after[arm.name] = {
            "data": notes.data_of(arm),
            "model": notes.take(fields, "model."),
            "settings": notes.take(fields),
            "warnings": "; ".join(notes.concerns(arm, measures)),
        }
    middle = dict.fromkeys(column for _, row in rows for column in row)
    whole = [before[arm.name] | middle | row | after[arm.name] for arm, row in rows]
    return _csv([whole[0].keys(), *(row.values() for row in whole)])


def spreadsheets(sweep: SweepResults, comparisons: Sequence[Comparison]) -> dict[str, str]:
    """The CSV files: with a row for each arm, each finished run, and each difference."""
    by_arm, by_run, measures = [], [], every(sweep.runs)
    for arm in sweep.arms:
        row: dict[str, Any] = {"description": arm.description, "baseline": arm.baseline}
        row.update(seeds=len(arm.runs), planned_seeds=len(arm.seeds))
        row.update(diverged_seeds=len(arm.diverged))
        lines: dict[int, dict[str, Any]] = {seed: {"seed": seed} for seed in arm.runs}
        for measure in measures:
            key, values, methods = measure.key, arm.values(measure), set()
            # A mean of the seeds that are left would flatter the arm. `runs.csv` has their values.
            row[f"{key}_mean"], row[f"{key}_sd"] = mean_and_sd([] if arm.lost(measure) else values)
            row[f"{key}_n"] = len(values)
            for seed, run in arm.runs.items():
                lines[seed][key] = measure.of(run)
                if estimate := measure.estimate(run):
                    methods.add(estimate["method"])
                    row[f"{key}_estimate"] = " and ".join(sorted(methods))
                    lines[seed][f"{key}_estimate"] = estimate["method"]
                    lines[seed][f"{key}_standard_error"] = estimate.get("standard_error")
        by_arm.append((arm, row))
        by_run += [(arm, line) for line in lines.values()]
    differences = [
        (
            *(c.arm.name, c.arm.baseline, c.measure.key, d.mean, *(d.interval or (None, None))),
            *(d.detectable, d.seeds, d.items, c.covers, c.verdict, c.role, c.judgement),
            time_ratio(c.arm, sweep.baseline_of(c.arm)),
        )
        for c, d in ((each, each.difference) for each in comparisons)
    ]
    return {
        "report.csv": _sheet(sweep, by_arm),
        "runs.csv": _sheet(sweep, by_run),
        "differences.csv": _csv([_OF_DIFFERENCES.split(), *differences]),
    }
