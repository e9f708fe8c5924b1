import dataclasses

import numpy as np
import pytest

from ssjax._src.data.batches import Batches
from ssjax._src.data.generated import generated_corpus
from ssjax._src.data.rows import Rows

SPLIT = generated_corpus("brackets", train_size=50, eval_size=1, seed=0).split("train")


def batches(**options):
    return Batches(**{"split": SPLIT, "seed": 0, "size": 8, "rows": np.arange(8)} | options)


def test_each_epoch_has_every_caption_once_in_an_order_of_its_own():
    epochs = np.concatenate([batches().rows_at(step) for step in range(25)]).reshape(4, 50)
    assert (np.sort(epochs) == np.arange(50)).all()
    assert len({tuple(epoch) for epoch in epochs}) == 4


def test_a_batch_may_be_larger_than_the_data():
    assert (np.bincount(batches(size=150).rows_at(1)) == 3).all()


def test_processes_load_their_own_rows_and_agree_on_a_shape_that_drops_no_token():
    halves = [
        batches(size=32, rows=rows, groups=2, tight=True) for rows in np.split(np.arange(32), 2)
    ]
    capacities = set()
    for step in range(300):
        first, second = (half[step] for half in halves)
        joined, whole = (
            np.concatenate([first.reference, second.reference]),
            batches(size=32, rows=np.arange(32))[step].reference,
        )
        assert (joined == whole[:, : joined.shape[1]]).all() and not whole[
            :, joined.shape[1] :
        ].any()
        tokens = max(np.count_nonzero(x.reference) for x in (first, second))
        assert first.capacity == second.capacity >= tokens
        capacities.add(first.capacity)
    assert 1 < len(capacities) <= 3


@pytest.mark.parametrize("tight", [True, False])
def test_a_batch_of_prompts_loses_no_token_and_bounds_those_of_each_group(tight):
    lengths = np.random.RandomState(0).randint(1, 20, 50)
    prompts = (np.arange(19) < lengths[:, None]).astype(np.int32)
    split = dataclasses.replace(SPLIT, prompts=Rows.unpadded(prompts, 0))
    drawn, bounds = batches(split=split, groups=2, tight=tight, prompted=True), set()
    for step in range(200):
        batch = drawn[step]
        assert (batch.source.sum(1) == lengths[batch.items]).all()
        assert batch.source.reshape(2, -1).sum(1).max() <= batch.source_capacity
        assert np.count_nonzero(batch.reference.reshape(2, -1), axis=1).max() <= batch.capacity
        assert tight or batch.reference.shape[1] == SPLIT.tokens.shape[1]
        bounds.add(batch.source_capacity)
    assert 1 < len(bounds) <= 4 and min(bounds) < 4 * 19 * 0.7
