"""Small files that are replaced whole, in local folders and in buckets."""

import contextlib
import errno
import fcntl
import json
import logging
import math
import os
import time
import uuid
from collections.abc import Iterator
from typing import Any

from etils import epath

from ssjax._src.errors import UserError

# What `flock` raises where a file system has none. 524 is the Linux kernel's own ENOTSUPP.
NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.ENOTSUP, 524)
# When each object in a bucket was last written. Cloud Storage takes one write a second to a name.
_written: dict[str, float] = {}


def is_local(path: epath.PathLike) -> bool:
    return "://" not in os.fspath(path)


def absolute(path: epath.PathLike) -> epath.Path:
    """Every path that a user gives comes through here before it is opened."""
    if is_local(path):
        whole = os.path.abspath(os.path.expanduser(path))
        # epath takes /gs/a for gs://a, and so with /s3, /az and /hf. It leaves //gs/a alone.
        return epath.Path(whole if is_local(epath.Path(whole)) else f"/{whole}")
    import fsspec

    # Otherwise a bucket's listing is kept for ever, and misses what other processes write.
    scheme = os.fspath(path).partition("://")[0]
    fsspec.config.conf.setdefault(scheme, {})["use_listings_cache"] = False
    return epath.Path(path)


def resolved(path: epath.PathLike) -> epath.Path:
    """As `absolute`, with symbolic links followed."""
    return absolute(os.path.realpath(os.path.expanduser(path)) if is_local(path) else path)


def size(path: epath.Path) -> int | None:
    """None if the file is not there. Unlike `exists`, it raises if that cannot be told."""
    try:
        # epath's `stat` looks the owner up, and a container's user may have no name.
        return os.stat(path).st_size if is_local(path) else path.stat().length
    except (FileNotFoundError, NotADirectoryError):
        return None


def write_bytes(path: epath.Path, content: bytes) -> None:
    """A reader, or a kill, finds the old file or the new one and never a part.

    A symbolic link stays, and the file that it points to is replaced.
    """
    if not is_local(path):
        time.sleep(max(_written.get(str(path), -math.inf) + 1 - time.monotonic(), 0))
        path.write_bytes(content)  # An object appears only once it is whole.
        _written[str(path)] = time.monotonic()
        return
    path = resolved(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.parent / f".{path.name}.{uuid.uuid4().hex}"
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: epath.Path, text: str) -> None:
    write_bytes(path, text.encode())


def to_json(content: Any, *, indent: int | None = None) -> str:
    """Strict JSON: arrays become lists, and numbers that are not finite become null."""
    return json.dumps(_plain(content), indent=indent, allow_nan=False)


def write_json(path: epath.Path, content: Any, *, indent: int | None = 1) -> None:
    write_text(path, to_json(content, indent=indent) + "\n")


def read_json(path: epath.Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except FileNotFoundError:
        raise UserError(f"{path} is missing") from None
    except ValueError as error:
        raise UserError(f"{path} is damaged: {error}") from None


def require_empty(folder: epath.Path, kind: str) -> None:
    """Refuses to begin a `kind` of folder where other files would be mixed in or overwritten."""
    if folder.exists() and not folder.is_dir():
        raise UserError(f"--workdir: {folder} is a file, not a folder")
    parent = next((p for p in folder.parents if p.exists()), None) if is_local(folder) else None
    if parent is not None and not parent.is_dir():
        raise UserError(f"--workdir: {parent} is a file, not a folder")
    manifests = ("run.json", "sweep.json", "cases.json", "config.json")
    for name in (*manifests, "metrics.jsonl", "checkpoints", "results"):
        if (folder / name).exists():
            raise UserError(
                f"--workdir: {folder} has {name} but is not a {kind} folder; name another folder"
            )


@contextlib.contextmanager
def locked(path: epath.Path) -> Iterator[None]:
    """Raises `BlockingIOError` if another process holds the lock, which dies with its holder."""
    with open(path, "a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno not in NO_LOCKS:
                raise
            logging.getLogger("ssjax").warning(
                "the file system of %s has no locks, so see to it that no other job writes there",
                path.parent,
            )
        yield


def _plain(content: Any) -> Any:
    if hasattr(content, "tolist"):
        content = content.tolist()
    if isinstance(content, dict):
        return {key: _plain(value) for key, value in content.items()}
    if isinstance(content, list | tuple):
        return [_plain(value) for value in content]
    return None if isinstance(content, float) and not math.isfinite(content) else content
