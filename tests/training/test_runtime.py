"""What keeps a job of several processes from hanging, tried in one."""

import importlib.util

import orbax.checkpoint as ocp
import pytest
from jax.experimental import multihost_utils

from ssjax._src.training import runtime
from tests.commands import train


@pytest.mark.parametrize(
    ("distributed", "has_gpu", "is_cached"),
    [(True, True, False), (True, False, True), (False, True, True)],
)
def test_gpu_hosts_of_one_job_get_no_cache_of_their_own(
    monkeypatch, distributed, has_gpu, is_cached
):
    calls = []
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: has_gpu and name == "jax_plugins")
    monkeypatch.setattr(runtime, "_use_compilation_cache", lambda: calls.append("cache"))
    runtime.set_up(distributed=distributed)
    assert bool(calls) == is_cached


def test_a_save_leaves_the_question_of_preemption_to_the_trainer(tmp_path, monkeypatch):
    """JAX keeps one count of it, so a second caller makes the job miss a SIGTERM."""
    asked = []
    monkeypatch.setattr(multihost_utils, "reached_preemption_sync_point", asked.append)
    ocp.CheckpointManager(tmp_path / "plain").reached_preemption(1)
    assert asked == [1]
    assert train(tmp_path / "run", train__steps=2).json["step"] == 2
    assert asked == [1]
