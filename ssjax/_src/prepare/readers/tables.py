"""CSV and TSV files, Kaggle's files and Flickr's token files: their cells, header and rows."""

import collections
import contextlib
import csv
import itertools
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from ssjax._src.errors import UserError
from ssjax._src.prepare.items import SPLIT_NAMES
from ssjax._src.prepare.readers import columns
from ssjax._src.prepare.readers.columns import Layout, Record, find_roles, is_picture_name
from ssjax._src.prepare.readers.text import MAX_LINE

SEPARATORS = "\t|;,"
_OTHER_SEPARATOR = "\x1f"  # Stands in for any other. Such files know no quoting.
_ROWS_SEARCHED, _MOST_TITLES = 50, 3
_NUMBER = re.compile(r"\s*[-+]?\d[\d.]*\s*")
_WHOLE_NUMBER = re.compile(r"^(\d{1,19})[.,]0+$")  # pandas writes 7.0 in a column with a gap.
_COLUMN_NAME = re.compile(r"([^\W\d][\w.-]+( [\w.-]+)?)?", re.ASCII)
_FILE_NAME = re.compile(r"\s*\S+\.[a-zA-Z]\w{1,4}\s*")
_TOKEN_SUFFIX = re.compile(r"(\.\w+)(?:#[\w-]+)+#\d+$|#\d+$")
_SPACED_NAME = re.compile(r"^ *((?=\S*(?:\d|\.\w))[^\s,;|]++)(?: ++(?![,;|])|$)", re.MULTILINE)
_COUNTED = re.compile(r"\s*(\d+)(\s.*)?", re.DOTALL)
# CMUdict's form. It numbers a word's further pronunciations, and has two kinds of comment.
_ARPABET = re.compile(
    r"^(\S+?)(?:\(\d+\))?((?:[ \t]+[A-Z]{1,2}[012]?)+)(?: +#.*| *)$", re.MULTILINE
)
_COMMENT = re.compile(r"^;;;.*", re.MULTILINE)
# The name that a column gets, if most of its cells pass the test and no earlier one.
_KINDS: dict[str, Callable[[str], object]] = {
    "image": is_picture_name,
    "number": re.compile(r"[-+\d.,]+$").match,
    "split": lambda cell: cell.lower() in SPLIT_NAMES,
    "caption": bool,
}

_log = logging.getLogger("ssjax")


class Row(NamedTuple):
    """Cells without their CSV quotes. Those that had them are also in `quoted`."""

    line: int
    cells: list[str]
    quoted: Sequence[str] = ()

    @property
    def width(self) -> int:
        return max((i + 1 for i, cell in enumerate(self.cells) if cell.strip()), default=0)


class _Header(NamedTuple):
    """A table's form. It begins at `line`, which holds the `names` if `is_named`."""

    separator: str
    line: int
    names: list[str]
    is_named: bool = False


def read_table(text: str, path: str, layout: Layout) -> Iterator[Record]:
    """Yields one record a row. A column with no name of its own is known by its number."""
    lines, header = _with_header(text, path, layout)
    names = [name.strip() or str(number) for number, name in enumerate(header.names, 1)]
    roles = find_roles(names, f"{path}, line {header.line}", layout)
    names = [str(i + 1) if name in names[:i] else name for i, name in enumerate(names)]
    rows = _rows(lines, header, path)
    start = sum(row.line < header.line for row in rows)
    _pass_over(rows[:start], header, path)
    start += header.is_named
    # Files that were joined end to end repeat their header.
    repeated = _lowered(rows[start - 1]) if start and rows[start - 1].width == len(names) else None
    separator, targets = layout.separator or header.separator, roles["target"]
    for row in (row for row in rows[start:] if _lowered(row) != repeated):
        where, cells = f"{path}, line {row.line}", _mended(row, names, roles, separator, layout)
        if len(cells) != len(names):
            raise UserError(
                f"{where}: expected {len(names)} columns ({columns.listing(names)}), found "
                f"{len(cells)}; mend the line, or in CSV quote a cell that holds {separator!r}"
            )
        fields: dict[str, Any] = dict(zip(names, map(str.strip, cells), strict=True))
        for name in (*roles["id"], *roles["number"]) if layout.pictures else ():
            bare = _TOKEN_SUFFIX.sub(r"\1", fields[name])
            bare = bare if not header.is_named or "." in bare else fields[name]
            fields[name] = _WHOLE_NUMBER.sub(r"\1", bare)
        # A row need not fill each of `caption_1`, `caption_2` and so on.
        filled = [name for name in targets if fields[name]] or targets[:1]
        for name in targets:
            fields[name] = _one_or_several(name, fields[name], layout) if name in filled else []
        yield where, fields


