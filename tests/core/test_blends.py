"""The belief, and blends over the likeliest tokens."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ssjax
from ssjax._src.core.blends import believer
from ssjax._src.core.fast import products
from ssjax._src.errors import UserError
from tests.core import toys
from tests.core.toys import END, KEY, START, A, B, Z, assert_close, chances, run

REFERENCE = toys.references([6, 1, 3, 5], 6)
FIRST = chances({START: {END: 0.1, A: 0.2, B: 0.3, Z: 0.4}})[START]


def echo(table=None):
    """Its first logits are `FIRST`, and its second are the weights that it was fed."""
    return ssjax.Decoder(
        state=jnp.zeros(1),
        embed=lambda tokens: (jnp.eye(6) if table is None else table)[tokens],
        step=lambda state, inputs, position: (state, jnp.where(position, inputs, FIRST)),
        readout=lambda features: features,
    )


@pytest.mark.parametrize(
    ("feed", "epsilon", "weights", "heaviest"),
    [
        (ssjax.coin_flip("belief"), 0.0, [0.1, 0.2, 0.3, 0.4], Z),
        (ssjax.coin_flip("belief", top_k=2), 0.0, [0, 0, 3 / 7, 4 / 7], Z),
        (ssjax.coin_flip("belief", top_k=2), 1.0, [0, 1, 0, 0], A),
        (ssjax.soft_mix(top_k=2), 0.5, [0, 0.5, 0.5 * 9 / 25, 0.5 * 16 / 25], A),
        (ssjax.soft_mix("belief", top_k=3), 0.25, [0, 5 / 12, 1 / 4, 1 / 3], A),
    ],
)
def test_a_blend_has_the_weights_of_its_definition(feed, epsilon, weights, heaviest):
    settings = {"feed": feed, "epsilon": epsilon, "temperature": 0.5}
    result = run(lambda: ssjax.rollout(KEY, echo(), np.array([[A, END]]), **settings))
    assert_close(result.logits[0, 1, END:], np.array(weights))
    assert result.fed[0, 1] == heaviest


@pytest.mark.parametrize(("top_k", "weights"), [(0, [1, 2, 3, 4]), (2, [0, 0, 3, 4])])
def test_a_believer_gives_the_belief(top_k, weights):
    belief = run(lambda: believer(echo(), top_k)(jnp.array([FIRST])))
    assert_close(belief[0, END:], np.array(weights) / sum(weights))


def test_each_embedding_gets_a_beliefs_gradient_in_proportion_to_q():
    def total(table):
        feed = ssjax.coin_flip("belief")
        return ssjax.sequence_loss(KEY, echo(table), [[A, END]], feed=feed, epsilon=0.0).total

    # With a table of zeros the second step is uniform over four tokens, and its label is the end.
    slope = np.array([0, 0, 0.25 - 1, 0.25, 0.25, 0.25])
    expected = np.outer([0, 0, 0.1, 0.2, 0.3, 0.4], slope)
    assert_close(run(jax.grad(total), np.zeros((6, 6), np.float32)), expected)


@pytest.mark.parametrize(("top_k", "mass"), [(1, 0.6), (3, 0.1), (6, 0)])
def test_the_loss_reports_the_mass_outside_the_likeliest_tokens(top_k, mass):
    settings = {"feed": ssjax.soft_mix(top_k=top_k), "epsilon": 0.5}
    model, reference = toys.bigram(np.tile(FIRST, (6, 1)), 4), REFERENCE
    loss = run(lambda: ssjax.sequence_loss(KEY, model, reference, **settings))
    assert loss.extras["left_out_mass"] / loss.tokens == pytest.approx(mass, abs=1e-5)


def fast_and_plain(weights, fast, plain, **settings):
    extra = {name: settings.pop(name) for name in ("capacity", "remat") if name in settings}
    settings |= {"epsilon": 0.4, "temperature": 0.7}

    def ours(weights):
        model = toys.rnn(weights)
        return ssjax.sequence_loss(KEY, model, REFERENCE, feed=fast, **settings, **extra).total

    def theirs(weights):
        result = ssjax.rollout(KEY, toys.rnn(weights), REFERENCE, feed=plain, **settings)
        return toys.step_losses(result, REFERENCE).sum()

    return run(lambda w: (jax.value_and_grad(ours)(w), jax.value_and_grad(theirs)(w)), weights)


@pytest.mark.parametrize(
    ("vocabulary", "feed", "settings"),
    [
        (6, ssjax.coin_flip("belief"), {}),
        (6, ssjax.soft_mix("belief"), {"passes": 2, "capacity": 16}),
        (1100, ssjax.coin_flip("belief", top_k=2), {"capacity": 16}),
        (1100, ssjax.coin_flip("belief"), {"passes": 1}),
        (1100, ssjax.soft_mix("gumbel", top_k=2), {"capacity": 16}),
        (9, ssjax.coin_flip("straight_through", top_k=3), {"remat": True}),
        (9, ssjax.soft_mix(top_k=3), {"passes": 2, "capacity": 16}),
    ],
)
def test_a_blends_fast_path_equals_the_plain_rollout(vocabulary, feed, settings, monkeypatch):
    monkeypatch.setattr(products, "LARGE", 5000)
    monkeypatch.setattr(products, "TILE", 2)
    assert_close(*fast_and_plain(toys.rnn_weights(vocabulary), feed, feed, **settings))


@pytest.mark.parametrize(("pick", "top_k"), [("softmax", 7), ("gumbel", 50)])
def test_a_blend_over_every_possible_token_is_the_full_blend(pick, top_k):
    feeds = ssjax.soft_mix(pick, top_k=top_k), ssjax.soft_mix(pick)
    assert_close(*fast_and_plain(toys.rnn_weights(9), *feeds))


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"pick": "sample", "top_k": 3}, "gives one token"),
        ({"pick": "belief", "top_k": -1}, "at least 0"),
        ({"pick": "belief", "top_k": 0.5}, "whole number"),
        ({"pick": "belief", "gate": 0.1}, "hard pick"),
    ],
)
def test_options_that_do_not_suit_the_pick_are_refused(settings, complaint):
    with pytest.raises(UserError, match=complaint):
        ssjax.coin_flip(**settings)
