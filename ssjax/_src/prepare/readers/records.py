"""Captions in COCO's JSON, and in records: JSON lines, lists in JSON, and Parquet's rows."""

import dataclasses
import re
from collections.abc import Iterable, Iterator
from typing import Any

import jmespath

from ssjax._src.errors import UserError
from ssjax._src.prepare.items import Item, checked_split, checked_text
from ssjax._src.prepare.readers import columns, turns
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
    strip = what != "source"
    return str(value) if type(value) is int else checked_text(value, where, what, strip=strip)


def _item(name: str, captions: list[str], split: Any, number: str, entry: dict, where: str) -> Item:
    item = Item(name, captions, where, checked_split(split, where))
    item.number = int(number) if number.isdecimal() and len(number) < 20 else None
    if True in (entry.get("is_rejected"), entry.get("is_precanned")):
        item.captions, item.rejected = [], len(item.captions)
    return item


def _captions(value: Any, where: str, *, strip: bool = True) -> list[str]:
    """One caption, a list of them, Karpathy's list of sentences, or the answers in a chat."""
    values = value if isinstance(value, list) else [value]
    if chat := turns.turns_of(values):
        values = [turn.text for turn in chat if turn.is_answer]
    captions = []
    for caption in values:
        if isinstance(caption, dict):
            key = next((k for k in ("caption", "text", "raw") if k in caption), "text")
            if key not in caption and isinstance(caption.get("tokens"), list):
                caption = " ".join(map(str, caption["tokens"]))
            else:
                caption = _field(caption, key, where)
        captions.append(checked_text(caption, where, strip=strip))
    return captions


def _coco(top: dict[str, Any], path: str, layout: Layout) -> Iterator[Item]:
    pictures: dict[str, tuple[str, str | None]] = {}
    unread, column = {}, layout.split_column or "split"
    for where, image in _entries(top.get("images", []), path, "image"):
        key = _name(_field(_fields(image, where, layout), "id", where), where)
        name = _field(image, layout.id_column, where) if layout.id_column else None
        name = _name(name or image.get("file_name", image.get("filename")), where) or key
        picture = name, None if layout.ignores(column) else checked_split(image.get(column), where)
        unread[key] = _unread(image, {column}, layout)
        if pictures.setdefault(key, picture) != picture:
            raise UserError(f"{where}: id {key} is also that of {pictures[key][0]}; change one")
    for where, annotation in _entries(top["annotations"], path, "annotation"):
        key = _name(_field(_fields(annotation, where, layout), "image_id", where), where)
        name, split = pictures.get(key, (key, None))
        value = _field(annotation, layout.caption_column or "caption", where)
        item = _item(name, _captions(value, where), split, key, annotation, where)
        item.unread = unread.get(key, {})
        if "split" in annotation and not layout.ignores("split"):
            item.unread = item.unread | {"split": annotation["split"]}
        yield item


def _records(entries: _Entries, layout: Layout) -> Iterator[Item]:
    known: dict[tuple[str, ...], dict[str, list[int]]] = {}
    for where, entry in entries:
        bare = layout.text and isinstance(entry, str)
        record = _fields({"text": entry} if bare else entry, where, layout)
        folder = record.pop("filepath", None) if "filename" in record else None
        given = layout.caption_column
        is_new = known and tuple(record) not in known and not (given or "").isdecimal()
        if is_new and not columns.matches(list(record), "caption", given):
            record[given or "caption"] = None  # A later record may lack its caption.
        chats = {key: chat for key, value in record.items() if (chat := turns.turns_of(value))}
        if (keys := tuple(record)) not in known:
            if chats and not layout.strips and not _is_named(keys, layout):
                raise turns.refusal(chats, where, pairs=layout.pairs)
            known[keys] = columns.find_roles(keys, where, layout)
        read = {role: [keys[i] for i in at] for role, at in known[keys].items()}
        found = {role: [record[key] for key in each] or [None] for role, each in read.items()}
        if chats.keys() & read["id"]:
            raise turns.refusal(chats, where, pairs=layout.pairs)
        name = _name(found["id"][0], where, next(iter(layout.needed)))
        values = [c for v in found["caption"] for c in (v if isinstance(v, list) else [v])]
        captions = _captions(values, where, strip=layout.strips)
        number = _name(found["number"][-1], where)
        item = _item(name, captions, found["split"][0], number, record, where)
        item.unread = _unread(record, {*read["id"], *read["caption"], *read["split"]}, layout)
        if read["id"] == ["filename"]:
            item.folder = checked_text(folder, where, "folder")
        if chats:
            item.unread |= _system_turns(chats, read, name, captions, where, layout)
        yield item


def _is_named(keys: tuple[str, ...], layout: Layout) -> bool:
    return all(layout.needed.values()) or columns.are_named(keys, layout)


def _in_paths(layout: Layout) -> set[str]:
    """The names of the fields that the layout's paths go through."""
    given = filter(None, (layout.id_column, layout.caption_column, layout.split_column))
    return {
        name for path in given if re.search(r"[.\[]", path) for name in re.findall(r"\w+", path)
    }


def _unread(record: dict[str, Any], read: set[str], layout: Layout) -> dict[str, Any]:
    """The other fields. Those of an object among them are named as `meta.split` is."""
    fields: dict[str, Any] = {}
    for key, value in record.items():
        if key not in read and isinstance(value, dict):
            fields |= {f"{key}.{name}": inner for name, inner in value.items()}
        elif key not in read:
            fields[key] = value
    named = _in_paths(layout) if fields else set()
    return {
        name: value.strip() if isinstance(value, str) else value
        for name, value in fields.items()
        if not (layout.ignores(name) or named.issuperset(name.split(".")))
    }


def _system_turns(
    chats: dict[str, list[turns.Turn]],
    read: dict[str, list[str]],
    source: str,
    captions: list[str],
    where: str,
    layout: Layout,
) -> dict[str, Any]:
    """Refuses an answer without the turns before it. A system turn is as a column of that name."""
    if not layout.pairs:
        is_whole = any(key in chats and "[" not in key for key in read["caption"])
        if is_whole and (layout.text or len(captions) > 1):
            raise turns.refusal(chats, where, pairs=False)
        return {}
    used = {key: chats[key] for key in chats if key in {*read["caption"], *_in_paths(layout)}}
    prompt_first = sorted(used.values(), key=lambda chat: chat[0].is_answer)
    unseen = turns.unseen([turn for chat in prompt_first for turn in chat], source, captions)
    if any(turn.role != "system" for turn in unseen):
        raise turns.refusal(used, where, pairs=True)
    return {"system": unseen[0].text} if unseen and not layout.ignores("system") else {}
