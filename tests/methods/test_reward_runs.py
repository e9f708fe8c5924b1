"""Self-critical training through the lab, with a user's measure as the reward."""

import os

import pytest

from tests.commands import newest_state, train, updates

SHORT = """import os
from ssjax import lab
def words(subject):
    if "BREAK" in os.environ and os.path.exists(os.environ["BREAK"]):
        raise KeyError("broken")
    return [len(text.split()) for text in subject.outputs]
WORDS = lab.Measure("words", "words", "lower", words)
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "mine.py").write_text(SHORT)
    fields = {
        "method__kind": "self_critical",
        "method__options__reward": f"{tmp_path}/mine.py:WORDS",
        "optimizer__learning_rate": 0.1,
    }
    return lambda name, **more: train(tmp_path / name, **fields | more)


def test_the_logged_reward_is_the_mean_over_samples_and_rises(run, tmp_path):
    assert run("a").status == 0
    first, *_, last = updates(tmp_path / "a")
    # Once every sample ends in time, it has one token more than it has words.
    assert last["reward"] == pytest.approx(1 - last["sample_length"])
    assert last["reward"] > first["reward"] / 4


def test_a_resumed_run_equals_a_whole_one_and_needs_the_same_reward(run, tmp_path):
    assert [x.status for x in (run("a"), run("b", train__steps=3), run("b"))] == [0] * 3
    assert newest_state(tmp_path / "a") == newest_state(tmp_path / "b")
    assert [path.read_text() for path in tmp_path.glob("b/code/*/mine.py")] == [SHORT]
    (tmp_path / "mine.py").write_text(SHORT.replace("lower", "higher"))
    refused = run("b", train__steps=12)
    assert refused.status == 2
    assert "method.options.reward=WORDS, or a module that it imports, has changed" in refused.err


def test_accumulation_changes_no_sample(run, tmp_path):
    assert run("a", train__steps=2).status == 0
    assert run("b", train__steps=2, train__accumulate=2).status == 0
    assert updates(tmp_path / "b") == [pytest.approx(x, rel=1e-3) for x in updates(tmp_path / "a")]


def test_a_reward_that_fails_at_once_writes_nothing(run, tmp_path):
    (tmp_path / "mine.py").write_text(SHORT.replace("text.split()", "text.splat()"))
    refused = run("a")
    assert (refused.status, os.path.exists(tmp_path / "a")) == (2, False)
    assert "mine.py, line 6: AttributeError" in refused.err


def test_a_reward_that_fails_later_stops_the_run_and_names_its_line(run, tmp_path, monkeypatch):
    monkeypatch.setenv("BREAK", str(tmp_path / "a/checkpoints/4"))
    failed = run("a", train__checkpoint_every=4)
    assert "the reward failed in step 5" in failed.err
    assert "the checkpoint of step 4 is kept" in failed.err
    assert failed.status == 1
    assert "mine.py, line 5: KeyError: 'broken'" in failed.err
