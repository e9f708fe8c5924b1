"""What `ssjax export` writes, read with nothing of ssjax, and what it leaves alone."""

import json
import shutil

import numpy as np
import pytest
import safetensors.numpy

from ssjax._src.runs import code
from ssjax._src.runs.folder import RunFolder
from tests.commands import contents, ssjax
from tests.compatibility.test_formats import FOLDER

RUN = FOLDER / "transformer_on_text"


def export(out, workdir=RUN):
    return ssjax("export", f"--workdir={workdir}", f"--out={out}")


def test_an_export_holds_the_checkpoints_weights_and_the_runs_tokens(tmp_path):
    result = export(tmp_path / "new/out").json
    assert sorted(result["files"]) == sorted(map(str, contents(tmp_path / "new/out")))
    weights = safetensors.numpy.load_file(tmp_path / "new/out/model.safetensors")
    np.testing.assert_equal(weights, RunFolder(RUN).parameters(2))
    assert result["parameters"] == sum(array.size for array in weights.values())

    stored = json.loads((RUN / "run.json").read_text())
    tokens = json.loads((tmp_path / "new/out/tokeniser.json").read_text())
    specials = ["<pad>", "<start>", "<end>"]
    assert tokens["target"]["tokens"] == specials + stored["data"]["vocabulary"]
    assert tokens["source"]["tokens"] == specials + stored["data"]["source_vocabulary"]
    assert [tokens["target"][name] for name in ("pad", "start", "end")] == [0, 1, 2]
    assert len(weights["embed/embedding"]) == len(tokens["target"]["tokens"])
    config = json.loads((tmp_path / "new/out/config.json").read_text())
    assert (config["step"], config["config"]) == (2, stored["config"])


def test_an_export_takes_a_users_file_along(tmp_path):
    folder = RunFolder(shutil.copytree(RUN, tmp_path / "run"))
    (tmp_path / "mine.py").write_text("raise SystemExit")
    fields = folder.manifest["config"] | {"eval.measures": f"{tmp_path}/mine.py:score"}
    manifest = folder.manifest | {"config": code.keep(fields, folder.path)}
    (folder.path / "run.json").write_text(json.dumps(manifest))
    assert export(tmp_path / "out", folder.path).status == 0
    named = json.loads((tmp_path / "out/config.json").read_text())["config"]["eval.measures"]
    assert (tmp_path / "out" / named.removesuffix(":score")).read_text() == "raise SystemExit"


def test_an_export_replaces_an_earlier_one_unless_it_was_edited(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    assert export(tmp_path, FOLDER / "attention_on_features").status == 0
    assert export(tmp_path).status == 0
    assert json.loads((tmp_path / "config.json").read_text())["source_kind"] == "source"
    assert (tmp_path / "notes.txt").read_text() == "mine"
    (tmp_path / "config.json").write_text("{}")
    assert "has changed since" in export(tmp_path).err


@pytest.mark.parametrize("name", ["model.safetensors", "tokeniser.json", "export.json"])
def test_a_file_in_the_way_stops_the_export_before_it_writes(tmp_path, name):
    (tmp_path / name).write_text("{}")
    before, result = contents(tmp_path), export(tmp_path)
    assert (result.status, name in result.err, contents(tmp_path)) == (2, True, before)
    assert "is a file, not a folder" in export(tmp_path / name / "below").err
