"""A system's outputs, each paired with its references.

An item is a picture, a source of a table, or else a line or row, whose id is its number from 1.
"""

import dataclasses
import itertools
import logging
import os
import re
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from ssjax._src.errors import UserError, refuse_if
from ssjax._src.prepare.examples import rows_of
from ssjax._src.prepare.items import Item, Skipped, checked_text, composed, merge
from ssjax._src.prepare.readers import columns, folders, unread
from ssjax._src.prepare.readers.columns import Layout
from ssjax._src.prepare.readers.records import json_entries, looks_like_json, name_of, read_records
from ssjax._src.prepare.readers.tables import table_like
from ssjax._src.prepare.readers.text import InputFile, aligned

_SHAPE = 'COCO results look like [{"image_id": 7, "caption": "a cat"}, ...]'
# A sentence may begin with a bracket too, but not with an object's key and its colon.
_RECORDS = re.compile(r"""(?:\s|(?://|```).*+|\[)*+\{(?:\s|//.*+)*+["'][^"'\n]*["']\s*:""")
_DELIMITED = re.compile(r"\.[ct]sv(\.gz)?$", re.IGNORECASE)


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


class _Result(msgspec.Struct):
    image_id: int | float | str
    caption: str | None


def read_systems(
    paths: Sequence[str], reading: Reading
) -> tuple[dict[str, list[str]], list[Outputs]]:
    """The references, and each file's candidates by their key there. A missing one is empty."""
    items, tables = _references(paths, reading)
    found = [_candidates(path, items, tables, reading) for path in paths]
    # A blank line is an empty text, as in sacreBLEU, but for last ones that are blank everywhere.
    while items and not any([*items[-1].targets, *(side.get(items[-1].id) for side in found)]):
        items.pop()
    known = {item.id: item.targets for item in items if item.targets}
    keys = [key for key in known if not reading.subset or any(key in side for side in found)]
    refuse_if(not keys, f"{paths[0]} has no candidate for any item that has references")
    systems = [Outputs({key: side.get(key, "") for key in keys}) for side in found]
    for path, side, outputs in zip(paths, found, systems, strict=True):
        outputs.missing = sum(key not in side for key in known)
        if empty := [key for key in keys if key not in side]:
            logging.getLogger("ssjax").warning(
                f"{path} has no candidate for {len(empty):,} of {len(keys):,} items, which are "
                f"scored as empty; the first is {empty[0]!r:.80}"
                + ("" if reading.subset else ". If the references cover more, give --subset")
            )
    return {key: known[key] for key in keys}, systems


def read_references(path: str, layout: Layout) -> list[Item]:
    """Pictures or sources, less their empty and flagged references, which may leave one none."""
    rows = _rows(path, layout)
    unread.refuse_mixed(rows, path, layout)
    items, skipped = merge(rows), Skipped(layout.noun)
    for item in items:
        if not item.id and any(item.targets):
            raise UserError(f"{item.where}: the reference has no picture or source; fill it in")
    kept = list(skipped.without_blanks(items))
    skipped.refuse_if_most(kept, "check that the right column holds the references")
    refuse_if(not kept, f"{path} holds no {layout.noun}s")
    skipped.log()
    return kept + [item for item in items if item.rejected and not item.targets]


def _references(paths: Sequence[str], reading: Reading) -> tuple[list[Item], list[list[Item]]]:
    """The items, and the rows of those files that are tables with one item a row."""
    layout, streams, tables = reading.layout, [], []
    if layout.pictures:
        return read_references(reading.references[0], layout), []
    files = [(path, _unless_table(path, layout)) for path in reading.references]
    if not all(file for _, file in files) and not _is_by_row(paths, reading):
        refuse_if(any(file for _, file in files), "give all references as lines, or all as tables")
        items = merge(item for path, _ in files for item in read_references(path, layout))
        return [msgspec.structs.replace(item, number=n) for n, item in enumerate(items, 1)], []
    for path, file in files:
        if file:
            streams.append((path, _lines(file, layout, layout.target_flag)))
        else:
            tables.append(_column(path, layout))
            each = itertools.zip_longest(*(row.targets or [""] for row in tables[-1]))
            streams += [(path, list(stream)) for stream in each]
    rows = enumerate(zip(*aligned(streams), strict=True), 1)
    return [Item(str(n), [t for t in row if t is not None], "") for n, row in rows], tables


