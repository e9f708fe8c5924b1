"""Fills the marked blocks of a user's Markdown file, so that no number is copied by hand."""

import dataclasses
import re
import urllib.parse
import zlib
from collections.abc import Callable, Sequence

from etils import epath

from ssjax._src import files
from ssjax._src.errors import UserError
from ssjax._src.reports import drawing, figures, notes, quantities, recovery, tables, text
from ssjax._src.reports.comparisons import compare
from ssjax._src.reports.quantities import Quantity, Result
from ssjax._src.reports.results import Cases, SweepResults, arm_names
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
    if not marks:
        raise UserError(f"--page: {path} has no block, such as <!-- ssjax: means nll -->")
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
    shown = _shown([word for word in words if word.startswith("methods=")], cases)
    kind, *names = [word for word in words if not word.startswith("methods=")] or [""]
    if kind == "figure":
        figure, labels = _figure(" ".join(names), cases)
        figure = figures.only(figure, {labels.index(name) for name in shown})
        file = path.parent / f"{path.stem}-{figure.name}.svg"
        if file.exists() and not _is_own_figure(file):
            raise UserError(f"{file} is yours, or was edited; move it, and the figure is drawn")
        drawn[file] = _signed(drawing.draw(figure, labels)[1])
        return f"![{figure.title}]({urllib.parse.quote(file.name)})"
    if words == ["setting"]:
        return text.bullets(notes.settings(cases))
    with_notes = names[-1:] == ["+notes"]
    found = _tables(kind, names[: len(names) - with_notes], cases)
    cut = [dataclasses.replace(x, rows=[r for r in x.rows if r.name in shown]) for x in found]
    return "\n\n".join(text.excerpt(table, with_notes=with_notes) for table in cut)


def _shown(words: Sequence[str], cases: Cases) -> set[str]:
    """The arms of the methods in `methods=A,B`. With no such word, all arms."""
    methods = {arm.name: arm.method for sweep in cases.values() for arm in sweep.arms}
    chosen = {name for word in words for name in word.removeprefix("methods=").split(",")}
    if not chosen <= set(methods.values()):
        known = ",".join(dict.fromkeys(methods.values()))
        raise UserError(f"name methods of this sweep, from: methods={known}")
    return {name for name, method in methods.items() if method in chosen or not words}


def _signed(svg: bytes) -> bytes:
    """A page's folder is the user's, so a figure carries its own checksum, and no list is kept."""
    return svg + _SIGNATURE + f"{zlib.crc32(svg):08x} -->\n".encode()


def _is_own_figure(file: epath.Path) -> bool:
    content = b"" if file.is_dir() else file.read_bytes()
    svg, is_signed, _ = content.partition(_SIGNATURE)
    if is_signed:
        return _signed(svg) == content
    return migrate.is_unlisted_report(file.name, svg)


def _tables(kind: str, names: Sequence[str], cases: Cases) -> list[tables.ReportTable]:
    def of_each(make: Callable[[SweepResults], tables.ReportTable]) -> list[tables.ReportTable]:
        found = {case: make(sweep) for case, sweep in cases.items()}
        return [found[""] if "" in found else tables.stacked(found)]

    runs = [run for sweep in cases.values() for run in sweep.runs]
    if kind == "means":
        chosen = _measures(names, quantities.every(runs), runs)
        if "" in cases:
            return [tables.means_table(cases[""], chosen)]
        return [tables.by_case(cases, measure) for measure in chosen]
    if kind == "differences":
        chosen = _measures(names, quantities.compared(runs), runs)
        return of_each(lambda sweep: tables.differences_table(sweep, compare(sweep), chosen))
    if kind == "oracle_share":
        if set(mark := _numbers(names)) != {"kl", "share"} and names:
            raise UserError("a pass mark is two numbers, as in `oracle_share kl=0.1 share=0.8`")
        return of_each(lambda sweep: recovery.oracle_share_table(sweep, mark))
    if kind == "removed":
        if len(names) != 1 or names[0] not in recovery.KINDS:
            raise UserError(f"name one kind of damage, from: {' '.join(recovery.KINDS)}")
        return [recovery.removed_table(cases, names[0])]
    if kind == "verdicts":
        aim = _numbers(names)
        if not {"kl"} < set(aim) <= {"kl", *recovery.KINDS}:
            raise UserError(
                f"an aim is kl and some of {', '.join(recovery.KINDS)}, as in "
                "`verdicts kl=0.05 substitute=0.9`"
            )
        return [recovery.verdicts_table(cases, aim.pop("kl"), aim)]
    if kind == "damage" and not names:
        return of_each(recovery.damage_table)
    raise UserError(
        "a block is `means LISTED`, `differences LISTED`, `removed KIND`, `verdicts AIM`, "
        "`damage`, `oracle_share`, `setting` or `figure NAME`"
    )


def _numbers(words: Sequence[str]) -> dict[str, float]:
    """Empty unless every word is NAME=NUMBER, each with its own name."""
    matches = [re.fullmatch(r"(\w+)=(-?\d*\.?\d+(?:e-?\d+)?)", word) for word in words]
    found = {match[1]: float(match[2]) for match in matches if match}
    return found if len(found) == len(words) else {}


def _measures(
    names: Sequence[str], known: Sequence[Quantity], runs: Sequence[Result]
) -> list[Quantity]:
    present = {measure.key: measure for measure in quantities.measured(known, runs)}
    if not names or not set(names) <= set(present):
        raise UserError(f"name measures of this sweep, from: {' '.join(present)}")
    return [present[name] for name in names]


def _figure(name: str, cases: Cases) -> tuple[figures.Figure, list[str]]:
    planned = figures.plan(cases[""]) if "" in cases else [figures.trade_by_case(cases)]
    known = {figure.name: figure for figure in planned if figure.panels}
    if name not in known:
        raise UserError(f"name a figure of this sweep, from: {' '.join(known)}")
    return known[name], arm_names(cases)
