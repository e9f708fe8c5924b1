"""Reads a prepared dataset, without importing TFDS. docs/data.md describes the folder."""

import bisect
import dataclasses
import functools
import hashlib
import itertools
import json
import logging
import math
import re
import threading
import typing
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

import google_crc32c
import msgspec
import numpy as np
from array_record.python.array_record_module import ArrayRecordReader

from ssjax._src import files
from ssjax._src.data.examples import Conversation
from ssjax._src.errors import UserError

FORMAT_VERSION = 2
MANIFEST = "ssjax.json"
_BYTES_A_READ = 2**25
# A dataset with no checksums is read whole to check it, up to this size: a few seconds' work.
_BYTES_TO_HASH = 2 * 10**9
_AGAIN = "copy the dataset again, or run `ssjax prepare` again"
# Unrelated sets of pictures share names such as 7.png, IMG_0042.jpg and train:3.
_COUNTED_NAME = re.compile(r"\D*\d{1,7}(\.\w+)?")


def records_name(split: str) -> str:
    """The file of a split's examples, named as TFDS expects."""
    return f"ssjax-{split}.array_record-00000-of-00001"


def texts_name(split: str) -> str:
    """The file that repeats a split's text, so that it can be read without the arrays."""
    return f"texts-{split}.json"


def checksum(data: bytes) -> str:
    """The eight digits that the manifest keeps for each item's array, and each block of text."""
    return f"{google_crc32c.value(data):08x}"


def fingerprint_of(
    kind: str, shape: Sequence[int], dtype: str | None, texts: dict[str, str], arrays: list[str]
) -> str:
    """From each split's hash of its `texts` and of its `arrays`."""
    return hashlib.sha256(json.dumps([kind, shape, dtype, texts, arrays]).encode()).hexdigest()


@dataclasses.dataclass(frozen=True)
class Texts:
    """A split's text. Each member is a read-only sequence with one entry an item.

    Attributes:
      captions: Each item's targets. A conversation's are the contents of its assistant turns.
      sources: A conversation's is a text that stands for its messages before the last answer.
      result_ids: The `image_id`s of COCO results.
      columns: The other columns of each target's row, or of a conversation's one row. None if no
        row has any.
      prompt_columns: The names of those that tell examples apart, as a source does.
      has_targets: False for prompts alone, each of which has one empty target.
    """

    ids: Sequence[str]
    captions: Sequence[list[str]]
    sources: Sequence[str] | None
    result_ids: Sequence[int | str]
    conversations: Sequence[Conversation] | None = None
    columns: Sequence[list[dict[str, Any]]] | None = None
    prompt_columns: tuple[str, ...] = ()
    has_targets: bool = True


def text_key(text: str, rows: Sequence[dict[str, Any]], prompt_columns: Sequence[str]) -> str:
    """What a source, with its row's `prompt_columns`, or a plain text is known by."""
    if not prompt_columns:
        return text.strip()
    cells = (rows[0].get(name) or "" for name in sorted(prompt_columns))
    return "\n".join(str(part).strip() for part in (text, *cells))


def example_keys(kind: str, texts: Texts) -> Iterable[Hashable]:
    """One key an item. Items with equal keys are the same example, in one dataset or in two.

    An example is known by what the model is given, whatever its targets: its source or picture, or
    for plain text the text itself. White space at the ends of a text makes no difference.
    A picture is known by its id, and by its captions too if the id is only a counter.
    """
    if kind == "source":
        rows: Iterable[Any] = (texts.prompt_columns and texts.columns) or itertools.repeat([{}])
        pairs = zip(texts.sources or (), rows, strict=False)
        return (text_key(source, row, texts.prompt_columns) for source, row in pairs)
    if kind == "none":
        return (targets[0].strip() for targets in texts.captions)
    return (
        (name, *sorted(captions)) if _COUNTED_NAME.fullmatch(name) else name
        for name, captions in zip(texts.ids, texts.captions, strict=True)
    )


class Blocks(msgspec.Struct):
    """Runs of items in a file of texts.

    Attributes:
      starts: The first item of each block, and then the number of items.
      places: For each member of `Texts`, each block's offset, size and `checksum`.
    """

    starts: list[int]
    places: dict[str, list[tuple[int, int, str]]]


