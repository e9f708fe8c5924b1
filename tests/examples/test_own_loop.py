import pathlib
import runpy
import sys

from tests.models.tiny import write_tiny

SCRIPT = pathlib.Path(__file__).parents[2] / "examples/own_loop.py"


def test_the_loop_lowers_the_loss_in_under_forty_lines(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["", str(write_tiny(tmp_path, n_layer=1))])
    runpy.run_path(str(SCRIPT))
    *steps, outputs = capsys.readouterr().out.splitlines()
    losses = [float(line.split()[-1]) for line in steps]
    assert max(losses[-5:]) < 0.85 * losses[0]
    assert outputs.startswith("[")
    assert len(SCRIPT.read_text().splitlines()) < 40
