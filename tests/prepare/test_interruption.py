import errno
import fcntl
import os
import pathlib
import signal
import subprocess
import sys

import pytest

from ssjax._src.data.prepared import open_prepared
from ssjax._src.errors import UserError
from ssjax._src.prepare import writer
from ssjax._src.prepare.images import Pictures
from ssjax._src.prepare.items import Item
from ssjax._src.prepare.preparation import prepare
from ssjax._src.prepare.readers.folders import PictureFolders
from tests.prepare.samples import MeanColour, contents, write_pictures

NAMES = [f"{n}.png" for n in range(7)]


def extract(folder, backbone):
    pictures = Pictures(PictureFolders([f"{folder}/pictures"]), lambda: backbone, {"name": "mean"})
    items = [Item(name, ["a cat"], "here") for name in NAMES]
    return prepare(items, pictures, f"{folder}/out", shares={}, seed=0, overwrite=True)


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def _interrupt():
    raise KeyboardInterrupt


def _run_until_killed(code):
    root = pathlib.Path(__file__).parents[2]
    done = subprocess.run([sys.executable, "-c", code], cwd=root, capture_output=True, text=True)
    assert done.returncode == -signal.SIGKILL, done.stderr


def _levels(folder):
    found = contents(folder / "out")
    return [found[name][1][0, 0] for name in NAMES]


@pytest.fixture
def folder(tmp_path):
    write_pictures(tmp_path / "pictures", NAMES)
    return tmp_path


def test_extraction_resumes_after_a_kill(folder):
    _run_until_killed(
        f"from {__name__} import *; extract({str(folder)!r}, MeanColour(limit=4, stop=kill))"
    )
    assert not (folder / "out").exists()
    backbone = MeanColour()
    extract(folder, backbone)
    assert backbone.seen == [40, 50, 60]
    assert _levels(folder) == [0, 10, 20, 30, 40, 50, 60]
    assert sorted(os.listdir(folder)) == ["out", "pictures"]


def test_a_half_written_batch_is_extracted_again(folder):
    with pytest.raises(KeyboardInterrupt):
        extract(folder, MeanColour(limit=4, stop=_interrupt))
    batch = next(folder.glob(".out*/cache/*.npz"))
    batch.write_bytes(batch.read_bytes()[:-30])
    backbone = MeanColour()
    extract(folder, backbone)
    assert len(backbone.seen) == 5
    assert _levels(folder) == [0, 10, 20, 30, 40, 50, 60]


def test_the_work_of_other_weights_is_not_reused(folder):
    with pytest.raises(KeyboardInterrupt):
        extract(folder, MeanColour(limit=4, stop=_interrupt))
    extract(folder, MeanColour(scale=2))
    assert _levels(folder) == [0, 20, 40, 60, 80, 100, 120]


def test_an_interrupted_replacement_keeps_the_old_dataset(folder):
    extract(folder, MeanColour())
    with pytest.raises(KeyboardInterrupt):
        extract(folder, MeanColour(scale=2, limit=2, stop=_interrupt))
    assert _levels(folder) == [0, 10, 20, 30, 40, 50, 60]


_KILLED_AT_A_RENAME = """
import itertools, os, shutil, signal, sys
from ssjax._src.prepare import writer
renames = itertools.count(1)
def hook(event, arguments):
    if event == "os.rename" and next(renames) == {number}:
        os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(hook)
with writer.staged("{folder}/out", overwrite=True, keep_cache=False) as stage:
    shutil.copytree("{folder}/new", stage.dataset, dirs_exist_ok=True)
"""


@pytest.mark.parametrize(("number", "scale"), [(1, 1), (2, 1), (3, 2)])
def test_a_kill_at_any_rename_leaves_the_old_dataset_or_the_new(folder, number, scale):
    extract(folder, MeanColour(scale=2))
    (folder / "out").rename(folder / "new")
    extract(folder, MeanColour())
    _run_until_killed(_KILLED_AT_A_RENAME.format(folder=folder, number=number))
    if number == 2:
        with pytest.raises(UserError, match="does not exist"):
            open_prepared(str(folder / "out"))
        # The next attempt puts the old dataset back, and then wants leave to replace it.
        with pytest.raises(UserError, match="--overwrite"):
            writer.staged(str(folder / "out"), overwrite=False, keep_cache=False).__enter__()
    assert _levels(folder) == [10 * scale * n for n in range(7)]


def test_two_preparations_do_not_share_a_destination(folder):
    first = writer.staged(str(folder / "out"), overwrite=False, keep_cache=False)
    with first, pytest.raises(UserError, match="another `ssjax prepare` is writing"):
        extract(folder, MeanColour())


def test_a_dataset_is_prepared_on_a_file_system_that_has_no_locks(folder, monkeypatch, caplog):
    def flock(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", flock)
    extract(folder, MeanColour())
    assert _levels(folder) == [10 * n for n in range(7)]
    assert "has no locks" in caplog.text
