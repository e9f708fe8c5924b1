import itertools
import types

import numpy as np
import pytest

from ssjax._src.core.decoder import Specials
from ssjax._src.inference import survival


def test_product_means_average_over_every_choice_of_values():
    values = np.random.RandomState(0).rand(3, 5)
    wanted = [
        [np.mean([np.prod(x) for x in itertools.combinations(row, size)]) for size in range(1, 6)]
        for row in values
    ]
    np.testing.assert_allclose(survival.product_means(values), wanted)


@pytest.mark.parametrize("z", [0.5, 0.1])
def test_ln_z_from_a_few_attempts_has_no_bias_where_the_log_of_their_mean_has_much(z):
    random, blocks = np.random.RandomState(0), [survival._Block(0, (), 3)] * 50_000

    def log_w(count):
        return np.log(np.where(random.rand(count, 4) < (z - 0.01) / 0.99, 1, 0.01))

    class Runner:
        seed, split = 0, types.SimpleNamespace(specials=Specials())

        def __call__(self, program, models, items, *inputs, numbers):
            return log_w(len(items))

    found, _ = survival._drawn(Runner(), None, blocks, np.zeros(len(blocks), int), 1, 4, cap=200)
    assert found.mean() == pytest.approx(np.log(z), abs=0.015)
    assert np.log(np.exp(log_w(50_000)).mean(1)).mean() < np.log(z) - 0.2
