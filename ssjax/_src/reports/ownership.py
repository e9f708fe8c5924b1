"""Writes a report's files into a folder that may hold the user's own, and harms none of those.

`ssjax_files.json` lists the checksums of what was written there. A file that matches none of them
is the user's, or has been edited, and is left as it is.
"""

import hashlib
import logging
import pathlib
from collections.abc import Mapping
from typing import Literal

import msgspec
from etils import epath

from ssjax._src import files
from ssjax._src.runs import migrate

LEDGER = "ssjax_files.json"
# Several are remembered for each name, since shards write reports at the same time.
_VERSIONS = 16

_logger = logging.getLogger("ssjax")
_Ledger = dict[str, list[str]]


def write_own(folder: epath.Path, contents: Mapping[str, bytes | None]) -> dict[str, str]:
    """Writes each file, or removes it for None. Returns the name that each file now has.

    Where a name is taken, as `report.tex` may be, the file is written as `report.ssjax.tex`.
    """
    places, changes = {}, dict[str, bytes | None]()
    for name, content in contents.items():
        for place in (name, beside(name)):
            if _claim(folder, place, content):
                if content is not None and name not in places:
                    places[name], changes[place] = place, content
                elif (folder / place).exists():
                    changes[place] = None
        if content is not None and places.get(name) != name:
            instead = f"see {places[name]}" if name in places else "move it to get a new one"
            _logger.warning("%s is yours, or was edited, and is kept; %s", folder / name, instead)
    # Listed first, so that a kill leaves no file unlisted; and again, in case of another shard.
    _record(folder, changes)
    for place, content in changes.items():
        if content is None:
            (folder / place).unlink(missing_ok=True)
        else:
            files.write_bytes(folder / place, content)
    _record(folder, changes)
    return places


def beside(name: str) -> str:
    stem, suffix = name.rsplit(".", 1)
    return f"{stem}.ssjax.{suffix}"


def is_own(folder: epath.Path, name: str) -> bool:
    """Whether there is a file of this name that ssjax wrote."""
    path = folder / name
    return (
        path.exists() and not path.is_dir() and _origin(folder, name, path.read_bytes()) != "user"
    )


def _origin(folder: epath.Path, name: str, present: bytes) -> Literal["listed", "older", "user"]:
    # Read after the file, since another shard lists a file before it writes it.
    if listed := _read_ledger(folder).get(name):
        return "listed" if _checksum(present) in listed else "user"
    return "older" if migrate.is_unlisted_report(name, present) else "user"


def _claim(folder: epath.Path, name: str, content: bytes | None) -> bool:
    """Whether what has this name may be replaced."""
    try:
        present = (folder / name).read_bytes()
    except FileNotFoundError:
        return True
    except (IsADirectoryError, NotADirectoryError):
        return False
    origin = "listed" if present == content else _origin(folder, name, present)
    if origin == "older":  # Nothing can show whether it was edited, so a copy is kept.
        copy = f"{_checksum(present)[:8]}-{pathlib.PurePath(name).name}"
        files.write_bytes(folder / "set_aside" / "reports" / copy, present)
    return origin != "user"


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _read_ledger(folder: epath.Path) -> _Ledger:
    try:
        return msgspec.json.decode((folder / LEDGER).read_bytes(), type=_Ledger)
    except (FileNotFoundError, ValueError, msgspec.DecodeError):
        return {}


def _record(folder: epath.Path, changes: Mapping[str, bytes | None]) -> None:
    ledger = _read_ledger(folder)
    new = {
        name: [*ledger.get(name, []), checksum][-_VERSIONS:]
        for name, content in changes.items()
        if content is not None and (checksum := _checksum(content)) not in ledger.get(name, [])
    }
    if new:
        files.write_json(folder / LEDGER, ledger | new)
