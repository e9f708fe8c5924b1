"""A system's outputs, each paired with its references."""

import contextlib
import dataclasses
import itertools
import logging
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ssjax._src.errors import UserError
from ssjax._src.prepare.captions import References, read_references, read_scored_rows
from ssjax._src.prepare.items import Item, checked_text, composed
from ssjax._src.prepare.readers import columns
from ssjax._src.prepare.readers.columns import Layout
from ssjax._src.prepare.readers.header import table_like
from ssjax._src.prepare.readers.json_values import looks_like_json, parse_values
from ssjax._src.prepare.readers.parallel import aligned, split_lines
from ssjax._src.prepare.readers.text import read_text

_SHAPE = 'COCO results look like [{"image_id": 7, "caption": "a cat"}, ...]'
# A sentence may begin with a bracket too, but not with an object's key and its colon.
_RECORDS = re.compile(r"""(?:\s|(?://|```).*+|\[)*+\{(?:\s|//.*+)*+["'][^"'\n]*["']\s*:""")
_KEY = re.compile(r'"([^"\n]{1,80})"\s*:')
_DELIMITED = re.compile(r"\.[ct]sv(\.gz)?$", re.IGNORECASE)
# Never `target` or `translation` beside other columns: a table may hold the references too.
_OUTPUT = re.compile("(output|prediction|pred|hypothesis|hyp|candidate|generation|generated)s?")

_log = logging.getLogger("ssjax")


class Reading(NamedTuple):
    """What the user said about the files. `layout.pairs` is set for texts that have a source.

    With `subset`, an item that no file has a candidate for is not scored.
    """

    references: Sequence[str]
    layout: Layout
    candidate_column: str | None = None
    subset: bool = False


class Outputs(dict[str, str]):
    """A system's text for each item, in the references' order. `missing` items had none."""

    missing: int


def read_systems(paths: Sequence[str], reading: Reading) -> tuple[References, list[Outputs]]:
    """The references, and each file's candidates by their key there. A missing one is empty."""
    layout = reading.layout
    if not layout.pairs:
        known = read_references(reading.references[0], layout)
        found = [read_results(path, known, encoding=layout.encoding) for path in paths]
    else:
        texts = [_unless_table(path, layout) for path in reading.references]
        is_by_source = None in texts and not _is_by_row(paths, reading)
        known, found = (_with_tables if is_by_source else _with_lines)(paths, reading, texts)
    keys = [key for key in known if not reading.subset or any(key in side for side in found)]
    if not keys:
        raise UserError(f"{paths[0]} has no candidate for any item that has references")
    systems = [Outputs({key: side.get(key, "") for key in keys}) for side in found]
    for path, side, outputs in zip(paths, found, systems, strict=True):
        outputs.missing = sum(key not in side for key in known)
        if empty := [key for key in keys if key not in side]:
            _log.warning(
                f"{path} has no candidate for {len(empty):,} of {len(keys):,} items, which are "
                f"scored as empty; the first is {empty[0]!r:.80}"
                + ". If the references cover more than was asked, give --subset"
                * (not reading.subset)
            )
    return References([Item(key, known[key], "") for key in keys]), systems


def read_results(
    path: str, references: References, *, encoding: str | None = None
) -> dict[str, str]:
    """Returns the candidates in COCO's results JSON, by their key in `references`."""
    text = read_text(path, encoding)
    if not looks_like_json(text):
        raise UserError(
            f"{path} is not a list of results: it begins {text.strip()[:40]!r}; {_SHAPE}, and "
            "--translation takes one sentence a line"
        )
    return _by_id(_entries(text, path), references)


def _unless_table(path: str, layout: Layout) -> str | None:
    """A file's text if it has one reference a line, and None if it is a table."""
    if layout.id_column or layout.caption_column or path.lower().endswith(".parquet"):
        return None
    text = read_text(path, layout.encoding)
    is_table = layout.separator or columns.matches(_header(text, path, layout), "caption")
    return None if is_table and not layout.lines else text


def _column(path: str, layout: Layout, name: str | None) -> list[Item]:
    """Each row's texts in one column, whatever their source."""
    alone = dataclasses.replace(
        layout, id_column=None, caption_column=name, pairs=False, text=True, lines=False
    )
    return read_scored_rows(path, alone)


def _is_by_row(paths: Sequence[str], reading: Reading) -> bool:
    """Whether a row is an item: with no sources, or with differing outputs beside equal ones."""
    path, layout = reading.references[0], reading.layout
    if layout.caption_column and not layout.id_column:
        names = list(_column(path, layout, layout.caption_column)[0].unread)
        if not columns.matches(names, "source"):
            return True
    files = {os.path.realpath(os.path.expanduser(each)) for each in (*paths, *reading.references)}
    if len(files) > 1 or not reading.candidate_column:
        return False
    with _as_candidates():
        beside = dataclasses.replace(layout, caption_column=reading.candidate_column)
        rows = {(row.id, *row.captions) for row in read_scored_rows(path, beside)}
    return len({source for source, *_ in rows if source}) < len(rows)


