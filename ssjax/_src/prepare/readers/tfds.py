"""A TFDS dataset that is already on disk, in TFRecord or ArrayRecord files.

Neither TensorFlow nor the dataset's own builder is used, so nothing is ever downloaded.
"""

import logging
import os
import re
import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import google_crc32c
import tensorflow_datasets as tfds
from array_record.python.array_record_data_source import ArrayRecordDataSource
from etils import epath
from google.protobuf.message import DecodeError
from tensorflow_datasets.proto import tf_example_pb2

from ssjax._src import files
from ssjax._src.errors import UserError, refuse_if
from ssjax._src.prepare.items import SPLIT_NAMES, Item, Skipped, checked_text, composed, merge
from ssjax._src.prepare.readers import columns, unread
from ssjax._src.prepare.readers.columns import Layout

_log = logging.getLogger("ssjax")


class TfdsDataset:
    """Targets with a picture or a source sentence. A nested field is named `captions/text`."""

    def __init__(
        self, name: str, data_dir: str | None, layout: Layout, image_column: str | None = None
    ) -> None:
        self._name, self._layout = name, layout
        folder = _find_folder(name, data_dir)
        try:
            self._info = tfds.builder_from_directory(folder).info
        except Exception as error:  # TFDS raises many types on damaged metadata.
            raise UserError(f"{folder}: TFDS cannot open this dataset: {error}") from None
        self._format = self._info.file_format.value if self._info.file_format else "tfrecord"
        if self._format not in ("tfrecord", "array_record"):
            raise UserError(f"{folder} is in {self._format} files; use tfrecord or array_record")

        fields = dict(_leaves(self._info.features))
        pictures = [n for n, field in fields.items() if isinstance(field, tfds.features.Image)]
        tensors = {n: f.np_dtype for n, f in fields.items() if isinstance(f, tfds.features.Tensor)}
        texts = [n for n, dtype in tensors.items() if dtype in (object, str, "U")]
        texts = [n for n in texts if not layout.ignores(n)]
        self.has_pictures = bool(pictures) and not layout.pairs
        self._target = self._field(texts, "target", layout.target_column)
        others = [n for n in texts if n != self._target]
        self._number = self._id = self._picture = self._source = None
        if self.has_pictures:
            self._picture = self._field(pictures, "image", image_column)
            numbers = [n for n in fields if n not in texts and n not in pictures]
            self._number = next((numbers[i] for i in columns.matches(numbers, "number")), None)
            if layout.id_column or columns.matches(others, "id"):
                names = list(fields) if layout.id_column else others
                self._id = self._field(names, "id", layout.id_column)
        else:
            self._source = self._field(others, "source", layout.id_column)
        self._unread = [n for n in others if n not in (self._id, self._source)]

    def items(self) -> list[Item]:
        """Reads the text of every split that is train, restval, val or test."""
        rows: list[Item] = []
        for split in self._info.splits:
            found = [item for item, _ in self._examples(split)]
            if any(any(item.targets) for item in found):
                rows += found
            else:
                why = "it has no targets" if split in SPLIT_NAMES else "not train, val or test"
                _log.warning(f"{self._name}: left out the split {split!r}: {why}")
        if set(self._info.splits) == {"train"}:
            for item in rows:
                item.split = None  # TFDS's name for data that has no splits.
        return merge(unread.checked(rows, self._name, self._layout), self._layout.prompt_columns)

    def select(self, items: Sequence[Item], skipped: Skipped) -> list[Item]:
        """Every example has a picture."""
        self._wanted = {item.id: item for item in items}
        return list(items)

    def read(self) -> Iterator[tuple[Item, bytes]]:
        """Yields each selected item once, with its encoded picture."""
        pictures: dict[str, int] = {}
        rows = (row for split in self._info.splits for row in self._examples(split))
        for row, fields in (pair for pair in rows if pair[0].id in self._wanted):
            data, *others = _values(fields, self._picture) or [b""]
            refuse_if(others, f"{row.where} has several pictures; ssjax takes one")
            if row.id not in pictures:
                yield self._wanted[row.id], data
            if pictures.setdefault(row.id, hash(data)) != hash(data):
                raise UserError(
                    f"{row.where}: another picture is also called {row.id}; name a field that "
                    "tells them apart with --id_column"
                )

    def _field(self, names: list[str], role: str, given: str | None) -> str:
        found = columns.choose(names, role, given, self._name, self._layout)
        complaint = f"{self._name}: cannot tell the {role} among {columns.listing(names)}"
        refuse_if(len(found) != 1, f"{complaint}; name its field with {self._layout.flag(role)}")
        return names[found[0]]

    def _examples(self, split: str) -> Iterator[tuple[Item, Mapping[str, Any]]]:
        noun = "caption" if self.has_pictures else "target"
        for index, record in enumerate(self._records(split) if split in SPLIT_NAMES else (), 1):
            where = f"{self._name}, {split} example {index}"
            try:
                fields = tf_example_pb2.Example.FromString(record).features.feature
                targets, ids, sources = (
                    [
                        checked_text(str(value), where, noun, strip=self.has_pictures)
                        for value in _values(fields, name, text=True)
                    ]
                    for name in (self._target, self._id, self._source)
                )
            except (DecodeError, UnicodeDecodeError) as error:
                raise UserError(f"{where} is damaged ({error}); build the dataset again") from None
            if len(ids) > 1 or len(sources) > 1:
                raise UserError(f"{where} has several ids or sources; name a field that has one")
            number = next(iter(_values(fields, self._number)), None)
            number = number if isinstance(number, int) else None
            name = ids[0] if ids else f"{split}:{index}" if number is None else str(number)
            source = composed("".join(sources)) if self._source else None
            item = Item(name, [*map(composed, targets)], where, SPLIT_NAMES[split], number, source)
            for other in self._unread:
                item.columns[0][other] = b" ".join(_values(fields, other)).decode(errors="replace")
            yield item, fields

    def _records(self, split: str) -> Iterator[bytes]:
        info = self._info.splits[split]
        read = _tfrecords if self._format == "tfrecord" else ArrayRecordDataSource
        for path, expected in zip(info.filepaths, info.shard_lengths, strict=True):
            count = 0
            try:
                for record in read(str(path)):
                    count += 1
                    yield record
                if count != expected:
                    raise EOFError(f"it has {count} of {expected} examples")
            except (OSError, RuntimeError, ValueError, EOFError, struct.error) as error:
                raise UserError(f"{path} is missing or damaged ({error}); copy it again") from None


