"""A large vocabulary's logits are read in chunks, with the plain scan's results."""

import dataclasses

import jax
import numpy as np
import pytest

import ssjax
from ssjax._src.core.decoder import next_token_log_probs
from ssjax._src.core.fast import chunks, products, selective
from ssjax._src.inference import programs
from ssjax._src.measures import exposure
from tests.core import test_shard_map, toys
from tests.core.toys import END, KEY, PAD, assert_close, run

WEIGHTS = toys.rnn_weights(vocabulary=9)
TEACHER = jax.tree.map(lambda x: x[::-1], WEIGHTS)
REFERENCE = toys.references([6, 1, 3, 5], 6)
FACTORS = np.random.RandomState(2).randn(4, 6).astype(np.float32)


def shrink(monkeypatch):
    """Any vocabulary counts as large. Of 24 rows' six chunks, the 15 real rows fill 3.75."""
    monkeypatch.setattr(chunks, "CHUNK", 4 * 9)
    monkeypatch.setattr(chunks, "LARGE_VOCABULARY", 0)
    monkeypatch.setattr(products, "LARGE", 0)
    monkeypatch.setattr(selective, "_SINGLY", 0)


@pytest.mark.parametrize(
    "settings",
    [
        {"feed": ssjax.coin_flip()},
        {"feed": ssjax.coin_flip("belief"), "passes": 2},
        {"feed": ssjax.soft_mix("gumbel")},
        {"feed": ssjax.coin_flip("softmax"), "passes": 2},
    ],
    ids=["coin", "belief", "blend", "passes"],
)
def test_a_loss_in_chunks_is_the_plain_rollouts(settings, monkeypatch):
    def plain(weights, factors, share):
        result = ssjax.rollout(KEY, toys.rnn(weights), REFERENCE, epsilon=0.4, **settings)
        even = -jax.nn.log_softmax(result.logits[..., END:]).mean(-1) * (REFERENCE != PAD)
        return (factors * ((1 - share) * toys.step_losses(result, REFERENCE) + share * even)).sum()

    def fast(weights, factors, share):
        options = {"weights": factors, "label_smoothing": share, **settings}
        return ssjax.sequence_loss(KEY, toys.rnn(weights), REFERENCE, epsilon=0.4, **options).total

    expected = run(jax.value_and_grad(plain, (0, 1, 2)), WEIGHTS, FACTORS, 0.1)
    shrink(monkeypatch)
    assert_close(run(jax.value_and_grad(fast, (0, 1, 2)), WEIGHTS, FACTORS, 0.1), expected)


@pytest.mark.parametrize("draw_labels", [False, True])
def test_chunks_change_no_loss_against_a_target(draw_labels, monkeypatch):
    def total(weights, teacher):
        options = {"feed": ssjax.coin_flip(), "epsilon": 0.3, "draw_labels": draw_labels}
        target = toys.rnn(teacher)
        return ssjax.sequence_loss(
            KEY, toys.rnn(weights), REFERENCE, target=target, **options
        ).total

    expected = run(jax.value_and_grad(total, (0, 1)), WEIGHTS, TEACHER)
    shrink(monkeypatch)
    assert_close(run(jax.value_and_grad(total, (0, 1)), WEIGHTS, TEACHER), expected)


def test_log_probs_and_a_sum_in_chunks_have_both_kinds_of_derivative(monkeypatch):
    def plain(weights):
        log_q = next_token_log_probs(toys.rnn(weights), REFERENCE)
        return (programs.at_tokens(log_q, REFERENCE, PAD) * FACTORS).sum()

    def mapped(weights):
        return (ssjax.log_probs(toys.rnn(weights), REFERENCE) * FACTORS).sum()

    def summed(weights):
        options = {"feed": ssjax.teacher_forcing(), "epsilon": 1.0, "weights": -FACTORS}
        return ssjax.sequence_loss(KEY, toys.rnn(weights), REFERENCE, **options).total

    def both(function):
        return run(lambda w: (jax.grad(function)(w), jax.jvp(function, [w], [TEACHER])), WEIGHTS)

    expected = both(plain)
    shrink(monkeypatch)
    assert_close([both(mapped), both(summed)], [expected] * 2)


def test_skipping_ended_rows_changes_no_search_or_measure(monkeypatch):
    def results():
        plain, keys = toys.rnn(WEIGHTS), jax.random.split(KEY, 4)

        def step(state, inputs, position, real=None):
            state, features = plain.step(state, inputs, position)
            return state, features if real is None else features * real[:, None]

        model = dataclasses.replace(plain, step=step)
        return (
            ssjax.greedy_decode(model, length=6),
            ssjax.sample_decode(KEY, model, length=12, top_k=6),
            ssjax.beam_search(model, length=6, beams=9, length_penalty=1.0),
            programs.compare(keys, model, toys.rnn(TEACHER), REFERENCE),
            exposure._own_history(keys, model, REFERENCE, pick="sample"),
        )

    def rolled_out():
        options = {"feed": ssjax.coin_flip(), "epsilon": 0.0}
        result = ssjax.rollout(jax.random.split(KEY, 4), toys.rnn(WEIGHTS), REFERENCE, **options)
        return toys.step_losses(result, REFERENCE)

    expected = run(lambda: (*results()[:-1], rolled_out()))
    assert len({*(expected[1].tokens != PAD).sum(1)}) > 2
    shrink(monkeypatch)
    assert_close(run(results), expected)


@pytest.mark.parametrize("feed", [ssjax.coin_flip("belief", top_k=2), ssjax.soft_mix()])
def test_chunks_work_under_shard_map(feed, monkeypatch):
    shrink(monkeypatch)
    check = test_shard_map.test_a_loss_and_its_gradient_are_the_same_under_shard_map
    check({}, "model", {"feed": feed, "weights": True})


def loss_under(**settings):
    def total(model, tokens):
        return ssjax.sequence_loss(KEY, model, tokens, epsilon=0.5, **settings).total

    return total


def distil(model, tokens):
    return loss_under(feed=ssjax.coin_flip(), target=model)(model, tokens)


@pytest.mark.parametrize(
    "function",
    [
        distil,
        loss_under(feed=ssjax.coin_flip("belief"), passes=1, label_smoothing=0.1),
        loss_under(feed=ssjax.soft_mix()),
        loss_under(feed=ssjax.soft_mix(top_k=8), passes=2),
        lambda model, tokens: ssjax.log_probs(model, tokens).sum(),
    ],
    ids=["target", "belief", "blend", "passes", "log_probs"],
)
def test_scratch_memory_is_far_below_a_long_batchs_logits(function):
    weights = toys.rnn_weights(2**15, batch=32, width=4)
    tokens = np.zeros((32, 2048), np.int32)
    program = jax.jit(jax.value_and_grad(lambda w, tokens: function(toys.rnn(w), tokens)))
    scratch = program.lower(weights, tokens).compile().memory_analysis().temp_size_in_bytes
    assert scratch < 4 * tokens.size * 2**15 / 10


@pytest.mark.parametrize(("trained", "count"), [("recur", 2), ("read", 2), (None, 3)])
def test_a_sum_in_chunks_reads_out_once_and_spares_what_is_frozen(trained, count, monkeypatch):
    def total(weights):
        model = toys.rnn(WEIGHTS | weights)
        return loss_under(feed=ssjax.teacher_forcing())(model, REFERENCE)

    shrink(monkeypatch)
    weights = {trained: WEIGHTS[trained]} if trained else WEIGHTS
    program = jax.jit(jax.value_and_grad(total)).lower(weights).as_text().splitlines()
    assert sum("dot_general" in line and "x9xf32" in line for line in program) == count
