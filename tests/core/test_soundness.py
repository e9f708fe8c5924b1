"""A call that makes no sense gives an error, or NaN where its values are traced: never a number."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ssjax
from ssjax._src.methods.standard import mixture
from tests.core import toys
from tests.core.toys import END, KEY, PAD, START, A, B, run

WEIGHTS = toys.rnn_weights(batch=2)
DECODER = toys.rnn(WEIGHTS)
GOOD = {
    "reference": np.array([[A, B, A, END], [A, END, PAD, PAD]]),
    "epsilon": np.float32(0.5),
    "temperature": np.float32(1),
}


def row(*tokens):
    return {"reference": np.array([[A, B, A, END], tokens])}


WRONG = {
    "padding of -100": (row(A, END, -100, -100), "goes on after its end token"),
    "-100 with no end": (row(A, B, -100, -100), "outside the vocabulary of 6"),
    "a token past the vocabulary": (row(A, 6, END, PAD), "outside the vocabulary of 6"),
    "left padding": (row(PAD, PAD, A, END), "padding on the right"),
    "padding with the end token": (row(A, END, END, END), "one end token"),
    "a start token": (row(START, A, END, PAD), "holds the start token"),
    "a percentage": ({"epsilon": np.float32(75)}, r"epsilon must be in \[0, 1\]"),
    "a negative epsilon": ({"epsilon": np.float32(-0.1)}, "epsilon must be in"),
    "an epsilon of NaN": ({"epsilon": np.float32("nan")}, "epsilon must be in"),
    "a negative temperature": ({"temperature": np.float32(-1)}, "temperature must be finite"),
    "a temperature of 0": ({"temperature": np.float32(0)}, "temperature must be finite"),
}


def call(function, decoder=DECODER, **settings):
    """Traces the call, with its arguments known."""
    settings = {"feed": ssjax.soft_mix(), **GOOD, **settings}
    return jax.eval_shape(lambda: function(KEY, decoder, **settings))


@jax.jit
def traced(arguments):
    def total(weights):
        return ssjax.sequence_loss(KEY, toys.rnn(weights), feed=ssjax.soft_mix(), **arguments).total

    loss, gradient = jax.value_and_grad(total)(WEIGHTS)
    logits = ssjax.rollout(KEY, DECODER, feed=ssjax.soft_mix(), **arguments).logits
    return jnp.stack([loss, gradient["recur"][0, 0], logits[0, 0, A]])


@pytest.mark.parametrize("function", [ssjax.sequence_loss, ssjax.rollout])
@pytest.mark.parametrize("case", WRONG)
def test_a_wrong_value_that_is_known_is_refused(function, case):
    change, named = WRONG[case]
    for kind in (np.asarray, jnp.asarray):
        with pytest.raises(ValueError, match=named):
            call(function, **jax.tree.map(kind, change))


@pytest.mark.parametrize("case", WRONG)
def test_a_wrong_value_that_is_traced_gives_nan_in_loss_gradient_and_logits(case):
    assert np.isnan(traced(GOOD | WRONG[case][0])).all()


@pytest.mark.parametrize(
    "change",
    [{}, row(A, B, PAD, PAD), row(A, B, B, B), row(*[PAD] * 4), {"epsilon": np.float32(-1e-8)}],
    ids=["whole", "no end", "cut", "filler", "rounding"],
)
def test_cut_rows_filler_rows_and_a_schedule_s_rounding_are_in_order(change):
    assert np.isfinite(traced(GOOD | change)).all()
    assert call(ssjax.sequence_loss, **change).total.shape == ()


def coin_with(target):
    return {"feed": ssjax.coin_flip(), "target": target}


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"passes": -1, "feed": ssjax.coin_flip()}, "passes must be at least 0"),
        ({"passes": 1.5}, "passes must be a whole number"),
        ({"capacity": -1}, "capacity must be at least 1"),
        ({"capacity": 0.5}, "capacity must be a whole number"),
        ({"temperature": np.ones(6)}, "temperature must be one number"),
        ({"epsilon": np.array([0.5, 2, 0.5])}, "epsilon must be in"),
        ({"reference": np.array([A, END])}, r"must be \[batch, time\]"),
        ({"reference": GOOD["reference"] * 1.25}, "outside the vocabulary"),
        ({"reference": GOOD["reference"][:1]}, "has 2 rows and the reference has 1"),
        (coin_with(dataclasses.replace(DECODER, pad=5)), "the target has pad=5 where pad=0"),
        (coin_with(dataclasses.replace(DECODER, end=5)), "the target has end=5 where end=2"),
        (coin_with(toys.rnn(toys.rnn_weights(7, batch=2))), "the target has a vocabulary of 7"),
        (coin_with(toys.rnn(toys.rnn_weights(batch=1))), "the target has 1 rows"),
    ],
)
def test_a_senseless_loss_is_refused(settings, named):
    with pytest.raises(ValueError, match=named):
        call(ssjax.sequence_loss, **settings)


def test_left_padding_is_refused_where_padding_is_the_end_token():
    decoder = dataclasses.replace(DECODER, pad=END, start=END)
    with pytest.raises(ValueError, match="padding on the right"):
        call(ssjax.sequence_loss, decoder, **row(END, END, A, END))


@pytest.mark.parametrize("ids", [{"pad": None}, {"end": [2, 3]}, {"start": 1.5}])
def test_a_special_id_must_be_one_number(ids):
    with pytest.raises(ValueError, match="must be one token's number"):
        dataclasses.replace(DECODER, **ids)


def test_optimal_completion_refuses_a_reference_outside_its_vocabulary():
    with pytest.raises(ValueError, match="outside the vocabulary of 4"):
        ssjax.optimal_completion(GOOD["reference"], vocabulary_size=4)


@pytest.mark.parametrize("draw_labels", [False, True])
def test_optimal_completion_of_a_wrong_traced_reference_gives_a_loss_of_nan(draw_labels):
    def loss(reference):
        settings = coin_with(ssjax.optimal_completion(reference, vocabulary_size=6))
        return ssjax.sequence_loss(KEY, DECODER, draw_labels=draw_labels, **GOOD, **settings).total

    assert np.isnan(run(loss, row(PAD, PAD, A, END)["reference"]))


def test_a_mixture_s_beta_is_a_probability():
    with pytest.raises(ValueError, match=r"beta must be in \[0, 1\]"):
        mixture(DECODER, DECODER, np.float32(50))
    found = run(lambda beta: ssjax.sample_decode(KEY, mixture(DECODER, DECODER, beta), length=2), 2)
    assert np.isnan(found.log_prob).all()


@pytest.mark.parametrize(
    ("search", "named"),
    [
        (lambda: ssjax.greedy_decode(DECODER, length=0), "length must be at least 1"),
        (lambda: ssjax.sample_decode(KEY, DECODER, length=-1), "length must be at least 1"),
        (lambda: ssjax.beam_search(DECODER, length=3, beams=2.5), "beams must be a whole number"),
        (lambda: ssjax.beam_search(DECODER, length=3, beams=2, length_penalty=np.nan), "finite"),
    ],
)
def test_a_senseless_search_is_refused(search, named):
    with pytest.raises(ValueError, match=named):
        search()
