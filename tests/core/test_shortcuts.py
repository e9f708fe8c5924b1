"""Each cheaper piece of arithmetic against the plain one that it stands for."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import stats

import ssjax
from ssjax._src.core.blends import top_log_probs
from ssjax._src.core.entropy import token_losses
from ssjax._src.core.fast.products import times
from ssjax._src.core.randomness import gumbel_noise
from ssjax._src.models.architecture import Architecture
from ssjax._src.models.encoders import _windows

RANDOM = np.random.RandomState(0)


def test_the_blocked_top_k_is_lax_s_even_among_ties():
    logits = np.round(RANDOM.randn(50, 3001), 1).astype(np.float32)
    logits[0, 100:103] = logits[1, -1] = 9
    top, tokens = jax.jit(lambda x: top_log_probs(x, 3))(logits)
    np.testing.assert_array_equal(tokens, jax.lax.top_k(logits, 3)[1])
    np.testing.assert_allclose(top, jax.lax.top_k(jax.nn.log_softmax(logits), 3)[0], atol=1e-5)


def test_hashed_noise_is_gumbel_and_independent_between_keys_and_places():
    keys = jax.random.split(jax.random.key(0), 20_000)
    noise = np.asarray(jax.jit(jax.vmap(lambda key: gumbel_noise(key, 12)))(keys))
    assert stats.kstest(noise.ravel(), "gumbel_r").pvalue > 0.01
    correlations = np.corrcoef(np.hstack([noise[:-1], noise[1:]]).T) - np.eye(24)
    assert np.abs(correlations).max() < 4.5 / np.sqrt(len(noise))


def test_token_losses_are_optax_s_in_value_and_gradient():
    logits, labels = RANDOM.randn(6, 9).astype(np.float32), RANDOM.randint(9, size=6)
    ours, theirs = (
        jax.jit(jax.value_and_grad(lambda x, loss=loss: loss(x, labels) @ jnp.arange(6.0)))(logits)
        for loss in (token_losses, optax.softmax_cross_entropy_with_integer_labels)
    )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), ours, theirs)


@pytest.mark.parametrize("transpose", [False, True])
def test_a_product_of_few_rows_is_the_plain_one_in_value_and_gradient(transpose):
    x, matrix = RANDOM.randn(3, 512) / 30, RANDOM.randn(512, 512)
    ours, theirs = (
        jax.jit(jax.value_and_grad(lambda x, m, f=f: jnp.sin(f(x, m)).sum(), (0, 1)))(x, matrix)
        for f in (
            lambda x, m: times(m, transpose=transpose)(x),
            lambda x, m: x @ (m.T if transpose else m),
        )
    )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-3), ours, theirs)


@pytest.mark.parametrize("side", [(6, 6), (5, 3)])
def test_a_product_on_windows_is_a_strided_convolution(side):
    grid, kernel = RANDOM.randn(2, *side, 3), RANDOM.randn(3, 3, 3, 4)
    padding, layout = [(0, 1 + n % 2) for n in side], ("NHWC", "HWIO", "NHWC")
    expected = jax.lax.conv_general_dilated(grid, kernel, (2, 2), padding, dimension_numbers=layout)
    np.testing.assert_allclose(jax.jit(_windows)(grid) @ kernel.reshape(27, 4), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "tied", "feed"),
    [("attention_lstm", True, ssjax.soft_mix()), ("transformer", False, ssjax.coin_flip("gumbel"))],
)
def test_deferred_weight_gradients_are_the_plain_scan_s(kind, tied, feed):
    sizes = {"width": 8, "layers": 1, "heads": 2, "vocabulary": 9, "source_shape": (2, 3)}
    model = Architecture(
        kind=kind, tie_embeddings=tied, dropout=0.2, source_kind="features", **sizes
    )
    reference, source = jnp.array([[3, 4, 5, 2], [6, 2, 0, 0]]), RANDOM.randn(2, 2, 3)
    keys, method = jax.random.split(jax.random.key(0)), {"feed": feed, "epsilon": 0.4}

    def decoder(weights):
        return model.decoder(weights, source, length=4, dropout_keys=keys)

    def plain(weights):
        logits = ssjax.rollout(keys, decoder(weights), reference, **method).logits
        chosen = jnp.take_along_axis(jax.nn.log_softmax(logits), reference[..., None], -1)[..., 0]
        return -jnp.where(reference > 0, chosen, 0).sum()

    @jax.jit
    def fast(weights):
        return ssjax.sequence_loss(keys, decoder(weights), reference, capacity=7, **method).total

    ours, theirs = (
        jax.jit(jax.value_and_grad(f))(model.initial_parameters(0)) for f in (fast, plain)
    )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=2e-5), ours, theirs)


@pytest.mark.parametrize(
    "feed",
    [ssjax.teacher_forcing(), ssjax.coin_flip("argmax"), ssjax.soft_mix()],
    ids=["forced", "coin", "soft"],
)
def test_skipping_padded_rows_changes_no_loss_or_gradient_of_a_large_model(feed):
    sizes = {"width": 256, "layers": 1, "heads": 1, "vocabulary": 1024, "source_shape": ()}
    model = Architecture(kind="lstm", tie_embeddings=False, dropout=0, source_kind="none", **sizes)
    # 33, 22, 13 and 5 rows are real at the four positions: from three tiles to part of one.
    lengths = RANDOM.permutation(np.repeat([1, 2, 3, 4], [11, 9, 8, 5]))
    reference = RANDOM.randint(3, 9, (33, 4)) * (np.arange(4) < lengths[:, None])
    key, method = jax.random.key(0), {"feed": feed, "epsilon": 0.5}

    def plain(weights):
        logits = ssjax.rollout(
            key, model.decoder(weights, 0 * lengths, length=4), reference, **method
        ).logits
        return jnp.where(reference > 0, token_losses(logits, reference), 0).sum()

    def fast(weights):
        return ssjax.sequence_loss(
            key, model.decoder(weights, 0 * lengths, length=4), reference, **method
        ).total

    ours, theirs = (
        jax.jit(jax.value_and_grad(f))(model.initial_parameters(0)) for f in (fast, plain)
    )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), ours, theirs)