class _Member(Sequence[Any]):
    """One member of `Texts`, which holds only the block that it read last."""

    def __init__(self, path: str, name: str, blocks: Blocks) -> None:
        self._path, self._starts, self._places = path, blocks.starts, blocks.places[name]
        self._type = typing.get_type_hints(Texts)[name]
        self._last: tuple[int, list[Any]] = (-1, [])

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[Any]:
        return itertools.chain.from_iterable(map(self._block, range(len(self._places))))

    def __getitem__(self, index: Any) -> Any:
        index = range(len(self))[index]
        if isinstance(index, range):
            return [self[each] for each in index]
        number = bisect.bisect(self._starts, index) - 1
        if (last := self._last)[0] != number:
            last = self._last = number, self._block(number)
        return last[1][index - self._starts[number]]

    def _block(self, number: int) -> list[Any]:
        offset, size, expected = self._places[number]
        with files.absolute(self._path).open("rb") as file:
            file.seek(offset)
            data: Any = file.read(size)
        if checksum(data) != expected:
            raise _changed(self._path)
        return msgspec.json.decode(b"[%b]" % data, type=self._type)


class Arrays:
    """A split's features or pictures, in the order of its `Texts`. Safe to share among threads.

    With `checksums`, every item is checked whenever it is read.
    """

    def __init__(
        self, path: str, length: int, shape: tuple[int, ...], dtype: str, checksums: str | None
    ) -> None:
        self._path, self._length, self._checksums = path, length, checksums
        self.shape, self.dtype = shape, np.dtype(dtype)
        self._item_bytes = math.prod(shape) * self.dtype.itemsize
        self.nbytes = length * self._item_bytes
        self._lock = threading.Lock()
        self._reader: ArrayRecordReader | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Arrays, (self._path, self._length, self.shape, self.dtype.name, self._checksums)

    def __len__(self) -> int:
        return self._length

    def take(self, indices: Sequence[int] | np.ndarray) -> np.ndarray:
        """Returns [len(indices), *shape], reading only those items."""
        wanted = [int(index) for index in indices]
        if wanted and not 0 <= min(wanted) <= max(wanted) < self._length:
            raise IndexError(f"indices must lie in [0, {self._length})")
        result = np.empty((len(wanted), *self.shape), self.dtype)
        for row, (_, array) in enumerate(self.records(wanted)):
            result[row] = np.frombuffer(array, self.dtype).reshape(self.shape)
        return result

    def load(self) -> np.ndarray:
        """Returns the whole split."""
        return self.take(range(self._length))

    def records(self, indices: Sequence[int]) -> Iterator[tuple[bytes, bytes]]:
        """Each item's record in two parts: what holds its id and captions, and its array."""
        step, size = max(1, _BYTES_A_READ // self._item_bytes), self._item_bytes
        for start in range(0, len(indices), step):
            part = list(indices[start : start + step])
            for index, record in zip(part, self._read(part), strict=True):
                # The writer puts the array's bytes last, so a record needs no parsing.
                head, array = record[:-size], record[-size:]
                expected = self._checksums and self._checksums[8 * index : 8 * index + 8]
                if not head or (self._checksums is not None and checksum(array) != expected):
                    raise _changed(self._path)
                yield head, array

    def _read(self, indices: list[int]) -> list[bytes]:
        with self._lock:
            try:
                if self._reader is None:
                    self._reader = ArrayRecordReader(
                        self._path,
                        "readahead_buffer_size:0,max_parallelism:0",
                        file_reader_buffer_size=2**15,
                    )
                return self._reader.read(indices)
            except (RuntimeError, IndexError) as error:
                self._reader = None
                raise UserError(f"{self._path} is damaged ({error}); {_AGAIN}") from None


@dataclasses.dataclass(frozen=True)
class Prepared:
    """A dataset that `ssjax prepare` wrote.

    Attributes:
      kind: "features", "image", "source", or "none" for plain text.
      shape: Of one item's array: (vectors, width), (height, width, 3), or () for text.
      splits: The number of items in each of "train", "val" and "test" that exists.
      fingerprint: A hash of the ids, text and arrays, in order.
      backbone: {"name", "grid"} of the network that computed the features, if ssjax ran it.
      checksums: For each split, its items' checksums, joined. Older datasets have none.
      overlap: For each held-out split with items that training has too, their number. Only
        `--keep_overlap` leaves any. Older datasets were not checked, and record none.
      has_conversations: Whether the items are conversations. Their kind is "source".
      has_targets: False for prompts alone.
      prompt_columns: The columns that the model is given besides the source.
      columns_fingerprint: A hash of the rows' other columns, or None if they have none. Unless
        there are `prompt_columns`, `fingerprint` leaves those out, so what reads one needs both.
      blocks: For each split whose text is too large to hold, where its parts lie.
    """

    path: str
    kind: str
    shape: tuple[int, ...]
    dtype: str | None
    splits: dict[str, int]
    fingerprint: str
    backbone: dict[str, Any] | None
    text_hashes: dict[str, str]
    file_sizes: dict[str, int]
    # Version 1 has none of the rest, or only the first two.
    checksums: dict[str, str] = dataclasses.field(default_factory=dict, repr=False)
    overlap: dict[str, int] = dataclasses.field(default_factory=dict)
    has_conversations: bool = False
    has_targets: bool = True
    prompt_columns: tuple[str, ...] = ()
    columns_fingerprint: str | None = None
    blocks: dict[str, Blocks] = dataclasses.field(default_factory=dict, repr=False)

    def texts(self, split: str) -> Texts:
        """The text of `split`. That of a large one is read, and checked, only as it is used."""
        self._require(split)
        file = files.absolute(self.path) / texts_name(split)
        stated: Any = {"prompt_columns": self.prompt_columns, "has_targets": self.has_targets}
        if blocks := self.blocks.get(split):
            members: Any = {name: _Member(str(file), name, blocks) for name in blocks.places}
            return Texts(**{"sources": None} | members, **stated)
        data = file.read_bytes()
        if hashlib.sha256(data).hexdigest() != self.text_hashes[split]:
            raise _changed(file)
        texts = msgspec.json.decode(data, type=Texts)
        return dataclasses.replace(texts, **stated)

    def arrays(self, split: str) -> Arrays:
        """Gives access to the features or pictures of `split`."""
        self._require(split)
        known = self.checksums or self._computed_checksums
        return self._arrays(split, known.get(split, "") if known else None)

    def check_arrays(self) -> None:
        """Reads a few items of each split, so that a replaced file is refused before any work."""
        for split, count in self.splits.items() if self.dtype else ():
            self.arrays(split).take(_a_few_of(count))

    @functools.cached_property
    def _computed_checksums(self) -> dict[str, str]:
        """A dataset without checksums has only its fingerprint, a hash of all splits together."""
        unchecked = {split: self._arrays(split, None) for split in self.splits}
        if sum(arrays.nbytes for arrays in unchecked.values()) > _BYTES_TO_HASH:
            self._check_ids(unchecked)
            return {}
        hashes, checksums = [], {}
        for split, arrays in unchecked.items():
            whole, each = hashlib.sha256(), []
            for _, array in arrays.records(range(len(arrays))):
                whole.update(array)
                each.append(checksum(array))
            hashes.append(whole.hexdigest())
            checksums[split] = "".join(each)
        found = fingerprint_of(self.kind, self.shape, self.dtype, self.text_hashes, hashes)
        if found != self.fingerprint:
            raise _changed(f"an array file in {self.path}")
        return checksums

    def _check_ids(self, unchecked: dict[str, Arrays]) -> None:
        for split, arrays in unchecked.items():
            ids, indices = self.texts(split).ids, _a_few_of(len(arrays))
            for index, (head, _) in zip(indices, arrays.records(indices), strict=True):
                if ids[index].encode() not in head:
                    raise _changed(files.absolute(self.path) / records_name(split))
        logging.getLogger("ssjax").warning(
            f"{self.path} has no checksums and is too large to check whole, so other arrays for "
            "the same pictures would go unnoticed; `ssjax prepare` now records checksums"
        )

    def _arrays(self, split: str, checksums: str | None) -> Arrays:
        if self.dtype is None:
            raise ValueError("a dataset of text has no arrays")
        file = files.absolute(self.path) / records_name(split)
        return Arrays(str(file), self.splits[split], self.shape, self.dtype, checksums)

    def _require(self, split: str) -> None:
        if split not in self.splits:
            raise UserError(f"{self.path} has no {split} split, only {', '.join(self.splits)}")


def open_prepared(path: str) -> Prepared:
    """Opens the folder that `ssjax prepare --out` named, having checked that it is whole."""
    folder = files.resolved(path)
    if not (folder.is_dir() and (folder / MANIFEST).exists()):
        fault = f"is not a prepared dataset: it has no {MANIFEST}" * folder.exists()
        raise UserError(f"{path} {fault or 'does not exist'}; `ssjax prepare` makes a dataset")
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if (version := manifest["format_version"]) <= FORMAT_VERSION:
            prepared = msgspec.convert(manifest | {"path": str(folder)}, Prepared)
    except (ValueError, KeyError, TypeError, msgspec.ValidationError) as error:
        raise UserError(f"{folder / MANIFEST} is damaged ({error!r}); {_AGAIN}") from None
    if version > FORMAT_VERSION:
        raise UserError(
            f"{path} has format version {version}, and this ssjax reads up to {FORMAT_VERSION}; "
            "upgrade ssjax, or prepare the dataset again"
        )
    for name, size in prepared.file_sizes.items():
        if files.size(folder / name) != size:
            raise UserError(f"{path} is not whole: {name} is missing or has another size; {_AGAIN}")
    return prepared


def _a_few_of(count: int) -> list[int]:
    return list(range(0, count, max(1, count // 8)))


def _changed(what: object) -> UserError:
    return UserError(f"{what} has changed since it was prepared; {_AGAIN}")
