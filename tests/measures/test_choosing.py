"""Ways to choose among draws, and the measures of tasks with prompts, against theory."""

import jax
import numpy as np
import pytest

import ssjax
from ssjax._src import sharding
from ssjax._src.data.generated import generated_corpus
from ssjax._src.errors import UserError
from ssjax._src.inference.decoding import Decoding, tempered_sample
from ssjax._src.inference.runner import Runner, Trained
from ssjax._src.measures import catalogue
from ssjax._src.measures.rewards import open_reward
from ssjax._src.measures.seam import Conditions
from ssjax.config import Eval
from tests.core.toys import KEY, START, A, B, bigram, chances, run
from tests.measures.subjects import scores_of, subject_of
from tests.measures.test_distribution import END, Table, copier, setting


@pytest.mark.parametrize(
    ("option", "valid", "attempts", "tokens"),
    [
        ({"min_p": 0.7}, 1, 1, 3),
        ({"best_of": 3}, 1 - 0.4**3, 3, 9),
        ({"restart": 0.45}, 1, 1 / 0.6, 3 + 2 * 0.4 / 0.6),  # A lost attempt stops at its second.
        ({"checked": True}, 1, 1 / 0.6, 3 / 0.6),
    ],
)
def test_a_choice_among_draws_has_the_gain_and_the_cost_of_theory(option, valid, attempts, tokens):
    corpus, runner, _ = setting("copy")
    scores = scores_of(subject_of(corpus, runner, copier(0.6), **option), "valid", "attempts")
    found = [scores[key] for key in ("valid", "attempts", "drawn_tokens", "capped_outputs")]
    np.testing.assert_allclose(found, [valid, attempts, tokens, 0], rtol=0.02)


def test_outputs_that_never_pass_reach_the_cap_and_say_so():
    corpus, runner, _ = setting("copy")
    runner = Runner(mesh=runner.mesh, split=runner.split.thinned(4), seed=0, batch_size=4)
    scores = scores_of(subject_of(corpus, runner, copier(0.6), restart=0.9), "attempts")
    assert (scores["attempts"], scores["capped_outputs"]) == (100, 1)
    assert "100.0% of the outputs reached the cap" in scores["caveats"]["attempts"]


def test_two_ways_to_choose_are_refused_together():
    with pytest.raises(UserError, match="best_of and restart each choose"):
        Decoding.of(Eval(), best_of=2, restart=0.1)


def test_the_measures_among_valid_texts_leave_the_invalid_ones_out():
    options = (("nodes", 2), ("edges", 1), ("colours", 2))
    corpus = generated_corpus("colouring", options, train_size=1, eval_size=256, seed=0)
    red, green = (corpus.vocabulary.numbers[word] for word in ("red", "green"))
    table = np.zeros((3, corpus.vocabulary.size, corpus.vocabulary.size), np.float32)
    table[0, :, [red, green]], table[1, :, [red, green]], table[2, :, END] = [[0.9], [0.1]], 0.5, 1
    runner = Runner(mesh=sharding.make_mesh(), split=corpus.split("test"), seed=0, batch_size=2048)
    subject = subject_of(corpus, runner, Trained(Table(), table), samples=16_384)
    scores = scores_of(subject, "invalid_mass", "valid_kl", "narrowing")
    assert scores["invalid_mass"] == pytest.approx(0.5)
    assert scores["valid_kl"] == pytest.approx(np.log(0.5 / np.array([0.9, 0.1])).mean())
    assert scores["narrowing"] == pytest.approx(np.log((0.9**2 + 0.1**2) / 0.5), abs=0.02)
    reward = open_reward("reward", "valid", corpus, "auto")
    drawn = np.array([[red, green, END], [red, red, END], [red, END, 0], [green, red, green]])
    assert reward(drawn, np.zeros(4, int)).tolist() == [1, 0, 0, 0]


def test_a_guarded_model_s_draws_feel_their_temperature():
    model, keys = bigram(chances({START: {A: 0.8, B: 0.2}}), 4096), jax.random.split(KEY, 4096)
    drawn = run(lambda: tempered_sample(keys, ssjax.guard(model), np.array([2.0]), length=1))
    assert (drawn == A).mean() == pytest.approx(2 / 3, abs=0.03)


def test_a_config_s_own_list_of_measures_keeps_those_that_apply():
    on = Conditions("none", exact=True, judged=True)
    assert [x.key for x in catalogue.evaluated({}, on, "kl,attempts,nll")] == ["nll", "kl"]
    with pytest.raises(UserError, match="cannot hold 'lk'"):
        catalogue.evaluated({}, on, "lk")
