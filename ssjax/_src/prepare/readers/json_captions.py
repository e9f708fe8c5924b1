"""Captions in COCO's JSON, Karpathy's split JSON, JSON lines and lists of records."""

from collections.abc import Iterable, Iterator
from typing import Any

from ssjax._src.errors import UserError
from ssjax._src.prepare.items import Item, checked_split, checked_text
from ssjax._src.prepare.readers import columns
from ssjax._src.prepare.readers.columns import Layout
from ssjax._src.prepare.readers.json_values import parse_values

_Entries = Iterable[tuple[str, Any]]


def read_json(text: str, path: str, layout: Layout) -> Iterator[Item]:
    """Yields one item an annotation or record."""
    values = parse_values(text, path)
    top = values[0][1]
    if len(values) == 1 and isinstance(top, list):
        return _records(_entries(top, path, "entry"), layout)
    if len(values) == 1 and isinstance(top, dict):
        if "annotations" in top:
            return _coco(top, path, layout)
        if isinstance(top.get("images"), list):
            return _records(_entries(top["images"], path, "image"), layout)
        if top and all(map(columns.is_picture_name, top)):
            return (Item(name, _captions(top[name], f"{path}, {name}"), path) for name in top)
    return _records(((f"{path}, line {line}", value) for line, value in values), layout)


def _entries(values: Any, path: str, noun: str) -> _Entries:
    if not isinstance(values, list):
        raise UserError(f"{path}: expected a list of {noun}s, found {values!r:.60}")
    return ((f"{path}, {noun} {index}", value) for index, value in enumerate(values, 1))


def _field(entry: Any, key: str, where: str) -> Any:
    if not isinstance(entry, dict):
        raise UserError(f'{where}: expected an object with "{key}", found {entry!r:.60}')
    if key not in entry:
        raise UserError(f'{where}: no "{key}" among {columns.listing(list(entry))}')
    return entry[key]


def _name(value: Any, where: str, what: str = "id") -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value) if type(value) is int else checked_text(value, where, what)


def _number(name: str) -> int | None:
    return int(name) if name.isdecimal() and len(name) < 20 else None


def _captions(value: Any, where: str) -> list[str]:
    """One caption, a list of them, or Karpathy's list of sentences."""
    captions = []
    for caption in value if isinstance(value, list) else [value]:
        if isinstance(caption, dict):
            key = next((key for key in ("caption", "text") if key in caption), "raw")
            tokens = caption.get("tokens")
            if key not in caption and isinstance(tokens, list):
                caption = " ".join(map(str, tokens))
            else:
                caption = _field(caption, key, where)
        captions.append(checked_text(caption, where))
    return captions


def _coco(top: dict[str, Any], path: str, layout: Layout) -> Iterator[Item]:
    pictures: dict[str, tuple[str, str | None]] = {}
    for where, image in _entries(top.get("images", []), path, "image"):
        key = _name(_field(image, "id", where), where)
        name = _field(image, layout.id_column, where) if layout.id_column else None
        name = _name(name or image.get("file_name", image.get("filename")), where) or key
        picture = name, checked_split(image.get(layout.split_column or "split"), where)
        if pictures.setdefault(key, picture) != picture:
            raise UserError(f"{where}: id {key} is also that of {pictures[key][0]}; change one")
    for where, annotation in _entries(top["annotations"], path, "annotation"):
        key = _name(_field(annotation, "image_id", where), where)
        name, split = pictures.get(key, (key, None))
        captions = _captions(_field(annotation, layout.caption_column or "caption", where), where)
        yield Item(name, captions, where, split=split, number=_number(key))


def _records(entries: _Entries, layout: Layout) -> Iterator[Item]:
    known: dict[tuple[str, ...], tuple[str, list[str], str, str]] = {}
    for where, record in entries:
        if not isinstance(record, dict):
            raise UserError(f"{where}: expected an object with a caption, found {record!r:.60}")
        if layout.pairs and isinstance(record.get("translation"), dict):
            record |= record.pop("translation")  # Hugging Face's layout for parallel text.
        keys = tuple(record)
        if keys not in known:
            known[keys] = _roles(keys, where, layout, lenient=bool(known))
        id_key, caption_keys, split_key, number_key = known[keys]
        in_folder = id_key == "filename" and "filepath" in record
        yield Item(
            _name(record.get(id_key), where, layout.id_role),
            [c for key in caption_keys or [""] for c in _captions(record.get(key), where)],
            where,
            split=checked_split(record.get(split_key), where),
            number=_number(_name(record.get(number_key), where)),
            folder=checked_text(record["filepath"], where, "folder") if in_folder else "",
        )


def _roles(
    keys: tuple[str, ...], where: str, layout: Layout, *, lenient: bool
) -> tuple[str, list[str], str, str]:
    """The keys of the id, captions, split and number. If `lenient`, the caption may be absent."""
    names = [key for key in keys if not (key == "filepath" and "filename" in keys)]
    ids = columns.choose(names, layout.id_role, layout.id_column, where)
    captions = columns.choose(names, "caption", layout.caption_column, where)
    if not ids or not (captions or lenient) or ids == captions:
        raise UserError(
            f"{where}: cannot tell the {layout.id_role} and the caption among "
            f"{columns.listing(keys)}; {layout.advice}"
        )
    split = columns.choose(names, "split", layout.split_column, where)
    number = [] if layout.pairs else columns.matches(names, "number")
    absent = "\0"
    return (
        names[ids[0]],
        [names[index] for index in captions],
        names[split[0]] if split else absent,
        names[number[-1]] if number else absent,
    )
