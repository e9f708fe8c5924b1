"""Builds a dataset beside its place and moves it there whole."""

import contextlib
import dataclasses
import os
import pathlib
import shutil
from collections.abc import Iterator

from ssjax._src import files
from ssjax._src.data import prepared
from ssjax._src.errors import UserError
from ssjax._src.prepare.items import SPLITS

SKIPPED_LIST = "skipped.json"
_OWN_FILES = {prepared.MANIFEST, SKIPPED_LIST, "dataset_info.json", "features.json"} | {
    name(split) for split in SPLITS for name in (prepared.records_name, prepared.texts_name)
}


@dataclasses.dataclass(frozen=True)
class Stage:
    """`dataset` starts empty. `cache` may hold the work of an earlier attempt."""

    dataset: pathlib.Path
    cache: pathlib.Path


def check_destination(out: str, *, overwrite: bool) -> pathlib.Path:
    """Returns the absolute path of `out`, if writing there would destroy nothing unasked."""
    if "://" in out:
        raise UserError(f"--out={out}: prepare into a local folder, then copy it to the bucket")
    folder = pathlib.Path(os.path.expanduser(out)).resolve()
    if not folder.exists():
        return folder
    if not folder.is_dir():
        raise UserError(f"--out={out} is a file; name a new folder")
    if folder.is_mount() or folder == pathlib.Path.cwd():
        raise UserError(f"--out={out} cannot be replaced; name a new folder inside it")
    names = {path.name for path in folder.iterdir()}
    if names and prepared.MANIFEST not in names:
        raise UserError(f"--out={out} already holds other files; name a new or empty folder")
    if names and not overwrite:
        raise UserError(f"--out={out} already holds a dataset; give --overwrite to replace it")
    if others := sorted(names - _OWN_FILES):
        raise UserError(f"--overwrite would delete {folder / others[0]}; move it away first")
    return folder


@contextlib.contextmanager
def staged(out: str, *, overwrite: bool, keep_cache: bool) -> Iterator[Stage]:
    """Moves `Stage.dataset` to `out` on success. On failure only the cache stays, if asked."""
    folder = check_destination(out, overwrite=overwrite)
    work = folder.with_name(f".{folder.name}.ssjax-partial")
    stage, old = Stage(work / "dataset", work / "cache"), work / "replaced"
    lock = contextlib.ExitStack()
    try:
        work.mkdir(parents=True, exist_ok=True)
        lock.enter_context(files.locked(files.absolute(work / "lock")))
    except BlockingIOError:
        raise UserError(f"another `ssjax prepare` is writing {out}; wait for it") from None
    except OSError as error:
        raise UserError(f"--out={out}: cannot write in {folder.parent}: {error.strerror}") from None
    try:
        _settle(old, folder)
        check_destination(out, overwrite=overwrite)
        shutil.rmtree(stage.dataset, ignore_errors=True)
        stage.dataset.mkdir()
        yield stage
        for path in (*stage.dataset.iterdir(), stage.dataset):
            _flush(path)
        if check_destination(out, overwrite=overwrite).exists():
            folder.rename(old)
        stage.dataset.rename(folder)
        _flush(folder.parent)
        keep_cache = False
    finally:
        _settle(old, folder)
        resumable = keep_cache and any(stage.cache.glob("*.npz"))
        shutil.rmtree(stage.dataset if resumable else work, ignore_errors=True)
        lock.close()


def _settle(old: pathlib.Path, folder: pathlib.Path) -> None:
    """Puts back a dataset that was moved aside for a replacement which never arrived."""
    if old.exists() and not (folder / prepared.MANIFEST).exists():
        old.rename(folder)
    elif old.exists():
        # Renamed first, so that a half-deleted dataset is never put back.
        trash = old.with_name("deleted")
        shutil.rmtree(trash, ignore_errors=True)
        shutil.rmtree(old.rename(trash))


def _flush(path: pathlib.Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
