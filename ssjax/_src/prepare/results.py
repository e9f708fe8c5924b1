"""A system's outputs, each paired with its references."""

import dataclasses
import logging
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from ssjax._src.errors import UserError
from ssjax._src.prepare.captions import (
    References,
    read_captions,
    read_reference_table,
    read_references,
)
from ssjax._src.prepare.items import Item, checked_text, composed
from ssjax._src.prepare.readers import columns
from ssjax._src.prepare.readers.columns import Layout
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
    """What the user said about the files. `layout.pairs` is set for texts that have a source."""

    references: Sequence[str]
    layout: Layout
    candidate_column: str | None = None


def read_systems(paths: Sequence[str], reading: Reading) -> tuple[References, list[dict[str, str]]]:
    """The references, and each file's candidates by their key there.

    It warns of the keys that have no candidate.
    """
    layout = reading.layout
    if not layout.pairs:
        references = read_references(reading.references[0], layout)
        found = [read_results(path, references, encoding=layout.encoding) for path in paths]
    else:
        texts = [_unless_table(path, layout) for path in reading.references]
        read = _with_tables if None in texts else _with_lines
        references, found = read(paths, reading, texts)
    for candidates in found:
        if missing := [key for key in references if key not in candidates]:
            _log.warning(
                f"{len(missing):,} of {len(references):,} items in the references have no "
                f"candidate and are not scored; the first is {missing[0]!r:.80}"
            )
    return references, found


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
    return None if columns.matches(_header(text, path, layout), "caption") else text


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
    named = (row for row in rows if columns.matches(row, "source", layout.id_column))
    return next(([*filter(None, row)] for row in named if any(row[1:])), [])


def _lines(text: str, path: str, flags: str) -> list[str]:
    lines = split_lines(composed(text), path)
    has_tabs = all("\t" in line for line in lines if line)
    if has_tabs or _DELIMITED.search(path) or _RECORDS.match(text):
        _log.warning(
            f"{path} is read as one whole sentence a line; if it is a table, name its columns with "
            f"--source_column and {flags}"
        )
    return lines


def _with_lines(
    paths: Sequence[str], reading: Reading, texts: Sequence[Any]
) -> tuple[References, list[dict[str, str]]]:
    """An id is a line's number, from 1. A blank line is an empty reference, as in sacreBLEU.

    Only the last lines are not counted, and only where they are blank in every file.
    """
    first = reading.references[0]
    if reading.candidate_column:
        raise UserError(
            f"--candidate_column needs references with sources, and {first} is read as lines; if "
            "it is a table, name its columns with --source_column and --caption_column"
        )
    files = zip(reading.references, texts, strict=True)
    streams = aligned([(path, _lines(text, path, "--caption_column")) for path, text in files])
    rows = enumerate(zip(*streams, strict=True), 1)
    items = [Item(str(n), list(row), f"{first}, line {n}") for n, row in rows]
    found = []
    for path in paths:
        text = read_text(path, reading.layout.encoding)
        if _RECORDS.match(text):
            found.append(_by_id(_entries(text, path), References(items)))
            continue
        joined = ["".join(item.captions) for item in items]
        lines, _ = aligned([(path, _lines(text, path, "--candidate_column")), (first, joined)])
        found.append({str(n): line for n, line in enumerate(lines, 1)})
    while items and not any([*items[-1].captions, *(side.get(items[-1].id) for side in found)]):
        items.pop()
    return References(items), [{i.id: side[i.id] for i in items if i.id in side} for side in found]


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
        for source, references in read_reference_table(path, reading.layout).items():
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
    if names and "image_id" not in names:
        column = _output_column(names, path, reading.layout)
        return _by_source(path, references, reading.layout, column)
    if _RECORDS.match(text):
        return _by_id(_entries(text, path), references)
    lines = _lines(text, path, "--candidate_column")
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
    try:
        items = read_captions(path, dataclasses.replace(layout, caption_column=column))
    except UserError as error:  # The reader knows that column by the references' flag.
        raise UserError(str(error).replace("--caption_column", "--candidate_column")) from None
    sources, candidates = set(references), dict[str, str]()
    for item in items:
        source = composed(item.id)
        if source not in sources:
            raise UserError(
                f"{item.where}: the source {source!r:.120} has no reference; the references' "
                f"sources look like {next(iter(references))!r:.120}"
            )
        if len({candidates.setdefault(source, item.captions[0]), *item.captions}) > 1:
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