@contextlib.contextmanager
def _as_candidates() -> Iterator[None]:
    """The readers know the candidates' column by the references' flag."""
    try:
        yield
    except UserError as error:
        raise UserError(str(error).replace("--caption_column", "--candidate_column")) from None


def _header(text: str, path: str, layout: Layout) -> list[str]:
    """The names of a table's columns or a record's fields, if one of them is the source's.

    Any sentence might pass for a header, so only a file named as a table may have a title above it.
    """
    head = text[:100_000].lstrip()
    if _RECORDS.match(head):
        rows = [list(dict.fromkeys(_KEY.findall(head)))]
    else:
        lines = head.split("\n")[: 50 if _DELIMITED.search(path) else 1]
        rows = [[cell.strip(' "') for cell in re.split("[\t|;,]", line)] for line in lines]
    named = (r for r in rows if columns.matches(layout.visible(r), "source", layout.id_column))
    return next(([*filter(None, row)] for row in named if any(row[1:])), [])


def _lines(text: str, path: str, layout: Layout, flag: str) -> list[str]:
    if not layout.lines and (_DELIMITED.search(path) or _RECORDS.match(text) or table_like(text)):
        raise UserError(
            f"{path} looks like a table or like records; name its column with {flag} (and its "
            "sources, if it has any, with --source_column), or read whole lines with --lines"
        )
    return split_lines(composed(text), path)


def _with_lines(
    paths: Sequence[str], reading: Reading, texts: Sequence[str | None]
) -> tuple[References, list[dict[str, str]]]:
    """An id is a line's or row's number, from 1. A blank is an empty reference, as in sacreBLEU.

    Only the last lines are not counted, and only where they are blank in every file.
    """
    first, layout = reading.references[0], reading.layout
    streams, tables = [], []
    for path, text in zip(reading.references, texts, strict=True):
        if text is None:
            tables.append(_column(path, layout, layout.caption_column))
            each = itertools.zip_longest(*(row.captions or [""] for row in tables[-1]))
            streams += [(path, list(stream)) for stream in each]
        else:
            streams.append((path, _lines(text, path, layout, "--caption_column")))
    items = [
        Item(str(n), [text for text in row if text is not None], f"{first}, line {n}")
        for n, row in enumerate(zip(*aligned(streams), strict=True), 1)
    ]
    found = [_for_lines(path, items, tables, reading) for path in paths]
    while items and not any([*items[-1].captions, *(side.get(items[-1].id) for side in found)]):
        items.pop()
    return References(items), found


def _for_lines(
    path: str, items: Sequence[Item], tables: Sequence[list[Item]], reading: Reading
) -> dict[str, str]:
    layout = reading.layout
    if reading.candidate_column:
        with _as_candidates():
            rows = _column(path, layout, reading.candidate_column)
        for table in tables:
            _require_same_order(rows, table, path)
        lines = list(map(_only, rows))
    elif _is_results(text := read_text(path, layout.encoding), layout):
        return _by_id(_entries(text, path), References(items))
    else:
        lines = _lines(text, path, layout, "--candidate_column")
    joined = ["".join(item.captions) for item in items]
    lines, _ = aligned([(path, lines), (reading.references[0], joined)])
    return {str(n): line for n, line in enumerate(lines, 1)}


def _require_same_order(rows: Sequence[Item], table: Sequence[Item], path: str) -> None:
    """Rows are paired by their place, which a column of both files can show to be wrong."""
    for name in sorted(rows[0].unread.keys() & table[0].unread.keys()):
        ours, theirs = ([str(row.unread.get(name)) for row in side] for side in (rows, table))
        if ours != theirs and sorted(ours) == sorted(theirs):
            raise UserError(
                f"{path} has its {name!r} in another order than the references; pair the rows by "
                f"it with --source_column={name}, or by their place with --ignore_columns={name}"
            )


def _is_results(text: str, layout: Layout) -> bool:
    return not layout.lines and bool(_RECORDS.match(text)) and "image_id" in text[:100_000]


def _only(row: Item) -> str:
    if len(set(row.captions)) > 1:
        raise UserError(f"{row.where}: the row has several candidates; keep one")
    return next(iter(row.captions), "")


