"""Captions in CSV and TSV files, Kaggle's files and Flickr's token files."""

import ast
import contextlib
import dataclasses
import itertools
import json
import logging
import re
import warnings
from collections.abc import Iterator

from ssjax._src.errors import UserError
from ssjax._src.prepare.items import MAX_CHARACTERS, Item, checked_split, checked_text
from ssjax._src.prepare.readers.cells import OTHER_SEPARATOR, SEPARATORS, Row, read_rows
from ssjax._src.prepare.readers.columns import Layout, find_roles, is_picture_name, normalise
from ssjax._src.prepare.readers.header import Header, find_header

_TOKEN_SUFFIX = re.compile(r"(\.\w+)(?:#[\w-]+)+#\d+$|#\d+$")
_WHOLE_NUMBER = re.compile(r"(\d{1,19})(?:[.,]0+)?")  # pandas writes 7.0 in a column with a gap.
_SPACED_NAME = re.compile(r"^ *((?=\S*(?:\d|\.\w))[^\s,;|]++)(?: ++(?![,;|])|$)", re.MULTILINE)
_COUNTER_AND_CAPTION = re.compile(r"\s*(\d+)\s+(.*)", re.DOTALL)
_LIST = re.compile(r"""\[\s*["'].*["']\s*\]""", re.DOTALL)
_MOST_TITLES = 3
# CMUdict's form. It numbers a word's further pronunciations, and has two kinds of comment.
_ARPABET = re.compile(
    r"^(\S+?)(?:\(\d+\))?((?:[ \t]+[A-Z]{1,2}[012]?)+)(?: +#.*| *)$", re.MULTILINE
)
_COMMENT = re.compile(r"^;;;.*", re.MULTILINE)

_log = logging.getLogger("ssjax")


def read_table(text: str, path: str, layout: Layout) -> Iterator[Item]:
    """Yields one item a row."""
    text, header = _with_header(text, path, layout)
    names, roles = [name.strip().lower() for name in header.names], header.roles
    rows = read_rows(text, header.separator, path, header.line)
    _pass_over([row for row in rows if row.line < header.line], header, path)
    read = {index for role in ("id", "caption", "split") for index in roles[role]}
    labels = {i: name.strip() or str(i + 1) for i, name in enumerate(header.names) if i not in read}
    unread = {index: label for index, label in labels.items() if not layout.ignores(label)}
    # A text's target may itself be a list, so only a column's name can say that it holds several.
    several = {
        i
        for i in roles["caption"]
        if layout.strips or normalise(names[i]) in ("refs", "references")
    }
    for row in rows:
        where = f"{path}, line {row.line}"
        # Files joined end to end repeat their header.
        is_header = any(names) and [c.strip().lower() for c in row.cells[: len(names)]] == names
        if row.line < header.line + header.is_named or is_header:
            continue
        cells = _with_caption_from_counter(_fit(row, header, where, layout), header)
        name, split = (next((cells[i] for i in roles[role]), "") for role in ("id", "split"))
        name = checked_text(name, where, next(iter(layout.needed)))
        if not layout.pairs:
            bare = _TOKEN_SUFFIX.sub(r"\1", name)
            name = bare if not any(names) or "." in bare else name
            name = _digits(name) or name
        texts = (_unpack(cells[i]) if i in several else [cells[i]] for i in roles["caption"])
        captions = [checked_text(caption, where) for each in texts for caption in each]
        if len(roles["caption"]) > 1:
            captions = [caption for caption in captions if caption] or [""]
        digits = _digits(cells[roles["number"][0]]) if len(roles["number"]) == 1 else None
        number = int(digits) if digits else None
        others = {label: cells[index].strip() for index, label in unread.items()}
        yield Item(name, captions, where, checked_split(split, where), number, unread=others)


def _pass_over(above: list[Row], header: Header, path: str) -> None:
    """Names the rows above the table, unless they look like its own."""
    full = [row for row in above if sum(map(bool, row.cells)) >= max(len(header.names), 2)]
    if len(full) > _MOST_TITLES:
        raise UserError(
            f"{path}: the table seems to begin at line {header.line}, but {len(full)} rows above "
            "it have as many cells; remove them, or put a header on the first line"
        )
    for row in above:
        _log.warning(
            f"{path}, line {row.line}: taken for a title or header: {row.cells[:5]!r:.100}"
        )


