"""A system's outputs, each paired with its references."""

import dataclasses
import itertools
import logging
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ssjax._src.errors import UserError
from ssjax._src.prepare.examples import rows_of
from ssjax._src.prepare.items import Item, Skipped, checked_text, composed, merge
from ssjax._src.prepare.readers import columns, folders, unread
from ssjax._src.prepare.readers.columns import Layout
from ssjax._src.prepare.readers.records import json_entries, looks_like_json, read_records
from ssjax._src.prepare.readers.tables import table_like
from ssjax._src.prepare.readers.text import InputFile, aligned, checked_lines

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


class References(Mapping[str, list[str]]):
    """References by id. Iteration gives each item once; look-up also takes its number.

    A results file may also name the `unscored` items, which only `resolve` knows.
    """

    def __init__(self, items: Sequence[Item], unscored: Sequence[Item] = ()) -> None:
        self._targets = {item.id: item.targets for item in items}
        known = [*unscored, *items]
        self._names = {item.id for item in known}
        self._numbered = {str(item.number): item.id for item in known if item.number is not None}

    def resolve(self, image_id: int | str) -> str | None:
        """The key of the item that a results file calls `image_id`, or None."""
        name = str(image_id).strip()
        by_name, by_number = name if name in self._names else None, self._numbered.get(name)
        return (by_name or by_number) if isinstance(image_id, str) else (by_number or by_name)

    def __getitem__(self, image_id: int | str) -> list[str]:
        return self._targets[self.resolve(image_id) or str(image_id)]

    def __iter__(self) -> Iterator[str]:
        return iter(self._targets)

    def __len__(self) -> int:
        return len(self._targets)


def read_references(path: str, layout: Layout) -> References:
    """Reads references for scoring. Empty and flagged ones are left out, with a warning."""
    rows = _rows(path, layout)
    unread.refuse_mixed(rows, path, layout)
    items = merge(rows)
    for item in items:
        if not item.id and any(item.targets):
            lacks = "has no source" if layout.pairs else "names no picture"
            raise UserError(f"{item.where}: the reference {lacks}; fill it in")
    rejected = [item for item in items if item.rejected and not any(item.targets)]
    skipped = Skipped(layout.noun)
    items = list(skipped.without_blanks(items))
    skipped.refuse_if_most(items, "check that the right column holds the references")
    if not items:
        raise UserError(f"{path} holds no {layout.noun}s")
    skipped.log()
    if rejected:
        _log.warning(f"{len(rejected):,} item(s) have only flagged references and are not scored")
    return References(items, rejected)


def _rows(path: str, layout: Layout) -> list[Item]:
    """One item a row. Scores take no notice of outer white space, or of a text's split."""
    layout = dataclasses.replace(layout, has_splits=layout.pictures)
    if layout.pictures and os.path.isdir(os.path.expanduser(path)):
        return list(folders.read_folder(path, layout))
    rows = list(rows_of(read_records(InputFile(path, layout.encoding), layout), layout))
    if not rows:
        raise UserError(f"{path} holds no {layout.noun}s")
    for row in rows:
        if row.conversation:
            raise UserError(
                f"{row.where}: the row is a conversation; name one answer by a path, as in "
                f"{layout.target_flag}='messages[-1].content'"
            )
        row.targets = [checked_text(text, row.where, "target") for text in row.targets]
        row.id = composed(row.id.strip()) if layout.pairs else row.id
    return rows


def _of_candidates(layout: Layout, column: str) -> Layout:
    return dataclasses.replace(layout, target_column=column, target_flag="--candidate_column")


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
                + ("" if reading.subset else ". If the references cover more, give --subset")
            )
    return References([Item(key, known[key], "") for key in keys]), systems


def read_results(
    path: str, references: References, *, encoding: str | None = None
) -> dict[str, str]:
    """Returns the candidates in COCO's results JSON, by their key in `references`."""
    file = InputFile(path, encoding)
    if file.is_parquet or not looks_like_json(file.head):
        raise UserError(
            f"{path} is not a list of results: it begins {file.head.strip()[:40]!r}; {_SHAPE}, and "
            "--translation takes one sentence a line"
        )
    return _by_id(file, references)


def _unless_table(path: str, layout: Layout) -> InputFile | None:
    """The open file if it has one reference a line, and None if it is a table."""
    if layout.id_column or layout.target_column:
        return None
    file = InputFile(path, layout.encoding)
    is_table = layout.separator or columns.matches(_header(file, layout), "target")
    return None if file.is_parquet or (is_table and not layout.lines) else file


def _column(path: str, layout: Layout) -> list[Item]:
    """Each row's texts in one column, whatever their source."""
    return _rows(path, dataclasses.replace(layout, id_column=None, pairs=False, text=True))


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


