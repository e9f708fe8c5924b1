"""Captions in CSV and TSV files, Kaggle's files and Flickr's token files."""

import ast
import itertools
import json
import logging
import re
import warnings
from collections.abc import Iterator

from ssjax._src.errors import UserError
from ssjax._src.prepare.items import MAX_CHARACTERS, Item, checked_split, checked_text
from ssjax._src.prepare.readers.cells import Row, read_rows
from ssjax._src.prepare.readers.columns import Layout, is_picture_name
from ssjax._src.prepare.readers.header import Header, find_header

_TOKEN_SUFFIX = re.compile(r"#\d+$")
_WHOLE_NUMBER = re.compile(r"(\d{1,19})(?:[.,]0+)?")  # pandas writes 7.0 in a column with a gap.
_SPACED_TOKEN = re.compile(r"^ *([^\s,;|]++(?<=\d)) +(?=[^\s,;|])", re.MULTILINE)
_COUNTER_AND_CAPTION = re.compile(r"\s*(\d+)\s+(.*)", re.DOTALL)
_LIST = re.compile(r"""\[\s*["'].*["']\s*\]""", re.DOTALL)

_log = logging.getLogger("ssjax")


def read_table(text: str, path: str, layout: Layout) -> Iterator[Item]:
    """Yields one item a row."""
    if "\t" not in text and re.match(r"\s*[^\s,;|]+#\d+ ", text):
        text = _SPACED_TOKEN.sub("\\1\t", text)  # A token file whose tabs became spaces.
    header = find_header(text, path, layout)
    names = [name.strip().lower() for name in header.names]
    rows = read_rows(text, header.separator, path)
    for row in rows:
        if row.line < header.first_line:
            if header.names or row.line + 1 < header.first_line or len(row.cells) > 1:
                continue
            _log.warning(f"{path}, line {row.line}: taken for a title: {row.cells[0][:80]!r}")
            continue
        if names and [cell.strip().lower() for cell in row.cells[: header.width]] == names:
            continue  # Files joined end to end repeat their header.
        where = f"{path}, line {row.line}"
        cells = _with_caption_from_counter(_fit(row, header, where, layout), header)
        name = checked_text(cells[header.id], where, layout.id_role)
        if not layout.pairs:
            bare = _TOKEN_SUFFIX.sub("", name)
            name = bare if not header.names or "." in bare else name
            name = _digits(name) or name
        captions = [checked_text(c, where) for i in header.captions for c in _unpack(cells[i])]
        if len(header.captions) > 1:
            captions = [caption for caption in captions if caption] or [""]
        number = None if header.number is None else _digits(cells[header.number])
        yield Item(
            name,
            captions,
            where,
            split=None if header.split is None else checked_split(cells[header.split], where),
            number=int(number) if number else None,
        )


def _fit(row: Row, header: Header, where: str, layout: Layout) -> list[str]:
    """Returns one cell a column, mending a row only where one reading is possible."""
    cells, caption = list(row.cells), header.captions[0]
    while len(cells) > header.width and not cells[-1].strip():
        cells.pop()
    extra = len(cells) - header.width
    if extra == 0:
        return cells
    if extra > 0:
        parts = cells[caption : caption + extra + 1]
        known = {header.id, header.split, header.number, caption, *header.counters}
        only_text = not layout.pairs and known >= set(range(header.width))
        if only_text and not row.quoted and _is_one_sentence(parts):
            cells[caption : caption + extra + 1] = [header.separator.join(parts)]
            return cells
    elif extra == -1 and caption == len(cells) and caption - 1 in header.counters:
        if _COUNTER_AND_CAPTION.fullmatch(cells[-1]) or cells[-1].strip().isdecimal():
            return [*cells, ""]
    elif header.id < len(cells) and is_picture_name(cells[header.id]):
        lacks_only_the_caption = len(cells) == 1
        lacks_only_later_cells = len(cells) > max(caption, header.split or 0) and (
            len(header.captions) > 1 or caption < len(cells) - 1 or caption <= 1
        )
        if lacks_only_the_caption or lacks_only_later_cells:
            return cells + [""] * -extra
    expected = header.separator.join(name.strip() for name in header.names)
    raise UserError(
        f"{where}: expected {header.width} columns{f' ({expected!r})' if expected else ''}, found "
        f"{len(cells)}; put a caption that holds {header.separator!r} or a line break in quotes"
    )


def _with_caption_from_counter(cells: list[str], header: Header) -> list[str]:
    """Mends a row that lacks the separator after its caption's number, as in Kaggle's Flickr30k.

    A spreadsheet pads such a row and can move its columns, so this looks at every counter.
    """
    caption = header.captions[0]
    if not cells[caption].strip():
        for index in header.counters:
            if index != header.id and (match := _COUNTER_AND_CAPTION.fullmatch(cells[index])):
                cells[index], cells[caption] = match.groups()
                break
    return cells


def _digits(cell: str) -> str | None:
    match = _WHOLE_NUMBER.fullmatch(cell.strip())
    return match[1] if match else None


def _is_one_sentence(parts: list[str]) -> bool:
    """Punctuation is followed by a space or groups digits; a further column is neither."""
    return all(
        re.match(r" +[^\s\d]| +\d+\W* +\w", after)
        or (before[-1:].isdecimal() and re.match(r"\d{3}\b", after))
        for before, after in itertools.pairwise(parts)
    )


def _unpack(cell: str) -> list[str]:
    """A list of captions that pandas or JSON wrote into one cell, or else the cell itself."""
    text = cell.strip()
    if text.startswith("[") and len(text) < 10 * MAX_CHARACTERS and _LIST.fullmatch(text):
        for parse in (json.loads, ast.literal_eval):
            try:
                with warnings.catch_warnings(action="ignore"):
                    value = parse(text)
            except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
                continue
            if isinstance(value, list) and all(isinstance(caption, str) for caption in value):
                return value
    return [cell]
