"""Writes a prepared dataset: TFDS's files, and beside them the ones that `prepared` reads."""

import collections
import contextlib
import functools
import hashlib
import json
import pathlib
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import msgspec
import numpy as np
from array_record.python.array_record_module import ArrayRecordWriter

from ssjax._src import files
from ssjax._src.data import prepared
from ssjax._src.errors import RunError
from ssjax._src.prepare.items import SPLITS, Item

# A block of text ends at either size. A file of more than `_BYTES_TO_HOLD` is read by its blocks.
_BLOCK_ITEMS, _BLOCK_CHARACTERS, _BYTES_TO_HOLD = 2048, 2**18, 2**25
_MEMBERS: dict[str, Callable[[list[Item]], list[Any]]] = {
    "ids": lambda items: [item.id for item in items],
    "captions": lambda items: [item.targets for item in items],
    "sources": lambda items: [item.source for item in items if item.source is not None],
    "result_ids": lambda items: [item.id if item.number is None else item.number for item in items],
    "conversations": lambda items: [vars(item.conversation) for item in items if item.conversation],
    "columns": lambda items: [item.columns for item in items],
}


def kind_of(item: Item) -> str:
    """The kind of a dataset of such items, if they have no arrays."""
    return "none" if item.source is None else "source"


def write_dataset(
    folder: pathlib.Path,
    examples: Iterable[tuple[Item, np.ndarray | None]],
    *,
    kind: str,
    backbone: dict[str, Any] | None = None,
    overlap: dict[str, int] | None = None,
    prompt_columns: Sequence[str] = (),
    for_tfds: bool = True,
) -> dict[str, Any]:
    """Writes each item to its split, holding few at a time. Returns the counts by split.

    A dataset of text that is not `for_tfds` has no file of records, and is quicker to write.
    """
    texts: dict[Any, _Texts] = {}
    records: dict[Any, ArrayRecordWriter] = {}
    hashes: dict[Any, Any] = collections.defaultdict(hashlib.sha256)
    checksums: dict[Any, bytearray] = collections.defaultdict(bytearray)
    shape: tuple[int, ...] = ()
    dtype = None
    with contextlib.ExitStack() as stack:
        for item, array in examples:
            if (split := item.split) not in texts:
                texts[split] = _Texts(folder, stack)
                if for_tfds:
                    path = folder / prepared.records_name(str(split))
                    records[split] = stack.enter_context(_records(path))
            payload = (item.source or "").encode()
            if array is not None:
                payload, shape, dtype = array.tobytes(), array.shape, array.dtype.name
                checksums[split] += prepared.checksum(payload)
            hashes[split].update(payload)
            texts[split].add(item)
            if for_tfds:
                records[split].write(_record(item, kind, payload))
        texts = {split: texts[split] for split in SPLITS if split in texts}
        for split, each in texts.items():
            each.write(folder / prepared.texts_name(split))

    sizes = {split: each.blocks.starts[-1] for split, each in texts.items()}
    file_sizes = {path.name: path.stat().st_size for path in sorted(folder.glob("*-*"))}
    if for_tfds:
        _write_tfds_metadata(folder, sizes, kind, shape, dtype)
    columns = "".join(each.columns_hash for each in texts.values())
    columns_fingerprint = hashlib.sha256(columns.encode()).hexdigest() if columns else None
    contents = {s: t.content_hash + t.columns_hash * bool(prompt_columns) for s, t in texts.items()}
    array_hashes = [hashes[split].hexdigest() for split in texts]
    large = (split for split in texts if file_sizes[prepared.texts_name(split)] > _BYTES_TO_HOLD)
    manifest = {
        "format_version": prepared.FORMAT_VERSION,
        "kind": kind,
        "shape": shape,
        "dtype": dtype,
        "splits": sizes,
        "has_conversations": any("conversations" in each.blocks.places for each in texts.values()),
        "prompt_columns": prompt_columns,
        "fingerprint": prepared.fingerprint_of(kind, shape, dtype, contents, array_hashes),
        "columns_fingerprint": columns_fingerprint,
        "backbone": backbone,
        "overlap": overlap or {},
        "text_hashes": {split: each.file_hash.hexdigest() for split, each in texts.items()},
        "file_sizes": file_sizes,
        "checksums": {split: joined.hex() for split, joined in checksums.items()},
        "blocks": {split: msgspec.to_builtins(texts[split].blocks) for split in large},
    }
    (folder / prepared.MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n")
    return {"examples": sizes, "captions": {split: each.targets for split, each in texts.items()}}


class _Texts:
    """Writes a split's `prepared.Texts` as one JSON object, through a scratch file of blocks.

    Attributes:
      content_hash: That of the file as it would be with no columns and no places of conversations.
      columns_hash: Empty if no row has other columns.
    """

    def __init__(self, folder: pathlib.Path, stack: contextlib.ExitStack) -> None:
        self._scratch = stack.enter_context(tempfile.TemporaryFile(dir=folder))  # noqa: SIM115
        self._parts: dict[str, list[tuple[int, int]]] = {name: [] for name in _MEMBERS}
        self._items: list[Item] = []
        self._characters, self._has_columns, self._turns = 0, False, hashlib.sha256()
        self.blocks, self.targets = prepared.Blocks([0], {}), 0
        self.file_hash, self.content_hash, self.columns_hash = hashlib.sha256(), "", ""

    def add(self, item: Item) -> None:
        self._items.append(item)
        self._characters += len("".join(item.targets)) + len(item.source or "")
        if self._characters > _BLOCK_CHARACTERS or len(self._items) == _BLOCK_ITEMS:
            self._end_block()

    def _end_block(self) -> None:
        items, self._items, self._characters = self._items, [], 0
        self.blocks.starts.append(self.blocks.starts[-1] + len(items))
        self.targets += sum(len(item.targets) for item in items)
        self._has_columns = self._has_columns or any(row for i in items for row in i.columns)
        for chat in filter(None, (item.conversation for item in items)):
            self._turns.update(json.dumps([chat.messages, chat.tools]).encode())
        for name, member in _MEMBERS.items():
            if data := json.dumps(member(items), ensure_ascii=False)[1:-1].encode():
                self._parts[name].append((self._scratch.tell(), len(data)))
                self._scratch.write(data)

    def write(self, path: pathlib.Path) -> None:
        if self._items:
            self._end_block()
        with path.open("wb") as file:

            def put(data: bytes) -> None:
                file.write(data)
                self.file_hash.update(data)

            def put_member(start: str, name: str) -> str:
                put(f'{start}"{name}": {"[" if self._parts[name] else "null"}'.encode())
                own = hashlib.sha256()
                for number, (offset, size) in enumerate(self._parts[name], 1):
                    self._scratch.seek(offset)
                    data = self._scratch.read(size)
                    place = file.tell(), size, prepared.checksum(data).hex()
                    self.blocks.places.setdefault(name, []).append(place)
                    put(data := data + (b", " if number < len(self._parts[name]) else b"]"))
                    own.update(data if name == "columns" else b"")
                return own.hexdigest()

            for name in ("ids", "captions", "sources", "result_ids"):
                put_member("{" if name == "ids" else ", ", name)
            content = self.file_hash.copy()
            if self._parts["conversations"]:
                put_member(", ", "conversations")
                content.update(self._turns.digest())
            if self._has_columns:
                self.columns_hash = put_member(", ", "columns")
            put(b"}")
            content.update(b"}")
            self.content_hash = content.hexdigest()


@contextlib.contextmanager
def _records(path: pathlib.Path) -> Iterator[ArrayRecordWriter]:
    # One record a group, so that reading an item reads nothing else.
    writer = ArrayRecordWriter(str(path), "group_size:1,uncompressed,max_parallelism:1")
    try:
        yield writer
        writer.close()
    except RunError:
        raise
    except RuntimeError as error:
        raise RunError(f"cannot write the dataset in {path.parent}: {error}") from None


def _record(item: Item, kind: str, payload: bytes) -> bytes:
    """A `tf.train.Example` that ends with `payload`: protobuf merges messages that are joined."""
    name, targets = item.id.encode(), [target.encode() for target in item.targets]
    record = _start("id", len(name)) + name
    if len(targets) == 1:
        record += _start("captions", len(targets[0])) + targets[0]
    else:
        record += _example("captions", targets)
    return record if kind == "none" else record + _start(kind, len(payload)) + payload


@functools.lru_cache(4096)
def _start(field: str, size: int) -> bytes:
    """What comes before the value in a message whose one field has one value of this size."""
    message = _example(field, [value := b"x" * size])
    if not message.endswith(value):
        raise RunError("this version of protobuf orders fields in a way that ssjax cannot read")
    return message.removesuffix(value)


def _example(field: str, values: list[bytes]) -> bytes:
    # Imported here, because importing TFDS takes seconds.
    from tensorflow_datasets.proto import tf_example_pb2

    example = tf_example_pb2.Example()
    example.features.feature[field].bytes_list.value.extend(values)
    return example.SerializeToString(deterministic=True)


def _write_tfds_metadata(
    folder: pathlib.Path,
    sizes: dict[str, int],
    kind: str,
    shape: tuple[int, ...],
    dtype: str | None,
) -> None:
    import tensorflow_datasets as tfds

    text = tfds.features.Text
    features = {"id": text(), "captions": tfds.features.Sequence(text())}
    if dtype:
        stored = np.dtype(dtype).type
        features[kind] = tfds.features.Tensor(shape=shape, dtype=stored, encoding="bytes")
    elif kind != "none":
        features[kind] = text()
    splits = [
        tfds.core.SplitInfo(split, [size], (folder / prepared.records_name(split)).stat().st_size)
        for split, size in sizes.items()
    ]
    tfds.folder_dataset.write_metadata(
        data_dir=files.absolute(folder),
        features=features,
        split_infos=splits,
        version=f"{prepared.FORMAT_VERSION}.0.0",
        check_data=False,  # The check needs TensorFlow.
        description="Prepared by ssjax.",
    )
