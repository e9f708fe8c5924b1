import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ssjax._src.core.fast.drawn_sequences import sum_in_parts
from tests.core import toys


@pytest.mark.parametrize("usual", [1, 17, 48])
def test_every_row_is_scored_once_in_a_part_that_fits_whatever_the_lengths(usual):
    lengths = [[6] * 8, [1] * 8, [1, 6, 1, 6, 5, 2, 6, 3], [0, 0, 6, 0, 4, 4, 4, 4]]
    sequences = np.stack([toys.references(each, 6) for each in lengths])

    def total(weights):
        def score(tokens, factors, *, capacity):
            sizes = (tokens != toys.PAD).sum(1)
            return (factors * sizes).sum(), (sizes.sum() > capacity).astype(jnp.float32)

        return sum_in_parts(score, sequences, weights, pad=toys.PAD, usual=usual)

    gradient, overflows = toys.run(jax.grad(total, has_aux=True), np.ones((4, 8), np.float32))
    assert gradient.tolist() == lengths
    assert overflows == 0