def _one_or_several(name: str, cell: str, layout: Layout) -> str | list[str]:
    """A text's target may itself be a list, so there only a name can say that it is several."""
    may_be_list = layout.pictures or columns.normalise(name) in ("refs", "references")
    value = columns.unpacked(cell) if may_be_list else cell
    return value if isinstance(value, list) and set(map(type, value)) == {str} else cell


def _lowered(row: Row) -> list[str]:
    return [cell.strip().lower() for cell in row.cells[: row.width]]


def table_like(text: str) -> Row | None:
    """The first row, if what could be lines of text could as well be a table.

    Sentences have commas too, so those need a header or a column of numbers.
    """
    lines = [line.strip() for line in text[:100_000].split("\n")]
    for separator in SEPARATORS:
        head = _first_rows(lines, separator)
        for width, count in collections.Counter(len(row.cells) for row in head).most_common(1):
            first, *body = (row for row in head if len(row.cells) == width)
            # A title, or a separator left unquoted, gives a few rows another width.
            if width == 1 or not body or 4 * count < 3 * len(head):
                continue
            below = list(zip(*(row.cells for row in body), strict=True))
            numeric = [all(map(_NUMBER.fullmatch, column)) for column in below]
            has_numbers = any(numeric) and not all(map(_NUMBER.fullmatch, first.cells))
            is_header = all(map(_COLUMN_NAME.fullmatch, first.cells)) and not any(
                name in column for name in first.cells if name for column in below
            )
            # In `1,000 people came` and `In May, 1990, it rained`, the numbers are in a sentence.
            goes_on = all(re.match(r" |\d{3}\b", cell) for cell in first.cells[1:])
            is_sentence = goes_on and any(" " in cell.strip() for cell in first.cells)
            if separator == "\t" or is_header or (has_numbers and not is_sentence):
                return first
    return None


def _first_rows(lines: Sequence[str], separator: str) -> list[Row]:
    """As many rows as could come before a header and show a table's form."""
    return list(itertools.islice(_scan(lines, separator), _ROWS_SEARCHED))


def _scan(lines: Sequence[str], separator: str, *, quoting: bool = True) -> Iterator[Row]:
    """Yields the rows that are not blank. In one that is not valid CSV, quotes are text."""
    csv.field_size_limit(MAX_LINE)
    start, quoting = 0, quoting and separator in SEPARATORS
    while start < len(lines):
        row, count = Row(start + 1, lines[start].split(separator)), 1
        if quoting and '"' in lines[start]:
            cells, count = _csv_row(lines, start, separator)
            raw = "\n".join(lines[start : start + count])
            escaped = [cell.replace('"', '""') for cell in cells]
            had = [f'"{cell}"' in raw or f'"{cell.rstrip()}"' in raw for cell in escaped]
            row = Row(start + 1, cells, [*itertools.compress(cells, had)]) if any(had) else row
        start += count
        if "".join(row.cells).strip():
            yield row


