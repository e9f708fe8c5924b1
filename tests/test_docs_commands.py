"""Runs every shell example of the manual, and the notebook, on small data and with small models.

Pages share one folder, in the order in which a reader meets them. Every config is shrunk, and a
tiny random model stands for each one of the Hub.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import types

import huggingface_hub
import numpy as np
import pytest
from huggingface_hub import errors
from PIL import Image

from ssjax._src.cli import options
from ssjax._src.settings.fields import changed, load_config
from tests.chats import turns, write_chat_model
from tests.commands import ssjax
from tests.prepare.test_backbone import write_model
from tests.test_docs import MANUAL, ROOT, blocks, commands
from tests.tuning import hub_error

pytestmark = pytest.mark.slow
LINKED = re.findall(r"^\|.*\]\(docs/(\w+)\.md\) \|$", MANUAL[0].read_text(), re.M)
SMALL = {"train.steps": 2, "train.batch_size": 4, "train.eval_every": 2, "train.eval_items": 2}
SMALL |= {"data.train_size": 32, "data.eval_size": 8, "sweep.seeds": 1, "eval.max_length": 0}
SMALL |= {"eval.samples": 8, "eval.batch_size": 8, "eval.enumerate_limit": 0}
# In place of the clone's environment. It installs nothing, and notes what `ssjax` is asked to do.
STAND_INS = {
    "python": "",
    "ssjax": 'printf "%s\\n" "$*" >>asked',
    "activate": 'PATH="$PWD/.venv/bin:$PATH"',
}


def shrunk(config):
    fields = SMALL | {"sweep.pretrain_steps": min(config.sweep.pretrain_steps, 2)}
    fields["sweep.variants"] = {
        name: {field: SMALL.get(field, x) for field, x in own.items()}
        for name, own in config.sweep.variants.items()
    }
    if config.model.kind != "pretrained":
        fields |= {"model.width": 16, "model.modulation": 0}
    return changed(config, fields | {"data.max_length": min(config.data.max_length, 8)})


def write_inputs(folder):
    def lines(name, rows):
        (folder / name).write_text("".join(f"{row}\n" for row in rows))

    def records(name, rows):
        lines(name, map(json.dumps, rows))

    (folder / "pictures").mkdir()
    for n in range(20):
        Image.fromarray(np.full((8, 8, 3), 12 * n, np.uint8)).save(folder / f"pictures/{n}.png")
    lines("captions.txt", ["image,caption", *(f"{n}.png,A grey wall ." for n in range(20))])
    (folder / "results.json").write_text('[{"image_id": "0.png", "caption": "a wall"}]')
    lines("pairs.csv", ["source,target", *(f"say {n},this is {n}" for n in range(20))])
    lines("book.txt", (f"Part {n} of a dull book.\n" for n in range(20)))
    for name, word in (("test.de", "Haus"), ("a.de", "Haus"), ("b.de", "Maus")):
        lines(name, (f"Das ist das {word} Nummer {n} ." for n in range(5)))
    records("chats.jsonl", (turns(f"Say {n}", str(n)) for n in range(20)))
    records("prompts.jsonl", ({"prompt": f"Say {n}", "keyword": "e"} for n in range(20)))
    for name, numbers in (("train.jsonl", range(20)), ("test.jsonl", range(20, 24))):
        records(name, ({"question": f"{n}+1?", "answer": f"#### {n + 1}"} for n in numbers))


@pytest.fixture(scope="module", autouse=True)
def clone(tmp_path_factory):
    folder, models = tmp_path_factory.mktemp("clone"), tmp_path_factory.mktemp("hub")
    write_inputs(folder)
    shutil.copytree(ROOT / "scripts", folder / "scripts")
    for name in ("setup.cfg", "constraints.txt"):
        shutil.copy(ROOT / name, folder)
    (folder / ".venv/bin").mkdir(parents=True)
    for name, text in STAND_INS.items():
        (folder / ".venv/bin" / name).write_text(f"#!/bin/bash\n{text}\n")
        (folder / ".venv/bin" / name).chmod(0o755)
    chat = write_chat_model(models / ("1" * 40), n_positions=512)
    write_model(models)

    def download(name, filename, revision=None):
        if not (path := (models if "dinov2" in name else chat) / filename).exists():
            raise hub_error(errors.RemoteEntryNotFoundError, "no such file")
        return str(path)

    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(huggingface_hub, "hf_hub_download", download)
        patch.setattr(huggingface_hub, "list_repo_tree", lambda *_, **__: [])
        patch.setattr(options, "load_config", lambda name: shrunk(load_config(name)))
        yield folder


def run(folder, program, *arguments):
    if program == "ssjax":
        done = ssjax(*arguments)
        assert done.status == 0, f"{arguments}\n{done.err}"
        return
    is_launcher = program.startswith("scripts/launch_")
    command = [sys.executable if program == "python" else program, *["--dry-run"] * is_launcher]
    environment = os.environ | {"HOME": str(folder)}
    subprocess.run([*command, *arguments], check=True, capture_output=True, env=environment)
    if (asked := folder / "asked").exists():
        for line in asked.read_text().splitlines():
            run(folder, "ssjax", *line.split())
        asked.unlink()


def test_the_readme_lists_every_page():
    assert sorted(LINKED) == [page.stem for page in MANUAL[1:]]


@pytest.mark.parametrize("name", ["../README", *LINKED])
def test_every_shell_example_of_a_page_succeeds(clone, name):
    page = ROOT / "docs" / f"{name}.md"
    for block in blocks(page, "python"):
        if named := re.match(r"# (\w+\.py)\n", block):
            (clone / named[1]).write_text(block)
    for command in commands(page):
        # Two pages may each make the same thing, as if for a reader who has seen only that one.
        for flag in command if command[1:2] in (["prepare"], ["sweep"], ["train"]) else ():
            if made := re.match("--(?:out|workdir)=(.*)", flag):
                shutil.rmtree(clone / made[1], ignore_errors=True)
        run(clone, *command)


def test_the_notebook_runs(clone, monkeypatch, capsys):
    from ssjax.configs import quickstart, quickstart_retry

    for module in (quickstart, quickstart_retry):
        config = shrunk(module.get_config())
        monkeypatch.setattr(module, "get_config", lambda config=config: config)
    shown = []
    display = types.SimpleNamespace(IFrame=lambda path, **_: shown.append(clone / path))
    monkeypatch.setitem(sys.modules, "IPython.display", display)
    cells = json.loads((ROOT / "examples/quickstart.ipynb").read_text())["cells"]
    exec("\n".join("".join(x["source"]) for x in cells if x["cell_type"] == "code"), {})
    assert len(shown) == 2 and all(page.exists() for page in shown)
    assert "retry [" in capsys.readouterr().out
