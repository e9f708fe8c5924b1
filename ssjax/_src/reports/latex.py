"""The report's tables as booktabs floats, for pdfLaTeX."""

import dataclasses
import unicodedata
from collections.abc import Sequence

from ssjax._src.reports.tables import ReportTable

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


def _character(character: str) -> str:
    if character in _SYMBOLS:
        return _SYMBOLS[character]
    accented = character <= "ÿ" and unicodedata.normalize("NFD", character)[0].isascii()
    # Anything else would stop pdfLaTeX, whose default fonts lack it.
    return character if accented else f"(U+{ord(character):04X})"


def _escape(text: str) -> str:
    # Two hyphens in a row would be set as one dash.
    return "".join(map(_character, text)).replace("--", "-{}-{}")


def _float(table: ReportTable) -> str:
    sides, (header, *lines) = table.layout(details=True)
    body = []
    for line in lines:
        if isinstance(line, str):
            style = r"\itshape" if table.grouped else r"\quad\footnotesize"
            body.append(rf"\multicolumn{{{len(sides)}}}{{l}}{{{style} {_escape(line)}}} \\")
        else:
            minus = ["\N{MINUS SIGN}" if side == "r" else "-" for side in sides]
            cells = (_escape(x.replace("-", sign)) for x, sign in zip(line, minus, strict=True))
            body.append(r"\quad " * table.grouped + " & ".join(cells) + r" \\")
    notes = _escape(" ".join(table.notes))
    return "\n".join(
        [
            r"\begin{table}[tp]",
            r"\centering\small\setlength{\tabcolsep}{4pt}",
            rf"\caption{{{_escape(table.title)}.}}\smallskip",
            r"\providecommand{\resizebox}[3]{#3}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{sides}}}",
            r"\toprule",
            " & ".join(map(_escape, header)) + r" \\",
            r"\midrule",
            *body,
            r"\bottomrule",
            r"\end{tabular}}",
            rf"\par\smallskip\parbox{{\linewidth}}{{\footnotesize {notes}}}",
            r"\end{table}",
        ]
    )


def render(means: ReportTable, differences: ReportTable, remarks: Sequence[str]) -> str:
    """A file to `\\input`: the main table, then the differences, a page's worth to a float.

    `remarks` follow the main table's notes.
    """
    parts = [dataclasses.replace(means, notes=[*means.notes, *(f"{x}." for x in remarks)])]
    for start in range(0, len(rows := differences.rows), _ROWS_A_FLOAT):
        parts.append(dataclasses.replace(differences, rows=rows[start : start + _ROWS_A_FLOAT]))
    header = r"% Needs \usepackage{booktabs}. With graphicx, a wide table shrinks to the line."
    return "\n\n".join([header, *map(_float, parts)]) + "\n"
