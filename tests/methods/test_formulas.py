"""Unlikelihood, MixCE and confidence-aware sampling, against their formulas in NumPy."""

import dataclasses
import functools
import itertools

import jax
import numpy as np
import pytest

from ssjax._src.core.fast import chunks
from ssjax._src.errors import UserError
from tests.core import toys
from tests.core.toys import END, PAD, START, A, B, Z
from tests.methods.corpora import loss_of, opened

ROWS = [[A, B, A, Z, A, END], [Z, END], [B, B, B, END], [END]]
REFERENCE = np.array([row + [PAD] * (6 - len(row)) for row in ROWS])
WEIGHTS = toys.rnn_weights(dtype=float)
DIRECTION = jax.tree.map(lambda x: np.random.RandomState(3).randn(*x.shape), WEIGHTS)


def distributions(weights, row, inputs=None):
    """q at each step of a row, as `toys.rnn` has it. By default the row is teacher-forced."""
    state, found = weights["first"][row], []
    for vector in weights["embed"][[START, *ROWS[row][:-1]]] if inputs is None else inputs:
        state = np.tanh(state @ weights["recur"] + vector)
        odds = np.exp(state @ weights["read"]) * (np.arange(6) >= END)
        found.append(odds / odds.sum())
    return found


def steps(weights):
    """Each step's q, its label, and the labels before it."""
    for row, labels in enumerate(ROWS):
        for t, q in enumerate(distributions(weights, row)):
            yield q, labels[t], labels[:t]


def likelihood(weights):
    return -sum(np.log(q[y]) for q, y, _ in steps(weights))


@functools.cache
def compiled(kind, large):
    """`large` is as a pretrained model: logits in chunks, and padding past the vocabulary."""

    def total(weights, knobs, seed):
        model, reference = toys.rnn(weights), REFERENCE
        if large:
            readout = lambda x: (x @ weights["read"]).at[:, PAD].set(-np.inf)  # noqa: E731
            model = dataclasses.replace(model, pad=6, readout=readout)
            reference = np.where(REFERENCE == PAD, 6, REFERENCE)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(chunks, "CHUNK", 30 if large else chunks.CHUNK)
            capacity = 20 if large else None
            loss = loss_of(
                opened(kind), model, reference, knobs=knobs, seed=seed, capacity=capacity
            )
        return loss.total, loss

    return jax.jit(jax.grad(total, has_aux=True))


def assert_follows(formula, kind, large, seed=0, **knobs):
    """In value, and in slope along one direction. What `formula` takes from `WEIGHTS` is held."""
    gradient, loss = compiled(kind, large)(WEIGHTS, knobs, seed)
    above, below = (
        formula({name: x + h * DIRECTION[name] for name, x in WEIGHTS.items()})
        for h in (1e-6, -1e-6)
    )
    slope = sum((gradient[name] * DIRECTION[name]).sum() for name in WEIGHTS)
    toys.assert_close((loss.total, slope), (formula(WEIGHTS), (above - below) / 2e-6), 2e-4)
    assert (loss.tokens, loss.choices) == (13, 9)
    return loss


either_size = pytest.mark.parametrize("large", [False, True])


@either_size
@pytest.mark.parametrize("alpha", [0.0, 0.7])
def test_unlikelihood_counts_each_earlier_token_once_and_never_the_label(alpha, large):
    def formula(weights):
        others = [q[c] for q, y, before in steps(weights) for c in set(before) - {y}]
        return likelihood(weights) - alpha * np.log(1 - np.array(others)).sum()

    assert_follows(formula, "unlikelihood", large, alpha=alpha)


def test_unlikelihood_stays_finite_where_an_earlier_token_is_certain():
    def total(table):
        loss = loss_of(opened("unlikelihood"), toys.bigram(table, 1), [[A, END]])
        return loss.total, loss.extras["unlikelihood"]

    gradient, penalty = toys.run(jax.grad(total, has_aux=True), toys.chances({A: {A: 1}}))
    assert penalty == pytest.approx(-np.log(1e-5))
    assert np.isfinite(gradient).all()


