"""A run folder's copies of its user's files, under `code/DIGEST/`, so that it opens anywhere."""

import pathlib
from collections.abc import Iterator, Mapping
from typing import Any

from etils import epath

from ssjax._src import files
from ssjax._src.errors import UserError
from ssjax._src.settings import user_code
from ssjax._src.settings.user_code import Reference
from ssjax._src.settings.user_program import Program

_CODE, _MODULES = "code", "modules"


def keep(fields: Mapping[str, Any], folder: epath.Path) -> dict[str, Any]:
    """Copies the files that `fields` name, and returns the fields as `run.json` has them."""

    def copied(reference: Reference) -> Reference:
        program = reference.program
        place = f"{_CODE}/{program.digest}"
        for key, source in program.modules.items():
            files.write_bytes(folder / place / _MODULES / key, source)
        file = f"{place}/{pathlib.PurePath(reference.path).name}"
        files.write_bytes(folder / file, program.source)
        return Reference(file, reference.name)

    return user_code.rewritten(fields, copied)


def copies(stored: Mapping[str, Any], folder: epath.Path) -> dict[str, bytes]:
    """The files that the fields of a `run.json` need, by their paths in the folder."""
    found = {}
    for reference in user_code.references(stored):
        program = _copy(reference, folder)
        modules = f"{_CODE}/{_digest_of(reference)}/{_MODULES}"
        found[reference.path] = program.source
        found |= {f"{modules}/{key}": source for key, source in program.modules.items()}
    return found


def identities(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a `run.json`, with each copy as `NAME@DIGEST`. No file is read."""
    return user_code.rewritten(stored, lambda copy: f"{copy.name}@{_digest_of(copy)}")


def _digest_of(reference: Reference) -> str:
    return pathlib.PurePath(reference.path).parent.name


def opened(stored: Mapping[str, Any], folder: epath.Path, *, trust: bool) -> dict[str, Any]:
    """The fields of a `run.json`, naming the folder's copies. Without `trust`, none will run."""

    def found(reference: Reference) -> Reference:
        program = _copy(reference, folder)
        copy = Reference(str(folder / reference.path), reference.name, withheld=not trust)
        return copy.pinned(program) if program.modules else copy

    return user_code.rewritten(stored, found)


def _copy(reference: Reference, folder: epath.Path) -> Program:
    file = folder / reference.path
    if files.size(file) is not None:
        places = dict(_sources_under(file.parent / _MODULES))
        modules = {key: place.read_bytes() for key, place in places.items()}
        paths = {key: pathlib.Path(place) for key, place in places.items()}
        program = Program(file.read_bytes(), modules, paths)
        if program.digest == _digest_of(reference):
            return program
    raise UserError(
        f"{file} or a module under {file.parent / _MODULES} is missing, or is not the file that "
        "the run was trained with; put that file there again"
    )


def _sources_under(folder: epath.Path, prefix: str = "") -> Iterator[tuple[str, epath.Path]]:
    for path in folder.iterdir() if folder.is_dir() else ():
        if path.suffix == ".py" and not path.name.startswith("."):
            yield prefix + path.name, path
        else:
            yield from _sources_under(path, f"{prefix}{path.name}/")