def _header(file: InputFile, layout: Layout) -> list[str]:
    """The names of a table's columns or a record's fields, if one of them is the source's.

    Any sentence might pass for a header, so only a file named as a table may have a title above it.
    """
    head = file.head[:100_000].lstrip()
    if _RECORDS.match(head):
        rows = [list(dict.fromkeys(_KEY.findall(head)))]
    else:
        lines = head.split("\n")[: 50 if _DELIMITED.search(file.path) else 1]
        rows = [[cell.strip(' "') for cell in re.split("[\t|;,]", line)] for line in lines]
    named = (r for r in rows if columns.matches(layout.visible(r), "source", layout.id_column))
    return next(([*filter(None, row)] for row in named if any(row[1:])), [])


def _lines(file: InputFile, layout: Layout, flag: str) -> list[str]:
    path, text = file.path, file.head
    if not layout.lines and (_DELIMITED.search(path) or _RECORDS.match(text) or table_like(text)):
        raise UserError(
            f"{path} looks like a table or like records; name its column with {flag} (and its "
            "sources, if it has any, with --source_column), or read whole lines with --lines"
        )
    return [composed(line) for line in checked_lines(file)]


def _with_lines(
    paths: Sequence[str], reading: Reading, texts: Sequence[InputFile | None]
) -> tuple[References, list[dict[str, str]]]:
    """An id is a line's or row's number, from 1. A blank is an empty reference, as in sacreBLEU.

    Only the last lines are not counted, and only where they are blank in every file.
    """
    first, layout = reading.references[0], reading.layout
    streams, tables = [], []
    for path, text in zip(reading.references, texts, strict=True):
        if text is None:
            tables.append(_column(path, layout))
            each = itertools.zip_longest(*(row.targets or [""] for row in tables[-1]))
            streams += [(path, list(stream)) for stream in each]
        else:
            streams.append((path, _lines(text, layout, layout.target_flag)))
    items = [
        Item(str(n), [text for text in row if text is not None], f"{first}, line {n}")
        for n, row in enumerate(zip(*aligned(streams), strict=True), 1)
    ]
    found = [_for_lines(path, items, tables, reading) for path in paths]
    while items and not any([*items[-1].targets, *(side.get(items[-1].id) for side in found)]):
        items.pop()
    return References(items), found


def _for_lines(
    path: str, items: Sequence[Item], tables: Sequence[list[Item]], reading: Reading
) -> dict[str, str]:
    layout = reading.layout
    if reading.candidate_column:
        rows = _column(path, _of_candidates(layout, reading.candidate_column))
        for table in tables:
            _require_same_order(rows, table, path)
        lines = list(map(_only, rows))
    elif _is_results(file := InputFile(path, layout.encoding), layout):
        return _by_id(file, References(items))
    else:
        lines = _lines(file, layout, "--candidate_column")
    joined = ["".join(item.targets) for item in items]
    lines, _ = aligned([(path, lines), (reading.references[0], joined)])
    return {str(n): line for n, line in enumerate(lines, 1)}


def _require_same_order(rows: Sequence[Item], table: Sequence[Item], path: str) -> None:
    """Rows are paired by their place, which a column of both files can show to be wrong."""
    for name in sorted(rows[0].columns[0].keys() & table[0].columns[0].keys()):
        ours, theirs = ([str(row.columns[0].get(name)) for row in side] for side in (rows, table))
        if ours != theirs and sorted(ours) == sorted(theirs):
            raise UserError(
                f"{path} has its {name!r} in another order than the references; pair the rows by "
                f"it with --source_column={name}, or by their place with --ignore_columns={name}"
            )


def _is_results(file: InputFile, layout: Layout) -> bool:
    head = file.head[:100_000]
    return not layout.lines and bool(_RECORDS.match(head)) and "image_id" in head


def _only(row: Item) -> str:
    if len(set(row.targets)) > 1:
        raise UserError(f"{row.where}: the row has several candidates; keep one")
    return next(iter(row.targets), "")


def _with_tables(
    paths: Sequence[str], reading: Reading, texts: Sequence[InputFile | None]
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
    if (file := InputFile(path, reading.layout.encoding)).is_parquet:
        raise UserError(f"{path}: name its column of outputs with --candidate_column")
    names = _header(file, reading.layout)
    if names and "image_id" not in names and not reading.layout.lines:
        column = _output_column(names, path, reading.layout)
        return _by_source(path, references, reading.layout, column)
    if _is_results(file, reading.layout):
        return _by_id(file, references)
    lines = _lines(file, reading.layout, "--candidate_column")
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
    sources, candidates = set(references), dict[str, str]()
    for item in _rows(path, _of_candidates(layout, column)):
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


def _by_id(file: InputFile, references: References) -> dict[str, str]:
    if not (entries := list(json_entries(file))):
        raise UserError(f"{file.path} holds no results; {_SHAPE}")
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
    return image_id, composed(checked_text(entry["caption"], where, "caption"))
