import json
import pathlib
import signal
import subprocess
import sys

import jax
import pytest

from ssjax._src import cluster
from ssjax._src.errors import UserError
from ssjax._src.runs.folder import RunFolder
from tests.commands import flags, start_together, train, updates, wait_for_step

ENDLESS = {"train__steps": 10**7, "train__checkpoint_every": 10**7}
# A config file that has the signal come as soon as its process has joined the other.
SIGTERM_ON_JOINING = """
import jax
from ssjax.configs.walk import get_config

def initialize(*arguments, join=jax.distributed.initialize, **options):
    import os, signal
    join(*arguments, **options)
    os.kill(os.getpid(), signal.SIGTERM)

jax.distributed.initialize = initialize
"""


@pytest.mark.parametrize(
    ("kind", "feed", "fsdp"), [("lstm", "coin_flip", 4), ("pretrained", "soft_mix", 2)]
)
@pytest.mark.slow
def test_four_devices_give_one_device_s_losses_and_scores(kind, feed, fsdp):
    script = pathlib.Path(__file__).parents[2] / "benchmarks" / "check_meshes.py"
    command = [sys.executable, script, f"--kinds={kind}", f"--feeds={feed}", f"--fsdp={fsdp}"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert json.loads(done.stdout)["bytes_share"] == pytest.approx(1 / fsdp, abs=0.02)


@pytest.fixture
def pair(monkeypatch):
    """Starts two training processes on loopback, or `count` of them."""
    processes = []
    monkeypatch.setenv("SSJAX_HEARTBEAT_SECONDS", "10")

    def launch(workdir, count=2, **fields):
        arguments = flags(workdir, mesh__fsdp=count, **fields)
        processes.extend(start_together(count, "train", *arguments))
        return processes

    yield launch
    for process in processes:
        process.kill()
        process.communicate()


@pytest.mark.slow
def test_two_processes_save_one_step_on_sigterm_and_one_process_resumes_it(tmp_path, pair):
    workdir = tmp_path / "shared"
    processes = pair(workdir, train__eval_every=5, **ENDLESS)
    wait_for_step(workdir, 10, *processes)
    processes[1].send_signal(signal.SIGTERM)
    errors = [process.communicate(timeout=120)[1] for process in processes]
    assert [process.returncode for process in processes] == [143, 143], errors

    saved = RunFolder(workdir).find_step("latest")
    fields = {"train__steps": saved + 1, "train__eval_every": 5}
    assert train(workdir, **fields).json["resumed_from"] == saved
    train(tmp_path / "alone", **fields)
    shared, alone = ([x["loss"] for x in updates(w)] for w in (workdir, tmp_path / "alone"))
    assert shared == pytest.approx(alone, abs=1e-4)


@pytest.mark.slow
def test_sigterm_stops_a_distributed_job_that_takes_many_steps_a_dispatch(tmp_path, pair):
    (process,) = pair(tmp_path, count=1, **ENDLESS)
    wait_for_step(tmp_path, 25, process)
    process.send_signal(signal.SIGTERM)
    error = process.communicate(timeout=60)[1]
    assert process.returncode == 143, error
    assert RunFolder(tmp_path).find_step("latest") == updates(tmp_path)[-1]["step"]


@pytest.mark.slow
def test_sigterm_stops_a_resumed_job_that_has_not_yet_taken_a_step(tmp_path, pair):
    workdir = tmp_path / "run"
    assert train(workdir).json["step"] == 10
    (tmp_path / "early.py").write_text(SIGTERM_ON_JOINING)
    processes = pair(workdir, config=tmp_path / "early.py", **ENDLESS)
    errors = [process.communicate(timeout=120)[1] for process in processes]
    assert [process.returncode for process in processes] == [143, 143], errors
    assert RunFolder(workdir).find_step("latest") == 11


@pytest.mark.parametrize(("variable", "seconds"), [("", 100), ("7", 7)])
def test_a_silent_process_has_jax_s_default_time_unless_another_is_set(
    monkeypatch, variable, seconds
):
    given = {}
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **named: given.update(named))
    monkeypatch.setenv("SSJAX_HEARTBEAT_SECONDS", variable)
    cluster.join("127.0.0.1:1", 2, 0)
    assert given["heartbeat_timeout_seconds"] == seconds
    monkeypatch.setenv("SSJAX_HEARTBEAT_SECONDS", "soon")
    with pytest.raises(UserError, match="SSJAX_HEARTBEAT_SECONDS"):
        cluster.join("127.0.0.1:1", 2, 0)


@pytest.mark.slow
def test_a_kill_in_one_process_ends_the_other(tmp_path, pair):
    first, second = pair(tmp_path, **ENDLESS)
    wait_for_step(tmp_path, 1, first, second)
    second.kill()
    first.communicate(timeout=120)
    assert first.returncode != 0


@pytest.mark.slow
def test_an_error_in_one_process_ends_the_other(tmp_path, pair):
    first, second = pair(tmp_path, **ENDLESS)
    wait_for_step(tmp_path, 1, first, second)
    # Only the first process writes the log, so only it meets this.
    (tmp_path / "folder").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "folder")
    (tmp_path / "link").replace(tmp_path / "metrics.jsonl")
    assert "metrics.jsonl" in first.communicate(timeout=120)[1]
    second.communicate(timeout=120)
    assert first.returncode == 1
    assert second.returncode != 0
