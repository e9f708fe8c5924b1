"""The rows of a file, whatever its format: JSON and JSON lines, COCO's, Parquet, or a table."""

import collections
import functools
import itertools
import json
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any

import jmespath
import numpy as np

from ssjax._src.errors import UserError
from ssjax._src.prepare.items import checked_text
from ssjax._src.prepare.readers import columns
from ssjax._src.prepare.readers.columns import Layout, Record, are_turns, matches
from ssjax._src.prepare.readers.tables import read_table
from ssjax._src.prepare.readers.text import InputFile, check_expansion, progress

MAX_DEPTH = 64
_FILLED = re.compile(r"\S")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_COCO_FLAGS = ("split", "is_rejected", "is_precanned")
# What COCO says of every picture. Kept for each caption, it would be most of the dataset.
_COCO_FIELDS = {"width", "height", "license", "coco_url", "flickr_url", "date_captured"}

Entries = Iterable[tuple[str, Any]]


def read_records(file: InputFile, layout: Layout) -> Iterator[Record]:
    """Yields one record a row, with the fields that the layout names by a path."""
    if file.is_parquet:
        return _records(_parquet_rows(file), layout)
    if looks_like_json(file.head) and not layout.separator:
        return _json_records(file, layout)
    return read_table("".join(file.blocks), file.path, layout)


def looks_like_json(text: str) -> bool:
    """True for the start of an object or a list, and false for a title such as `[draft]`.

    Comments and a Markdown fence above it count too, so that they are reported as faulty JSON.
    """
    return bool(re.match(r"""(?:\s*+(?://|```).*+)*+\s*(\{\s*["'}/]|\[\s*[\[{\]"/])""", text))


def json_entries(file: InputFile) -> Iterator[tuple[str, Any]]:
    """The values of JSON lines, or the members of a file's one list, each with its place."""
    values = _values(file)
    first = list(itertools.islice(values, 2))
    line, text, start, top = first[0]
    if len(first) > 1 or not isinstance(top, list) or are_turns(top):
        for line, _, _, value in itertools.chain(first, values):
            yield f"{file.path}, line {line}", value
        return
    skip, end = json.JSONDecoder(strict=False).raw_decode, start
    for number, value in enumerate(top, 1):
        # Past the bracket or the comma, to find the member's line.
        before, start = start, _next(text, _next(text, end) + 1)
        line, end = line + text.count("\n", before, start), skip(text, start)[1]
        yield f"{file.path}, line {line}, entry {number}", value


