"""Fills the marked blocks of a user's Markdown file, so that no number is copied by hand."""

import re
import urllib.parse
import zlib
from collections.abc import Sequence

from etils import epath

from ssjax._src import files
from ssjax._src.errors import UserError, refuse_if
from ssjax._src.reports import drawing, figures, formats, notes, quantities, recovery, tables
from ssjax._src.reports.differences import compare
from ssjax._src.reports.quantities import Quantity
from ssjax._src.reports.results import Cases
from ssjax._src.runs import migrate

_MARK = re.compile(r"^\ufeff?[ \t]*<!-- *(?:ssjax:(.*?)|/ssjax) *-->[ \t]*(?=\r?$)", re.MULTILINE)
_SIGNATURE = b"<!-- drawn by ssjax, checksum "


def fill(path: epath.Path, cases: Cases) -> None:
    """Replaces what stands between `<!-- ssjax: REQUEST -->` and `<!-- /ssjax -->`.

    A sweep without cases is given as the case "". Nothing is written unless every block is right.
    """
    try:
        page = path.read_bytes().decode()
    except (FileNotFoundError, IsADirectoryError):
        raise UserError(f"--page: there is no file {path}") from None
    except UnicodeDecodeError:
        raise UserError(f"--page: {path} is not UTF-8 text") from None
    marks, newline = list(_MARK.finditer(page)), "\r\n" if "\r\n" in page else "\n"
    refuse_if(not marks, f"--page: {path} has no block, such as <!-- ssjax: means nll -->")
    parts, done, drawn = [], 0, dict[epath.Path, bytes]()
    for opening, closing in zip(marks[::2], [*marks[1::2], None], strict=False):
        try:
            if opening[1] is None or closing is None or closing[1] is not None:
                raise UserError("each <!-- ssjax: ... --> needs one <!-- /ssjax --> after it")
            block = _block(opening[1].split(), cases, path, drawn)
        except UserError as error:
            line = page.count("\n", 0, opening.start()) + 1
            raise UserError(f"{path}, line {line}: {error}") from None
        parts += [page[done : opening.end()], f"\n\n{block}\n\n".replace("\n", newline)]
        done = closing.start()
    for figure_path, svg in drawn.items():
        files.write_bytes(figure_path, svg)
    files.write_text(path, "".join([*parts, page[done:]]))


def _block(words: list[str], cases: Cases, path: epath.Path, drawn: dict[epath.Path, bytes]) -> str:
    """A figure's file is added to `drawn`."""
    methods = {arm.name: arm.method for sweep in cases.values() for arm in sweep.arms}
    chosen = [x for w in words if w.startswith("methods=") for x in w.partition("=")[2].split(",")]
    known = dict.fromkeys(methods.values())
    refuse_if({*chosen} - {*known}, f"name methods of this sweep, from: methods={','.join(known)}")
    shown = [name for name, method in methods.items() if method in (chosen or known)]
    kind, *names = [word for word in words if not word.startswith("methods=")] or [""]
    if kind == "figure":
        figure = _figure(" ".join(names), cases).only(shown)
        file = path.parent / f"{path.stem}-{figure.name}.svg"
        if file.exists() and not _is_own_figure(file):
            raise UserError(f"{file} is yours, or was edited; move it, and the figure is drawn")
        drawn[file] = _signed(drawing.draw(figure, {name: name for name in methods})[1])
        return f"![{figure.title}]({urllib.parse.quote(file.name)})"
    if words == ["setting"]:
        return formats.bullets(notes.by_case(cases, notes.setting))
    with_notes, texts = names[-1:] == ["+notes"], []
    for table in _tables(kind, names[: len(names) - with_notes], cases):
        rows = [row for row in table.rows if row.name in shown]
        texts.append(formats.excerpt(table._replace(rows=rows, notes=table.notes * with_notes)))
    return "\n\n".join(texts)


def _figure(name: str, cases: Cases) -> figures.Figure:
    planned = figures.plan(cases[""]) if "" in cases else [figures.trade_by_case(cases)]
    known = {figure.name: figure for figure in planned if figure.panels}
    refuse_if(name not in known, f"name a figure of this sweep, from: {' '.join(known)}")
    return known[name]


def _signed(svg: bytes) -> bytes:
    """A page's folder is the user's, so a figure carries its own checksum, and no list is kept."""
    return svg + _SIGNATURE + f"{zlib.crc32(svg):08x} -->\n".encode()


def _is_own_figure(file: epath.Path) -> bool:
    content = b"" if file.is_dir() else file.read_bytes()
    svg, is_signed, _ = content.partition(_SIGNATURE)
    return _signed(svg) == content if is_signed else migrate.is_unlisted_report(file.name, svg)


def _tables(kind: str, names: Sequence[str], cases: Cases) -> list[tables.ReportTable]:
    runs, aim = [run for sweep in cases.values() for run in sweep.runs], _numbers(names)
    kinds = " ".join(recovery.KINDS)
    if kind == "means":
        chosen = _measures(names, quantities.every(runs))
        if "" in cases:
            return [tables.means_table(cases[""], chosen)]
        return [tables.means_by_case(cases, measure) for measure in chosen]
    if kind == "differences":
        on = _measures(names, quantities.compared(runs))
        return [tables.stacked(cases, lambda x: tables.differences_table(x, compare(x, on), on))]
    if kind == "oracle_share":
        if names and set(aim) != {"kl", "share"}:
            raise UserError("a pass mark is two numbers, as in `oracle_share kl=0.1 share=0.8`")
        return [tables.stacked(cases, lambda sweep: recovery.oracle_share_table(sweep, aim))]
    if kind == "removed":
        refuse_if(" ".join(names) not in recovery.KINDS, f"name one kind of damage, from: {kinds}")
        return [recovery.removed_table(cases, names[0])]
    if kind == "verdicts":
        if not {"kl"} < set(aim) <= {"kl", *recovery.KINDS}:
            raise UserError(f"an aim is kl and some of {kinds}, as in `verdicts kl=0.05 burst=0.9`")
        return [recovery.verdicts_table(cases, aim.pop("kl"), aim)]
    if kind == "damage" and not names:
        return [tables.stacked(cases, recovery.damage_table)]
    raise UserError(
        "a block is `means MEASURES`, `differences MEASURES`, `removed KIND`, `verdicts AIM`, "
        "`damage`, `oracle_share`, `setting` or `figure NAME`"
    )


def _numbers(words: Sequence[str]) -> dict[str, float]:
    """Empty unless every word is NAME=NUMBER, each with its own name."""
    matches = [re.fullmatch(r"(\w+)=(-?\d*\.?\d+(?:e-?\d+)?)", word) for word in words]
    found = {match[1]: float(match[2]) for match in matches if match}
    return found if len(found) == len(words) else {}


def _measures(names: Sequence[str], known: Sequence[Quantity]) -> list[Quantity]:
    present = {measure.key: measure for measure in known}
    if not names or not set(names) <= set(present):
        raise UserError(f"name measures of this sweep, from: {' '.join(present)}")
    return [present[name] for name in names]
