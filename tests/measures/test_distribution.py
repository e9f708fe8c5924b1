"""Measures of hand-made models, against values worked out from the tasks."""

import dataclasses
import functools
import math

import jax.numpy as jnp
import numpy as np
import pytest

import ssjax
from ssjax._src import sharding
from ssjax._src.data.generated import generated_corpus
from ssjax._src.inference.runner import Oracle, Runner, Trained
from ssjax._src.measures import ensembles
from ssjax._src.measures.audit import audit
from tests.measures.subjects import OF_THE_DISTRIBUTION, scores_of, subject_of
from tests.methods.replays import coin_replay

# A table with zeros has infinite regret after a slip.
pytestmark = pytest.mark.filterwarnings("ignore:invalid value")

END, COIN = 2, ssjax.coin_flip("sample")


@dataclasses.dataclass(frozen=True)
class Table:
    """A model that looks up q(next | position, last token)."""

    def steps_after(self, prompt):
        return 10**6

    def decoder(self, table, source, *, length):
        return ssjax.Decoder(
            state=jnp.zeros(len(source)),
            embed=lambda tokens: tokens,
            step=lambda state, tokens, position: (state, table[position, tokens]),
            readout=jnp.log,
        )


@functools.cache
def setting(task, batch_size=2048):
    corpus = generated_corpus(task, train_size=1, eval_size=8 if task == "scenes" else 8192, seed=0)
    runner = Runner(
        mesh=sharding.make_mesh(), split=corpus.split("test"), seed=0, batch_size=batch_size
    )
    return corpus, runner, Oracle(len(corpus.vocabulary))


def copier(same):
    """A fair first bit, the same again with probability `same`, and the end."""
    table = np.zeros((4, 5, 5), np.float32)
    table[0, :, 3:], table[1, :, 3:], table[2:, :, END] = 0.5, 0.5, 1
    table[1, 3:, 3:] = [[same, 1 - same], [1 - same, same]]
    return Trained(Table(), table)


def walker(error):
    """Steps by 1 or 2, but with probability `error` by 3."""
    numbers = setting("walk")[0].vocabulary.numbers
    table = np.zeros((12, 19, 19), np.float32)
    table[:10, :3, 3:], table[10:, :, END] = 1 / 16, 1
    for place in range(16):
        for stride, chance in ((1, (1 - error) / 2), (2, (1 - error) / 2), (3, error)):
            table[:10, numbers[str(place)], numbers[str((place + stride) % 16)]] = chance
    return Trained(Table(), table)


def measure(task, model=None, *keys, limit=20_000, samples=4096, batch_size=2048):
    corpus, runner, oracle = setting(task, batch_size)
    subject = subject_of(corpus, runner, model or oracle, samples=samples, enumerate_limit=limit)
    return scores_of(subject, *keys or ("recovery", *OF_THE_DISTRIBUTION))


@pytest.mark.parametrize("task", ["copy", "brackets", "scenes"])
def test_an_oracle_scored_as_a_model_is_perfect(task):
    scores = measure(task, samples=256, batch_size=256)
    for name in ("kl", "invalid_mass", "token_error", "pair_error", "regret"):
        assert scores[name] == pytest.approx(0, abs=1e-5), name
    assert scores["recovery"] == pytest.approx(1)
    assert math.isnan(scores["excess_error"])


def test_right_marginals_over_a_broken_relation_show_in_pairs_and_not_in_tokens():
    scores = measure("copy", copier(0.75), *OF_THE_DISTRIBUTION)
    expected = {"kl": -math.log(0.75), "invalid_mass": 0.25, "token_error": 0, "pair_error": 0.25}
    for name, value in expected.items():
        assert scores[name] == pytest.approx(value, abs=1e-5)
        assert scores["estimates"][name] == {"method": "enumerated"}
    by_position = scores["regret_by_position"]
    assert by_position["regret"] == pytest.approx(np.array([0, 1, 1]) * expected["kl"], abs=1e-5)
    assert by_position["data_error"] == pytest.approx(
        np.array([0, 1 / 2, 1 / 3]) * expected["kl"], abs=1e-5
    )


@pytest.mark.usefixtures("optimised")
@pytest.mark.parametrize(
    ("task", "model"), [("copy", lambda: copier(0.75)), ("walk", lambda: walker(0.05))]
)
def test_sampled_estimates_agree_with_enumeration(task, model):
    names = ("kl", "invalid_mass", *["pair_error"] * (task == "copy"))
    exact, drawn = measure(task, model(), *names), measure(task, model(), *names, limit=0)
    for name in names:
        assert exact["estimates"][name]["method"] == "enumerated"
        assert drawn["estimates"][name]["method"] == "sampled"
        error = drawn["estimates"][name]["standard_error"]
        assert error < 0.01
        assert drawn[name] == pytest.approx(exact[name], abs=4 * error + 1e-5)