def name_of(value: Any, where: str, what: str = "id") -> str:
    """An id or a source as text. pandas writes integers as floats once a column has had a gap."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return (
        str(value) if type(value) is int else checked_text(value, where, what, strip=what == "id")
    )


def _next(text: str, start: int) -> int:
    return match.start() if (match := _FILLED.search(text, start)) else len(text)


def _values(file: InputFile) -> Iterator[tuple[int, str, int, Any]]:
    """Each top-level value, after its line, the text that holds it and its place there."""
    decode, line = json.JSONDecoder(object_pairs_hook=_object, strict=False).raw_decode, 1
    for text in file.blocks:
        _check_depth(text, file.path)
        start = end = 0
        while (following := _next(text, end)) < len(text):
            line, start = line + text.count("\n", start, following), following
            try:
                value, end = decode(text, start)
            except json.JSONDecodeError as error:
                # A value of several lines may go on in the next block.
                if rest := "".join(file.blocks):
                    _check_depth(text := text + rest, file.path)
                    continue
                line += text.count("\n", start, error.pos)
                raise UserError(
                    f"{file.path}, line {line}, column {error.colno}: not valid JSON ({error.msg})"
                ) from None
            except (ValueError, RecursionError) as error:
                raise UserError(f"{file.path}, in the JSON from line {line}: {error}") from None
            yield line, text, start, value
        line += text.count("\n", start)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        [(key, _)] = collections.Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"an object has the key {key!r:.80} twice; keep one")
    if "raw" in fields:
        fields.pop("tokens", None)  # Most of the memory that Karpathy's COCO file takes.
    return fields


def _check_depth(text: str, path: str) -> None:
    unescaped = text.encode().replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(unescaped.translate(None, _NOT_STRUCTURE), np.uint8)
    marks = marks[~np.logical_xor.accumulate(marks == ord('"'))]
    steps = np.isin(marks, list(b"[{")).astype(np.int8) - np.isin(marks, list(b"]}"))
    if np.cumsum(steps, dtype=np.int32).max(initial=0) > MAX_DEPTH:
        raise UserError(f"{path}: JSON is nested deeper than the limit of {MAX_DEPTH} levels")


def _json_records(file: InputFile, layout: Layout) -> Iterator[Record]:
    """A file that is one object may be a record, or hold the records under a key."""
    path, entries = file.path, json_entries(file)
    first = list(itertools.islice(entries, 2))
    if len(first) == 1 and isinstance(top := first[0][1], dict):
        key, step, _ = (layout.target_column or "").partition("[].")
        if step and not matches(list(top), "id", layout.id_column):
            return _records(_members(_search(key, top), path, "entry"), layout, key + step)
        if "annotations" in top and (layout.pictures or layout.text):
            return _coco(top, path, layout)
        if isinstance(top.get("images"), list) and layout.pictures:
            return _records(_members(top["images"], path, "image"), layout)
        if top and all(map(columns.is_picture_name, top)):
            return ((path, {"file_name": name, "caption": top[name]}) for name in top)
        lists = [key for key, value in top.items() if isinstance(value, list) and value]
        lists = [k for k in lists if _fits(top[k][0], layout) and not are_turns(top[k])]
        if lists and not _fits(top, layout):
            if len(lists) > 1:
                raise UserError(
                    f"{path}: any of {columns.listing(lists)} could hold the records; choose one, "
                    f"as in {layout.target_flag}='{lists[0]:.40}[].FIELD'"
                )
            return _records(_members(top[lists[0]], path, "entry"), layout)
    return _records(itertools.chain(first, entries), layout)


def _coco(top: dict[str, Any], path: str, layout: Layout) -> Iterator[Record]:
    """Each annotation's caption, with its picture's name and any further fields of the picture."""
    name, caption = layout.id_column or "file_name", layout.target_column or "caption"
    is_further = functools.cache(
        lambda k: not (k in _COCO_FIELDS or matches([k], "id") or matches([k], "target"))
    )
    pictures: dict[str, dict[str, Any]] = {}
    for where, image in _records(_members(top.get("images", []), path, "image"), layout):
        key = name_of(field(image, "id", where, layout), where)
        own = field(image, name, where, layout) if layout.id_column else image.get("file_name")
        fields = {k: image[k] for k in filter(is_further, image)}
        fields[name] = own or image.get("filename") or key
        if (other := pictures.setdefault(key, fields)) != fields:
            raise UserError(f"{where}: id {key} is also that of {other[name]}; change one")
    for where, note in _records(_members(top["annotations"], path, "annotation"), layout):
        key = name_of(field(note, "image_id", where, layout), where)
        fields = {flag: note[flag] for flag in _COCO_FLAGS if note.get(flag)}
        fields |= {caption: field(note, caption, where, layout), "image_id": key}
        yield where, pictures.get(key, {name: key}) | fields


def field(fields: dict[str, Any], key: str, where: str, layout: Layout) -> Any:
    """The value of a field that an object must have."""
    if key not in fields:
        raise UserError(
            f'{where}: no "{key}" among {columns.listing(list(fields))}; name the text with '
            f"{layout.target_flag}, by a path such as 'notes[].body' if it is nested"
        )
    return fields[key]


def _parquet_rows(file: InputFile) -> Entries:
    import pyarrow.parquet

    def plain(column: Any) -> list[Any]:
        """JSON values. Parquet gives each object every key that any has; those are dropped."""
        if pyarrow.types.is_string(column.type):
            return column.to_pylist()
        text = json.dumps(column.to_pylist(), default=lambda v: "" if type(v) is bytes else str(v))
        return json.loads(text, object_hook=lambda o: {k: o[k] for k in o if o[k] is not None})

    # A pipe or a compressed file cannot be read from its end, where Parquet has its index.
    path = os.path.expanduser(file.path)
    is_plain = os.path.isfile(path) and pyarrow.OSFile(path).read(4) == b"PAR1"
    source = pyarrow.OSFile(path) if is_plain else pyarrow.BufferReader(b"".join(file.data))
    size, numbers = 0, itertools.count(1)
    try:
        table = pyarrow.parquet.ParquetFile(source, buffer_size=2**20, pre_buffer=False)
        with source, progress(None, "reading rows", table.metadata.num_rows) as bar:
            for batch in table.iter_batches(256):
                check_expansion(file.path, size := size + batch.nbytes, source.size())
                names = batch.schema.names
                for row in zip(*map(plain, batch.columns), strict=True):
                    yield f"{file.path}, row {next(numbers)}", dict(zip(names, row, strict=True))
                bar.update(len(batch))
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        raise UserError(
            f"{file.path} is not a whole Parquet file ({error}); copy it again"
        ) from None


def _members(values: Any, path: str, noun: str) -> Entries:
    if not isinstance(values, list):
        raise UserError(f"{path}: expected a list of {noun}s, found {values!r:.60}")
    return ((f"{path}, {noun} {index}", value) for index, value in enumerate(values, 1))


def _search(path: str, value: Any) -> Any:
    try:
        return jmespath.search(path, value)
    except jmespath.exceptions.JMESPathError as error:
        raise UserError(f"the column {path} is neither a name nor a path: {error}") from None


def _records(entries: Entries, layout: Layout, within: str = "") -> Iterator[Record]:
    """Makes objects of entries, and adds the fields that paths name. Those may start `within`."""
    for where, entry in entries:
        if layout.text and isinstance(entry, str):
            entry = {"text": entry}
        elif not layout.pictures and are_turns(entry):
            entry = {"messages": entry}
        elif not isinstance(entry, dict):
            raise UserError(f"{where}: expected an object, found {entry!r:.60}")
        if layout.pairs and isinstance(entry.get("translation"), dict):
            entry |= entry.pop("translation")  # Hugging Face's layout for parallel text.
        for path in layout.paths:
            is_name = matches([*entry], "", path)
            if not is_name and (value := _search(path.removeprefix(within), entry)) is not None:
                entry[path] = value
        yield where, entry


def _fits(value: Any, layout: Layout) -> bool:
    """Whether `value` is an object with the fields that are needed."""
    names = [*next(_records([("", value)], layout))[1]] if isinstance(value, dict) else []
    return columns.are_named(names, columns.fitted(names, layout))
