"""GRPO's loss on fixed samples, against its formula in NumPy. A benchmark sets it against TRL's."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ssjax
from ssjax._src.data.batches import Batch
from ssjax._src.errors import UserError
from ssjax._src.methods.seam import Decoders
from tests.core import toys
from tests.methods.corpora import opened

SAMPLES = np.stack([toys.references(x, 6) for x in ([6, 2, 4, 1], [3, 3, 1, 5], [2, 6, 2, 2])], 1)
SAMPLES[0, 0, -1] = toys.A  # It reaches the limit.
REWARDS = np.array([[1, 0, 0], [0.1, 0.1, 0.1], [0.2, 3, -1], [0, 1, 1]], np.float32)
WEIGHTS = toys.rnn_weights()
THEN, START = (jax.tree.map(lambda x, by=by: x * by, WEIGHTS) for by in (0.8, 0.5))
HEAT, LOW, HIGH, BETA = 0.7, 0.1, 0.3, 0.2
REAL = SAMPLES != toys.PAD


def log_probs(weights):
    model = toys.rnn(weights | {"read": weights["read"] / HEAT})
    return jax.vmap(lambda tokens: ssjax.log_probs(model, tokens), 1, 1)(SAMPLES)


def formula(weights, scale):
    advantage = REWARDS.astype(float) - REWARDS.astype(float).mean(1, keepdims=True)
    advantage /= REWARDS.std(1, ddof=1, keepdims=True) + 1e-4 if scale == "group" else 1
    now, advantage = log_probs(weights), advantage[..., None]
    ratio, s = jnp.exp(now - log_probs(THEN)), jnp.exp(log_probs(START) - now)
    gain = jnp.minimum(ratio * advantage, ratio.clip(1 - LOW, 1 + HIGH) * advantage)
    return ((BETA * ratio * (s - jnp.log(s) - 1) - gain) * REAL).sum(), gain < ratio * advantage


@pytest.mark.parametrize("scale", ["group", "none"])
def test_the_loss_and_its_gradient_are_the_clipped_objective_with_a_penalty(scale):
    options = {"epsilon": LOW, "epsilon_high": HIGH, "beta": BETA, "scale_rewards": scale}
    method = opened(
        "grpo", reward="cider", num_generations=3, num_iterations=2, temperature=HEAT, **options
    )

    def total(weights):
        drawn = {"samples": SAMPLES, "rewards": REWARDS, "sample_log_probs": log_probs(THEN)}
        decoders = Decoders(model=toys.rnn(weights), start=toys.rnn(START))
        keys, batch = jax.random.split(jax.random.key(0), 4), Batch(None, None, None, **drawn)
        loss = method.loss(keys, decoders, jax.tree.map(jnp.asarray, batch), method.knobs(0))
        return loss.total, loss

    gradient, loss = toys.run(jax.grad(total, has_aux=True), WEIGHTS)
    (value, is_clipped), slope = toys.run(
        jax.value_and_grad(lambda x: formula(x, scale), has_aux=True), WEIGHTS
    )
    toys.assert_close((loss.total, gradient), (value, slope))
    assert 0 < loss.extras["clipped"] == (is_clipped & REAL).sum() < loss.tokens == REAL.sum()
    shares = {x: np.divide(*loss.extras[x]) for x in ("no_signal", "cut_samples", "sample_length")}
    assert shares == pytest.approx(
        {"no_signal": 1 / 4, "cut_samples": 1 / 12, "sample_length": REAL.sum() / 12}
    )


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"num_generations": 1}, "num_generations must be from 2"),
        ({"num_iterations": 0}, "num_iterations must be a number of at least 1"),
        ({"epsilon_high": "high"}, "epsilon_high must be a number"),
        ({"beta": -1}, "beta must be a number of at least 0"),
        ({"scale_rewards": "batch"}, "choose from group, none"),
        ({}, "reward: accuracy is not measured on this data"),
    ],
)
def test_options_that_make_no_sense_are_refused(options, complaint):
    with pytest.raises(UserError, match=complaint):
        opened("grpo", **options)