def test_a_walker_s_invalid_mass_and_recovery_follow_from_its_strides(optimised):
    scores = measure("walk", walker(0.05), "invalid_mass", "kl", "recovery")
    assert scores["invalid_mass"] == pytest.approx(1 - 0.95**9, abs=1e-5)
    assert scores["kl"] == pytest.approx(-9 * math.log(0.95), abs=1e-5)
    # After x, a slip lands on x + d for one of the 14 d other than 1 and 2. The valid tokens are
    # then x + 2 to x + 4, which the walker reaches only from d = -1, 0 and 3.
    error = scores["estimates"]["recovery"]["standard_error"]
    assert scores["recovery"] == pytest.approx((0.05 + 0.525 + 0.475) / 14, abs=4 * error)
    by_distance = scores["recovery_by_distance"]
    # It reads only the last token, so one true token after an insertion puts it right again,
    # but its count of positions is one ahead. Of nine places, that makes it end too early
    # after the eighth, and the end is right after the ninth.
    assert by_distance["insert"][1] == pytest.approx((7 * 0.95 + 0 + 1) / 9, abs=0.02)
    assert by_distance["delete"][0] == pytest.approx(0.95, abs=1e-5)


def test_measures_do_not_depend_on_the_batch_size():
    whole, parts = (
        measure("copy", copier(0.75), limit=0, samples=300, batch_size=n) for n in (2048, 256)
    )
    assert {k: v for k, v in whole.items() if isinstance(v, float)} == pytest.approx(
        {k: v for k, v in parts.items() if isinstance(v, float)}
    )


@pytest.mark.parametrize(("epsilon", "gap"), [(0.75, 0.973), (0.5, 0.549), (0.25, 0.255), (0, 0)])
def test_the_exposure_gap_of_copy_s_optimum_is_the_published_one(epsilon, gap):
    corpus, runner, _ = setting("copy")
    same = (1 + epsilon) / 2
    subject = subject_of(corpus, runner, copier(same))
    scores = scores_of(subject, "exposure_gap", "exposure_gap_sampled")
    clean = scores["loss_by_position"]["reference"]
    assert clean == pytest.approx([math.log(2), -math.log(same), 0], abs=1e-5)
    assert 3 * scores["exposure_gap_sampled"] == pytest.approx(gap, abs=0.04)
    assert 3 * scores["exposure_gap"] == pytest.approx(gap, abs=0.04)


def test_the_corruption_loss_is_the_extra_loss_on_the_reference():
    corpus, runner, _ = setting("copy")
    scores = scores_of(subject_of(corpus, runner, copier(0.75), samples=100), "corruption_loss")
    assert scores["corruption_loss"] == pytest.approx(math.log(0.75 / 0.25), abs=1e-5)


def replay(epsilon, target="reference", judge=None):
    corpus, runner, oracle = setting("copy")
    data = ensembles.references(runner, 8192)
    method = coin_replay("sample", epsilon, target, oracle=oracle)
    return audit(
        runner, copier(0.9), judge or oracle, corpus.vocabulary, method, presented=data, clean=data
    )


@pytest.mark.parametrize("epsilon", [0.75, 0.25])
def test_the_audit_of_copy_finds_the_share_that_theory_gives(epsilon):
    found = replay(epsilon)
    assert found["by_position"] == pytest.approx([0, (1 - epsilon) / 2, 0], abs=0.02)
    assert found["contradictory"] == pytest.approx((1 - epsilon) / 6, abs=0.007)
    assert {(pair["prefix"], pair["target"]) for pair in found["worst"]} == {("0", "1"), ("1", "0")}


def test_the_audit_finds_nothing_under_teacher_forcing_or_oracle_targets():
    for found in (replay(1.0), replay(0.0, "oracle")):
        assert (found["contradictory"], found["worst"]) == (0, [])


def test_a_model_judges_by_the_probability_that_few_clean_targets_fall_below():
    # Clean targets get 0.5, 0.99 and 1 from this judge, and a contradicted second bit gets 0.01.
    found = replay(0.5, judge=copier(0.99))
    assert found["threshold"] == pytest.approx(0.5)
    assert found["base_rate"] == 0
    assert found["by_position"] == pytest.approx([0, 0.25, 0], abs=0.02)
