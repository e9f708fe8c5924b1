"""Small files that are replaced whole, in local folders and in buckets."""

import json
import math
import os
import uuid
from typing import Any

from etils import epath

from ssjax._src.errors import UserError


def is_local(path: epath.PathLike) -> bool:
    return "://" not in os.fspath(path)


def absolute(path: epath.PathLike) -> epath.Path:
    return epath.Path(os.path.abspath(os.path.expanduser(path)) if is_local(path) else path)


def write_bytes(path: epath.Path, content: bytes) -> None:
    """A reader, or a kill, finds the old file or the new one and never a part."""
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


def _plain(content: Any) -> Any:
    if hasattr(content, "tolist"):
        content = content.tolist()
    if isinstance(content, dict):
        return {key: _plain(value) for key, value in content.items()}
    if isinstance(content, list | tuple):
        return [_plain(value) for value in content]
    return None if isinstance(content, float) and not math.isfinite(content) else content