def _csv_row(lines: Sequence[str], start: int, separator: str) -> tuple[list[str], int]:
    """The cells of the row that begins at `start`, if it is valid CSV, and its number of lines."""

    def parsed(*, strict: bool, unpadded: bool = False) -> tuple[list[str], int]:
        # The csv module would end a row at a lone carriage return.
        text = (lines[n].replace("\r", "\0") + "\n" for n in range(start, len(lines)))
        text = (re.sub(f'" +(?=[{separator}\n])', '"', line) for line in text) if unpadded else text
        reader = csv.reader(text, delimiter=separator, skipinitialspace=True, strict=strict)
        return [cell.replace("\0", "\r") for cell in next(reader)], reader.line_num

    with contextlib.suppress(csv.Error):
        return parsed(strict=True)
    with contextlib.suppress(csv.Error):
        parsed(strict=True, unpadded=True)  # Spaces after a closing quote are no fault.
        return parsed(strict=False)
    return [], 1


def _rows(lines: Sequence[str], header: _Header, path: str) -> list[Row]:
    """The rows that are not blank, having decided what the file means by a quote."""
    separator, start = header.separator, header.line
    rows = list(_scan(lines, separator))
    if separator in ",;":
        for row in rows:
            if _has_open_quote(row) or _swallows_rows(row, separator):
                raise UserError(
                    f"{path}, line {row.line}: a quote opens a cell and does not close it; close "
                    'it, and write a quote inside a quoted cell as ""'
                )
    elif any(row.quoted for row in rows):
        # Files of tabs or bars often come from a plain `join`, which escapes nothing.
        plain = list(_scan(lines, separator, quoting=False))
        table, plain_table = ([r for r in each if r.line >= start] for each in (rows, plain))
        widths, plain_widths = ({len(r.cells) for r in each} for each in (table, plain_table))
        is_csv = len(widths) == 1 < len(plain_widths) or _is_from_a_writer(table, separator)
        if not is_csv or any(_swallows_rows(row, separator) for row in rows):
            return plain
    return rows


def _is_from_a_writer(rows: Sequence[Row], separator: str) -> bool:
    """A CSV writer leaves no quote bare. It quotes a whole column, or the cells that need it.

    A spreadsheet also quotes the cells that hold a comma or a semicolon.
    """
    if any('"' in cell and cell not in row.quoted for row in rows for cell in row.cells):
        return False
    for index in range(len(rows[0].cells) if rows else 0):
        cells = [(r.cells[index], r.cells[index] in r.quoted) for r in rows if index < len(r.cells)]
        bare = [c for c, had in cells[1:] if not had and re.search(r"[^\d\s.,+-]", c)]
        if 10 * len(bare) < len(cells) or (cells[0][1] and 2 * len(bare) < len(cells) - 1):
            continue
        marks = ['"', "\n", separator, *(m for m in ",;" if not any(m in cell for cell in bare))]
        if any(had and c.strip() and not any(mark in c for mark in marks) for c, had in cells):
            return False
    return True


def _has_open_quote(row: Row) -> bool:
    if row.quoted or not any(cell.lstrip().startswith('"') for cell in row.cells):
        return False
    return "".join(row.cells).count('"') % 2 == 1 or any('\\"' in cell for cell in row.cells)


def _swallows_rows(row: Row, separator: str) -> bool:
    """Whether two stray quotes have made one cell of what are really several rows."""
    lines = (line for cell in row.quoted if "\n" in cell for line in cell.split("\n"))
    parts = (part for line in lines if separator in line for part in line.split(separator))
    return any(separator == "\t" or is_picture_name(part) for part in parts)


