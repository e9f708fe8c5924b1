import errno
import json
import pathlib
import resource
import shutil
import signal
import subprocess
import sys

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
from etils.epath import backend
from jax.experimental import multihost_utils

from ssjax._src.errors import RunError
from ssjax._src.runs.folder import RunFolder
from tests.commands import (
    contents,
    flags,
    newest_state,
    ssjax,
    start,
    train,
    updates,
    wait_for_step,
)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("unbroken")
    assert train(workdir, train__checkpoint_every=4).status == 0
    return workdir


def largest_file(folder):
    return max((p for p in folder.rglob("*") if p.is_file()), key=lambda p: p.stat().st_size)


def truncate(step):
    file = largest_file(step / "parameters")
    file.write_bytes(file.read_bytes()[:100])


def flip_a_bit(step):
    file = largest_file(step / "moments")
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)


def alter_the_record(step):
    file = step / "progress" / "metadata"
    file.write_text(file.read_text().replace('"choices": 800', '"choices": 900'))


def empty(step):
    shutil.rmtree(step)
    step.mkdir()


def misshape_the_index(step):
    (step / "parameters" / "_METADATA").write_text("[]")


@pytest.mark.parametrize(
    "damage", [truncate, flip_a_bit, alter_the_record, empty, misshape_the_index]
)
def test_a_damaged_newest_step_is_set_aside_and_the_run_ends_as_if_unbroken(
    tmp_path, unbroken, damage
):
    workdir = shutil.copytree(unbroken, tmp_path / "run")
    damage(workdir / "checkpoints" / "10")
    result = train(workdir, train__checkpoint_every=4)
    assert result.json["resumed_from"] == 8
    assert "step 10" in result.err and "damaged" in result.err
    assert len(list((workdir / "damaged").iterdir())) == 1
    assert newest_state(workdir) == newest_state(unbroken)
    assert updates(workdir) == updates(unbroken)


def failing(error):
    def fail(*_, **__):
        raise error

    return fail


def assert_stops_and_changes_nothing(workdir, cause):
    before, result = contents(workdir), train(workdir, train__steps=12)
    assert result.status == 1
    assert cause in result.err
    assert contents(workdir) == before


@pytest.mark.parametrize(
    "error",
    [
        TimeoutError("timed out"),
        PermissionError(errno.EACCES, "Permission denied"),
        OSError(errno.EIO, "Input/output error"),
        ValueError("DEADLINE_EXCEEDED: Error reading"),
        Exception("never seen before"),
    ],
    ids=repr,
)
def test_an_error_that_proves_no_damage_changes_nothing(tmp_path, unbroken, monkeypatch, error):
    workdir = shutil.copytree(unbroken, tmp_path / "run")
    alter_the_record(workdir / "checkpoints" / "10")  # Not even this moves, until step 8 is read.
    monkeypatch.setattr(ocp.StandardCheckpointHandler, "restore", failing(error))
    assert_stops_and_changes_nothing(workdir, str(error))


def test_a_folder_that_cannot_be_reached_is_not_taken_for_none(tmp_path, unbroken, monkeypatch):
    workdir = shutil.copytree(unbroken, tmp_path / "run")
    # `os.path.exists` answers any error with False.
    exists = backend.os_backend.exists
    monkeypatch.setattr(backend.os_backend, "exists", lambda p: "/checkp" not in p and exists(p))
    monkeypatch.setattr(backend.os_backend, "listdir", failing(OSError(errno.ESTALE, "Stale")))
    assert_stops_and_changes_nothing(workdir, "Stale")


def test_a_file_that_is_missed_once_is_not_damage(tmp_path, unbroken, monkeypatch):
    workdir = shutil.copytree(unbroken, tmp_path / "run")

    def miss_once(*_, **__):
        monkeypatch.undo()
        raise FileNotFoundError

    monkeypatch.setattr(ocp.StandardCheckpointHandler, "restore", miss_once)
    assert train(workdir).json["resumed_from"] == 10
    assert not (workdir / "damaged").exists()


