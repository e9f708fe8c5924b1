"""Tunes tiny random pretrained models on a few pairs, with no download."""

import huggingface_hub
from huggingface_hub import errors

from ssjax._src.models.pretrained import files
from ssjax._src.settings.fields import changed, load_config
from tests.commands import ssjax
from tests.models.tiny import write_tiny

# Prompts and completions both differ in length.
PAIRS = {"a": "xy", "bb": "z", "ccc": "yyx", "é ": "zx"}
FIELDS = {
    "data.max_length": 4,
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


def write_pairs(folder, pairs=PAIRS):
    """A dataset whose three splits are alike."""
    folder.mkdir(exist_ok=True)
    table = folder / "pairs.tsv"
    table.write_text("\n".join(["source\ttarget", *map("\t".join, pairs.items())]))
    given = [f"--{split}pairs={table}" for split in ("", "val_", "test_")]
    assert ssjax("prepare", *given, f"--out={folder / 'data'}").json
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


class Hub:
    """Stands in for the Hugging Face Hub, with the one model `NAME`. `main` is its last commit."""

    NAME = "owner/tiny"

    def __init__(self, folder, monkeypatch):
        self.folder, self.main = folder, ""
        monkeypatch.setattr(huggingface_hub, "hf_hub_download", self._download)

    def commit(self, seed):
        self.main = f"{seed:040}"
        write_base(self.folder / self.main, seed)
        files._on_hub.cache_clear()  # As a new process would.
        return self.main

    def _download(self, name, filename, revision=None):
        path = self.folder / (self.main if revision in (None, "main") else revision) / filename
        if name != self.NAME or not path.exists():
            raise errors.LocalEntryNotFoundError("no such file")
        return str(path)
