import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ssjax
from ssjax._src.core.decoder import next_token_log_probs
from ssjax._src.core.fast import products
from ssjax._src.errors import UserError
from tests.core import toys
from tests.core.toys import END, KEY, PAD, START, A, B, Z, assert_close, bigram, chances, run

WEIGHTS = toys.rnn_weights()
REFERENCE = toys.references([6, 1, 3, 5], 6)
FORCING = ssjax.teacher_forcing()
ROUTES = {
    "forcing": {"feed": FORCING},
    "packed": {"feed": FORCING, "capacity": 3},
    "coin": {"feed": ssjax.coin_flip("argmax")},
    "passes": {"feed": ssjax.coin_flip("argmax"), "passes": 2},
    "blend": {"feed": ssjax.soft_mix()},
}


def loss_of(table, reference, **settings):
    reference = np.array(reference)
    return run(
        lambda: ssjax.sequence_loss(KEY, bigram(table, len(reference)), reference, **settings)
    )


def differentiate(**settings):
    def total(weights):
        return ssjax.sequence_loss(KEY, toys.rnn(weights), REFERENCE, **settings).total

    return jax.jit(jax.value_and_grad(total))


@jax.jit
def chain_loss(table, reference):
    return ssjax.sequence_loss(KEY, bigram(table, 1), reference, feed=FORCING, epsilon=1.0)


@pytest.mark.parametrize(
    ("right", "expected"),
    [
        ([0.8], 0.223),
        ([0.7, 0.8, 0.9, 0.85, 0.95, 0.9], 1.004),
        ([0.7, 0.8, 0.6, 0.35, 0.2, 0.5], 4.443),
        ([0.9, 0.85, 0.95], 0.319),
        ([0.9, 0.8, 0.9], 0.434),
        ([0.9, 0.3, 0.15], 3.206),
    ],
)
def test_the_loss_sums_minus_the_log_of_each_right_token(right, expected):
    tokens = [*range(A, A + len(right) - 1), END]
    steps = zip([START, *tokens], tokens, right, strict=False)
    table = chances({last: {token: p, 9: 1 - p} for last, token, p in steps}, size=10)
    loss = chain_loss(table, np.array([tokens + [PAD] * (7 - len(tokens))]))
    assert loss.total == pytest.approx(expected, abs=5e-4)
    assert loss.mean == pytest.approx(expected / len(right), abs=5e-4)


@pytest.mark.parametrize("route", ROUTES)
def test_the_loss_ends_with_the_reference_whatever_was_fed(route):
    # Four tokens are equally likely, and the tie makes argmax feed the end token at once.
    loss = loss_of(chances({}), [[A, B, END, PAD]], epsilon=0.0, **ROUTES[route])
    assert loss.total == pytest.approx(4.1589, abs=1e-4)
    assert loss.mean == pytest.approx(np.log(4), abs=1e-4)
    assert (loss.tokens, loss.choices) == (3, 2)


def test_likelihood_is_never_fed_predictions():
    table = chances({START: {A: 0.5, Z: 0.5}, A: {END: 0.25, Z: 0.75}, Z: {END: 1}})
    reference = np.tile([A, END], (8, 1))
    forced = loss_of(table, reference, feed=FORCING, epsilon=0.0)
    assert forced.total / 8 == pytest.approx(2.0794, abs=1e-4)
    log_q = run(lambda: next_token_log_probs(bigram(table, 8), reference))
    assert -log_q[0, [0, 1], [A, END]].sum() == pytest.approx(2.0794, abs=1e-4)


@pytest.mark.parametrize("route", ["coin", "passes"])
def test_a_pick_that_equals_the_reference_is_not_counted_as_kept(route):
    perfect = chances({START: {A: 1}, A: {B: 1}, B: {END: 1}})
    loss = loss_of(perfect, [[A, B, END, PAD]], epsilon=0.0, **ROUTES[route])
    assert (loss.total, loss.reference_share) == (0, 0)


def test_the_reference_share_of_soft_mix_is_epsilon():
    loss = loss_of(chances({}), REFERENCE, feed=ssjax.soft_mix(), epsilon=0.3)
    assert loss.reference_share == pytest.approx(0.3)


def test_too_small_a_capacity_gives_nan():
    assert np.isnan(loss_of(chances({}), REFERENCE, feed=FORCING, epsilon=1.0, capacity=14).total)


def test_epsilon_one_equals_teacher_forcing():
    expected = differentiate(feed=FORCING, epsilon=0.0)(WEIGHTS)
    for feed in (ssjax.coin_flip(), ssjax.soft_mix()):
        assert_close(differentiate(feed=feed, epsilon=1.0)(WEIGHTS), expected)


@pytest.mark.parametrize(
    ("vocabulary", "capacity", "settings"),
    [
        (6, None, {"feed": ssjax.coin_flip("uniform", per_sequence=True)}),
        (6, 15, {"feed": ssjax.coin_flip(), "passes": 2}),
        (1100, 17, {"feed": ssjax.coin_flip(), "passes": 2}),
        (1100, None, {"feed": ssjax.coin_flip(gate=0.02)}),
    ],
)
def test_the_fast_path_equals_the_plain_rollout(vocabulary, capacity, settings, monkeypatch):
    monkeypatch.setattr(products, "LARGE", 5000)  # The larger is then read a few rows at a time.
    monkeypatch.setattr(products, "TILE", 2)

    def plain(weights):
        result = ssjax.rollout(KEY, toys.rnn(weights), REFERENCE, epsilon=0.4, **settings)
        return toys.step_losses(result, REFERENCE).sum()

    weights = toys.rnn_weights(vocabulary)
    fast = differentiate(epsilon=0.4, capacity=capacity, **settings)(weights)
    assert_close(fast, run(jax.value_and_grad(plain), weights))