def _candidates(
    path: str, items: list[Item], tables: list[list[Item]], reading: Reading
) -> dict[str, str]:
    """By the id of their item, from results JSON, a table or lines."""
    layout, column = reading.layout, reading.candidate_column
    has_sources = items[0].source is not None
    if not column:
        file = InputFile(path, layout.encoding)
        names = _header(file, layout) if has_sources and not layout.lines else []
        is_results = not layout.lines and _RECORDS.match(file.head) and "image_id" in file.head
        if names and "image_id" not in names:
            column = _output_column(names, path, layout)
        elif layout.pictures or is_results:
            return _matched(_results(file, items), items)
    if column and has_sources:
        # An output may be repeated on each of its source's rows, as beside several references.
        rows = _rows(path, _of_candidates(layout, column))
        return _matched([*{(row.id, _only(row)): row for row in rows}.values()], items)
    if column:
        rows = _column(path, _of_candidates(layout, column))
        for table in tables:
            _require_same_order(rows, table, path)
    lines = [*map(_only, rows)] if column else _lines(file, layout, "--candidate_column")
    what = "the list of different sources in " * has_sources + reading.references[0]
    lines, _ = aligned([(path, lines), (what, ["".join(item.targets) for item in items])])
    return {item.id: line for item, line in zip(items, lines, strict=False)}


def _results(file: InputFile, items: list[Item]) -> list[Item]:
    """The entries of COCO's results JSON, whose `image_id` is an item's id or its number."""
    if not looks_like_json(file.head):
        raise UserError(f"{file.path}: {_SHAPE}, and --translation takes one sentence a line")
    ids, rows = {item.id for item in items}, []
    numbered = {str(item.number): item.id for item in items if item.number is not None}
    for where, entry in json_entries(file):
        try:
            result = msgspec.convert(entry, _Result)
        except msgspec.ValidationError as error:
            raise UserError(f"{where}: {error}; {_SHAPE}") from None
        name = name_of(result.image_id, where)
        key = name if isinstance(result.image_id, str) and name in ids else numbered.get(name, name)
        rows.append(Item(key, [composed(checked_text(result.caption, where, "caption"))], where))
    refuse_if(not rows, f"{file.path} holds no results; {_SHAPE}")
    return rows


def _matched(rows: list[Item], items: list[Item]) -> dict[str, str]:
    """Each row's text by its id, which must be that of an item and of no other row."""
    ids, seen = {item.id for item in items}, dict[str, Item]()
    if unknown := [row for row in rows if row.id not in ids]:
        raise UserError(
            f"{unknown[0].where}: {unknown[0].id!r:.120} has no reference ({len(unknown):,} of "
            f"{len(rows):,} have none); the references are for the likes of {items[0].id!r:.120}"
        )
    for row in rows:
        if (other := seen.setdefault(row.id, row)) is not row:
            raise UserError(
                f"{row.where}: {row.id!r:.120} has a candidate already, at {other.where}; keep one"
            )
    return {row.id: _only(row) for row in rows}


def _only(row: Item) -> str:
    refuse_if(len(set(row.targets)) > 1, f"{row.where}: the row has several candidates; keep one")
    return next(iter(row.targets), "")


def _rows(path: str, layout: Layout) -> list[Item]:
    """One item a row. Scores take no notice of outer white space, or of a text's split."""
    layout = dataclasses.replace(layout, has_splits=layout.pictures)
    if layout.pictures and os.path.isdir(os.path.expanduser(path)):
        return list(folders.read_folder(path, layout))
    rows = list(rows_of(read_records(InputFile(path, layout.encoding), layout), layout))
    refuse_if(not rows, f"{path} holds no {layout.noun}s")
    for row in rows:
        if row.conversation:
            raise UserError(
                f"{row.where}: the row is a conversation; name one answer by a path, as in "
                f"{layout.target_flag}='messages[-1].content'"
            )
        row.targets = [text.strip() for text in row.targets]
        row.id = composed(row.id.strip()) if layout.pairs else row.id
    return rows


