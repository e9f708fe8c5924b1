"""Tunes tiny random pretrained models on a few pairs, with no download."""

import json
import shutil
import types

import huggingface_hub
import safetensors.numpy
from huggingface_hub import errors

from ssjax._src.measures import catalogue
from ssjax._src.models.pretrained import files
from ssjax._src.settings.fields import changed, load_config
from tests.commands import ssjax
from tests.models.tiny import write_tiny

# Prompts and completions both differ in length.
PAIRS = {"a": "xy", "bb": "z", "ccc": "yyx", "é": "zx"}
FIELDS = {
    "data.max_length": 3,
    "model.dropout": 0.1,
    "train.steps": 2,
    "train.batch_size": 8,
    "train.log_every": 1,
    "train.eval_every": 0,
    "eval.beams": 1,
    "eval.batch_size": 4,
    "eval.samples": 4,
    "optimizer.learning_rate": 0.03,
    "optimizer.warmup_steps": 1,
    "optimizer.decay_steps": 0,
}


def write_base(folder, seed=0):
    return write_tiny(folder, "gpt2", seed, n_layer=1)


def edit(path, **values):
    """Sets keys of a JSON file, which need not exist."""
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | values))


def write_pairs(folder, pairs=PAIRS):
    """A dataset whose three splits are alike. With no targets, it is of plain text."""
    folder.mkdir(exist_ok=True)
    if isinstance(pairs, dict):
        kind, rows = "pairs", [{"source": x, "target": y} for x, y in pairs.items()]
    else:
        kind, rows = "text", [{"text": text} for text in pairs]
    (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    given = [f"--{split}{kind}={folder / 'rows.jsonl'}" for split in ("", "val_", "test_")]
    assert ssjax("prepare", *given, "--keep_overlap", f"--out={folder / 'data'}").json
    return folder / "data"


def fields_of(data, base, **fields):
    given = {name.replace("__", "."): value for name, value in fields.items()}
    return FIELDS | {"data.path": str(data), "model.name": str(base)} | given


def config_of(data, base, **fields):
    return changed(load_config("e2e"), fields_of(data, base, **fields))


def tune(workdir, data, base, *more, command="train", **fields):
    """`train__steps=4` stands for `--config.train.steps=4`."""
    given = [f"--config.{name}={x}" for name, x in fields_of(data, base, **fields).items()]
    return ssjax(command, "--config=e2e", f"--workdir={workdir}", *given, *more)


def measure_only(monkeypatch, *keys):
    """Spares an evaluation the programs of its other measures."""
    evaluated = catalogue.evaluated

    def some(*arguments):
        return [measure for measure in evaluated(*arguments) if measure.key in keys]

    monkeypatch.setattr(catalogue, "evaluated", some)


class Hub:
    """Stands in for the Hugging Face Hub, with the one model `NAME`. `main` is its last commit.

    As in the client's cache, a file lies beside the others only once it has been asked for.
    """

    NAME = "owner/tiny"

    def __init__(self, folder, monkeypatch):
        self.folder, self.main = folder, ""
        monkeypatch.setattr(huggingface_hub, "hf_hub_download", self._download)
        monkeypatch.setattr(huggingface_hub, "list_repo_tree", self._list)
        monkeypatch.setattr(huggingface_hub, "get_safetensors_metadata", self._headers)

    def commit(self, seed):
        self.main = f"{seed:040}"
        write_base(self.folder / self.main, seed)
        files._on_hub.cache_clear()  # As a new process would.
        return self.main

    def _download(self, name, filename, revision=None):
        commit = self.main if revision in (None, "main") else revision
        if name != self.NAME or not (self.folder / commit).exists():
            raise errors.LocalEntryNotFoundError("no such model")
        if not (self.folder / commit / filename).exists():
            raise hub_error(errors.RemoteEntryNotFoundError, "no such file")
        cached = self.folder / "cache" / commit / filename
        cached.parent.mkdir(parents=True, exist_ok=True)
        return str(shutil.copy(self.folder / commit / filename, cached))

    def _list(self, name, folder, revision):
        paths = (self.folder / revision / folder).iterdir()
        return [types.SimpleNamespace(path=f"{folder}/{path.name}") for path in paths]

    def _headers(self, name, revision):
        tensors = safetensors.numpy.load_file(self.folder / revision / "model.safetensors")
        return types.SimpleNamespace(weight_map=tensors)


def hub_error(kind, message):
    return kind(message, response=types.SimpleNamespace(headers={}, request=None))