@either_size
@pytest.mark.parametrize("eta", [0.0, 0.3, 1.0])
def test_mixce_weighs_each_token_and_passes_no_gradient_through_the_weight(eta, large):
    held = np.array([eta + (1 - eta) * q[y] for q, y, _ in steps(WEIGHTS)])

    def formula(weights):
        return -held @ np.log([q[y] for q, y, _ in steps(weights)])

    loss = assert_follows(likelihood if eta == 1 else formula, "mixce", large, eta=eta)
    toys.assert_close(loss.extras["cross_entropy"], likelihood(WEIGHTS))


def confidence(weights, low, high, words=()):
    """The loss, if the random words come out as `words`."""
    total, words = 0, iter(words)
    for row, labels in enumerate(ROWS):
        first, inputs = distributions(WEIGHTS, row), [weights["embed"][START]]
        for t in range(1, len(labels)):
            if first[t][labels[t]] < low:
                inputs.append(weights["embed"][labels[t - 1]])
            elif first[t][labels[t]] > high:
                inputs.append(weights["embed"][next(words)])
            else:
                inputs.append(first[t - 1] @ weights["embed"])
        second = distributions(weights, row, inputs)
        total -= sum(np.log(q[y]) for q, y in zip(second, labels, strict=True))
    return total


# Each choice's confidence and row, surest first.
SURE = sorted(
    (
        (q[y], row)
        for row, labels in enumerate(ROWS)
        for q, y in zip(distributions(WEIGHTS, row)[1:], labels[1:], strict=True)
    ),
    reverse=True,
)


def above(count):
    """A threshold that so many choices pass."""
    return (SURE[count - 1][0] + SURE[count][0]) / 2


@either_size
def test_confidence_feeds_a_belief_with_no_gradient_between_its_thresholds(large):
    assert_follows(likelihood, "confidence", large, low=1.0, high=1.0)
    formula = functools.partial(confidence, low=above(5), high=1.0)
    loss = assert_follows(formula, "confidence", large, low=above(5), high=1.0)
    assert (loss.kept, loss.extras["belief_share"], loss.extras["random_share"][0]) == (
        4,
        (5, 9),
        0,
    )


def test_confidence_feeds_any_word_of_the_row_s_target_above_them():
    knobs = {"low": above(7), "high": above(4)}
    rows = sorted(row for _, row in SURE[:4])
    draws = list(itertools.product(*(ROWS[row][:-1] for row in rows)))
    possible = np.array([confidence(WEIGHTS, **knobs, words=words) for words in draws])
    found = [compiled("confidence", False)(WEIGHTS, knobs, seed)[1].total for seed in range(300)]
    assert possible.std() > 0.1
    assert np.abs(np.subtract.outer(found, possible)).min(1).max() < 1e-4
    assert abs(np.mean(found) - possible.mean()) < 4 * possible.std() / np.sqrt(300)


@pytest.mark.parametrize(
    ("kind", "options"),
    [("unlikelihood", {"alpha": 0}), ("mixce", {"eta": 1}), ("confidence", {"low": 1, "high": 1})],
)
def test_with_label_smoothing_the_special_cases_are_still_teacher_forcing(kind, options):
    method = opened(kind, fields={"train.label_smoothing": 0.2}, **options)
    even = -sum(np.log(q[END:]).mean() for q, _, _ in steps(WEIGHTS))
    loss = toys.run(lambda weights: loss_of(method, toys.rnn(weights), REFERENCE), WEIGHTS)
    toys.assert_close(loss.total, 0.8 * likelihood(WEIGHTS) + 0.2 * even)


@pytest.mark.parametrize(
    ("kind", "option", "value"),
    [
        ("unlikelihood", "alpha", -1),
        ("mixce", "eta", 1.5),
        ("confidence", "low", 0.99),
        ("confidence", "high", 2),
        ("gkd", "lmbda", -0.1),
        ("gkd", "beta", 2),
    ],
)
def test_an_option_out_of_range_is_refused(kind, option, value):
    with pytest.raises(UserError, match=f"method.options.{option}"):
        opened(kind, **{option: value})