def _column(path: str, layout: Layout) -> list[Item]:
    """Each row's texts in one column, whatever their source."""
    return _rows(path, dataclasses.replace(layout, id_column=None, pairs=False, text=True))


def _of_candidates(layout: Layout, column: str) -> Layout:
    return dataclasses.replace(layout, target_column=column, target_flag="--candidate_column")


def _lines(file: InputFile, layout: Layout, flag: str) -> list[str]:
    is_table = _DELIMITED.search(file.path) or _RECORDS.match(file.head) or table_like(file.head)
    if file.is_parquet or (is_table and not layout.lines):
        raise UserError(
            f"{file.path} looks like a table or like records; name its column with {flag} (and its "
            "sources, if it has any, with --source_column), or read whole lines with --lines"
        )
    return [composed(line) for line in file.checked_lines()]


def _unless_table(path: str, layout: Layout) -> InputFile | None:
    """The open file if it has one reference a line, and None if it is a table."""
    if layout.id_column or layout.target_column:
        return None
    file = InputFile(path, layout.encoding)
    is_table = layout.separator or columns.matches(_header(file, layout), "target")
    return None if file.is_parquet or (is_table and not layout.lines) else file


def _header(file: InputFile, layout: Layout) -> list[str]:
    """The names of a table's columns or a record's fields, if one of them is the source's.

    Any sentence might pass for a header, so only a file named as a table may have a title above it.
    """
    head = file.head[:100_000].lstrip()
    if _RECORDS.match(head):
        rows = [list(dict.fromkeys(re.findall(r'"([^"\n]{1,80})"\s*:', head)))]
    else:
        lines = head.split("\n")[: 50 if _DELIMITED.search(file.path) else 1]
        rows = [[cell.strip(' "') for cell in re.split("[\t|;,]", line)] for line in lines]
    named = (r for r in rows if columns.matches(layout.visible(r), "source", layout.id_column))
    return next(([*filter(None, row)] for row in named if any(row[1:])), [])


def _output_column(names: Sequence[str], path: str, layout: Layout) -> str:
    sources = columns.matches(names, "source", layout.id_column)
    others = [name for index, name in enumerate(names) if index not in sources]
    found = [others[index] for index in columns.matches(others, "candidate")] or others
    complaint = f"{path}: cannot tell the outputs among {columns.listing(names)}"
    refuse_if(len(found) != 1, f"{complaint}; choose them with --candidate_column")
    return found[0]


def _is_by_row(paths: Sequence[str], reading: Reading) -> bool:
    """Whether a row is an item: with no sources, or with differing outputs beside equal ones."""
    path, layout = reading.references[0], reading.layout
    if layout.target_column and not layout.id_column:
        names = list(_column(path, layout)[0].columns[0])
        if not columns.matches(names, "source"):
            return True
    files = {os.path.realpath(os.path.expanduser(each)) for each in (*paths, *reading.references)}
    if len(files) > 1 or not reading.candidate_column:
        return False
    beside = _rows(path, _of_candidates(layout, reading.candidate_column))
    rows = {(row.id, *row.targets) for row in beside}
    return len({source for source, *_ in rows if source}) < len(rows)


def _require_same_order(rows: Sequence[Item], table: Sequence[Item], path: str) -> None:
    """Rows are paired by their place, which a column of both files can show to be wrong."""
    for name in sorted(rows[0].columns[0].keys() & table[0].columns[0].keys()):
        ours, theirs = ([str(row.columns[0].get(name)) for row in side] for side in (rows, table))
        if ours != theirs and sorted(ours) == sorted(theirs):
            raise UserError(
                f"{path} has its {name!r} in another order than the references; pair the rows by "
                f"it with --source_column={name}, or by their place with --ignore_columns={name}"
            )
