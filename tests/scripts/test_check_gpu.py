import contextlib
import json
import os
import pathlib
import subprocess
import sys
import types

import pytest

from tests.commands import ssjax

SCRIPTS = pathlib.Path(__file__).parents[2] / "scripts"


def check(folder, *arguments):
    return subprocess.run(
        [SCRIPTS / "check_gpu.sh", *arguments],
        cwd=folder,
        env=os.environ | {"PYTHON": sys.executable},
        capture_output=True,
        text=True,
    )


def test_the_commands_agree_with_the_cpu_and_with_theory(monkeypatch, capsys, no_figures):
    """The stage's dozen commands run in this process, one at a time, and so share programs."""
    monkeypatch.syspath_prepend(SCRIPTS)
    import check_agreement
    import check_gpu

    def run(command, *, cwd, env, **_):
        assert (command[1:3], env["JAX_PLATFORMS"]) == (["-m", "ssjax"], "cpu")
        with contextlib.chdir(cwd):
            done = ssjax(*command[3:])
        return subprocess.CompletedProcess(command, done.status, done.out, done.err)

    script, _, small = check_gpu._STAGES["agreement"]
    assert str(SCRIPTS / script) == check_agreement.__file__
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    monkeypatch.setattr(sys, "argv", [script, *small.split()])
    monkeypatch.setattr(check_agreement, "subprocess", types.SimpleNamespace(run=run))
    monkeypatch.setattr(check_agreement, "side_by_side", lambda each, cases: [*map(each, cases)])
    with pytest.raises(SystemExit) as ended:
        check_agreement.main()
    agreement = json.loads(capsys.readouterr().out)
    assert ended.value.code == 0, agreement
    assert agreement["resume"]["largest_difference"]["deterministic"] == 0
    assert 0 < agreement["losses"]["largest_difference"]["lstm coin_flip"]["bfloat16"] < 0.05
    assert sorted(agreement["copy"]["invalid_mass"].values()) == pytest.approx(
        [0.125, 0.25, 0.375], abs=0.01
    )


def test_the_benchmarks_for_a_gpu_pass_on_a_cpu_at_a_small_size(tmp_path):
    stages = "--stages=benchmark,llama,vmap"
    done = check(tmp_path, "--platform=cpu", "--small", "--seconds=3000", stages)
    found = json.loads((tmp_path / "gpu.json").read_text())
    assert done.returncode == 0, found
    # Small random weights spread the mass evenly over 64 tokens.
    first, _ = found["llama"]["results"]["lora_scan"]["first_and_last_loss"]
    assert first == pytest.approx(4.16, abs=0.1)
    assert found["vmap"]["results"]["loss_difference"] < 1e-4
    assert found["benchmark"].keys() & {"skipped", "results"}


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
    import check_large

    hlo = """%turn (x: f32[4]) -> f32[4] {
  %sum = (bf16[4,2]{1,0}, f32[]) all-reduce(%x, %y)
}
ENTRY %main (x: f32[1]) -> f32[4] {
  %whole = f32[16]{0} all-gather(%x)
  %a = f32[4] while(%x), body=%turn, backend_config={"known_trip_count":{"n":"10"}}
  %b = f32[4] while(%x), body=%turn
}
"""
    assert check_large.traffic(hlo) == ({"all-gather": 64, "all-reduce": 11 * 2 * 20}, 1)
