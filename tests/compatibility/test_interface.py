"""Users' programs rely on every name in `interface.json`, the first release's, and in `added.json`.

Names may be added. One may go only with a line in `changed.json` and in the changelog.
"""

import dataclasses
import importlib
import inspect
import json
import pathlib
import subprocess
import sys

import pytest

import ssjax
from ssjax import lab, pretrained
from ssjax._src.cli import options
from ssjax._src.cli.main import COMMANDS
from ssjax._src.core.loss import Loss
from ssjax._src.core.rollout import Rollout
from ssjax._src.core.search import Decoded
from ssjax._src.methods.catalogue import SHORT_NAMES
from ssjax._src.settings.fields import DEFAULTS, shipped_configs
from tests import commands

PINNED = json.loads((pathlib.Path(__file__).parent / "interface.json").read_text())
ADDED = json.loads((pathlib.Path(__file__).parent / "added.json").read_text())
NAMES = {g: PINNED["names"].get(g, []) + ADDED.get(g, []) for g in PINNED["names"] | ADDED}
REMOVED = json.loads((pathlib.Path(__file__).parent / "changed.json").read_text())[
    "removed_configs"
]
NAMES["configs"] = [name for name in NAMES["configs"] if name not in REMOVED]


def flags_of(command):
    values = options.define(importlib.import_module(f"ssjax._src.cli.{command}").FLAGS)
    return sorted(values)


def interface():
    modules = (ssjax, ssjax.schedules, importlib.import_module("ssjax.config"), lab, pretrained)
    exports = {f"{m.__name__}.{n}": getattr(m, n) for m in modules for n in m.__all__}
    return {
        **{module.__name__: sorted(module.__all__) for module in modules},
        **{
            name: list(inspect.signature(value).parameters)
            for name, value in exports.items()
            if callable(value) and not name.startswith("ssjax.config")
        },
        **{
            f"{owner.__name__}.{name}": list(inspect.signature(method).parameters)[1:]
            for owner in (lab.Run, pretrained.Pretrained)
            for name, method in inspect.getmembers(owner, inspect.isfunction)
            if not name.startswith("_")
        },
        **{r.__name__: [f.name for f in dataclasses.fields(r)] for r in (Loss, Rollout, Decoded)},
        **{f"ssjax {command}": flags_of(command) for command in COMMANDS},
        "fields": list(DEFAULTS),
        "configs": shipped_configs(),
        "methods": list(SHORT_NAMES),
    }


@pytest.mark.parametrize("group", NAMES)
def test_no_released_name_is_gone(group):
    assert set(NAMES[group]) <= set(interface()[group])


def test_nothing_is_public_and_unpinned():
    assert {g: set(names) for g, names in interface().items()} == {
        g: set(names) for g, names in NAMES.items()
    }


def test_no_output_key_is_gone(tmp_path):
    outputs = {"train": commands.train(tmp_path).json}
    outputs |= {c: commands.ssjax(c, f"--workdir={tmp_path}").json for c in ("evaluate", "audit")}
    for command, keys in PINNED["outputs"].items():
        assert set(keys) <= outputs[command].keys()


def test_the_library_imports_no_flax_orbax_or_tfds():
    program = "from ssjax import *; import sys; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout
    assert {"jax", "flax", "orbax", "tensorflow_datasets"} & set(loaded.split()) == {"jax"}
