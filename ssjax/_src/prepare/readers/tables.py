"""CSV and TSV files, Kaggle's files and Flickr's token files: their cells, header and rows."""

import collections
import contextlib
import csv
import dataclasses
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
_COUNTER_AND_CAPTION = re.compile(r"\s*(\d+)\s+(.*)", re.DOTALL)
# CMUdict's form. It numbers a word's further pronunciations, and has two kinds of comment.
_ARPABET = re.compile(
    r"^(\S+?)(?:\(\d+\))?((?:[ \t]+[A-Z]{1,2}[012]?)+)(?: +#.*| *)$", re.MULTILINE
)
_COMMENT = re.compile(r"^;;;.*", re.MULTILINE)
_KINDS: dict[str, Callable[[str], object]] = {
    "id": is_picture_name,
    "counter": re.compile(r"[-+\d.,]+$").match,
    "split": lambda cell: cell.lower() in SPLIT_NAMES,
    "target": bool,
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
    """A table's structure. It begins at `line`, which holds the `names` if `is_named`."""

    separator: str
    line: int
    names: list[str]
    roles: dict[str, list[int]]
    is_named: bool = False


def read_table(text: str, path: str, layout: Layout) -> Iterator[Record]:
    """Yields one record a row. A column with no name of its own is known by its number."""
    lines, header = _with_header(text, path, layout)
    names = [name.strip() for name in header.names]
    labels = [n if n and n not in names[:i] else str(i + 1) for i, n in enumerate(names)]
    roles = {role: [labels[i] for i in each] for role, each in header.roles.items()}
    rows = _rows(lines, header, path)
    _pass_over([row for row in rows if row.line < header.line], header, path)
    # A text's target may itself be a list, so only a column's name can say that it holds several.
    several = [
        name
        for name in roles["target"]
        if layout.pictures or columns.normalise(name) in ("refs", "references")
    ]
    lowered = [name.lower() for name in names]
    for row in rows:
        # Files joined end to end repeat their header.
        is_header = any(names) and [c.strip().lower() for c in row.cells[: len(names)]] == lowered
        if row.line < header.line + header.is_named or is_header:
            continue
        where = f"{path}, line {row.line}"
        cells = _with_caption_from_counter(_fit(row, header, where, layout), header)
        fields: dict[str, Any] = dict(zip(labels, map(str.strip, cells), strict=True))
        for name in (*roles["id"], *roles["number"]) if layout.pictures else ():
            bare = _TOKEN_SUFFIX.sub(r"\1", fields[name])
            bare = bare if not any(names) or "." in bare else fields[name]
            fields[name] = _WHOLE_NUMBER.sub(r"\1", bare)
        for name in several:
            value = columns.unpacked(fields[name])
            if isinstance(value, list) and set(map(type, value)) == {str}:
                fields[name] = value
        # A row need not fill each of `caption_1`, `caption_2` and so on.
        if len(targets := roles["target"]) > 1:
            kept = [name for name in targets if fields[name]] or targets[:1]
            fields |= {name: [] for name in targets if name not in kept}
        yield Record(where, fields, roles)


def table_like(text: str) -> Row | None:
    """The first row, if what could be lines of text could as well be a table.

    Sentences have commas too, so those need a header or a column of numbers.
    """
    lines = [line.strip() for line in text[:100_000].split("\n")]
    for separator in SEPARATORS:
        head = first_rows(lines, separator)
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


def first_rows(lines: Sequence[str], separator: str) -> list[Row]:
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
    separator = header.separator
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
        table, plain_table = ([r for r in each if r.line >= header.line] for each in (rows, plain))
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
    separators = layout.separator or SEPARATORS
    if layout.separator and layout.separator not in set(SEPARATORS):
        text, separators = _separated(text, layout), _OTHER_SEPARATOR
    elif not layout.separator and "\t" not in text and re.match(r"\s*[^\s,;|]+#\d+ ", text):
        text = _SPACED_NAME.sub("\\1\t", text)
    lines = text.split("\n")
    if header := _find_header(lines, path, layout, separators):
        return lines, header
    first, has_two = text.strip().partition("\n")[0], len(layout.needed) == 2
    if separators == _OTHER_SEPARATOR and first.count(separators) == 1 and has_two:
        in_order = dataclasses.replace(
            layout, id_column=layout.id_column or "1", target_column=layout.target_column or "2"
        )
        return lines, _Header(separators, 1, ["", ""], find_roles(["", ""], path, in_order))
    spaced, count = _SPACED_NAME.subn("\\1\t", text)
    if layout.pictures and count == len(re.findall(r"\S.*", text)) and "\t" not in text:
        roles = find_roles(["", ""], path, layout, kinds=["id", "target"])
        return spaced.split("\n"), _Header("\t", 1, ["", ""], roles)
    first = first.replace(_OTHER_SEPARATOR, layout.separator or "")
    if has_two and not any(s in first for s in layout.separator or SEPARATORS):
        raise UserError(
            f"{path}: expected a header or a row with two columns, found {first[:80]!r}; name what "
            "parts them with --separator, as in --separator=space or --separator=' OUT: '"
        )
    two = "source,target" if layout.pairs else "image,caption"
    expected = two if has_two else "text" if layout.text else "messages"
    raise UserError(
        f'{path}: expected a header such as "{expected}", found {first[:80]!r}; {layout.advice}, '
        "by number if there is no header. --separator names another separator"
        + (", and --lines reads whole lines" if layout.text else "")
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


def _find_header(lines: list[str], path: str, layout: Layout, separators: str) -> _Header | None:
    """Recognises the columns by their names, or failing that by what they hold."""
    heads = {separator: first_rows(lines, separator) for separator in separators}
    candidates = ((row, s) for s, rows in heads.items() for row in rows)
    for row, separator in sorted(candidates, key=lambda c: (c[0].line, len(c[0].cells) == 1)):
        names = row.cells[: row.width]
        if any(map(is_picture_name, names)):
            rows = heads[separator]
            below = rows[rows.index(row) :]
            # A title such as "Captions, from a.jpg" does not set the separator.
            is_most = sum(any(map(is_picture_name, r.cells)) for r in below) * 2 >= len(below)
            if layout.pictures and len(names) > 1 and is_most:
                return _by_content(rows, rows.index(row), separator, path, layout)
        elif max(map(len, names)) < 1000:
            fitted = columns.fitted(names, layout)
            if len(names) >= len(fitted.needed) and columns.are_named(names, fitted):
                roles = find_roles(names, f"{path}, line {row.line}", layout)
                return _Header(separator, row.line, names, roles, is_named=True)
    if all((given or "").isdecimal() for given in layout.needed.values()):
        for least, (separator, rows) in itertools.product((2, len(layout.needed)), heads.items()):
            if rows and all(len(row.cells) >= least for row in rows):
                names = [""] * rows[0].width
                return _Header(separator, 1, names, find_roles(names, path, layout))
    return None


def _by_content(rows: list[Row], first: int, separator: str, path: str, layout: Layout) -> _Header:
    """One column of picture names and one of text; others hold numbers or split names."""
    body = rows[first:]
    # Unquoted separators in captions widen some rows, so the usual width is the table's.
    widths = sorted(row.width for row in body if row.width > 1)
    width = widths[-1] if separator == "\t" else widths[(len(widths) - 1) // 2]
    kinds = [_kind([r.cells[i].strip() for r in body if i < len(r.cells)]) for i in range(width)]
    # The first pictures may have an extension that `is_picture_name` does not know.
    while first and rows[first - 1].width >= width and "id" in kinds:
        if not _FILE_NAME.fullmatch(rows[first - 1].cells[kinds.index("id")]):
            break
        first -= 1
    above, line = rows[first - 1], rows[first].line
    names = above.cells[:width] if first and above.width == width else [""] * width
    kinds = ["counter" if layout.ignores(n) else kind for n, kind in zip(names, kinds, strict=True)]
    return _Header(separator, line, names, find_roles(names, f"{path}, line {line}", layout, kinds))


def _kind(cells: list[str]) -> str:
    filled = list(filter(None, cells))
    shares = {kind: sum(bool(test(cell)) for cell in filled) for kind, test in _KINDS.items()}
    return next((kind for kind, count in shares.items() if 2 * count > len(filled)), "blank")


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


def _fit(row: Row, header: _Header, where: str, layout: Layout) -> list[str]:
    """Returns one cell a column, mending a row only where one reading is possible."""
    roles, width = header.roles, len(header.names)
    cells = row.cells[: max(width, row.width)]
    target, extra = roles["target"][0], len(cells) - width
    separator = layout.separator or header.separator
    if extra == 0:
        return cells
    if extra > 0:
        parts = cells[target : target + extra + 1]
        known = {target, *roles["id"], *roles["split"], *roles["number"], *roles["counter"]}
        is_prose = layout.pictures or (layout.text and not roles["id"])
        if is_prose and len(known) == width and not row.quoted and _is_one_sentence(parts):
            return [*cells[:target], separator.join(parts), *cells[target + extra + 1 :]]
    elif extra == -1 and target == len(cells) and target - 1 in roles["counter"]:
        if _COUNTER_AND_CAPTION.fullmatch(cells[-1]) or cells[-1].strip().isdecimal():
            return [*cells, ""]
    elif any(is_picture_name(cells[i]) for i in roles["id"] if i < len(cells)):
        lacks_only_the_caption = len(cells) == 1
        lacks_only_later_cells = len(cells) > max([target, *roles["split"]]) and (
            len(roles["target"]) > 1 or target < len(cells) - 1 or target <= 1
        )
        if lacks_only_the_caption or lacks_only_later_cells:
            return cells + [""] * -extra
    expected = separator.join(name.strip() for name in header.names)
    advice = f"put a cell that holds {separator!r} or a line break in quotes"
    raise UserError(
        f"{where}: expected {width} columns{f' ({expected!r})' if any(header.names) else ''}, found"
        f" {len(cells)}; {advice if separator in set(SEPARATORS) else 'mend or remove the line'}"
    )


def _is_one_sentence(parts: list[str]) -> bool:
    """Punctuation is followed by a space or groups digits; a further column is neither."""
    return all(
        re.match(r" +[^\s\d]| +\d+\W* +\w", after)
        or (before[-1:].isdecimal() and re.match(r"\d{3}\b", after))
        for before, after in itertools.pairwise(parts)
    )


def _with_caption_from_counter(cells: list[str], header: _Header) -> list[str]:
    """Mends a row that lacks the separator after its caption's number, as in Kaggle's Flickr30k.

    A spreadsheet pads such a row and can move its columns, so this looks at every counter.
    """
    target = header.roles["target"][0]
    for index in [] if cells[target].strip() else header.roles["counter"]:
        match = _COUNTER_AND_CAPTION.fullmatch(cells[index])
        if match and index not in header.roles["id"]:
            cells[index], cells[target] = match.groups()
            break
    return cells
