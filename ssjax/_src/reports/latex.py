"""The report's tables as booktabs floats, for pdfLaTeX."""

import unicodedata
from collections.abc import Sequence

from ssjax._src.reports.tables import Row, Table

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


def _line(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def _cells(table: Table, row: Row) -> list[str]:
    return [
        _escape(cell.replace("-", "\N{MINUS SIGN}") if i in table.numeric else cell)
        for i, cell in enumerate(row.cells)
    ]


def _float(table: Table, body: Sequence[str], notes: Sequence[str], *, names: bool) -> str:
    columns = "".join("r" if i in table.numeric else "l" for i in range(len(table.columns)))
    return "\n".join(
        [
            r"\begin{table}[tp]",
            r"\centering\small\setlength{\tabcolsep}{4pt}",
            rf"\caption{{{_escape(table.title)}.}}\smallskip",
            r"\providecommand{\resizebox}[3]{#3}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{'l' * names}{columns}}}",
            r"\toprule",
            _line([*["arm"] * names, *map(_escape, table.columns)]),
            r"\midrule",
            *body,
            r"\bottomrule",
            r"\end{tabular}}",
            rf"\par\smallskip\parbox{{\linewidth}}{{\footnotesize {_escape(' '.join(notes))}}}",
            r"\end{table}",
        ]
    )


def _across(table: Table, text: str, *, names: bool) -> str:
    return _line([rf"\multicolumn{{{len(table.columns) + names}}}{{l}}{{{text}}}"])


def _means(table: Table, remarks: Sequence[str]) -> str:
    body = []
    for row in table.rows:
        body.append(_line([_escape(row.name), *_cells(table, row)]))
        if row.detail:
            body.append(_across(table, rf"\quad\footnotesize {_escape(row.detail)}", names=True))
    return _float(table, body, [*table.notes, *(f"{line}." for line in remarks)], names=True)


def _differences(table: Table, rows: Sequence[Row]) -> str:
    body, last = [], None
    for row in rows:
        if row.name != last:
            heading = _escape(f"{row.name} {row.detail}")
            body.append(_across(table, rf"\itshape {heading}", names=False))
        body.append(r"\quad " + _line(_cells(table, row)))
        last = row.name
    return _float(table, body, table.notes, names=False)


def render(means: Table, differences: Table, remarks: Sequence[str]) -> str:
    """A file to `\\input`: the main table, then the differences, a page's worth to a float.

    `remarks` follow the main table's notes.
    """
    floats = [
        _differences(differences, differences.rows[start : start + _ROWS_A_FLOAT])
        for start in range(0, len(differences.rows), _ROWS_A_FLOAT)
    ]
    header = r"% Needs \usepackage{booktabs}. With graphicx, a wide table shrinks to the line."
    return "\n\n".join([header, _means(means, remarks), *floats]) + "\n"