@pytest.mark.parametrize(
    "settings",
    [
        {"feed": ssjax.soft_mix()},
        {"feed": ssjax.soft_mix("gumbel"), "passes": 2},
        {"feed": ssjax.coin_flip("softmax")},
    ],
)
def test_soft_gradients_match_finite_differences(settings):
    weights, step = toys.rnn_weights(dtype=np.float64), 1e-6
    with jax.enable_x64():
        function = differentiate(epsilon=0.4, temperature=0.7, **settings)
        gradient = jax.device_get(function(weights)[1])
        for name, values in weights.items():
            for index in np.ndindex(values.shape):
                nudge = np.zeros_like(values)
                nudge[index] = step
                up, down = (
                    float(function({**weights, name: values + n})[0]) for n in (nudge, -nudge)
                )
                assert gradient[name][index] == pytest.approx((up - down) / (2 * step), abs=1e-6)


@pytest.mark.parametrize(
    "pick", ["argmax", "sample", "uniform", "belief", "softmax", "straight_through"]
)
def test_only_soft_picks_pass_a_gradient_to_the_step_before(pick):
    # The start token's row reaches the second step through the pick alone.
    table = np.random.RandomState(0).randn(6, 6).astype(np.float32)
    reference, feed = np.array([[A, END]]), ssjax.coin_flip(pick)

    def second_loss(table):
        result = ssjax.rollout(KEY, bigram(table, 1), reference, feed=feed, epsilon=0.0)
        return toys.step_losses(result, reference)[0, 1]

    gradient = run(jax.grad(second_loss), table)
    assert gradient[END:].any()
    assert gradient[START].any() == (pick in ("softmax", "straight_through"))


def test_remat_changes_nothing():
    settings = {"feed": ssjax.soft_mix("gumbel"), "epsilon": 0.4}
    saved, redone = (differentiate(remat=remat, **settings) for remat in (False, True))
    assert_close(redone(WEIGHTS), saved(WEIGHTS), 1e-5)


def test_k_passes_make_the_first_k_choices_of_the_scan():
    weights, reference = toys.rnn_weights(batch=64), toys.references([5] * 64, 5)

    def roll(feed, passes):
        settings = {"feed": feed, "epsilon": 0.3, "passes": passes}
        return run(lambda: ssjax.rollout(KEY, toys.rnn(weights), reference, **settings))

    coin, blend = ssjax.coin_flip(), ssjax.soft_mix("gumbel")
    scanned = roll(coin, 0)
    for passes in (1, 2):
        same = (roll(coin, passes).fed == scanned.fed).all(0)
        assert same[: passes + 1].all() and not same.all()
    assert_close(roll(coin, 5), scanned)
    assert_close(roll(blend, 5), roll(blend, 0))


@pytest.mark.parametrize(("capacity", "passes"), [(23, 0), (23, 2)])
def test_a_target_labels_the_fed_prefix_up_to_the_fed_end(capacity, passes):
    teacher = jax.tree.map(lambda x: x[::-1], WEIGHTS)
    settings = {"feed": ssjax.coin_flip(), "epsilon": 0.3, "passes": passes}

    def fast(weights, teacher):
        student, target = toys.rnn(weights), toys.rnn(teacher)
        return ssjax.sequence_loss(
            KEY, student, REFERENCE, target=target, capacity=capacity, **settings
        ).total

    def plain(weights):
        result = ssjax.rollout(KEY, toys.rnn(weights), REFERENCE, open_ended=True, **settings)
        wanted = jnp.exp(next_token_log_probs(toys.rnn(teacher), jnp.roll(result.fed, -1, 1)))
        losses = -(wanted * jnp.nan_to_num(jax.nn.log_softmax(result.logits), neginf=0)).sum(-1)
        return jnp.where(jnp.cumsum(result.fed == END, 1) == 0, losses, 0).sum()

    total, (gradient, to_teacher) = run(jax.value_and_grad(fast, (0, 1)), WEIGHTS, teacher)
    assert_close((total, gradient), run(jax.value_and_grad(plain), WEIGHTS))
    assert not any(leaf.any() for leaf in to_teacher.values())


def test_an_open_ended_row_goes_on_with_picks_after_its_reference():
    says_z = chances({last: {Z: 1} for last in range(6)})
    reference, epsilon = np.array([[A, END, PAD, PAD, PAD]]), np.array([1.0, 0, 1, 1])
    settings = {"feed": ssjax.coin_flip(), "epsilon": epsilon, "open_ended": True}
    result = run(lambda: ssjax.rollout(KEY, bigram(says_z, 1), reference, **settings))
    assert result.fed.tolist() == [[START, A, Z, Z, Z]]
    assert result.mask.all()


def test_drawn_labels_are_single_tokens_from_the_target():
    rows = 4000
    expert = bigram(chances({START: {A: 0.8, B: 0.2}}), rows)
    table, reference = chances({START: {A: 0.5, B: 0.25, Z: 0.25}}), np.full((rows, 1), END)
    loss = loss_of(table, reference, feed=FORCING, epsilon=1.0, target=expert, draw_labels=True)
    # A label of `a` costs ln 2, and one of `b` costs twice that.
    labelled_b = loss.total / np.log(2) - rows
    assert labelled_b == pytest.approx(round(labelled_b), abs=0.1)
    assert 0.5 < abs(labelled_b - 0.2 * rows) < 80


def test_a_target_refuses_a_soft_feed():
    with pytest.raises(UserError, match="whole tokens"):
        loss_of(chances({}), REFERENCE, feed=ssjax.soft_mix(), epsilon=1, target=toys.rnn(WEIGHTS))
