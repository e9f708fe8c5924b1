"""A run folder's copies of its user's files, under `code/DIGEST/`, so that it opens anywhere."""

import pathlib
from collections.abc import Mapping
from typing import Any

from etils import epath

from ssjax._src import files
from ssjax._src.errors import UserError
from ssjax._src.settings import user_code
from ssjax._src.settings.user_code import Reference

CODE = "code"


def keep(fields: Mapping[str, Any], folder: epath.Path) -> dict[str, Any]:
    """Copies the files that `fields` name, and returns the fields as `run.json` has them."""

    def copied(reference: Reference) -> Reference:
        place = f"{CODE}/{reference.digest}/{pathlib.PurePath(reference.path).name}"
        files.write_bytes(folder / place, reference.source)
        return Reference(place, reference.name)

    return user_code.rewritten(fields, copied)


def opened(stored: Mapping[str, Any], folder: epath.Path, *, trust: bool) -> dict[str, Any]:
    """The fields of a `run.json`, naming the folder's copies. Without `trust`, none will run."""

    def found(reference: Reference) -> Reference:
        copy = Reference(str(folder / reference.path), reference.name, withheld=not trust)
        digest = pathlib.PurePath(reference.path).parent.name
        if files.size(folder / reference.path) is None or copy.digest != digest:
            raise UserError(
                f"{copy.path} is missing, or is not the file that the run was trained with; "
                "put that file there again"
            )
        return copy

    return user_code.rewritten(stored, found)
