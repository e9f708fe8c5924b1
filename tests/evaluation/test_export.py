"""What `ssjax export` writes, read with nothing of ssjax, and what it leaves alone."""

import errno
import itertools
import json
import os
import shutil

import numpy as np
import pytest
import safetensors.numpy

from ssjax._src import files
from ssjax._src.evaluation import placing
from ssjax._src.files import absolute
from ssjax._src.runs import code
from ssjax._src.runs.folder import RunFolder
from tests.commands import contents, ssjax
from tests.compatibility.test_formats import FOLDER
from tests.runs.test_buckets import bucket, folder  # noqa: F401

RUN = FOLDER / "transformer_on_text"


OLD = {"config.json": b"old", "model.safetensors": b"old", "more/old.jinja": b"old"}
NEW = {"model-1-of-1.safetensors": b"new", "config.json": b"new", "tokenizer.json": b"new"}


def export(out, workdir=RUN, *more):
    return ssjax("export", f"--workdir={workdir}", f"--out={out}", *more)


def place(files, out, overwrite=True):
    return placing.place(files.items(), absolute(out), overwrite=overwrite, is_base=True)


def exported(out):
    """The files that an export has, and none that is hidden or a user's."""
    found = {str(path): content for path, content in contents(out).items()}
    return {name: content for name, content in found.items() if name in OLD | NEW}


@pytest.mark.parametrize("flag", ["--adapter", "--precision=base"])
def test_a_model_with_no_base_has_no_adapter_and_no_precision_of_a_base(tmp_path, flag):
    done = export(tmp_path / "out", RUN, flag)
    assert (done.status, "has model.kind=transformer" in done.err) == (2, True)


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
    run = RunFolder(shutil.copytree(RUN, tmp_path / "run"))
    (tmp_path / "mine.py").write_text("raise SystemExit")
    fields = run.manifest["config"] | {"eval.measures": f"{tmp_path}/mine.py:score"}
    manifest = run.manifest | {"config": code.keep(fields, run.path)}
    (run.path / "run.json").write_text(json.dumps(manifest))
    assert export(tmp_path / "out", run.path).status == 0
    named = json.loads((tmp_path / "out/config.json").read_text())["config"]["eval.measures"]
    assert (tmp_path / "out" / named.removesuffix(":score")).read_text() == "raise SystemExit"


def test_an_export_replaces_another_model_only_on_request_and_never_an_edited_file(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    assert export(tmp_path, FOLDER / "attention_on_features").status == 0
    before, refused = contents(tmp_path), export(tmp_path)
    assert (refused.status, "--overwrite" in refused.err, contents(tmp_path)) == (2, True, before)
    assert export(tmp_path, RUN, "--overwrite").status == export(tmp_path).status == 0
    assert json.loads((tmp_path / "config.json").read_text())["source_kind"] == "source"
    assert (tmp_path / "notes.txt").read_text() == "mine"
    (tmp_path / "config.json").write_text("{}")
    assert "has changed since" in export(tmp_path, RUN, "--overwrite").err


def test_a_base_is_another_model_if_only_its_config_differs(tmp_path):
    place(OLD, tmp_path)
    assert place(OLD | {"more/old.jinja": b"mended"}, tmp_path, overwrite=False)
    with pytest.raises(ValueError, match="pass --overwrite"):
        place(OLD | {"config.json": b"new"}, tmp_path, overwrite=False)


@pytest.mark.parametrize("room", range(len(NEW) + 1))
def test_a_full_disk_leaves_the_old_export_whole(tmp_path, monkeypatch, room):
    def write_bytes(path, content, write=files.write_bytes):
        if next(count) == room:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, content)

    place(OLD, tmp_path / "out")
    before, count = contents(tmp_path), itertools.count()
    monkeypatch.setattr(files, "write_bytes", write_bytes)
    with pytest.raises(OSError, match="No space"):
        place(NEW, tmp_path / "out")
    assert contents(tmp_path) == before


@pytest.mark.parametrize("notes", [False, True], ids=["alone", "among a user's files"])
def test_a_kill_at_any_move_leaves_no_mixture_and_exporting_again_mends_it(
    tmp_path, monkeypatch, notes
):
    """What a kill would leave is copied before each change to a folder."""

    def watched(change):
        def copy_first(*arguments, **options):
            left.append(shutil.copytree(tmp_path / "live", tmp_path / str(len(left))) / "out")
            return change(*arguments, **options)

        return copy_first

    out, left = tmp_path / "live/out", []
    place(OLD, out)
    if notes:
        (out / "notes.txt").write_text("mine")
    with monkeypatch.context() as patch:
        for name in ("rename", "replace", "unlink"):
            patch.setattr(os, name, watched(getattr(os, name)))
        place(NEW, out)
    assert exported(out) == NEW
    assert OLD in map(exported, left)
    for copy in left:
        found = exported(copy)
        assert found in (OLD, NEW) or ("config.json" not in found and len({*found.values()}) < 2)
        names = place(NEW, copy) + ["notes.txt"] * notes
        assert sorted(map(str, contents(copy.parent))) == sorted(f"out/{x}" for x in names)


def test_an_export_in_a_bucket_is_replaced_too(bucket):  # noqa: F811
    place(OLD, "gs://b/out")
    names = place(NEW, "gs://b/out")
    assert sorted(bucket.objects) == sorted(f"b/out/{name}" for name in names)
    assert bucket.objects["b/out/config.json"] == b"new"


@pytest.mark.parametrize("name", ["model.safetensors", "tokeniser.json", "export.json"])
def test_a_file_in_the_way_stops_the_export_before_it_writes(tmp_path, name):
    (tmp_path / name).write_text("{}")
    before, result = contents(tmp_path), export(tmp_path)
    assert (result.status, name in result.err, contents(tmp_path)) == (2, True, before)
    assert "is a file, not a folder" in export(tmp_path / name / "below").err
