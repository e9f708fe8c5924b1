import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, stats

import ssjax
from tests.core.toys import END, KEY, A, B, bigram, chances, run
from tests.core.trees import (
    LENGTH,
    PREFIXES,
    PROMPTS,
    TABLE,
    TEXTS,
    log_pi,
    log_qw,
    log_z,
    padded,
    starts,
    tree,
)

BLOCKS = pytest.mark.parametrize("block", [0, 3, 1])


def true_log_z(block):
    return np.array([[log_z(table, prefix, block) for prefix in PREFIXES] for table in TABLE])


@BLOCKS
def test_the_sampler_s_frequencies_are_q_w_over_z_and_it_takes_one_over_z_attempts(block):
    prompts = np.arange(40_000) % PROMPTS
    drawn = run(lambda: ssjax.sample_decode(KEY, tree(TABLE, prompts, block=block), length=LENGTH))
    for prompt, table in enumerate(TABLE):
        own = jax.tree.map(lambda x, prompt=prompt: x[prompt::PROMPTS], drawn)
        numbers = (own.tokens[:, None] == padded(TEXTS)).all(2).argmax(1)
        chance = np.exp([log_pi(table, text, block) for text in TEXTS])
        counts = np.bincount(numbers, minlength=len(TEXTS))
        assert stats.chisquare(counts, chance * len(numbers)).pvalue > 0.001
        attempts = [
            np.mean([np.exp(-log_z(table, p, block)) for p in starts(t, block)]) for t in TEXTS
        ]
        assert own.attempts.mean() == pytest.approx(chance @ attempts, rel=0.03)
        ranks = np.array([log_qw(table, text) for text in TEXTS])
        np.testing.assert_allclose(own.log_prob, ranks[numbers], atol=1e-4)
        assert (own.drawn >= (own.tokens > 0).sum(1)).all()


def test_a_row_s_text_and_cost_do_not_depend_on_where_its_attempts_are_made():
    def drawn(**options):
        model = tree(TABLE, np.arange(64) % PROMPTS, block=2, **options)
        return ssjax.sample_decode(KEY, model, length=LENGTH)

    moved, waited = run(lambda: (drawn(), drawn(moves=False)))
    jax.tree.map(np.testing.assert_allclose, moved, waited)
    assert moved.attempts.max() > 3


def test_a_head_that_keeps_all_gives_the_model_s_own_draws_and_one_that_keeps_none_is_capped():
    plain = bigram(np.random.RandomState(0).randn(6, 6), 32)

    def drawn(logit):
        heads = (lambda x: jnp.full((len(x), 2), logit), lambda x: x[:, 0])
        return ssjax.sample_decode(KEY, ssjax.retrying(plain, *heads, attempts=1.5), length=5)

    own, kept, lost = run(
        lambda: (ssjax.sample_decode(KEY, plain, length=5), drawn(99), drawn(-99))
    )
    np.testing.assert_array_equal(kept.tokens, own.tokens)
    assert (kept.attempts == 1).all() and not kept.capped.any()
    assert (lost.attempts == 24).all() and lost.capped.all()
    assert ((lost.tokens == END).any(1) | (lost.tokens[:, -1] > 0)).all()


@pytest.mark.parametrize(
    ("block", "samples", "usual"), [(0, 1, None), (3, 1, 150_000), (1, 2, None)]
)
def test_the_mean_of_the_loss_and_of_its_gradient_are_the_exact_ones(block, samples, usual):
    texts = [(A, B, A, END), (B, END), (END,), (B, B, A, A)]
    rows, attempts, strictness = np.arange(60_000) % 4, 8.0, 0.25

    def exact(flat, strictness):
        tables, total = flat.reshape(TABLE.shape), 0.0
        for row, text in enumerate(texts):
            table = tables[row % PROMPTS]
            gaps = [np.log(attempts) + log_z(table, p, block) for p in starts(text, block)]
            total += strictness * np.square(gaps).sum() - log_pi(table, text, block)
        return total / len(texts)

    def loss(table):
        model = tree(table, rows % PROMPTS, true_log_z(block), attempts=attempts, block=block)
        found = ssjax.retry_loss(
            KEY, model, padded(texts)[rows], samples=samples, usual_tokens=usual
        )
        return found.total / len(rows)

    value, gradient = run(jax.value_and_grad(loss), TABLE)
    wanted = optimize.approx_fprime(TABLE.ravel(), exact, 1e-6, strictness)
    assert value == pytest.approx(exact(TABLE.ravel(), 0), abs=0.015)
    np.testing.assert_allclose(gradient.ravel(), wanted, atol=0.006)
    # The budget's part is far beyond that tolerance, so the test would see it missing.
    assert abs(wanted - optimize.approx_fprime(TABLE.ravel(), exact, 1e-6, 0)).max() > 0.03


