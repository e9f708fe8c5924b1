"""Features in a `.npz` file, read a row at a time so that its size does not matter."""

import contextlib
import math
import os
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from typing import IO

import numpy as np
from numpy.lib import format as npy

from ssjax._src.errors import UserError
from ssjax._src.prepare.items import Item, Skipped

_MAX_BYTES_AT_ONCE = 2**30
_WAY_OUT = "write it with np.savez(path, ids=np.array(names, dtype=str), features=array)"


class FeatureFile:
    """A file with `ids` [n] and `features` [n, vectors, width] or [n, width]."""

    def __init__(self, path: str) -> None:
        self._path = path
        with self._member("ids") as (stream, shape, _, dtype):
            if len(shape) != 1 or dtype.kind not in "USiu" or not dtype.itemsize:
                raise UserError(f"{path}: ids must be a list of names or integers; {_WAY_OUT}")
            ids = self._read(stream, shape, dtype).tolist()
            self._ids = [(i.decode() if isinstance(i, bytes) else str(i)).strip() for i in ids]
        with self._member("features") as (_, shape, _, dtype):
            if len(shape) not in (2, 3) or 0 in shape or dtype.kind != "f":
                raise UserError(
                    f"{path}: features must be floats of shape [items, vectors, width] or "
                    f"[items, width], found {dtype} {list(shape)}"
                )
        if shape[0] != len(self._ids):
            raise UserError(f"{path} has {len(self._ids):,} ids and {shape[0]:,} rows of features")
        self._shape = (1, *shape[1:])[-2:]
        self._rows: dict[str, int] = {}
        for row, name in enumerate(self._ids):
            if self._rows.setdefault(name, row) != row:
                raise UserError(f"{path}: the id {name!r} occurs twice; keep one row for each")
        self._items: dict[int, Item] = {}

    def select(self, items: Sequence[Item], skipped: Skipped) -> list[Item]:
        """Returns the items that have features, by file name or else by COCO's numeric id."""
        by_name = [self._rows.get(item.id) for item in items]
        by_number = [self._rows.get(str(item.number)) for item in items]
        rows = min(by_name, by_number, key=lambda rows: rows.count(None))
        for item, row in zip(items, rows, strict=True):
            if row is None:
                skipped.add(item, "no features")
            elif (other := self._items.setdefault(row, item)) is not item:
                raise UserError(f"{item.where}: {item.id} has the same numeric id as {other.id}")
        kept = list(self._items.values())
        skipped.refuse_if_most(kept, f"the ids of {self._path} look like {self._ids[0]!r}")
        return kept

    def __iter__(self) -> Iterator[tuple[Item, np.ndarray]]:
        """Yields the selected items in the file's order, as float16 if given so, else float32."""
        with self._member("features") as (stream, shape, column_major, dtype):
            stored = np.float16 if dtype.itemsize == 2 else np.float32
            # A column-major array has no row that can be read alone.
            whole = self._read(stream, shape[::-1], dtype).T if column_major else None
            for row in range(shape[0]):
                array = self._read(stream, shape[1:], dtype) if whole is None else whole[row]
                if row not in self._items:
                    continue
                with np.errstate(over="ignore"):
                    array = array.astype(stored, copy=False).reshape(self._shape)
                if not np.isfinite(array).all():
                    raise UserError(
                        f"{self._path}: the features of {self._ids[row]} hold NaN or infinity; "
                        "compute them again, or remove that row"
                    )
                yield self._items[row], array
            stream.read(1)  # zipfile compares the checksum at the end of a member.

    def _read(self, stream: IO[bytes], shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        size = math.prod(shape) * dtype.itemsize
        if size > _MAX_BYTES_AT_ONCE:
            raise UserError(
                f"{self._path}: {size:,} bytes would have to be read at once; save the features "
                "row by row, with np.ascontiguousarray"
            )
        return np.frombuffer(stream.read(size), dtype).reshape(shape)

    @contextlib.contextmanager
    def _member(self, name: str) -> Iterator[tuple[IO[bytes], tuple[int, ...], bool, np.dtype]]:
        """The array's stream after its header, its shape, whether column-major, and its type."""
        path = self._path
        if not os.path.isfile(os.path.expanduser(path)):
            raise UserError(f"--features={path}: no such file")
        try:
            with zipfile.ZipFile(os.path.expanduser(path)) as archive:
                if f"{name}.npy" not in archive.namelist():
                    found = ", ".join(n.removesuffix(".npy") for n in archive.namelist()[:10])
                    raise UserError(f"{path} has no array {name!r}, only {found}; {_WAY_OUT}")
                with archive.open(f"{name}.npy") as stream:
                    old = npy.read_magic(stream) == (1, 0)
                    read_header = npy.read_array_header_1_0 if old else npy.read_array_header_2_0
                    shape, column_major, dtype = read_header(stream)
                    if dtype.hasobject:
                        raise UserError(
                            f"{path}: {name!r} is a pickle, which could run code; {_WAY_OUT}"
                        )
                    yield stream, shape, column_major, dtype
        except UserError:
            raise
        except (
            zipfile.BadZipFile,
            zlib.error,
            tokenize.TokenError,
            EOFError,
            OSError,
            RuntimeError,
            ValueError,
        ) as error:
            raise UserError(f"{path} is not a whole .npz file ({error}); {_WAY_OUT}") from None
