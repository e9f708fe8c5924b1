import functools

import jax
import numpy as np
import pytest

import ssjax
from ssjax._src.errors import UserError
from tests.core.toys import END, KEY, START, A, B, Z, assert_close, bigram, chances, run

SAYS_Z = chances({last: {Z: 1} for last in range(6)})
PERFECT = chances({START: {A: 1}, A: {B: 1}, B: {END: 1}})
COIN = ssjax.coin_flip("argmax")


@functools.cache
def compiled(feed, passes):
    def roll(table, reference, epsilon):
        decoder = bigram(table, len(reference))
        return ssjax.rollout(KEY, decoder, reference, feed=feed, epsilon=epsilon, passes=passes)

    return jax.jit(roll)


def roll(table, reference, epsilon, feed=COIN, passes=0):
    return jax.device_get(compiled(feed, passes)(table, np.asarray(reference), epsilon))


def kept(epsilon, feed=COIN, rows=1000, choices=20):
    """Which inputs were the reference, judged by what was fed."""
    result = roll(SAYS_Z, np.tile([A] * choices + [END], (rows, 1)), epsilon, feed)
    np.testing.assert_array_equal(result.kept, result.fed[:, 1:] == A)
    return result.fed[:, 1:] == A


@pytest.mark.parametrize(("epsilon", "slack"), [(0.0, 0), (0.25, 0.01), (0.9, 0.01), (1.0, 0)])
def test_epsilon_is_the_share_of_reference_inputs(epsilon, slack):
    assert kept(epsilon).mean() == pytest.approx(epsilon, abs=slack)


def test_rows_and_columns_have_independent_coins():
    coins = kept(0.5)
    assert coins.sum(1).var() == pytest.approx(20 / 4, rel=0.15)
    assert np.abs(coins.mean(0) - 0.5).max() < 0.06
    assert np.abs(np.corrcoef(coins.T) - np.eye(20)).max() < 0.12
    assert (coins[1:] == coins[:-1]).mean() == pytest.approx(0.5, abs=0.015)


@pytest.mark.parametrize(("targets", "swaps", "all_kept"), [(7, 3, 1 / 64), (6, 2.5, 1 / 32)])
def test_a_sequence_has_one_coin_fewer_than_targets(targets, swaps, all_kept):
    coins = kept(0.5, rows=20_000, choices=targets - 1)
    assert (~coins).sum(1).mean() == pytest.approx(swaps, abs=0.03)
    assert coins.all(1).mean() == pytest.approx(all_kept, abs=0.004)


def test_the_per_sequence_coin_settles_a_whole_row():
    coins = kept(0.7, ssjax.coin_flip("argmax", per_sequence=True))
    assert (coins == coins[:, :1]).all()
    assert coins.mean() == pytest.approx(0.7, abs=0.045)


def test_epsilon_can_decay_by_position():
    epsilon = 0.9 * 0.8 ** np.arange(20)
    np.testing.assert_allclose(kept(epsilon).mean(0), epsilon, atol=0.05)


def test_coins_do_not_depend_on_the_batch_size_or_the_length():
    np.testing.assert_array_equal(kept(0.5, rows=20_000, choices=6)[:1000], kept(0.5)[:, :6])


def test_a_row_keeps_its_draws_wherever_its_key_goes():
    def fed(keys):
        decoder, reference = bigram(chances({}), 4), np.full((4, 12), A)
        return ssjax.rollout(keys, decoder, reference, feed=ssjax.coin_flip(), epsilon=0.5).fed

    keys, fed = jax.random.split(KEY, 4), jax.jit(fed)
    forwards = np.asarray(fed(keys))
    np.testing.assert_array_equal(forwards[::-1], fed(keys[::-1]))
    assert len(np.unique(forwards, axis=0)) == 4


def test_a_schedule_moves_epsilon_without_recompiling():
    traces = []

    @jax.jit
    def share(epsilon):
        traces.append(epsilon)
        decoder, reference = bigram(SAYS_Z, 500), np.full((500, 11), A)
        loss = ssjax.sequence_loss(KEY, decoder, reference, feed=COIN, epsilon=epsilon)
        return loss.reference_share

    schedule = ssjax.schedules.linear(end=10)
    shares = [float(share(schedule(step))) for step in (0, 5, 10)]
    assert shares == [1, pytest.approx(0.5, abs=0.02), 0]
    assert len(traces) == 1


@pytest.mark.parametrize("passes", [0, 1, 3])
@pytest.mark.parametrize("feed", [ssjax.coin_flip(), ssjax.soft_mix()], ids=["coin", "blend"])
def test_a_perfect_model_is_fed_start_a_b(feed, passes):
    for epsilon in (0.0, 1.0):
        result = roll(PERFECT, [[A, B, END]], epsilon, feed, passes)
        assert result.fed.tolist() == [[START, A, B]]
        assert result.logits.argmax(-1).tolist() == [[A, B, END]]


def test_soft_mix_feeds_the_blend_of_the_reference_and_the_model():
    table = np.random.RandomState(0).randn(6, 6).astype(np.float32)
    q = np.exp(table[START, END:]) / np.exp(table[START, END:]).sum()
    result = roll(table, [[A, END]], 0.3, ssjax.soft_mix())
    assert_close(result.logits[0, 1, END:], (0.3 * table[A] + 0.7 * q @ table[END:])[END:])
    assert_close(result.kept, np.full((1, 1), 0.3))


def test_the_gate_swaps_in_only_implausible_picks():
    table = chances({START: {A: 0.6, B: 0.3, Z: 0.1}})
    reference, feed = np.tile([A, END], (10_000, 1)), ssjax.coin_flip(gate=0.2)
    result = roll(table, reference, 0.5, feed)
    assert set(result.fed[:, 1]) == {A, Z}
    assert (result.fed[:, 1] == Z).mean() == pytest.approx(0.5 * 0.1, abs=0.007)
    np.testing.assert_array_equal(result.kept[:, 0], result.fed[:, 1] == A)


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda: ssjax.coin_flip("greedy"), "unknown pick 'greedy'"),
        (lambda: ssjax.soft_mix("argmax"), "gives one token"),
        (lambda: ssjax.coin_flip("softmax", gate=0.1), "needs a coin with a hard pick"),
        (lambda: ssjax.coin_flip(gate=2), "gate is a probability"),
    ],
)
def test_a_senseless_feed_is_refused(make, named):
    with pytest.raises(UserError, match=named):
        make()


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"epsilon": 1.5}, r"epsilon must be in \[0, 1\]"),
        ({"epsilon": np.ones(3)}, "each of the 2 choices"),
        ({"feed": ssjax.soft_mix(), "open_ended": True}, "whole tokens"),
    ],
)
def test_a_senseless_rollout_is_refused(settings, named):
    settings = {"feed": COIN, "epsilon": 0.5, **settings}
    with pytest.raises(UserError, match=named):
        run(lambda: ssjax.rollout(KEY, bigram(PERFECT, 1), np.array([[A, B, END]]), **settings))
