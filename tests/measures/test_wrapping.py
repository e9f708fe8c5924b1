"""The guard, the noisy channel and backspaces, as the commands and a loaded run give them."""

import numpy as np
import pytest

import ssjax
from ssjax import lab
from ssjax._src.errors import UserError
from ssjax._src.inference.decoding import Decoding
from ssjax._src.runs.folder import RunFolder
from ssjax._src.runs.logs import read_metrics
from ssjax.config import Eval
from tests import commands
from tests.core import toys

GUARD, CHANNEL = {"guard": 0.01}, {"noisy_channel": 0.02, "channel_deletion": 0.01}


@pytest.mark.parametrize(
    ("settings", "overrides", "name", "label"),
    [
        (GUARD, {}, "beams1-guard0.01-top64", "greedy decoding with a guard at 0.01 (top 64)"),
        (GUARD, {"guard": 0}, "beams1", "greedy decoding"),
        (
            CHANNEL,
            GUARD | {"guard_top_k": 0, "temperature": 2},
            "temperature2.0-guard0.01-top0",
            "sampling at temperature 2 with a guard at 0.01 (all tokens)",
        ),
        (
            GUARD,
            CHANNEL,
            "beams1-channel8-substitution0.02-deletion0.01",
            "greedy decoding with a noisy channel (substitution 0.02, deletion 0.01, 8 hypotheses)",
        ),
    ],
)
def test_a_way_of_decoding_names_its_wrapper(settings, overrides, name, label):
    way = Decoding.of(Eval(**settings), **overrides)
    assert (way.name, way.label) == (name, label)


def test_a_score_depends_on_the_options_of_just_the_wrapper_that_is_on():
    plain = {"beams": 1, "length_penalty": 0}
    assert Decoding.of(Eval(guard_top_k=3, channel_hypotheses=2)).record() == plain
    assert Decoding.of(Eval(**GUARD)).record() == plain | GUARD | {"guard_top_k": 64}
    rest = {"channel_insertion": 0, "channel_hypotheses": 8}
    assert Decoding.of(Eval(**CHANNEL)).record() == plain | CHANNEL | rest


@pytest.mark.parametrize(
    ("settings", "overrides", "complaint"),
    [
        (GUARD | CHANNEL, {}, "set only one"),
        ({}, GUARD | CHANNEL, "set only one"),
        (CHANNEL, {"channel_insertion": 0.98}, "sum to less than 1"),
        ({}, {"guard": float("nan")}, "guard must be a number"),
        ({}, {"guard": True}, "such as 0.01"),
        ({}, {"channel_hypotheses": 0}, "channel_hypotheses must be"),
    ],
)
def test_options_that_make_no_sense_are_refused(settings, overrides, complaint):
    with pytest.raises(UserError, match=complaint):
        Decoding.of(Eval(**settings), **overrides)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Its guard is in its settings, and is so strict that it always fires."""
    workdir = tmp_path_factory.mktemp("guarded")
    fields = {"eval__guard": 100, "train__eval_every": 10}
    assert commands.train(workdir, "copy", **fields).status == 0
    return workdir, lab.load(workdir)


def by_library(run, wrap, texts):
    tokens = np.array([[*run.tokeniser.encode(text), run.tokeniser.end] for text in texts])
    return toys.run(lambda: ssjax.log_probs(wrap(run.decoder(rows=len(texts), length=6)), tokens))


def test_every_measure_judges_the_guarded_model_but_validation_does_not(run):
    workdir, loaded = run
    texts = [each[0] for each in RunFolder(workdir).corpus().split("val").captions]
    plain = by_library(loaded, lambda model: model, texts)
    level = round(float(np.exp(np.unique(plain[:, 0])).mean() * loaded.tokeniser.size), 4)
    flags = (f"--workdir={workdir}", "--split=val", f"--guard={level}")
    scores = commands.ssjax("evaluate", *flags).json
    guarded = by_library(loaded, lambda model: ssjax.guard(model, threshold=level), texts)
    fired = np.exp(guarded[:, :2]) < level / loaded.tokeniser.size
    assert 0 < fired.mean() < 1
    assert abs(plain.mean() - guarded.mean()) > 1e-3
    assert scores["guard_rate"] == pytest.approx(fired.mean())
    assert scores["nll"] == pytest.approx(-guarded.mean(), abs=1e-5)
    both = loaded.log_prob(None, ["0 0", "1 1"], guard=level)
    assert scores["kl"] == pytest.approx(-np.log(2) - both.mean(), abs=1e-5)
    assert read_metrics(RunFolder(workdir).path)[-1]["nll"] == pytest.approx(
        -plain.mean(), abs=1e-5
    )
    assert scores["decoding"] == f"greedy decoding with a guard at {level} (top 64)"
    assert (workdir / f"evaluations/val-step10-beams1-guard{level}-top64/scores.json").exists()


def test_the_guard_rate_is_counted_on_the_references_that_are_scored(tmp_path):
    assert commands.train(tmp_path, "copy", eval__guard=100, eval__references=3).status == 0
    assert commands.ssjax("evaluate", f"--workdir={tmp_path}").json["guard_rate"] == 1


def test_a_loaded_run_takes_a_channel_in_place_of_its_guard(run):
    _, loaded = run
    texts = ["0 1", "1 1"]

    def channel(model):
        return ssjax.noisy_channel(model, substitution=0.2, deletion=0.3, length=6)

    found = loaded.log_prob(None, texts, noisy_channel=0.2, channel_deletion=0.3)
    np.testing.assert_allclose(found, by_library(loaded, channel, texts).sum(1), atol=1e-5)


def test_a_backspace_run_leaves_out_what_needs_a_likelihood_and_says_why(tmp_path):
    fields = {"method__kind": "backspace", "train__eval_every": 10, "model__kind": "transformer"}
    assert commands.train(tmp_path, "copy", **fields).status == 0
    scores = commands.ssjax("evaluate", f"--workdir={tmp_path}", "--split=val").json
    assert scores["nll_bound"] == read_metrics(RunFolder(tmp_path).path)[-1]["nll_bound"]
    assert scores["estimates"]["invalid_mass"]["method"] == "sampled"
    for key in ("nll", "kl", "recovery", "regret"):
        assert key not in scores
        assert "left out, since the model was trained with backspaces" in scores["caveats"][key]
    with pytest.raises(UserError, match="trained with backspaces"):
        lab.load(tmp_path).log_prob(None, "0 0")
    guarded = commands.ssjax("generate", f"--workdir={tmp_path}", "--guard=0.01")
    assert (guarded.status, "leave it off" in guarded.err) == (2, True)
