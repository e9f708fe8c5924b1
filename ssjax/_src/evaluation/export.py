"""Writes a checkpoint as files that need neither ssjax nor Orbax to be read."""

import hashlib
import json
import pathlib
import re
import tempfile
from collections.abc import Mapping
from typing import Any

import msgspec
import safetensors.numpy
from etils import epath

from ssjax._src import files, sharding
from ssjax._src.data.hugging_face import load_tokeniser
from ssjax._src.data.pretrained import KIND
from ssjax._src.data.tokenisers import CheckedTokeniser
from ssjax._src.errors import UserError
from ssjax._src.measures.runner import Trained
from ssjax._src.models.architecture import Architecture, Parameters
from ssjax._src.models.pretrained.export import write_model
from ssjax._src.models.pretrained.model import is_adapter
from ssjax._src.runs.folder import RunFolder
from ssjax._src.settings import user_code

FORMAT_VERSION = 1
_RECEIPT = "export.json"
_WEIGHTS = re.compile(r"model(-\d+-of-\d+)?\.safetensors(\.index\.json)?")


class _Receipt(msgspec.Struct, forbid_unknown_fields=True):
    """What an export wrote, so that a later one knows what it may replace."""

    ssjax_export: int
    sha256: dict[str, str]


def export(
    folder: RunFolder,
    step: int,
    model: Trained,
    tokenisers: Mapping[str, CheckedTokeniser | None],
    out: epath.Path,
) -> dict[str, Any]:
    """Writes nothing if a file is in the way that an earlier export did not leave as it is."""
    architecture, weights = model.architecture, model.parameters
    if architecture.kind == KIND:
        base = architecture.model.files.folder
        if out.is_dir() and files.is_local(out) and base.samefile(str(out)):
            raise UserError(f"--out: {out} holds the model that the run tunes; name another folder")
        assert tokenisers["target"]
        with tempfile.TemporaryDirectory() as staged:
            paths = _for_transformers(architecture, weights, tokenisers["target"], staged)
            names = _place({path.name: path for path in paths}, out)
        weights = {name: x for name, x in weights.items() if not is_adapter(name)}
    else:
        names = _place(_contents(folder, step, sharding.to_host(weights), tokenisers, out), out)
    count = sum(array.size for array in weights.values())
    return {"out": str(out), "step": step, "parameters": count, "files": names}


def _for_transformers(
    model: Architecture, weights: Parameters, tokeniser: CheckedTokeniser, staged: str
) -> list[pathlib.Path]:
    """The tokeniser is the run's own copy, under a class that takes it exactly as it is."""
    folder, state = pathlib.Path(staged), json.loads(tokeniser.state)
    write_model(model, weights, folder)
    loaded = load_tokeniser(state["tokenizer"])
    loaded.save(str(folder / "tokenizer.json"))
    start, end = map(loaded.id_to_token, (tokeniser.start, tokeniser.end))
    settings = model.model.files.read_json("tokenizer_config.json")
    for name in ("auto_map", "add_bos_token", "add_eos_token", "add_prefix_space"):
        settings.pop(name, None)
    settings |= {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": start,
        "eos_token": end,
        "pad_token": settings.get("pad_token") or end,
        "clean_up_tokenization_spaces": False,
    }
    (folder / "tokenizer_config.json").write_bytes(_json(settings))
    return sorted(folder.iterdir())


def _contents(
    folder: RunFolder,
    step: int,
    weights: Parameters,
    tokenisers: Mapping[str, CheckedTokeniser | None],
    out: epath.Path,
) -> dict[str, bytes]:
    manifest = folder.manifest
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
    return contents


def _place(contents: Mapping[str, bytes | pathlib.Path], out: epath.Path) -> list[str]:
    """Writes the files, of which one at a time is in memory, and returns their names."""

    def read(name: str) -> bytes:
        content = contents[name]
        return content if isinstance(content, bytes) else content.read_bytes()

    digests = {name: _digest(read(name)) for name in contents}
    earlier = _earlier_digests(out)
    # Weights under names that this export does not use could be loaded in place of its own.
    present = [path.name for path in out.iterdir()] if out.is_dir() else []
    stale = [name for name in present if _WEIGHTS.fullmatch(name) and name not in contents]
    for name in (*contents, *stale):
        path = out / name
        ours = (digests.get(name), earlier.get(name))
        if path.exists() and (path.is_dir() or _digest(path.read_bytes()) not in ours):
            raise _in_the_way(path)
    for name in contents:
        files.write_bytes(out / name, read(name))
    for name in stale:
        (out / name).unlink()
    files.write_json(out / _RECEIPT, msgspec.to_builtins(_Receipt(FORMAT_VERSION, digests)))
    return [*contents, _RECEIPT]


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
