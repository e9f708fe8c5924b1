"""What a new loss is made of: log-probabilities, weights and smoothed labels."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import ssjax
from tests.core import toys
from tests.core.toys import END, KEY, PAD, START, A, B, Z, assert_close, run

REFERENCE = toys.references([5, 2, 4, 1], 5)
REAL = REFERENCE != PAD
WEIGHTS = toys.rnn_weights()
BY_STEP = np.where(REAL, np.random.RandomState(2).randn(4, 5), np.nan).astype(np.float32)
ROUTES = {
    "teacher forcing": {"feed": ssjax.teacher_forcing()},
    "a coin, packed": {"feed": ssjax.coin_flip(), "capacity": 13},
    "soft": {"feed": ssjax.soft_mix(), "capacity": 13},
    "soft in passes": {"feed": ssjax.soft_mix(), "passes": 2},
}


def against(logits, labels, share):
    """Optax's cross-entropy over the four tokens that can be given, the end token first."""
    return optax.softmax_cross_entropy(logits[..., END:], optax.smooth_labels(labels, share))


def test_log_probs_are_the_scans_in_value_and_gradient():
    def plain(weights):
        feed = ssjax.teacher_forcing()
        result = ssjax.rollout(KEY, toys.rnn(weights), REFERENCE, feed=feed, epsilon=1.0)
        return -toys.step_losses(result, REFERENCE)

    def both(of):
        return run(lambda w: (of(w), jax.grad(lambda w: jnp.exp(of(w)).sum())(w)), WEIGHTS)

    assert_close(both(lambda w: ssjax.log_probs(toys.rnn(w), REFERENCE)), both(plain))


@pytest.mark.parametrize("pad", [PAD, END, -100, 6])
def test_log_probs_read_any_padding(pad):
    table = toys.chances({START: {A: 0.25, END: 0.75}, A: {A: 0.9, END: 0.1}})
    tokens = np.array([[A, END, pad], [END, pad, pad], [A, A, A]])

    def scores(table):
        return ssjax.log_probs(dataclasses.replace(toys.bigram(table, 3), pad=pad), tokens)

    values, slope = run(lambda t: (scores(t), jax.grad(lambda t: scores(t).sum())(t)), table)
    assert_close(values, np.log([[0.25, 0.1, 1], [0.75, 1, 1], [0.25, 0.9, 0.9]]))
    assert_close(slope[START, [A, END]], [2 - 3 * 0.25, 1 - 3 * 0.75])
    assert np.isfinite(slope).all()


def test_log_probs_of_a_token_outside_the_vocabulary_are_refused_or_nan():
    decoder, tokens = toys.bigram(toys.chances({}), 1), np.array([[9, END]])
    with pytest.raises(ValueError, match="outside the vocabulary"):
        ssjax.log_probs(decoder, tokens)
    assert np.isnan(run(lambda tokens: ssjax.log_probs(decoder, tokens), tokens)).all()


@pytest.mark.parametrize("route", ROUTES)
def test_every_route_weighs_and_smooths_as_the_scan_does(route):
    options = {"epsilon": 0.5, **ROUTES[route]}

    def fast(weights):
        decoder = toys.rnn(weights)
        extra = {"weights": BY_STEP, "label_smoothing": 0.2}
        loss = ssjax.sequence_loss(KEY, decoder, REFERENCE, **options, **extra)
        return loss.total, loss.tokens

    def plain(weights):
        shared = {name: x for name, x in options.items() if name != "capacity"}
        logits = ssjax.rollout(KEY, toys.rnn(weights), REFERENCE, **shared).logits
        losses = against(logits, jax.nn.one_hot(REFERENCE - END, 4), 0.2)
        return (losses * np.nan_to_num(BY_STEP)).sum(), REAL.sum()

    assert_close(*(run(jax.value_and_grad(f, has_aux=True), WEIGHTS) for f in (fast, plain)))