def test_processes_that_find_different_steps_stop(unbroken, monkeypatch):
    monkeypatch.setattr(jax, "process_count", lambda: 2)
    monkeypatch.setattr(multihost_utils, "process_allgather", lambda own: np.stack([own, [8, 1]]))
    with pytest.raises(RunError, match=r"disagree.*\[10, 8\]"):
        RunFolder(unbroken).checkpoints.newest_whole({})


def test_a_save_that_cannot_be_read_back_deletes_nothing_and_fails(tmp_path, unbroken, monkeypatch):
    workdir = shutil.copytree(unbroken, tmp_path / "run")
    finalize = ocp.StandardCheckpointHandler.finalize

    def lose_the_manifest(handler, directory):
        finalize(handler, directory)
        (directory / "manifest.ocdbt").unlink()

    monkeypatch.setattr(ocp.StandardCheckpointHandler, "finalize", lose_the_manifest)
    result = train(workdir, train__steps=12)
    assert result.status == 1 and "could not save step 12" in result.err
    assert RunFolder(workdir).status == "failed"
    assert RunFolder(workdir).checkpoints.steps()[:2] == [8, 10]
    monkeypatch.undo()
    assert train(workdir, train__steps=12).json["resumed_from"] == 10


def test_a_damaged_step_is_never_scored(tmp_path, unbroken):
    workdir = shutil.copytree(unbroken, tmp_path / "run")
    truncate(workdir / "checkpoints" / "10")
    result = ssjax("evaluate", f"--workdir={workdir}")
    assert (result.status, result.out) == (2, "")
    assert "damaged" in result.err


def test_a_half_deleted_old_step_and_a_torn_log_line_do_no_harm(tmp_path, unbroken):
    workdir = shutil.copytree(unbroken, tmp_path / "run")
    empty(workdir / "checkpoints" / "8")
    with open(workdir / "metrics.jsonl", "a") as log:
        log.write('{"step": 11, "lo')
    assert train(workdir, train__steps=12).json["resumed_from"] == 10
    assert RunFolder(workdir).checkpoints.steps() == [10, 12]
    lines = (workdir / "metrics.jsonl").read_text().splitlines()
    assert [json.loads(line)["step"] for line in lines] == list(range(1, 13))


def test_a_disk_that_takes_no_more_gives_a_clear_error_and_leaves_earlier_steps(tmp_path, unbroken):
    workdir = shutil.copytree(unbroken, tmp_path / "run")
    # Logs still fit under this limit on a file's size, and a checkpoint does not.
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (6_000, limits[1]))
    try:
        result = train(workdir, train__steps=12)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert result.status == 1
    assert "could not save step 12" in result.err and "Traceback" not in result.err
    assert RunFolder(workdir).checkpoints.steps() == [8, 10]
    assert newest_state(workdir) == newest_state(unbroken)
    assert train(workdir, train__steps=12).json["resumed_from"] == 10


def test_sigterm_saves_and_exits(tmp_path):
    endless = {"train__steps": 10**7, "train__checkpoint_every": 10**7, "train__log_every": 50}
    process = start("train", *flags(tmp_path, **endless))
    wait_for_step(tmp_path, 50, process)
    process.send_signal(signal.SIGTERM)
    _, errors = process.communicate(timeout=60)
    assert process.returncode == 143, errors
    (saved,) = RunFolder(tmp_path).checkpoints.steps()
    assert train(tmp_path, train__steps=saved + 1).json["resumed_from"] == saved >= 50


@pytest.mark.slow
def test_a_run_killed_at_random_moments_ends_bit_for_bit_as_an_unbroken_one(tmp_path):
    script = pathlib.Path(__file__).parents[2] / "benchmarks" / "check_kills.py"
    done = subprocess.run([sys.executable, script, "--kills=2"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert json.loads(done.stdout)["kills"] == 2