def _find_folder(name: str, data_dir: str | None) -> epath.Path:
    """The folder of `dataset[/config][:version]`, by default its newest version."""
    if ((named := files.absolute(name)) / "dataset_info.json").exists():
        return named
    root = data_dir or os.environ.get("TFDS_DATA_DIR", "~/tensorflow_datasets")
    dataset, _, version = name.partition(":")
    base = files.absolute(root) / dataset
    patterns = (f"{prefix}{version or '*'}/dataset_info.json" for prefix in ("", "*/"))
    folders = [path.parent for pattern in patterns if base.exists() for path in base.glob(pattern)]
    folders = [folder for folder in folders if re.fullmatch(r"\d+\.\d+\.\d+", folder.name)]
    if not folders:
        raise UserError(
            f"--tfds={name}: no such dataset in {root}; name the folder that holds it with "
            "--data_dir (ssjax downloads nothing: build it first with `tfds build`)"
        )
    configs = sorted({f"{dataset}/{folder.parent.name}" for folder in folders})
    refuse_if(len(configs) > 1, f"--tfds={name}: choose one of {', '.join(configs)}")
    return max(folders, key=lambda folder: [int(part) for part in folder.name.split(".")])


def _leaves(feature: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    while isinstance(feature, tfds.features.Sequence):
        feature = feature.feature
    if isinstance(feature, tfds.features.FeaturesDict):
        for key, child in sorted(feature.items()):
            yield from _leaves(child, f"{name}/{key}" if name else key)
    else:
        yield name, feature


def _values(fields: Mapping[str, Any], name: str | None, *, text: bool = False) -> Sequence[Any]:
    for key in (name, f"{name}/ragged_flat_values") if name else ():
        if key in fields and (kind := fields[key].WhichOneof("kind")):
            values = getattr(fields[key], kind).value
            return [value.decode() for value in values] if text and kind == "bytes_list" else values
    return ()


def _tfrecords(path: str) -> Iterator[bytes]:
    """A TFRecord file is a run of (length, its checksum, data, its checksum)."""
    with files.absolute(path).open("rb") as file:

        def checked(data: Any) -> bytes:
            crc = google_crc32c.value(data)
            masked = ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
            if (masked,) != struct.unpack("<I", file.read(4)):
                raise OSError("a checksum does not match")
            return data

        while length := file.read(8):
            yield checked(file.read(struct.unpack("<Q", checked(length))[0]))
