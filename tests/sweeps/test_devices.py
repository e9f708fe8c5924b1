"""A host with several devices gives each its own small runs."""

import os
import subprocess
import sys

import pytest

from tests.commands import flags, train, updates

# The command, which says where each run's weights lie when it validates or saves.
WATCHED = """
import sys
from ssjax._src.cli.main import execute
from ssjax._src.training.trainer import Trainer
from ssjax._src.reports import drawing

def end_stretch(run, *arguments, end=Trainer.end_stretch, **options):
    (device,) = next(iter(run.state.parameters.values())).devices()
    print("on device", device.id, file=sys.stderr)
    end(run, *arguments, **options)

Trainer.end_stretch, drawing.draw = end_stretch, lambda figure, labels: (b"%PDF", b"<svg/>")
sys.exit(execute(sys.argv[1:]))
"""


@pytest.mark.slow
def test_each_device_trains_its_own_runs_as_one_device_would(tmp_path):
    grid = ["--methods=teacher_forcing", "--vary=optimizer.clip_norm=1,0", "--seeds=2"]
    command = [sys.executable, "-c", WATCHED, "sweep", *flags(tmp_path / "all", "copy"), *grid]
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert [done.stderr.count(f"on device {number}") for number in (0, 1)] == [2, 2]

    fields = {"seed": 1, "optimizer__clip_norm": 0, "method__feed": "teacher_forcing"}
    assert train(tmp_path / "alone", "copy", **fields).json
    (last,) = tmp_path.glob("all/runs/*=0*/seed1")
    ours, alone = ([x["loss"] for x in updates(run)] for run in (last, tmp_path / "alone"))
    assert ours == pytest.approx(alone, abs=1e-6)
