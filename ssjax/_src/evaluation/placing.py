"""Puts an export's files in their folder, where the old export stays whole until the new one is."""

import contextlib
import ctypes
import hashlib
import os
import pathlib
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator

import msgspec
from etils import epath

from ssjax._src import files
from ssjax._src.errors import UserError

FORMAT_VERSION = 1
_RECEIPT, _CONFIGS = "export.json", ("config.json", "adapter_config.json")
_WEIGHTS = re.compile(r"(adapter_)?model(-\d+-of-\d+)?\.safetensors(\.index\.json)?")
_STAGE = ".ssjax-export"
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


class _Receipt(msgspec.Struct, forbid_unknown_fields=True):
    """What an export wrote, so that a later one knows what it may replace."""

    ssjax_export: int
    sha256: dict[str, str]


def place(
    contents: Iterable[tuple[str, bytes]], out: epath.Path, *, overwrite: bool, is_base: bool
) -> list[str]:
    """Writes the files, of which one at a time is in memory, and returns their names.

    No file goes unless an export left it as it is, and another model goes only with `overwrite`.
    If the folder `is_base`, runs know it by its config as well as by its weights.
    """
    nearest = next((path for path in (out, *out.parents) if path.exists()), None)
    if nearest is not None and not nearest.is_dir():
        raise UserError(f"--out: {nearest} is a file, not a folder")
    if files.is_local(out):
        out = files.absolute(os.path.realpath(out))
    with _stage(out) as stage:
        earlier, digests = _read_receipt(out), {}
        # Weights under names that this export does not use could be loaded in place of its own.
        present = [path.name for path in out.iterdir()] if out.is_dir() else []
        old = {*earlier, *filter(_WEIGHTS.fullmatch, present)}

        def require_free(name: str, new: str | None) -> None:
            if not (path := out / name).exists() or (found := _digest_of(path)) == new:
                return
            if found != earlier.get(name):
                raise _in_the_way(path)
            if not overwrite and (_WEIGHTS.fullmatch(name) or (is_base and name in _CONFIGS)):
                raise UserError(
                    f"--out: {out} holds an export of another model, which a run may be tuning; "
                    "name another folder, or pass --overwrite to replace it"
                )

        for name, content in contents:
            digests[name] = hashlib.sha256(content).hexdigest()
            require_free(name, digests[name])
            files.write_bytes(stage / name, content)
        for name in sorted(old - digests.keys()):
            require_free(name, None)
        files.write_json(stage / _RECEIPT, msgspec.to_builtins(_Receipt(FORMAT_VERSION, digests)))
        if not _exchanged(stage, out, {*old, *digests, _RECEIPT}):
            _move_in(stage, out, old, list(digests))
    return [*digests, _RECEIPT]


@contextlib.contextmanager
def _stage(out: epath.Path) -> Iterator[epath.Path]:
    """A folder for the new files, on the file system of `out`. One that a kill left is cleared."""
    if not files.is_local(out):
        stage = out / f"{_STAGE}-{uuid.uuid4().hex}"
        try:
            yield stage
        finally:
            stage.rmtree(missing_ok=True)
        return
    is_fixed = out.exists() and (os.path.ismount(out) or not os.access(out.parent, os.W_OK))
    room = out / _STAGE if is_fixed else out.parent / f".{out.name}{_STAGE}"
    room.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(files.locked(room / "lock"))
        except BlockingIOError:
            raise UserError(f"--out: another process is exporting to {out}") from None
        stack.callback(shutil.rmtree, room, ignore_errors=True)
        shutil.rmtree(room / "new", ignore_errors=True)
        yield room / "new"


def _exchanged(stage: epath.Path, out: epath.Path, ours: set[str]) -> bool:
    """Swaps the folders in one step, where the system can and `out` holds nothing else."""
    if not files.is_local(out):
        return False
    if not out.exists():
        os.rename(stage, out)
        return True
    known = {part for name in ours for part in (pathlib.Path(name), *pathlib.Path(name).parents)}
    is_ours = all(path.relative_to(out) in known for path in pathlib.Path(out).rglob("*"))
    swap = getattr(ctypes.CDLL(None), "renameat2", None)
    if not (is_ours and swap) or pathlib.Path.cwd().is_relative_to(out):
        return False
    shutil.copymode(out, stage)
    return not swap(_AT_FDCWD, os.fsencode(stage), _AT_FDCWD, os.fsencode(out), _RENAME_EXCHANGE)


def _move_in(stage: epath.Path, out: epath.Path, old: set[str], new: list[str]) -> None:
    """At no moment are two models' files together, and until the last there is no config."""
    is_local, inside = files.is_local(out), out / _STAGE
    if is_local and not stage.is_relative_to(out):  # If that takes a copy, it is made first.
        shutil.rmtree(inside, ignore_errors=True)
        shutil.move(stage, inside)
        stage = inside
    for name in sorted(old, key=lambda name: name not in _CONFIGS):
        (out / name).unlink(missing_ok=True)
    for name in (_RECEIPT, *sorted(new, key=lambda name: name in _CONFIGS)):
        if is_local:
            (out / name).parent.mkdir(parents=True, exist_ok=True)
        if (out / name).parent.exists():
            (stage / name).replace(out / name)
        else:  # A bucket has no empty folder to move a file into.
            (stage / name).copy(out / name, overwrite=True)
    if stage == inside:
        shutil.rmtree(inside)


def _read_receipt(out: epath.Path) -> dict[str, str]:
    try:
        digests = msgspec.json.decode((out / _RECEIPT).read_bytes(), type=_Receipt).sha256
    except FileNotFoundError:
        return {}
    except (ValueError, msgspec.DecodeError, IsADirectoryError):
        raise _in_the_way(out / _RECEIPT) from None
    if any(name.startswith("/") or ".." in name.split("/") for name in digests):
        raise _in_the_way(out / _RECEIPT)
    return digests


def _digest_of(path: epath.Path) -> str:
    if path.is_dir():
        raise _in_the_way(path)
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _in_the_way(path: epath.Path) -> UserError:
    return UserError(
        f"--out: {path} is not from an earlier export, or has changed since, so it will not be "
        "overwritten; move it away, or name another folder"
    )
