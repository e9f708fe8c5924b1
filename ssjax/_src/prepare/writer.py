"""Writes a prepared dataset: TFDS's files, and beside them the ones that `prepared` reads."""

import contextlib
import hashlib
import json
import pathlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from array_record.python.array_record_module import ArrayRecordWriter
from tensorflow_datasets.proto import tf_example_pb2

from ssjax._src import files
from ssjax._src.data import prepared
from ssjax._src.errors import RunError
from ssjax._src.prepare.items import SPLITS, Item, texts_of


def write_dataset(
    folder: pathlib.Path,
    examples: Iterable[tuple[Item, np.ndarray | None]],
    *,
    kind: str,
    backbone: dict[str, Any] | None = None,
    overlap: dict[str, int] | None = None,
) -> dict[str, list[Item]]:
    """Writes each item to its split, holding one array at a time. Returns the items by split."""
    items: dict[str, list[Item]] = {split: [] for split in SPLITS}
    hashes = {split: hashlib.sha256() for split in SPLITS}
    checksums = {split: bytearray() for split in SPLITS}
    shape: tuple[int, ...] = ()
    dtype = None
    with contextlib.ExitStack() as stack:
        writers = {}
        for item, array in examples:
            split = item.split
            assert split is not None
            if split not in writers:
                writers[split] = stack.enter_context(
                    _records(folder / prepared.records_name(split))
                )
            if array is None:
                payload = (item.source or "").encode()
            else:
                payload, shape, dtype = array.tobytes(), array.shape, array.dtype.name
                checksums[split] += prepared.checksum(payload)
            hashes[split].update(payload)
            items[split].append(item)
            writers[split].write(_record(item, kind, payload))
    items = {split: members for split, members in items.items() if members}
    _write_tfds_metadata(folder, items, kind, shape, dtype)

    text_hashes = {split: _write_texts(folder, split, members) for split, members in items.items()}
    array_hashes = [hashes[split].hexdigest() for split in items]
    names = [name(s) for s in items for name in (prepared.records_name, prepared.texts_name)]
    manifest = {
        "format_version": prepared.FORMAT_VERSION,
        "kind": kind,
        "shape": shape,
        "dtype": dtype,
        "splits": {split: len(members) for split, members in items.items()},
        "fingerprint": prepared.fingerprint_of(kind, shape, dtype, text_hashes, array_hashes),
        "backbone": backbone,
        "text_hashes": text_hashes,
        "file_sizes": {name: (folder / name).stat().st_size for name in names},
        "checksums": {split: joined.hex() for split, joined in checksums.items() if joined},
        "overlap": overlap or {},
    }
    (folder / prepared.MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n")
    return items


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
    captions = [caption.encode() for caption in item.captions]
    record = _example(id=[item.id.encode()], captions=captions)
    if kind != "none":
        record += _example(**{kind: [payload]})
    if not record.endswith(payload):
        raise RunError("this version of protobuf orders fields in a way that ssjax cannot read")
    return record


def _example(**fields: list[bytes]) -> bytes:
    example = tf_example_pb2.Example()
    for name, values in fields.items():
        example.features.feature[name].bytes_list.value.extend(values)
    return example.SerializeToString(deterministic=True)


def _write_texts(folder: pathlib.Path, split: str, items: list[Item]) -> str:
    data = json.dumps(vars(texts_of(items)), ensure_ascii=False).encode()
    (folder / prepared.texts_name(split)).write_bytes(data)
    return hashlib.sha256(data).hexdigest()


def _write_tfds_metadata(
    folder: pathlib.Path,
    items: dict[str, list[Item]],
    kind: str,
    shape: tuple[int, ...],
    dtype: str | None,
) -> None:
    text = tfds.features.Text
    features = {"id": text(), "captions": tfds.features.Sequence(text())}
    if dtype:
        stored = np.dtype(dtype).type
        features[kind] = tfds.features.Tensor(shape=shape, dtype=stored, encoding="bytes")
    elif kind != "none":
        features[kind] = text()
    splits = [
        tfds.core.SplitInfo(
            name=split,
            shard_lengths=[len(members)],
            num_bytes=(folder / prepared.records_name(split)).stat().st_size,
        )
        for split, members in items.items()
    ]
    tfds.folder_dataset.write_metadata(
        data_dir=files.absolute(folder),
        features=features,
        split_infos=splits,
        version=f"{prepared.FORMAT_VERSION}.0.0",
        check_data=False,  # The check needs TensorFlow.
        description="Prepared by ssjax.",
    )