def _with_header(text: str, path: str, layout: Layout) -> tuple[str, Header]:
    """The text, with a separator of one character in the place of any other, and its header."""
    separators = layout.separator or SEPARATORS
    if layout.separator and layout.separator not in set(SEPARATORS):
        text, separators = _separated(text, layout), OTHER_SEPARATOR
    elif not layout.separator and "\t" not in text and re.match(r"\s*[^\s,;|]+#\d+ ", text):
        text = _SPACED_NAME.sub("\\1\t", text)
    if header := find_header(text, path, layout, separators):
        return text, header
    first = text.strip().split("\n", 1)[0]
    if separators == OTHER_SEPARATOR and first.count(separators) == 1 and not layout.text:
        in_order = dataclasses.replace(
            layout, id_column=layout.id_column or "1", caption_column=layout.caption_column or "2"
        )
        return text, Header(separators, 1, ["", ""], find_roles(["", ""], path, in_order))
    spaced, count = _SPACED_NAME.subn("\\1\t", text)
    if "id" in layout.needed and count == len(re.findall(r"\S.*", text)) and "\t" not in text:
        roles = find_roles(["", ""], path, layout, kinds=["id", "caption"])
        return spaced, Header("\t", 1, ["", ""], roles)
    first = first.replace(OTHER_SEPARATOR, layout.separator or "")
    if not layout.text and not any(s in first for s in layout.separator or SEPARATORS):
        raise UserError(
            f"{path}: expected a header or a row with two columns, found {first[:80]!r}; name what "
            "parts them with --separator, as in --separator=space or --separator=' OUT: '"
        )
    expected = "text" if layout.text else "source,target" if layout.pairs else "image,caption"
    raise UserError(
        f'{path}: expected a header such as "{expected}", found {first[:80]!r}; {layout.advice}, '
        "by number if there is no header. --separator names another separator"
        + ", and --lines reads whole lines"
        * layout.text
    )


def _separated(text: str, layout: Layout) -> str:
    """Spaces part only as many columns as are asked for, since the last may hold more of them."""
    if layout.separator != " ":
        return text.replace(layout.separator or "", OTHER_SEPARATOR)
    entries, count = _ARPABET.subn(r"\1\2", _COMMENT.sub("", text))
    lines = (entries if 2 * count > len(entries.strip().split("\n")) else text).split("\n")
    numbers = [int(given) for given in layout.needed.values() if given and given.isdecimal()]
    has_names = len(numbers) < sum(map(bool, layout.needed.values()))
    width = len(text.lstrip().partition("\n")[0].split()) if has_names else max([2, *numbers])
    return "\n".join(OTHER_SEPARATOR.join(line.split(None, width - 1)) for line in lines)


def _fit(row: Row, header: Header, where: str, layout: Layout) -> list[str]:
    """Returns one cell a column, mending a row only where one reading is possible."""
    cells, roles, width = list(row.cells), header.roles, len(header.names)
    while len(cells) > width and not cells[-1].strip():
        cells.pop()
    caption, extra = roles["caption"][0], len(cells) - width
    separator = layout.separator or header.separator
    if extra == 0:
        return cells
    if extra > 0:
        parts = cells[caption : caption + extra + 1]
        known = {caption, *roles["id"], *roles["split"], *roles["number"], *roles["counter"]}
        if not layout.pairs and len(known) == width and not row.quoted and _is_one_sentence(parts):
            cells[caption : caption + extra + 1] = [separator.join(parts)]
            return cells
    elif extra == -1 and caption == len(cells) and caption - 1 in roles["counter"]:
        if _COUNTER_AND_CAPTION.fullmatch(cells[-1]) or cells[-1].strip().isdecimal():
            return [*cells, ""]
    elif any(is_picture_name(cells[i]) for i in roles["id"] if i < len(cells)):
        lacks_only_the_caption = len(cells) == 1
        lacks_only_later_cells = len(cells) > max([caption, *roles["split"]]) and (
            len(roles["caption"]) > 1 or caption < len(cells) - 1 or caption <= 1
        )
        if lacks_only_the_caption or lacks_only_later_cells:
            return cells + [""] * -extra
    expected = separator.join(name.strip() for name in header.names)
    advice = f"put a caption that holds {separator!r} or a line break in quotes"
    raise UserError(
        f"{where}: expected {width} columns{f' ({expected!r})' if any(header.names) else ''}, found"
        f" {len(cells)}; {advice if separator in set(SEPARATORS) else 'mend or remove the line'}"
    )


def _with_caption_from_counter(cells: list[str], header: Header) -> list[str]:
    """Mends a row that lacks the separator after its caption's number, as in Kaggle's Flickr30k.

    A spreadsheet pads such a row and can move its columns, so this looks at every counter.
    """
    caption = header.roles["caption"][0]
    for index in [] if cells[caption].strip() else header.roles["counter"]:
        match = _COUNTER_AND_CAPTION.fullmatch(cells[index])
        if match and index not in header.roles["id"]:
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
    if len(text := cell.strip()) < 10 * MAX_CHARACTERS and _LIST.fullmatch(text):
        for parse in (json.loads, ast.literal_eval):
            with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
                if isinstance(value := parse(text), list) and set(map(type, value)) == {str}:
                    return value
    return [cell]
