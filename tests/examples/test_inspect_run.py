import pathlib
import runpy

from tests.commands import train

SCRIPT = pathlib.Path(__file__).parents[2] / "examples/inspect_run.py"


def test_the_script_shows_samples_and_marks_each_input_that_is_not_the_reference(
    tmp_path, monkeypatch, capsys
):
    assert train(tmp_path).status == 0
    monkeypatch.setenv("RUN", str(tmp_path))
    monkeypatch.delenv("INPUT", raising=False)
    runpy.run_path(str(SCRIPT))
    first, *lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert first[:2] == ["step", "10,"]
    samples, (_, *reference), fed = lines[:4], lines[4], [line[1:] for line in lines[5:]]
    assert all(float(sample[0]) < 0 for sample in samples)
    assert reference in [sample[1:] for sample in samples]
    pairs = [pair for row in fed for pair in zip(row, reference, strict=True)]
    assert all(shown == word or shown.startswith("[") for shown, word in pairs)
    assert {shown == word for shown, word in pairs} == {True, False}
