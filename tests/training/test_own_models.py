"""A user's model in the trainer: with frozen weights, and as a teacher."""

import pathlib
import shutil

import numpy as np
import pytest

from ssjax._src.runs.folder import RunFolder
from ssjax._src.training.step import State
from tests.commands import ssjax, train

GRU = (pathlib.Path(__file__).parents[2] / "examples/gru.py").read_text()
FROZEN = GRU.replace(
    "    def decoder(", "    def trains(self, name): return 'embed' not in name\n    def decoder("
)


@pytest.mark.slow
def test_frozen_weights_stay_and_a_student_keeps_its_teacher_s_code(tmp_path):
    (tmp_path / "mine.py").write_text(FROZEN)
    teacher, student, kind = tmp_path / "teacher", tmp_path / "student", f"{tmp_path}/mine.py:GRU"
    assert train(teacher, model__kind=kind, method__feed="teacher_forcing").json["step"] == 10
    folder = RunFolder(teacher)
    first, last = folder.architecture.initial_parameters(0), folder.parameters(10)
    stayed = [name for name in first if np.array_equal(first[name], last[name])]
    assert stayed == ["embed/embedding"]
    assert State.shapes(folder.architecture).moments.mu.keys() == first.keys() - {*stayed}

    fields = {"method__target": "checkpoint", "method__checkpoint": teacher}
    assert train(student, train__steps=4, **fields).json["step"] == 4
    shutil.rmtree(teacher)
    (tmp_path / "mine.py").unlink()
    assert train(student, **fields).json["resumed_from"] == 4
    assert ssjax("audit", f"--workdir={student}", "--trust_code").json["targets"] > 0
