"""Captions in COCO's JSON, and in records: JSON lines, lists in JSON, and Parquet's rows."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

import jmespath

from ssjax._src.errors import UserError
from ssjax._src.prepare.items import Item, checked_split, checked_text
from ssjax._src.prepare.readers import columns
from ssjax._src.prepare.readers.columns import Layout
from ssjax._src.prepare.readers.json_values import parse_values
from ssjax._src.prepare.readers.text import check_expansion

_Entries = Iterable[tuple[str, Any]]


def read_json(text: str, path: str, layout: Layout) -> Iterator[Item]:
    """Yields one item an annotation or record."""
    values = parse_values(text, path)
    top = values[0][1] if len(values) == 1 else None
    if isinstance(top, list):
        return _records(_entries(top, path, "entry"), layout)
    if isinstance(top, dict):
        key, step, field = (layout.caption_column or "").partition("[].")
        if step and not columns.matches(list(top), "id", layout.id_column):
            name = layout.id_column and layout.id_column.removeprefix(key + step)
            layout = dataclasses.replace(layout, id_column=name, caption_column=field)
            return _records(_entries(_search(key, top), path, "entry"), layout)
        if "annotations" in top:
            return _coco(top, path, layout)
        if isinstance(top.get("images"), list):
            return _records(_entries(top["images"], path, "image"), layout)
        if top and all(map(columns.is_picture_name, top)):
            return (Item(name, _captions(top[name], f"{path}, {name}"), path) for name in top)
        lists = [k for k, v in top.items() if isinstance(v, list) and v and _fits(v[0], layout)]
        if lists and not _fits(top, layout):
            if len(lists) > 1:
                raise UserError(
                    f"{path}: any of {columns.listing(lists)} could hold the records; choose one, "
                    f"as in --caption_column='{lists[0]:.40}[].FIELD'"
                )
            return _records(_entries(top[lists[0]], path, "entry"), layout)
    return _records(((f"{path}, line {line}", value) for line, value in values), layout)


def read_parquet(data: bytes, path: str, layout: Layout) -> Iterator[Item]:
    """Yields one item a row."""
    import pyarrow.parquet

    rows, size = [], 0
    try:
        for batch in pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data)).iter_batches(64):
            check_expansion(path, size := size + batch.nbytes, len(data))
            rows += batch.to_pylist()
    except (pyarrow.ArrowException, OSError) as error:
        raise UserError(f"{path} is not a whole Parquet file ({error}); copy it again") from None
    return _records(_entries(rows, path, "row"), layout)


def _entries(values: Any, path: str, noun: str) -> _Entries:
    if not isinstance(values, list):
        raise UserError(f"{path}: expected a list of {noun}s, found {values!r:.60}")
    return ((f"{path}, {noun} {index}", value) for index, value in enumerate(values, 1))


def _search(path: str, value: Any) -> Any:
    try:
        return jmespath.search(path, value)
    except jmespath.exceptions.JMESPathError as error:
        raise UserError(f"the column {path} is neither a name nor a path: {error}") from None


def _fields(record: Any, where: str, layout: Layout) -> dict[str, Any]:
    """The record's fields, with those that the layout names by a path."""
    if not isinstance(record, dict):
        raise UserError(f"{where}: expected an object with a caption, found {record!r:.60}")
    if layout.pairs and isinstance(record.get("translation"), dict):
        record |= record.pop("translation")  # Hugging Face's layout for parallel text.
    for given in filter(None, (layout.id_column, layout.caption_column, layout.split_column)):
        is_path = ("." in given or "[" in given) and not columns.matches(list(record), "", given)
        if is_path and (value := _search(given, record)) is not None:
            record[given] = value
    return record


def _fits(value: Any, layout: Layout) -> bool:
    return isinstance(value, dict) and columns.are_named(list(_fields(value, "", layout)), layout)


def _field(entry: dict[str, Any], key: str, where: str) -> Any:
    if key not in entry:
        raise UserError(
            f'{where}: no "{key}" among {columns.listing(list(entry))}; name the text with '
            "--caption_column, by a path such as 'notes[].body' if it is nested"
        )
    return entry[key]


def _name(value: Any, where: str, what: str = "id") -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value) if type(value) is int else checked_text(value, where, what)


def _item(name: str, value: Any, split: Any, number: str, entry: dict, where: str) -> Item:
    item = Item(name, _captions(value, where), where, checked_split(split, where))
    item.number = int(number) if number.isdecimal() and len(number) < 20 else None
    if True in (entry.get("is_rejected"), entry.get("is_precanned")):
        item.captions, item.rejected = [], len(item.captions)
    return item


def _captions(value: Any, where: str) -> list[str]:
    """One caption, a list of them, Karpathy's list of sentences, or the answers in a chat."""
    captions = []
    for caption in value if isinstance(value, list) else [value]:
        if isinstance(caption, dict):
            if caption.get("from") in ("human", "system"):
                continue
            key = next((k for k in ("caption", "text", "raw") if k in caption), "text")
            if key not in caption and isinstance(caption.get("tokens"), list):
                caption = " ".join(map(str, caption["tokens"]))
            else:
                caption = _field(caption, "value" if caption.get("from") == "gpt" else key, where)
        captions.append(checked_text(caption, where))
    return captions


def _coco(top: dict[str, Any], path: str, layout: Layout) -> Iterator[Item]:
    pictures: dict[str, tuple[str, str | None]] = {}
    for where, image in _entries(top.get("images", []), path, "image"):
        key = _name(_field(_fields(image, where, layout), "id", where), where)
        name = _field(image, layout.id_column, where) if layout.id_column else None
        name = _name(name or image.get("file_name", image.get("filename")), where) or key
        picture = name, checked_split(image.get(layout.split_column or "split"), where)
        if pictures.setdefault(key, picture) != picture:
            raise UserError(f"{where}: id {key} is also that of {pictures[key][0]}; change one")
    for where, annotation in _entries(top["annotations"], path, "annotation"):
        key = _name(_field(_fields(annotation, where, layout), "image_id", where), where)
        name, split = pictures.get(key, (key, None))
        value = _field(annotation, layout.caption_column or "caption", where)
        yield _item(name, value, split, key, annotation, where)


def _records(entries: _Entries, layout: Layout) -> Iterator[Item]:
    known: dict[tuple[str, ...], dict[str, list[int]]] = {}
    for where, entry in entries:
        bare = layout.text and isinstance(entry, str)
        record = _fields({"text": entry} if bare else entry, where, layout)
        folder = record.pop("filepath", None) if "filename" in record else None
        if tuple(record) not in known and known and not columns.matches(list(record), "caption"):
            record["caption"] = None  # A later record may lack its caption.
        if (keys := tuple(record)) not in known:
            known[keys] = columns.find_roles(keys, where, layout)
        found = {role: [record[keys[i]] for i in at] or [None] for role, at in known[keys].items()}
        name = _name(found["id"][0], where, next(iter(layout.needed)))
        captions = [c for v in found["caption"] for c in (v if isinstance(v, list) else [v])]
        number = _name(found["number"][-1], where)
        item = _item(name, captions, found["split"][0], number, record, where)
        if [keys[i] for i in known[keys]["id"]] == ["filename"]:
            item.folder = checked_text(folder, where, "folder")
        yield item