def _with_tables(
    paths: Sequence[str], reading: Reading, texts: Sequence[Any]
) -> tuple[References, list[dict[str, str]]]:
    """An id is a source. Items are numbered from 1, in the order in which they first appear."""
    by_source: dict[str, list[str]] = {}
    for path, text in zip(reading.references, texts, strict=True):
        if text is not None:
            raise UserError(
                f"{path} is read as lines, and another file of references as a table; give all "
                "of them in one form"
            )
        for source, references in read_references(path, reading.layout).items():
            by_source.setdefault(source, []).extend(references)
    numbered = enumerate(by_source.items(), 1)
    known = References([Item(source, each, "", number=n) for n, (source, each) in numbered])
    return known, [_for_sources(path, known, reading) for path in paths]


def _for_sources(path: str, references: References, reading: Reading) -> dict[str, str]:
    if reading.candidate_column:
        return _by_source(path, references, reading.layout, reading.candidate_column)
    if path.lower().endswith(".parquet"):
        raise UserError(f"{path}: name its column of outputs with --candidate_column")
    text = read_text(path, reading.layout.encoding)
    names = _header(text, path, reading.layout)
    if names and "image_id" not in names and not reading.layout.lines:
        column = _output_column(names, path, reading.layout)
        return _by_source(path, references, reading.layout, column)
    if _is_results(text, reading.layout):
        return _by_id(_entries(text, path), references)
    lines = _lines(text, path, reading.layout, "--candidate_column")
    if len(lines) < len(references) or any(lines[len(references) :]):
        raise UserError(
            f"{path} has {len(lines):,} lines, and the references have {len(references):,} "
            "different sources; give one line for each, in the order in which they first appear, "
            "or a table, whose columns --source_column and --candidate_column can name"
        )
    return dict(zip(references, lines, strict=False))


def _output_column(names: Sequence[str], path: str, layout: Layout) -> str:
    sources = columns.matches(names, "source", layout.id_column)
    others = [name for index, name in enumerate(names) if index not in sources]
    found = [name for name in others if _OUTPUT.fullmatch(columns.normalise(name))] or others
    if len(found) != 1:
        raise UserError(
            f"{path}: cannot tell the outputs among {columns.listing(names)}; choose them with "
            "--candidate_column"
        )
    return found[0]


def _by_source(path: str, references: References, layout: Layout, column: str) -> dict[str, str]:
    """An output may be repeated on each of its source's rows, as beside several references."""
    with _as_candidates():
        items = read_scored_rows(path, dataclasses.replace(layout, caption_column=column))
    sources, candidates = set(references), dict[str, str]()
    for item in items:
        source, text = item.id, _only(item)
        if source not in sources:
            raise UserError(
                f"{item.where}: the source {source!r:.120} has no reference; the references' "
                f"sources look like {next(iter(references))!r:.120}"
            )
        if candidates.setdefault(source, text) != text:
            raise UserError(
                f"{item.where}: the source {source!r:.120} has several candidates; keep one"
            )
    return candidates


def _entries(text: str, path: str) -> list[tuple[str, Any]]:
    """The members of a list, or the values of JSON lines, each with its place."""
    values = parse_values(text, path)
    if len(values) > 1 or not isinstance(values[0][1], list):
        return [(f"{path}, line {line}", value) for line, value in values]
    if not values[0][1]:
        raise UserError(f"{path} holds no results; {_SHAPE}")
    return [(f"{path}, entry {n}", value) for n, value in enumerate(values[0][1], 1)]


def _by_id(entries: list[tuple[str, Any]], references: References) -> dict[str, str]:
    candidates: dict[str, str] = {}
    places: dict[str, str] = {}
    unknown = []
    for where, entry in entries:
        image_id, caption = _fields(entry, where)
        if (key := references.resolve(image_id)) is None:
            unknown.append((where, image_id))
        elif key in places:
            raise UserError(
                f"{where}: image_id {image_id!r:.80} has a candidate already, at {places[key]}; "
                "keep one for each"
            )
        else:
            candidates[key], places[key] = caption, where
    if unknown:
        where, image_id = unknown[0]
        raise UserError(
            f"{where}: image_id {image_id!r:.80} has no reference ({len(unknown):,} of "
            f"{len(entries):,} results have none); the references' ids look like "
            f"{next(iter(references))!r:.80}"
        )
    return candidates


def _fields(entry: Any, where: str) -> tuple[int | str, str]:
    if not isinstance(entry, dict):
        raise UserError(f"{where}: expected an object, found {entry!r:.60}; {_SHAPE}")
    for key in ("image_id", "caption"):
        if key not in entry:
            hint = "is it the references file? " if "annotations" in entry else ""
            raise UserError(f'{where}: no "{key}" among {list(entry)!r:.100}; {hint}{_SHAPE}')
    image_id = entry["image_id"]
    if isinstance(image_id, float) and image_id.is_integer():
        image_id = int(image_id)  # pandas writes a column of integers so once it has had a gap.
    if type(image_id) not in (int, str):
        raise UserError(f"{where}: image_id must be an integer or a name, found {image_id!r:.60}")
    return image_id, composed(checked_text(entry["caption"], where))
