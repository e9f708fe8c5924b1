"""Features in NumPy's files, read an item at a time so that their size does not matter."""

import math
import os
import pathlib
import zipfile
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.lib import format as npy

from ssjax._src.errors import UserError
from ssjax._src.prepare.items import Item, Skipped
from ssjax._src.prepare.readers.folders import files_in, owners

_MAX_BYTES_AT_ONCE = 2**30
_WAY_OUT = "write it with np.savez(path, ids=np.array(names, dtype=str), features=array)"


class FeatureFile:
    """A file with `ids` [n] and `features` [n, ...], or a folder with an array for each id."""

    def __init__(self, path: str) -> None:
        self._path, self._items = path, dict[int, Item]()
        if not os.path.exists(os.path.expanduser(path)):
            raise UserError(f"--features={path}: no such file or folder")
        is_folder = os.path.isdir(os.path.expanduser(path))
        self._files = files_in(path, ".npy", ".npz") if is_folder else {}
        self._ids = [name[:-4] for name in self._files] or _ids(path)
        self._rows: dict[str, int] = {}
        for row, name in enumerate(self._ids):
            if self._rows.setdefault(name, row) != row:
                raise UserError(f"{path}: the id {name!r} occurs twice; keep one row for each")

    def select(self, items: Sequence[Item], skipped: Skipped) -> list[Item]:
        """Returns the items that have features, by file name, COCO's numeric id or stem."""
        keys = ((item.id, str(item.number), os.path.splitext(item.id)[0]) for item in items)
        ways = (list(map(self._rows.get, way)) for way in zip(*keys, strict=True))
        rows = min(ways, key=lambda rows: rows.count(None))
        advice = f"the ids of {self._path} look like {self._ids[0]!r}"
        self._items = owners(zip(items, rows, strict=True), skipped, "features", advice)
        return list(self._items.values())

    def __iter__(self) -> Iterator[tuple[Item, np.ndarray]]:
        """Yields the selected items in the file's order, as float16 if given so, else float32."""
        first = None
        for row, array in self._arrays():
            what = f"{self._path}: the features of {self._ids[row]}"
            found = f"{array.dtype} {list(array.shape)}"
            first = first or found
            if array.ndim not in (1, 2) or not array.size or array.dtype.kind != "f":
                raise UserError(f"{what} must be floats of shape [vectors, width], found {found}")
            if found != first:
                raise UserError(f"{what} are {found} and others are {first}; save them all alike")
            with np.errstate(over="ignore"):
                array = array.astype(np.float16 if array.itemsize == 2 else np.float32, copy=False)
            if not np.isfinite(array).all():
                raise UserError(f"{what} hold NaN or infinity; compute them again, or remove them")
            yield self._items[row], np.atleast_2d(array)

    def _arrays(self) -> Iterator[tuple[int, np.ndarray]]:
        if self._files:
            files = enumerate(map(str, self._files.values()))
            return ((n, array) for n, file in files if n in self._items for array in _read(file))
        rows = enumerate(_read(self._path, "features", len(self._ids)))
        return ((n, array) for n, array in rows if n in self._items)


def _ids(path: str) -> list[str]:
    [ids] = _read(path, "ids")
    if ids.ndim != 1 or ids.dtype.kind not in "USiu" or not ids.size:
        raise UserError(f"{path}: ids must be a list of names or integers; {_WAY_OUT}")
    return [(os.fsdecode(i) if isinstance(i, bytes) else str(i)).strip() for i in ids.tolist()]


def _read(path: str, name: str | None = None, rows: int = 0) -> Iterator[np.ndarray]:
    """Yields the array `name`, or else the file's only one: whole, or its `rows` in turn."""
    try:
        file: pathlib.Path | zipfile.Path = pathlib.Path(os.path.expanduser(path))
        if name or path.lower().endswith(".npz"):
            arrays = {member.stem: member for member in zipfile.Path(str(file)).iterdir()}
            name = name or (next(iter(arrays)) if len(arrays) == 1 else "features")
            if name not in arrays:
                found = ", ".join(list(arrays)[:10])
                raise UserError(f"{path} has no array {name!r}, only {found}; {_WAY_OUT}")
            file = arrays[name]
        with file.open("rb") as stream:
            old = npy.read_magic(stream) == (1, 0)
            read_header = npy.read_array_header_1_0 if old else npy.read_array_header_2_0
            shape, fortran, dtype = read_header(stream)
            if dtype.hasobject:
                raise UserError(f"{path}: {file.stem!r} is a pickle, and may run code; {_WAY_OUT}")
            if rows and shape[:1] != (rows,):
                raise UserError(f"{path} has {rows:,} ids and {sum(shape[:1]):,} rows of features")
            # A column-major array has no row that can be read alone.
            count, part = (rows, shape[1:]) if rows and not fortran else (1, shape)
            if (size := math.prod(part) * dtype.itemsize) > _MAX_BYTES_AT_ONCE:
                raise UserError(
                    f"{path}: {size:,} bytes would have to be read at once; save the features "
                    "row by row, with np.ascontiguousarray"
                )
            for _ in range(count):
                array = np.ndarray(part, dtype, stream.read(size), order="F" if fortran else "C")
                yield from array if rows and fortran else [array]
            stream.read(1)  # zipfile compares the checksum at the end of a member.
    except UserError:
        raise
    except Exception as error:  # zipfile, zlib and NumPy raise many types on damaged data.
        raise UserError(f"{path} is not a whole .npz file ({error}); {_WAY_OUT}") from None
