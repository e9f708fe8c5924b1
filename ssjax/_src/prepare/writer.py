"""Writes TFDS's files and those that `prepared` reads, and moves them into place whole."""

import contextlib
import functools
import hashlib
import json
import os
import pathlib
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from array_record.python.array_record_module import ArrayRecordWriter

from ssjax._src import files
from ssjax._src.data import prepared
from ssjax._src.errors import RunError, UserError, refuse_if
from ssjax._src.prepare.items import SPLITS, Item

SKIPPED_LIST = "skipped.json"
_OWN_FILES = {prepared.MANIFEST, SKIPPED_LIST, "dataset_info.json", "features.json"} | {
    name(split) for split in SPLITS for name in (prepared.records_name, prepared.texts_name)
}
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


def write_dataset(
    folder: pathlib.Path,
    examples: Iterable[tuple[Item, np.ndarray | None]],
    kind: str | None = None,
    backbone: dict[str, Any] | None = None,
    overlap: dict[str, int] | None = None,
    prompt_columns: Sequence[str] = (),
    *,
    for_tfds: bool = True,
) -> dict[str, Any]:
    """Writes each item to its split, holding few at a time. Returns the counts by split.

    `kind` is that of the arrays, if any. Text that is not `for_tfds` gets no file of records.
    """
    splits: dict[Any, _Split] = {}
    with contextlib.ExitStack() as stack:
        for item, array in examples:
            kind = kind or ("none" if item.source is None else "source")
            if item.split not in splits:
                splits[item.split] = _Split(folder, str(item.split), kind, for_tfds, stack)
            splits[item.split].add(item, array)
        splits = {name: splits[name] for name in SPLITS if name in splits}
        contents = {name: split.finish(bool(prompt_columns)) for name, split in splits.items()}

    assert kind, "there are no examples"
    shape, dtype = ((), None) if array is None else (array.shape, array.dtype.name)
    sizes = {name: split.starts[-1] for name, split in splits.items()}
    file_sizes = {path.name: path.stat().st_size for path in sorted(folder.glob("*-*"))}
    if for_tfds:
        _write_tfds_metadata(folder, sizes, kind, shape, dtype)
    columns = "".join(split.columns_hash for split in splits.values())
    payloads = [split.payloads.hexdigest() for split in splits.values()]
    manifest = {
        "format_version": prepared.FORMAT_VERSION,
        "kind": kind,
        "shape": shape,
        "dtype": dtype,
        "splits": sizes,
        "has_conversations": item.conversation is not None,
        "has_targets": not item.is_prompt,
        "prompt_columns": prompt_columns,
        "fingerprint": prepared.fingerprint_of(kind, shape, dtype, contents, payloads),
        "columns_fingerprint": hashlib.sha256(columns.encode()).hexdigest() if columns else None,
        "backbone": backbone,
        "overlap": overlap or {},
        "text_hashes": {name: split.file_hash for name, split in splits.items()},
        "file_sizes": file_sizes,
        "checksums": {name: "".join(split.checksums) for name, split in splits.items() if dtype},
        "blocks": {name: split.blocks for name, split in splits.items() if split.blocks},
    }
    (folder / prepared.MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n")
    return {"examples": sizes, "captions": {name: split.targets for name, split in splits.items()}}


class _Split:
    """Writes a split's records as they come, and its `prepared.Texts` as one JSON object.

    Each member of that grows in a scratch file of its own, a block at a time.
    """

    def __init__(
        self, folder: pathlib.Path, name: str, kind: str, tfds: bool, stack: contextlib.ExitStack
    ) -> None:
        enter, records = stack.enter_context, folder / prepared.records_name(name)
        self._path, self._kind = folder / prepared.texts_name(name), kind
        self._records = enter(_records(records)) if tfds else None
        self._scratch = {key: enter(tempfile.TemporaryFile(dir=folder)) for key in _MEMBERS}  # noqa: SIM115
        self._places: dict[str, list[tuple[int, int, str]]] = {}
        self._items, self._characters, self._has_columns = list[Item](), 0, False
        self._turns, self.payloads = hashlib.sha256(), hashlib.sha256()
        self.starts, self.targets, self.checksums = [0], 0, list[str]()

    def add(self, item: Item, array: np.ndarray | None) -> None:
        payload = (item.source or "").encode() if array is None else array.tobytes()
        self.payloads.update(payload)
        if array is not None:
            self.checksums.append(prepared.checksum(payload))
        if self._records:
            self._records.write(_record(item, self._kind, payload))
        if self._characters > _BLOCK_CHARACTERS or len(self._items) == _BLOCK_ITEMS:
            self._end_block()
        self._items.append(item)
        self._characters += len("".join(item.targets)) + len(item.source or "")

    def _end_block(self) -> None:
        items, self._items, self._characters = self._items, [], 0
        self.starts.append(self.starts[-1] + len(items))
        self.targets += sum(len(item.targets) for item in items)
        self._has_columns = self._has_columns or any(row for i in items for row in i.columns)
        for chat in filter(None, (item.conversation for item in items)):
            self._turns.update(json.dumps([chat.messages, chat.tools]).encode())
        for name, scratch in self._scratch.items():
            if data := json.dumps(_MEMBERS[name](items), ensure_ascii=False)[1:-1].encode():
                scratch.write(b", " if scratch.tell() else b"[")
                place = scratch.tell(), len(data), prepared.checksum(data)
                self._places.setdefault(name, []).append(place)
                scratch.write(data)

    def finish(self, with_columns: bool) -> str:
        """Joins the members. Returns a hash of the content, without the conversations' places."""
        self._end_block()
        self.columns_hash = _digest(self._scratch["columns"]).hexdigest() * self._has_columns
        places = {}
        with self._path.open("w+b") as file:
            for name, scratch in self._scratch.items():
                if name == "sources" and not scratch.tell():
                    file.write(b', "sources": null')
                elif scratch.tell() and (name != "columns" or self._has_columns):
                    file.write(f'{", " if file.tell() else "{"}"{name}": '.encode())
                    places[name] = [(file.tell() + at, *rest) for at, *rest in self._places[name]]
                    scratch.seek(0)
                    shutil.copyfileobj(scratch, file)
                    file.write(b"]")
                if name == "result_ids":  # Version 1 ended here, and has the same fingerprints.
                    content = _digest(file)
            file.write(b"}")
            self.file_hash, is_large = _digest(file).hexdigest(), file.tell() > _BYTES_TO_HOLD
        self.blocks = {"starts": self.starts, "places": places} if is_large else None
        content.update(self._turns.digest() * ("conversations" in places) + b"}")
        return content.hexdigest() + self.columns_hash * with_columns


def _digest(file: Any) -> Any:
    """The hash of all that was written to an open file, which is left at its end."""
    file.seek(0)
    return hashlib.file_digest(file, "sha256")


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
    folder: pathlib.Path, sizes: dict[str, int], kind: str, shape: tuple, dtype: str | None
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


class Stage(NamedTuple):
    """`dataset` starts empty. `cache` may hold the work of an earlier attempt."""

    dataset: pathlib.Path
    cache: pathlib.Path


def check_destination(out: str, *, overwrite: bool) -> pathlib.Path:
    """Returns the absolute path of `out`, if writing there would destroy nothing unasked."""
    refuse_if("://" in out, f"--out={out}: prepare into a local folder, then copy it to the bucket")
    folder = pathlib.Path(os.path.expanduser(out)).resolve()
    refuse_if(folder.is_file(), f"--out={out} is a file; name a new folder")
    if folder.is_mount() or folder == pathlib.Path.cwd():
        raise UserError(f"--out={out} cannot be replaced; name a new folder inside it")
    names = set(os.listdir(folder) if folder.exists() else ())
    if names and prepared.MANIFEST not in names:
        raise UserError(f"--out={out} already holds other files; name a new or empty folder")
    if names and not overwrite:
        raise UserError(f"--out={out} already holds a dataset; give --overwrite to replace it")
    if others := sorted(names - _OWN_FILES):
        raise UserError(f"--overwrite would delete {folder / others[0]}; move it away first")
    return folder


@contextlib.contextmanager
def staged(out: str, *, overwrite: bool, keep_cache: bool) -> Iterator[Stage]:
    """Moves `Stage.dataset` to `out` on success. On failure only the cache stays, if asked."""
    folder = check_destination(out, overwrite=overwrite)
    work = folder.with_name(f".{folder.name}.ssjax-partial")
    stage, old = Stage(work / "dataset", work / "cache"), work / "replaced"
    lock = contextlib.ExitStack()
    try:
        work.mkdir(parents=True, exist_ok=True)
        lock.enter_context(files.locked(files.absolute(work / "lock")))
    except BlockingIOError:
        raise UserError(f"another `ssjax prepare` is writing {out}; wait for it") from None
    except OSError as error:
        raise UserError(f"--out={out}: cannot write in {folder.parent}: {error.strerror}") from None
    try:
        _settle(old, folder)
        check_destination(out, overwrite=overwrite)
        shutil.rmtree(stage.dataset, ignore_errors=True)
        stage.dataset.mkdir()
        yield stage
        for path in (*stage.dataset.iterdir(), stage.dataset):
            _flush(path)
        if check_destination(out, overwrite=overwrite).exists():
            folder.rename(old)
        stage.dataset.rename(folder)
        _flush(folder.parent)
        keep_cache = False
    finally:
        _settle(old, folder)
        resumable = keep_cache and any(stage.cache.glob("*.npz"))
        shutil.rmtree(stage.dataset if resumable else work, ignore_errors=True)
        lock.close()


def _settle(old: pathlib.Path, folder: pathlib.Path) -> None:
    """Puts back a dataset that was moved aside for a replacement which never arrived."""
    if old.exists() and not (folder / prepared.MANIFEST).exists():
        old.rename(folder)
    elif old.exists():
        # Renamed first, so that a half-deleted dataset is never put back.
        trash = old.with_name("deleted")
        shutil.rmtree(trash, ignore_errors=True)
        shutil.rmtree(old.rename(trash))


def _flush(path: pathlib.Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
