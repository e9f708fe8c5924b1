"""The items' pictures, features and texts, found where the user said and nowhere else."""

import hashlib
import math
import os
import pathlib
import zipfile
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib import format as npy

from ssjax._src.errors import UserError, refuse_if
from ssjax._src.prepare.items import Item, Skipped, checked_text
from ssjax._src.prepare.readers.columns import EXTENSIONS, Layout, is_picture_name
from ssjax._src.prepare.readers.text import InputFile, documents, peek, progress

_MAX_BYTES_AT_ONCE = 2**30
_WAY_OUT = "write it with np.savez(path, ids=np.array(names, dtype=str), features=array)"
_ENDINGS = [f".{case(ending)}" for ending in EXTENSIONS for case in (str.lower, str.upper)]


def _files_in(folder: str, *endings: str) -> dict[str, pathlib.Path]:
    """The visible files at any depth with these endings, by their paths within `folder`."""
    root = pathlib.Path(os.path.expanduser(folder)).resolve()
    paths = (path for path in root.rglob("[!.]*") if path.suffix.lower() in endings)
    files = {str(path.relative_to(root)): path for path in sorted(paths)}
    for path in files.values():
        if not path.resolve().is_relative_to(root):
            raise UserError(f"{path} is a link that leads outside {folder}; copy the file there")
    refuse_if(not files, f"{folder} is a folder with no {' or '.join(endings)} file")
    return files


def read_folder(folder: str, layout: Layout) -> Iterator[Item]:
    """The texts of its `.txt` files. Captions are lines, named as the picture beside the file."""
    for name, path in _files_in(folder, ".txt").items():
        file = InputFile(str(path), layout.encoding, may_be_empty=True)
        first, texts = peek(item for item in documents(file, layout.documents) if item.targets)
        if layout.text:
            yield from texts if first else [Item("", [""], str(path))]
        else:
            captions = [checked_text(item.targets[0], item.where, "caption") for item in texts]
            ending = next((ending for ending in _ENDINGS if path.with_suffix(ending).exists()), "")
            yield Item(name[:-4] + ending, captions or [""], str(path))


def _owners(
    places: Iterable[tuple[Item, Hashable]], skipped: Skipped, what: str, advice: str
) -> dict[Any, Item]:
    """The items by the place of their picture or features. An item without one is skipped."""
    found, places = dict[Any, Item](), list(places)
    # A subset may be small, but not empty.
    is_fault = not skipped.subset or all(place is None for _, place in places)
    for item, place in places:
        if place is None:
            skipped.add(item, f"no {what}", fault=is_fault)
        elif (other := found.setdefault(place, item)) is not item:
            raise UserError(
                f"{item.where}: {item.id} has the same {what} as {other.id} ({other.where}); "
                "use one name and one split for it"
            )
    skipped.refuse_if_most(list(found.values()), f"{advice}; --subset takes those that exist")
    return found


class PictureFolders:
    """Pictures whose ids are paths relative to one of `folders`, with or without an extension."""

    def __init__(self, folders: Sequence[str]) -> None:
        self._roots = [pathlib.Path(os.path.expanduser(folder)).resolve() for folder in folders]
        for folder, root in zip(folders, self._roots, strict=True):
            refuse_if(not root.is_dir(), f"--images={folder}: no such folder")

    def select(self, items: Sequence[Item], skipped: Skipped) -> list[Item]:
        """Returns the items whose picture exists."""
        searched = ", ".join(map(str, self._roots))
        advice = f"looked in {searched}; name the pictures' folder with --images, or use --features"
        places = ((item, self._find(item)) for item in items)
        self._items = _owners(places, skipped, "picture", advice)
        return list(self._items.values())

    def read(self) -> Iterator[tuple[Item, bytes]]:
        """Yields the selected items with their encoded pictures."""
        for path, item in self._items.items():
            try:
                yield item, path.read_bytes()
            except OSError as error:
                raise UserError(f"{path}: cannot read it: {error.strerror}") from None

    def _find(self, item: Item) -> pathlib.Path | None:
        name = item.id.replace("\\", "/")
        paths = {root / sub / name for root in self._roots for sub in (item.folder, "")}
        if any(".." in path.parts or not self._inside(path) for path in paths):
            raise UserError(
                f"{item.where}: {os.path.join(item.folder, item.id)!r:.200} leads outside the "
                "pictures' folder; write names relative to that folder"
            )
        found = set(filter(os.path.isfile, paths))
        if not found and not is_picture_name(name):
            named = (pathlib.Path(f"{path}{ending}") for path in paths for ending in _ENDINGS)
            found = set(filter(os.path.isfile, named))
        own = {path for path in found if item.home and path.is_relative_to(item.home)}
        first = min(files := {path.resolve() for path in own or found}, default=None)
        if len(files) > 1:
            raise UserError(f"{item.where}: {item.id} could be {first} or {max(files)}; rename one")
        if first and not self._inside(first):
            raise UserError(
                f"{item.where}: {item.id} is a link to {first}, outside the pictures' folder; "
                f"to allow it, add --images={first.parent}"
            )
        return first

    def _inside(self, path: pathlib.Path) -> bool:
        return any(path.is_relative_to(root) for root in self._roots)


class FeatureFile:
    """A file with `ids` [n] and `features` [n, ...], or a folder with an array for each id.

    It is read an item at a time, so that its size does not matter.
    """

    kind, backbone = "features", None

    def __init__(self, path: str) -> None:
        self._path, self._items = path, dict[int, Item]()
        whole = os.path.expanduser(path)
        refuse_if(not os.path.exists(whole), f"--features={path}: no such file or folder")
        self._files = _files_in(path, ".npy", ".npz") if os.path.isdir(whole) else {}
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
        self._items = _owners(zip(items, rows, strict=True), skipped, "features", advice)
        return list(self._items.values())

    def load(self, cache: pathlib.Path, skipped: Skipped) -> list[tuple[Item, str]]:
        """The selected items in the order of `arrays`, each with a hash of its features."""
        items = [self._items[row] for row in sorted(self._items)]
        rows = progress(zip(items, self.arrays(), strict=True), "reading", len(items))
        return [(item, hashlib.sha256(array.tobytes()).hexdigest()) for item, array in rows]

    def arrays(self) -> Iterator[np.ndarray]:
        """The selected features in the file's order, as float16 if given so, else float32."""
        first = None
        for row, array in self._stored():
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
            yield np.atleast_2d(array)

    def _stored(self) -> Iterator[tuple[int, np.ndarray]]:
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
