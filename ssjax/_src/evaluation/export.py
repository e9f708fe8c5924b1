"""Writes a checkpoint as files that need neither ssjax nor Orbax to be read."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import msgspec
import safetensors.numpy
from etils import epath

from ssjax._src import files, sharding
from ssjax._src.data.tokenisers import CheckedTokeniser
from ssjax._src.errors import UserError
from ssjax._src.runs.folder import RunFolder
from ssjax._src.settings import user_code

FORMAT_VERSION = 1
_RECEIPT = "export.json"


class _Receipt(msgspec.Struct, forbid_unknown_fields=True):
    """What an export wrote, so that a later one knows what it may replace."""

    ssjax_export: int
    sha256: dict[str, str]


def export(
    folder: RunFolder,
    step: int,
    parameters: Mapping[str, Any],
    tokenisers: Mapping[str, CheckedTokeniser | None],
    out: epath.Path,
) -> dict[str, Any]:
    """Writes nothing if a file is in the way that an earlier export did not leave as it is."""
    manifest, weights = folder.manifest, sharding.to_host(dict(parameters))
    data = {n: manifest["data"][n] for n in ("source_kind", "source_shape", "backbone", "length")}
    config = {"step": step, "versions": manifest.get("versions"), **data}
    contents = {
        "model.safetensors": safetensors.numpy.save({n: x.copy("C") for n, x in weights.items()}),
        "config.json": _json(config | {"config": manifest["config"]}),
        "tokeniser.json": _json({side: t and _describe(t) for side, t in tokenisers.items()}),
    }
    for reference in user_code.references(manifest["config"]):
        if not (out / reference.path).is_relative_to(out) or ".." in reference.path.split("/"):
            raise UserError(f"{folder.path} names the file {reference.path}, which lies outside it")
        contents[reference.path] = (folder.path / reference.path).read_bytes()

    digests = {name: _digest(content) for name, content in contents.items()}
    earlier = _earlier_digests(out)
    for name in contents:
        path = out / name
        ours = (digests[name], earlier.get(name))
        if path.exists() and (path.is_dir() or _digest(path.read_bytes()) not in ours):
            raise _in_the_way(path)
    for name, content in contents.items():
        files.write_bytes(out / name, content)
    files.write_json(out / _RECEIPT, msgspec.to_builtins(_Receipt(FORMAT_VERSION, digests)))
    count = sum(array.size for array in weights.values())
    return {"out": str(out), "step": step, "parameters": count, "files": [*contents, _RECEIPT]}


def _describe(tokeniser: CheckedTokeniser) -> dict[str, Any]:
    ids = {name: getattr(tokeniser, name) for name in ("pad", "start", "end", "unknown")}
    return ids | {"tokens": tokeniser.names, "state": json.loads(tokeniser.state)}


def _earlier_digests(out: epath.Path) -> dict[str, str]:
    nearest = next((path for path in (out, *out.parents) if path.exists()), None)
    if nearest is not None and not nearest.is_dir():
        raise UserError(f"--out: {nearest} is a file, not a folder")
    try:
        return msgspec.json.decode((out / _RECEIPT).read_bytes(), type=_Receipt).sha256
    except FileNotFoundError:
        return {}
    except (ValueError, msgspec.DecodeError, IsADirectoryError):
        raise _in_the_way(out / _RECEIPT) from None


def _in_the_way(path: epath.Path) -> UserError:
    return UserError(
        f"--out: {path} is not from an earlier export, or has changed since, so it will not be "
        "overwritten; move it away, or name another folder"
    )


def _json(content: Any) -> bytes:
    return f"{files.to_json(content, indent=1)}\n".encode()


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
