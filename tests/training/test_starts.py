"""Warm starts, label smoothing and early stopping."""

import json
import logging
import shutil
import signal
import sys

import jax
import pytest

from ssjax import lab
from ssjax._src.runs.folder import RunFolder
from ssjax._src.settings.fields import changed, load_config
from ssjax._src.training import trainer
from tests.commands import TINY, newest_state, ssjax, train, updates


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("start") / "first"
    assert train(folder, method__feed="teacher_forcing", train__steps=6).status == 0
    return folder


def test_a_warm_start_has_the_other_run_s_weights_and_a_fresh_optimiser(tmp_path, first):
    train(tmp_path, train__init_from=first, train__steps=1, optimizer__learning_rate=1e-12)
    ours, theirs = RunFolder(tmp_path), RunFolder(first).parameters(6)
    for name, weights in ours.parameters(1).items():
        assert weights == pytest.approx(theirs[name], abs=1e-9)
    assert newest_state(tmp_path)[0] == (1).to_bytes(4, sys.byteorder)  # Adam's count.


def test_a_run_that_continues_another_ends_as_an_unbroken_one(tmp_path, first):
    train(
        tmp_path / "on", method__feed="teacher_forcing", train__continue_from=first, train__steps=2
    )
    train(
        tmp_path / "on", method__feed="teacher_forcing", train__continue_from=first, train__steps=4
    )
    train(tmp_path / "whole", method__feed="teacher_forcing")
    assert newest_state(tmp_path / "on") == newest_state(tmp_path / "whole")


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"model__width": 8}, "another architecture, with model.width=16 where this run has 8"),
        ({"model__kind": "transformer"}, "with model.kind=lstm"),
        ({"data__task": "copy"}, "another vocabulary"),
        ({"train__init_from": "nowhere"}, "is not a run folder"),
    ],
)
def test_a_start_that_does_not_fit_is_refused_by_name(tmp_path, first, fields, complaint):
    done = train(tmp_path / "run", **{"train__init_from": first} | fields)
    assert done.status == 2
    assert complaint in done.err
    assert not (tmp_path / "run").exists()


def test_a_begun_run_needs_its_start_no_more_and_takes_no_other(tmp_path, first):
    start, run = shutil.copytree(first, tmp_path / "start"), tmp_path / "run"
    train(run, train__init_from=start, train__steps=2)
    shutil.rmtree(start)
    assert train(run, train__init_from=start, train__steps=4).json["resumed_from"] == 2
    assert train(run, train__init_from=first, train__steps=5).json["resumed_from"] == 4
    train(tmp_path / "other", train__steps=1)
    assert "is not the one that" in train(run, train__init_from=tmp_path / "other").err
    assert "train.init_from was" in train(run).err


def test_patience_stops_at_that_many_validations_after_the_best(tmp_path, monkeypatch):
    scores = iter([3.0, 2.0, 2.5, 1.0, 1.5, 1.0, 0.1])
    monkeypatch.setattr(trainer, "validate", lambda *_: {"nll": next(scores)})
    fields = {"train__eval_every": 2, "train__patience": 2}
    expected = {"step": 12, "resumed_from": 0, "best_step": 8}
    assert train(tmp_path, train__steps=20, **fields).json == expected
    assert json.loads((tmp_path / "status.json").read_text())["status"] == "finished"
    assert train(tmp_path, train__steps=30, **fields).json == expected | {"resumed_from": 12}
    assert ssjax("evaluate", f"--workdir={tmp_path}").json["step"] == 8


def test_the_progress_bar_shows_epsilon_and_the_validation_score(tmp_path):
    assert "ε=0.750, val nll=" in train(tmp_path, train__eval_every=5).err


def test_label_smoothing_reaches_the_loss(tmp_path, first):
    train(tmp_path, method__feed="teacher_forcing", train__steps=6, train__label_smoothing=0.5)
    assert updates(tmp_path)[-1]["loss"] != pytest.approx(updates(first)[-1]["loss"], abs=1e-3)


def test_training_from_python_equals_the_command_and_leaves_the_process_alone(tmp_path, first):
    def settings():
        handlers = [list(logging.getLogger(name).handlers) for name in ("", "ssjax")]
        return (
            dict(jax.config.values),
            signal.getsignal(signal.SIGTERM),
            sys.unraisablehook,
            handlers,
        )

    config, before = changed(load_config("walk"), TINY | {"train.steps": 6}), settings()
    done = lab.train(config, tmp_path, overrides={"method.feed": "teacher_forcing"})
    assert done == {"step": 6, "resumed_from": 0, "best_step": 6}
    assert newest_state(tmp_path) == newest_state(first)
    assert settings() == before
    assert config.method.feed == "coin_flip"
