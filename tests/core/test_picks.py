import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from ssjax._src.core.feeds import PICKS
from ssjax._src.core.randomness import draw
from tests.core.toys import KEY, assert_close, run

Q = np.array([0, 0, 0.1, 0.6, 0.3])
LOGITS = np.array([-np.inf, -np.inf, *np.log(Q[2:])], np.float32)
SOFT = ["softmax", "gumbel", "straight_through", "straight_through_gumbel"]


@pytest.mark.parametrize("size", [40, 700], ids=["whole", "blocked"])
def test_draw_is_exact(size):
    # The slope gives blocks unequal mass. One whole block is banned, and the last is partial.
    logits = np.random.RandomState(0).randn(size) * 0.5 + np.linspace(-1, 1, size)
    logits[:2] = logits[128:256] = -np.inf
    count, possible = 20_000, np.isfinite(logits)
    tokens = run(lambda: jax.vmap(draw, (0, None))(jax.random.split(KEY, count), jnp.array(logits)))
    seen = np.bincount(tokens, minlength=size)
    assert len(seen) == size and not seen[~possible].any()
    assert stats.chisquare(seen[possible], count * special.softmax(logits)[possible]).pvalue > 0.01


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("argmax", [0, 0, 0, 1, 0]),
        ("sample", Q),
        ("uniform", [0, 0, 1 / 3, 1 / 3, 1 / 3]),
        ("softmax", Q**2 / (Q**2).sum()),
        ("straight_through", [0, 0, 0, 1, 0]),
        ("straight_through_gumbel", Q),
    ],
)
def test_each_pick_offers_its_distribution_on_average(name, expected):
    keys = jax.random.split(KEY, 8000)
    offers = run(jax.vmap(lambda key: PICKS[name](key, jnp.array(LOGITS), 0.5)), keys)
    weights = np.eye(5)[offers] if offers.ndim == 1 else offers
    np.testing.assert_allclose(weights.mean(0), expected, atol=0.016)
    assert not weights[:, :2].any()


@pytest.mark.parametrize(("hard", "soft"), list(zip(SOFT[2:], SOFT[:2], strict=True)))
def test_straight_through_is_one_hot_forwards_and_soft_backwards(hard, soft):
    def both(name):
        pick = PICKS[name]
        return run(lambda x: (pick(KEY, x, 0.7), jax.jacrev(pick, 1)(KEY, x, 0.7)), LOGITS)

    (one_hot, biased), (weights, exact) = both(hard), both(soft)
    np.testing.assert_array_equal(one_hot, np.eye(5)[weights.argmax()])
    assert_close(biased, exact)
    assert np.abs(exact).max() > 0.01


@pytest.mark.parametrize("name", SOFT)
def test_a_relaxed_pick_has_finite_gradients_in_low_precision(name):
    logits = [np.array([1e4, 0, -np.inf], kind) for kind in (np.float16, jnp.bfloat16, np.float32)]
    offered = jax.value_and_grad(lambda x: PICKS[name](KEY, x, 0.01) @ jnp.arange(1.0, 4.0))
    for value, gradient in run(lambda each: [offered(x) for x in each], logits):
        assert value == 1
        assert np.isfinite(np.float32(gradient)).all()
