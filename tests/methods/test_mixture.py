import jax
import numpy as np
import pytest

import ssjax
from ssjax._src.methods.standard import mixture
from tests.core.toys import END, KEY, START, A, B, Z, bigram, chances

ROWS = 4000
EXPERT = chances({START: {A: 1}, A: {A: 1}, B: {Z: 1}})
LEARNER = chances({START: {B: 1}, A: {B: 1}, B: {END: 1}})


@jax.jit
def roll_in(beta):
    policy = mixture(bigram(EXPERT, ROWS), bigram(LEARNER, ROWS), beta)
    return ssjax.sample_decode(KEY, policy, length=2).tokens


@pytest.mark.parametrize("beta", [1.0, 0.7, 0.0])
def test_each_move_is_the_experts_on_the_fed_prefix_with_probability_beta(beta):
    tokens, rest = np.asarray(roll_in(beta)), 1 - beta
    expected = {(A, A): beta**2, (A, B): beta * rest, (B, Z): rest * beta, (B, END): rest**2}
    shares = {pair: (tokens == pair).all(1).mean() for pair in expected}
    assert shares == pytest.approx(expected, abs=0.025 if 0 < beta < 1 else 0)
    assert sum(shares.values()) == pytest.approx(1)