def _with_header(text: str, path: str, layout: Layout) -> tuple[list[str], _Header]:
    """The lines, with a separator of one character in the place of any other, and the header."""
    first, separators = text.strip().partition("\n")[0], layout.separator or SEPARATORS
    may_be_spaced = layout.pictures and not layout.separator and "\t" not in text
    if layout.separator and layout.separator not in set(SEPARATORS):
        text, separators = _separated(text, layout), _OTHER_SEPARATOR
    elif may_be_spaced and re.match(r"[^\s,;|]+#\d+ ", first):
        text = _SPACED_NAME.sub("\\1\t", text)
    lines = text.split("\n")
    if header := _find_header(lines, layout, separators):
        return lines, header
    usual = ["image", "caption"] if layout.pictures else [*layout.needed]
    width = len(text.strip().partition("\n")[0].split(_OTHER_SEPARATOR))
    if separators == _OTHER_SEPARATOR and width == len(usual) == 2:
        return lines, _Header(separators, 1, usual)
    spaced, count = _SPACED_NAME.subn("\\1\t", text if may_be_spaced else "")
    if count == len(re.findall(r"\S.*", text)):
        return spaced.split("\n"), _Header("\t", 1, usual)
    raise UserError(
        f'{path}: expected a header such as "{",".join(usual)}", found {first[:80]!r}; '
        f"{layout.advice}, by number if there is no header. Name another separator as in "
        "--separator=space or --separator=' OUT: '"
        + (", or read whole lines with --lines" if layout.text else "")
    )


def _separated(text: str, layout: Layout) -> str:
    """Spaces part only as many columns as are asked for, since the last may hold more of them."""
    if layout.separator != " ":
        return text.replace(layout.separator or "", _OTHER_SEPARATOR)
    entries, count = _ARPABET.subn(r"\1\2", _COMMENT.sub("", text))
    lines = (entries if 2 * count > len(entries.strip().split("\n")) else text).split("\n")
    numbers = [int(given) for given in layout.needed.values() if given and given.isdecimal()]
    has_names = len(numbers) < sum(map(bool, layout.needed.values()))
    width = len(text.lstrip().partition("\n")[0].split()) if has_names else max([2, *numbers])
    return "\n".join(_OTHER_SEPARATOR.join(line.split(None, width - 1)) for line in lines)


def _find_header(lines: list[str], layout: Layout, separators: str) -> _Header | None:
    """Recognises the columns by their names, or failing that by what they hold."""
    heads = {separator: _first_rows(lines, separator) for separator in separators}
    candidates = ((row, s) for s, rows in heads.items() for row in rows)
    for row, separator in sorted(candidates, key=lambda c: (c[0].line, len(c[0].cells) == 1)):
        names, rows = row.cells[: row.width], heads[separator]
        if any(map(is_picture_name, names)):
            # A title such as "Captions, from a.jpg" does not set the separator.
            below = [any(map(is_picture_name, r.cells)) for r in rows[rows.index(row) :]]
            if layout.pictures and len(names) > 1 and 2 * sum(below) >= len(below):
                return _by_content(rows, rows.index(row), separator, layout)
        elif max(map(len, names)) < 1000:
            fitted = columns.fitted(names, layout)
            if len(names) >= len(fitted.needed) and columns.are_named(names, fitted):
                return _Header(separator, row.line, names, is_named=True)
    if all((given or "").isdecimal() for given in layout.needed.values()):
        for least, (separator, rows) in itertools.product((2, len(layout.needed)), heads.items()):
            if rows and all(len(row.cells) >= least for row in rows):
                return _Header(separator, 1, [""] * rows[0].width)
    return None


