import pathlib

import pytest

from ssjax import lab
from tests.commands import train

FILE = pathlib.Path(__file__).parents[2] / "examples/critic.py"


@pytest.mark.slow
def test_the_critic_keeps_valid_texts_at_the_first_attempt(tmp_path):
    fields = {"train__steps": 200, "optimizer__decay_steps": 200, "model__dropout": 0.0}
    assert train(tmp_path, "copy", method__kind=f"{FILE}:Critic", **fields).json
    scores = lab.load(tmp_path).evaluate(only="invalid_mass,attempts")
    assert scores["invalid_mass"] < 0.005 and scores["attempts"] < 1.2
