"""Finds the items' pictures in the folders that the user named, and nowhere else."""

import os
import pathlib
from collections.abc import Iterable, Iterator, Sequence

from ssjax._src.errors import UserError
from ssjax._src.prepare.items import Item, Skipped


def refuse_climbing_names(items: Iterable[Item]) -> None:
    """Raises for a picture's name such as `../../x.jpg`."""
    for item in items:
        if ".." in f"{item.folder}/{item.id}".replace("\\", "/").split("/"):
            raise _outside(item)


class PictureFolders:
    """Pictures whose ids are paths relative to one of `folders`."""

    def __init__(self, folders: Sequence[str]) -> None:
        self._roots = [pathlib.Path(os.path.expanduser(folder)).resolve() for folder in folders]
        for folder, root in zip(folders, self._roots, strict=True):
            if not root.is_dir():
                raise UserError(f"--images={folder}: no such folder")
        self._paths: dict[str, pathlib.Path] = {}

    def select(self, items: Sequence[Item], skipped: Skipped) -> list[Item]:
        """Returns the items whose picture exists."""
        owners: dict[pathlib.Path, Item] = {}
        for item in items:
            if (path := self._find(item)) is None:
                skipped.add(item, "no picture")
            elif (other := owners.setdefault(path, item)) is not item:
                raise UserError(
                    f"{item.where}: {item.id} is the same file as {other.id} ({other.where}); "
                    "use one name for it"
                )
            else:
                self._paths[item.id] = path
        kept = list(owners.values())
        searched = ", ".join(map(str, self._roots))
        skipped.refuse_if_most(
            kept,
            f"looked in {searched}; name the pictures' folder with --images, or give --features",
        )
        return kept

    def read(self, items: Sequence[Item]) -> Iterator[tuple[Item, bytes]]:
        """Yields selected items with their encoded pictures."""
        for item in items:
            path = self._paths[item.id]
            try:
                yield item, path.read_bytes()
            except OSError as error:
                raise UserError(f"{path}: cannot read the picture: {error.strerror}") from None

    def _find(self, item: Item) -> pathlib.Path | None:
        name = item.id.replace("\\", "/")
        found = set()
        for path in {root / sub / name for root in self._roots for sub in (item.folder, "")}:
            if not self._inside(path):
                raise _outside(item)
            try:
                if path.is_file():
                    found.add(path.resolve())
            except (OSError, ValueError):
                continue  # Too long to be a file's name.
        for path in found:
            if not self._inside(path):
                raise UserError(
                    f"{item.where}: {item.id} is a link to {path}, outside the pictures' folder; "
                    f"to allow it, add --images={path.parent}"
                )
        if len(found) > 1:
            first, second = sorted(found)[:2]
            raise UserError(f"{item.where}: {item.id} could be {first} or {second}; rename one")
        return found.pop() if found else None

    def _inside(self, path: pathlib.Path) -> bool:
        return any(path.is_relative_to(root) for root in self._roots)


def _outside(item: Item) -> UserError:
    return UserError(
        f"{item.where}: {str(pathlib.PurePath(item.folder, item.id))!r:.200} leads outside the "
        "pictures' folder; write names relative to that folder"
    )