def _by_content(rows: list[Row], first: int, separator: str, layout: Layout) -> _Header:
    """Names the one column of pictures, of text or of splits, where no flag has chosen one."""
    body = rows[first:]
    # Unquoted separators in captions widen some rows, so the usual width is the table's.
    widths = sorted(row.width for row in body if row.width > 1)
    width = widths[-1] if separator == "\t" else widths[(len(widths) - 1) // 2]
    kinds = [_kind([r.cells[i].strip() for r in body if i < len(r.cells)]) for i in range(width)]
    # The first pictures may have an extension that `is_picture_name` does not know.
    while first and rows[first - 1].width >= width and "image" in kinds:
        if not _FILE_NAME.fullmatch(rows[first - 1].cells[kinds.index("image")]):
            break
        first -= 1
    above = rows[first - 1]
    names = above.cells[:width] if first and above.width == width else [""] * width
    kinds = ["" if layout.ignores(n) else kind for n, kind in zip(names, kinds, strict=True)]
    flags = [layout.id_column, layout.target_column, layout.split_column]
    for kind, given in zip(("image", "caption", "split"), flags, strict=True):
        if not given and kinds.count(kind) == 1:
            names[kinds.index(kind)] = kind
    for index in (index for index, kind in enumerate(kinds) if kind == "number"):
        # Only a header that names the captions too is believed about COCO's numbers.
        is_unknown = not names[index].strip() or columns.matches([names[index]], "number")
        names[index] = "number" if is_unknown and names[index] not in flags else names[index]
    return _Header(separator, rows[first].line, names)


def _kind(cells: list[str]) -> str:
    filled = list(filter(None, cells))
    shares = {kind: sum(bool(test(cell)) for cell in filled) for kind, test in _KINDS.items()}
    return next((kind for kind, count in shares.items() if 2 * count > len(filled)), "")


def _pass_over(above: list[Row], header: _Header, path: str) -> None:
    """Names the rows above the table, unless they look like its own."""
    full = [row for row in above if sum(map(bool, row.cells)) >= max(len(header.names), 2)]
    if len(full) > _MOST_TITLES:
        raise UserError(
            f"{path}: the table seems to begin at line {header.line}, but {len(full)} rows above "
            "it have as many cells; remove them, or put a header on the first line"
        )
    for line, cells, _ in above:
        _log.warning(f"{path}, line {line}: taken for a title or header: {cells[:5]!r:.100}")


def _mended(
    row: Row, names: list[str], roles: dict[str, list[str]], separator: str, layout: Layout
) -> list[str]:
    """The row's cells. Too many or too few are mended only where one reading is possible."""
    cells = row.cells[: max(len(names), row.width)]
    if layout.prompts:
        return cells
    target = names.index(roles["target"][0])
    if not (extra := len(cells) - len(names)) and cells[target].strip():
        return cells
    counters = columns.matches(names, "counter")
    if extra > 0:
        read = {*itertools.chain(*roles.values()), *(names[index] for index in counters)}
        is_prose = layout.pictures or (layout.text and not roles["id"])
        is_only_text = all(name in read or name.isdecimal() for name in names)
        parts = cells[target : target + extra + 1]
        if is_prose and is_only_text and not row.quoted and _is_one_sentence(parts):
            cells[target : target + extra + 1] = [separator.join(parts)]
        return cells
    padded = cells + [""] * -extra
    # A row of Kaggle's Flickr30k lacks the bar after its number. A spreadsheet may have padded it.
    for index in counters if layout.pictures and extra >= -1 and not padded[target].strip() else ():
        if names[index] not in roles["id"] and (match := _COUNTED.fullmatch(padded[index])):
            padded[index], padded[target] = match.groups("")
            return padded
    # A picture's row may stop before its caption or after it, if no cell can have been shifted.
    last = max(names.index(name) for name in (names[target], *roles["split"]))
    is_in_place = target < len(cells) - 1 or target <= 1 or len(roles["target"]) > 1
    is_cut = len(cells) == 1 or (last < len(cells) and is_in_place)
    has_picture = layout.pictures and is_picture_name(padded[names.index(roles["id"][0])])
    return padded if is_cut and has_picture else cells


def _is_one_sentence(parts: list[str]) -> bool:
    """Punctuation is followed by a space or groups digits; a further column is neither."""
    return all(
        re.match(r" +[^\s\d]| +\d+\W* +\w", after)
        or (before[-1:].isdecimal() and re.match(r"\d{3}\b", after))
        for before, after in itertools.pairwise(parts)
    )