@pytest.mark.parametrize("draw_labels", [False, True])
def test_a_targets_labels_are_weighed_by_row_and_smoothed(draw_labels):
    certain = toys.bigram(toys.chances({token: {B: 1} for token in range(6)}), 4)
    options = {"feed": ssjax.coin_flip(), "epsilon": 0.5}
    by_row = np.array([2.0, -1.0, 0.0, 0.5])

    def both(weights, share):
        decoder = toys.rnn(weights)
        extra = {"target": certain, "draw_labels": draw_labels, "label_smoothing": share}
        loss = ssjax.sequence_loss(KEY, decoder, REFERENCE, weights=by_row, **options, **extra)
        result = ssjax.rollout(KEY, decoder, REFERENCE, open_ended=True, **options)
        losses = against(result.logits, jax.nn.one_hot(B - END, 4), share)
        return loss.total, (losses * result.mask).sum(1) @ by_row

    assert_close(*run(both, WEIGHTS, 0.3))


def loss_of(table, **options):
    decoder, feed = toys.bigram(table, 1), ssjax.teacher_forcing()
    return ssjax.sequence_loss(KEY, decoder, np.array([[END]]), feed=feed, epsilon=1.0, **options)


def test_smoothing_leaves_out_a_token_that_the_model_rules_out():
    table = toys.chances({START: {A: 0.2, B: 0.3, END: 0.5}})
    table[START, Z] = -np.inf
    expected = -0.7 * np.log(0.5) - 0.1 * np.log([0.2, 0.3, 0.5]).sum()
    assert_close(run(lambda: loss_of(table, label_smoothing=0.3).total), expected)


def test_no_smoothing_adds_no_work():
    def steps(share):
        program = jax.make_jaxpr(lambda: loss_of(toys.chances({}), label_smoothing=share))()
        return [equation.primitive.name for equation in program.eqns]

    assert "reduce_max" in steps(0.1)
    assert "reduce_max" not in steps(0) + steps(0.0)


def test_weights_and_smoothing_that_make_no_sense_are_refused():
    table = toys.chances({})
    with pytest.raises(ValueError, match=r"weights must have the shape \(1,\)"):
        loss_of(table, weights=np.ones(2))
    with pytest.raises(ValueError, match=r"label_smoothing must be in \[0, 1\]"):
        loss_of(table, label_smoothing=1.5)
    assert np.isnan(run(lambda share: loss_of(table, label_smoothing=share).total, 1.5))


@pytest.mark.parametrize("capacity", [None, 14])
def test_a_teacher_forced_loss_sums_any_function_of_two_decoders_logits(capacity):
    other = jax.tree.map(lambda x: x[::-1], WEIGHTS)

    def score(logits, wanted, labels, factors):
        gaps = jnp.take_along_axis(logits - wanted, labels[:, None], 1)[:, 0]
        return factors * gaps**2, {"gap": gaps}  # On padding, both factors would be NaN.

    def fast(*weights):
        decoders = [toys.rnn(each) for each in weights]
        loss = ssjax.teacher_forced_loss(score, decoders, REFERENCE, BY_STEP, capacity=capacity)
        return loss.total, (loss.extras["gap"], loss.tokens, loss.reference_share)

    def plain(*weights):
        options = {"feed": ssjax.teacher_forcing(), "epsilon": 1.0}
        logits = [ssjax.rollout(KEY, toys.rnn(x), REFERENCE, **options).logits for x in weights]
        gaps = logits[0][REAL, REFERENCE[REAL]] - logits[1][REAL, REFERENCE[REAL]]
        return BY_STEP[REAL] @ gaps**2, (gaps.sum(), 12, 1)

    both = (jax.value_and_grad(f, (0, 1), has_aux=True) for f in (fast, plain))
    assert_close(*(run(f, WEIGHTS, other) for f in both))


def test_a_teacher_forced_loss_refuses_what_would_give_a_wrong_sum():
    def loss(score, *by_step, **options):
        model = toys.rnn(WEIGHTS)
        return run(lambda: ssjax.teacher_forced_loss(score, model, REFERENCE, *by_step, **options))

    assert np.isnan(loss(lambda logits, labels: logits[:, A], capacity=11).total)
    with pytest.raises(ValueError, match="one loss for each step"):
        loss(lambda logits, labels: logits[:, A].mean())
    with pytest.raises(ValueError, match=r"must begin with their axes"):
        loss(lambda logits, labels, factors: factors, BY_STEP.T)
