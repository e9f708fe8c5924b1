"""Finds the items' files in the folders that the user named, and nowhere else."""

import os
import pathlib
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

from ssjax._src.errors import UserError
from ssjax._src.prepare.items import Item, Skipped, checked_text
from ssjax._src.prepare.readers.columns import EXTENSIONS, Layout, is_picture_name
from ssjax._src.prepare.readers.text import InputFile, documents, peek

_ENDINGS = [f".{case(ending)}" for ending in EXTENSIONS for case in (str.lower, str.upper)]


def refuse_climbing_names(items: Iterable[Item]) -> None:
    """Raises for a picture's name such as `../../x.jpg`."""
    for item in items:
        if ".." in f"{item.folder}/{item.id}".replace("\\", "/").split("/"):
            raise _outside(item)


def files_in(folder: str, *endings: str) -> dict[str, pathlib.Path]:
    """The visible files at any depth with these endings, by their paths within `folder`."""
    root = pathlib.Path(os.path.expanduser(folder)).resolve()
    paths = (path for path in root.rglob("[!.]*") if path.suffix.lower() in endings)
    files = {str(path.relative_to(root)): path for path in sorted(paths)}
    for path in files.values():
        if not path.resolve().is_relative_to(root):
            raise UserError(f"{path} is a link that leads outside {folder}; copy the file there")
    if not files:
        raise UserError(f"{folder} is a folder with no {' or '.join(endings)} file")
    return files


def read_folder(folder: str, layout: Layout) -> Iterator[Item]:
    """The texts of its `.txt` files. Captions are lines, named as the picture beside the file."""
    for name, path in files_in(folder, ".txt").items():
        file = InputFile(str(path), layout.encoding, may_be_empty=True)
        first, texts = peek(item for item in documents(file, layout.documents) if item.targets)
        if layout.text:
            yield from texts if first else [Item("", [""], str(path))]
        else:
            captions = [checked_text(item.targets[0], item.where, "caption") for item in texts]
            ending = next((ending for ending in _ENDINGS if path.with_suffix(ending).exists()), "")
            yield Item(name[:-4] + ending, captions or [""], str(path))


def owners(
    places: Iterable[tuple[Item, Hashable]], skipped: Skipped, what: str, advice: str
) -> dict[Any, Item]:
    """The items by the place of their picture or features. An item without one is skipped."""
    found: dict[Any, Item] = {}
    for item, place in places:
        if place is None:
            skipped.add_absent(item, f"no {what}")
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
            if not root.is_dir():
                raise UserError(f"--images={folder}: no such folder")

    def select(self, items: Sequence[Item], skipped: Skipped) -> list[Item]:
        """Returns the items whose picture exists."""
        searched = ", ".join(map(str, self._roots))
        advice = f"looked in {searched}; name the pictures' folder with --images, or use --features"
        places = ((item, self._find(item)) for item in items)
        return list(owners(places, skipped, "picture", advice).values())

    def read(self, items: Sequence[Item]) -> Iterator[tuple[Item, bytes]]:
        """Yields selected items with their encoded pictures."""
        for item in items:
            try:
                yield item, pathlib.Path(self._find(item) or item.id).read_bytes()
            except OSError as error:
                raise UserError(f"{error.filename}: cannot read it: {error.strerror}") from None

    def _find(self, item: Item) -> pathlib.Path | None:
        name = item.id.replace("\\", "/")
        paths = {root / sub / name for root in self._roots for sub in (item.folder, "")}
        if not all(map(self._inside, paths)):
            raise _outside(item)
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


def _outside(item: Item) -> UserError:
    return UserError(
        f"{item.where}: {str(pathlib.PurePath(item.folder, item.id))!r:.200} leads outside the "
        "pictures' folder; write names relative to that folder"
    )