def test_the_estimate_of_ln_z_descends_towards_it():
    def loss(shift):
        model = tree(TABLE, np.zeros(20_000, int))
        model = dataclasses.replace(model, log_z=lambda x: x[:, 7] + shift)
        return ssjax.retry_loss(KEY, model, padded([(END,)] * 20_000)).total / 20_000

    assert run(jax.grad(loss), -2.0) == pytest.approx(
        1 - np.exp(log_z(TABLE[0], (), 0) + 2), abs=0.04
    )


@pytest.mark.parametrize("block", [0, 2])
def test_a_wide_search_finds_the_likeliest_text_that_survives(block):
    model = tree(TABLE, np.arange(PROMPTS), true_log_z(block), block=block)
    found = run(lambda: ssjax.beam_search(model, length=LENGTH, beams=31))
    for table, tokens, log_prob in zip(TABLE, found.tokens, found.log_prob, strict=True):
        best = max(TEXTS, key=lambda text, table=table: log_pi(table, text, block))
        np.testing.assert_array_equal(tokens, padded([best])[0])
        assert log_prob == pytest.approx(log_pi(table, best, block), abs=1e-4)


def test_greedy_decoding_stays_greedy_unless_the_head_would_throw_its_text_away():
    table = np.zeros(TABLE.shape)
    table[..., END], table[:, 0, [END, A]], table[..., 5:] = 9, (-9, 0.3), 3
    table[0, 1, 6], table[1, 1, 6] = 1, -9  # The end after A: a little doubted, and rejected.
    estimates = np.array([[log_z(each, (), 0)] * 15 for each in table])
    found = run(lambda: ssjax.greedy_decode(tree(table, [0, 1], estimates), length=LENGTH))
    assert log_pi(table[0], (B, END), 0) > log_pi(table[0], (A, END), 0) - 0.1
    np.testing.assert_array_equal(found.tokens, padded([(A, END), (B, END)]))


def test_min_p_keeps_the_tokens_near_the_likeliest_after_the_temperature():
    model = bigram(chances({1: {A: 0.64, B: 0.32, END: 0.04}}), 20_000)
    for options, wanted in [({}, [0, 2 / 3, 1 / 3]), ({"temperature": 2}, np.sqrt([1, 16, 8]))]:
        drawn = run(lambda o=options: ssjax.sample_decode(KEY, model, length=1, min_p=0.2, **o))
        shares = np.bincount(drawn.tokens[:, 0])[END:] / 20_000
        np.testing.assert_allclose(shares, wanted / np.sum(wanted), atol=0.012)


def test_what_needs_a_next_token_s_probability_is_refused():
    with pytest.raises(ValueError, match="only a whole text has a probability"):
        ssjax.log_probs(tree(TABLE, [0]), padded([(END,)]))
    with pytest.raises(ValueError, match=r"result of ssjax\.retrying"):
        ssjax.retry_loss(KEY, bigram(np.zeros((6, 6)), 1), padded([(END,)]))
    with pytest.raises(ValueError, match="above 1"):
        tree(TABLE, [0], attempts=1)
    with pytest.raises(ValueError, match=r"`keep` must give the shape \(1, 2\)"):
        ssjax.retrying(bigram(np.zeros((6, 6)), 1), lambda x: x[:, 0], lambda x: x[:, 0])
