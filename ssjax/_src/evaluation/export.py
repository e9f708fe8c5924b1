"""Writes a checkpoint as files that need neither ssjax nor Orbax to be read."""

import itertools
import json
import logging
from collections.abc import Iterator, Mapping
from typing import Any

import safetensors.numpy
from etils import epath

from ssjax._src import files, sharding
from ssjax._src.data.tokenisers import CheckedTokeniser
from ssjax._src.errors import UserError, refuse_if
from ssjax._src.evaluation.hub_layout import adapter_files, model_files, tokeniser_files
from ssjax._src.evaluation.placing import place
from ssjax._src.inference.runner import Trained
from ssjax._src.methods.building import PREFIX, open_method
from ssjax._src.models.architecture import Parameters
from ssjax._src.models.pretrained.model import PretrainedModel, is_adapter
from ssjax._src.runs import code
from ssjax._src.runs.folder import RunFolder
from ssjax._src.runs.manifest import method_shapes
from ssjax._src.settings import user_code


def export(
    folder: RunFolder,
    step: int,
    model: Trained,
    tokenisers: Mapping[str, CheckedTokeniser | None],
    out: epath.Path,
    *,
    overwrite: bool = False,
    adapter: bool = False,
    precision: str = "float32",
) -> dict[str, Any]:
    """`overwrite` lets it replace an earlier export of another model.

    Of a pretrained model, `adapter` writes only that, and a `precision` of `base` rounds the
    merged weights to the type that the base has.
    """
    architecture, weights = folder.architecture, dict(model.parameters)
    _require_possible(folder, adapter=adapter, precision=precision)
    of_method = sharding.to_host(
        {name: weights.pop(name) for name in method_shapes(folder.manifest)}
    )
    wraps, is_published = (
        model.architecture != architecture,
        isinstance(architecture.model, PretrainedModel),
    )
    script = open_method(folder.config).for_transformers if wraps and is_published else ""
    note = _note(folder, bool(of_method), wraps=wraps, has_script=bool(script))
    # A user's model with a base has its own layout, which `transformers` would not know.
    contents: Iterator[tuple[str, bytes]]
    if is_published:
        base = architecture.model.files.root
        if out.is_dir() and files.is_local(out) and base.samefile(str(out)):
            raise UserError(f"--out: {out} holds the model that the run tunes; name another folder")
        assert tokenisers["target"]
        dtype = architecture.model.layout.dtype if precision == "base" else precision
        contents = itertools.chain(
            adapter_files(architecture, weights)
            if adapter
            else model_files(architecture, weights, dtype),
            tokeniser_files(architecture, tokenisers["target"]),
        )
        weights = {name: x for name, x in weights.items() if is_adapter(name) == adapter}
    else:
        contents = iter(_contents(folder, step, sharding.to_host(weights), tokenisers, out).items())
    # In a folder of their own, since some loaders take every file of weights beside the model's.
    further = {f"{PREFIX}README.txt": f"{note}\n".encode()} if note else {}
    if script:
        further[f"{PREFIX}generate.py"] = script.encode()
    if of_method:
        further[f"{PREFIX}weights.safetensors"] = _safetensors(of_method)
    contents = itertools.chain(contents, further.items())
    names = place(contents, out, overwrite=overwrite, is_base=is_published)
    count = sum(array.size for array in weights.values())
    done = {"out": str(out), "step": step, "parameters": count, "files": names}
    return done | ({"note": note} if note else {})


def _require_possible(folder: RunFolder, *, adapter: bool, precision: str) -> None:
    model = folder.architecture.model
    refuse_if(
        precision not in ("float32", "base"),
        f"--precision must be float32 or base, got {precision!r}",
    )
    refuse_if(
        adapter and precision == "base",
        "--precision=base rounds a merged model, and --adapter leaves the base as it is; give only "
        "one of them",
    )
    if adapter or precision == "base":
        flag = "--adapter" if adapter else "--precision=base"
        refuse_if(
            not isinstance(model, PretrainedModel),
            f"{flag} needs a run with model.kind=pretrained, and {folder.path} has "
            f"model.kind={folder.architecture.kind}; export it without that flag",
        )
    refuse_if(
        adapter and not model.adapter.rank,
        f"--adapter: {folder.path} tuned every weight (model.lora_rank=0), so it has no adapter; "
        "export it without that flag",
    )


def _note(folder: RunFolder, has_weights: bool, *, wraps: bool, has_script: bool) -> str:
    """What the run's method adds to the model."""
    kind, found = folder.manifest["config"].get("method.kind"), []
    if has_weights:
        found.append(f"The weights of the method {kind} are in {PREFIX}weights.safetensors.")
    if wraps:
        found.append(
            f"ssjax decodes this model through the method {kind}, so on its own it gives other "
            "outputs and scores than the run does."
        )
        found[-1] += f" {PREFIX}generate.py decodes through it in transformers." * has_script
        logging.getLogger("ssjax").warning(found[-1])
    return " ".join(found)


def _safetensors(weights: Parameters) -> bytes:
    return safetensors.numpy.save({name: x.copy("C") for name, x in weights.items()})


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
        "model.safetensors": _safetensors(weights),
        "config.json": _json(config | {"config": manifest["config"]}),
        "tokeniser.json": _json({side: t and _describe(t) for side, t in tokenisers.items()}),
    }
    for reference in user_code.references(manifest["config"]):
        if not (out / reference.path).is_relative_to(out) or ".." in reference.path.split("/"):
            raise UserError(f"{folder.path} names the file {reference.path}, which lies outside it")
    return contents | code.copies(manifest["config"], folder.path)


def _describe(tokeniser: CheckedTokeniser) -> dict[str, Any]:
    ids = {name: getattr(tokeniser, name) for name in ("pad", "start", "end", "unknown")}
    return ids | {"tokens": tokeniser.names, "state": json.loads(tokeniser.state)}


def _json(content: Any) -> bytes:
    return f"{files.to_json(content, indent=1)}\n".encode()
