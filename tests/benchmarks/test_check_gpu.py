import contextlib
import functools
import importlib
import json
import os
import pathlib
import re
import subprocess
import sys
import types

import pytest

from ssjax._src.settings.fields import changed, load_config
from tests.commands import TINY, ssjax

SCRIPTS = pathlib.Path(__file__).parents[2] / "benchmarks"
SIZES = ("model.width", "train.batch_size", "data.eval_size", "eval.samples")


def check(folder, *arguments):
    return subprocess.run(
        [SCRIPTS / "check_gpu.sh", *arguments],
        cwd=folder,
        env=os.environ | {"PYTHON": sys.executable},
        capture_output=True,
        text=True,
    )


@pytest.fixture
def stage(monkeypatch, capsys, no_figures):
    """Runs a stage's script in this process, at its small size, with some of its names replaced."""
    monkeypatch.syspath_prepend(SCRIPTS)

    def run(name, *arguments, **replaced):
        script, _, small = importlib.import_module("check_gpu")._STAGES[name]
        module = importlib.import_module(script.removesuffix(".py"))
        monkeypatch.setattr(sys, "argv", [script, *small.split(), *arguments])
        for key, value in replaced.items():
            monkeypatch.setattr(module, key, value)
        try:
            status = module.main()
        except SystemExit as ended:
            status = ended.code
        found = json.loads(capsys.readouterr().out.splitlines()[-1])
        assert not status, found
        return found

    return run


@pytest.fixture
def agreement(stage, monkeypatch):
    """This stage's commands run one at a time, on a narrow model, and share programs."""
    from check_agreement import _SCENES

    def run(command, *, cwd, env, **_):
        assert (command[1:3], env["JAX_PLATFORMS"]) == (["-m", "ssjax"], "cpu")
        with contextlib.chdir(cwd):
            done = ssjax(*command[3:])
        return subprocess.CompletedProcess(command, done.status, done.out, done.err)

    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    return functools.partial(
        stage,
        "agreement",
        subprocess=types.SimpleNamespace(run=run),
        side_by_side=lambda function, cases: [*map(function, cases)],
        _SCENES=_SCENES | {name: TINY[name] for name in SIZES},
    )


@pytest.mark.slow
def test_scores_losses_and_a_resumed_run_agree_with_the_cpu_s(agreement):
    found = agreement("--checks=scores,resume,losses")
    assert found["resume"]["largest_difference"]["deterministic"] == 0
    assert 0 < found["losses"]["largest_difference"]["lstm coin_flip"]["bfloat16"] < 0.05


@pytest.mark.slow
def test_the_invalid_mass_on_copy_agrees_with_theory(agreement, optimised):
    masses = agreement("--checks=copy")["copy"]["invalid_mass"]
    assert sorted(masses.values()) == pytest.approx([0.125, 0.25, 0.375], abs=0.01)


@pytest.mark.slow
def test_a_run_begins_under_vmap_as_it_does_alone(stage):
    def tiny(fields, name):
        return changed(load_config(name), TINY | fields)

    assert stage("vmap", _RUNS=2, config_of=tiny)["loss_difference"] < 1e-4


@pytest.mark.slow
def test_the_check_for_a_gpu_runs_its_stages_on_a_cpu_at_a_small_size(tmp_path):
    done = check(tmp_path, "--platform=cpu", "--small", "--seconds=3000", "--stages=llama")
    found = json.loads((tmp_path / "gpu.json").read_text())
    assert done.returncode == 0, found
    # Small random weights spread the mass evenly over 64 tokens.
    first, _ = found["llama"]["results"]["lora"]["first_and_last_loss"]
    assert found["llama"]["results"]["lora"]["sampled_tokens_a_second"] > 0
    assert first == pytest.approx(4.16, abs=0.1)


def test_a_stage_that_is_out_of_time_is_stopped_and_fails(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPTS)
    import check_gpu

    found = check_gpu.run(["-c", "import time; time.sleep(600)"], "cpu", deadline=0)
    assert (found["passed"], found["error"]) == (False, "it ran out of time; raise --seconds")


def test_a_missing_device_is_named_before_any_stage(tmp_path):
    done = check(tmp_path, "--platform=absent")
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])
    assert "JAX has no absent device" in done.stderr


def test_traffic_counts_a_loop_s_collective_once_for_each_turn(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPTS)
    import check_compiled

    hlo = """%turn (x: f32[4]) -> f32[4] {
  %sum = (bf16[4,2]{1,0}, f32[]) all-reduce(%x, %y)
}
ENTRY %main (x: f32[1]) -> f32[4] {
  %whole = f32[16]{0} all-gather(%x)
  %a = f32[4] while(%x), body=%turn, backend_config={"known_trip_count":{"n":"10"}}
  %b = f32[4] while(%x), body=%turn
}
"""
    # In a ring of two, a device sends half of an array to gather it, and twice that to sum it.
    assert check_compiled.traffic(hlo, 2) == ({"all-gather": 32, "all-reduce": 11 * 20}, 1)
    found = [check_compiled.in_loops(hlo, re.compile(" all-"), depth) for depth in range(3)]
    assert found == [2, 1, 0]
    assert [check_compiled.squares(hlo, side) for side in (3, 4)] == [[], ["16"]]
