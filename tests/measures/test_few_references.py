"""What keeps a large model's measures affordable: fewer references, and batches that fit them."""

import dataclasses

import numpy as np
import pytest

from ssjax._src.core.decoder import Specials
from ssjax._src.inference import runner as running
from ssjax._src.measures.catalogue import BUILT_IN
from tests.measures.subjects import scores_of, subject_of
from tests.measures.test_special_ids import WORDS, setting

KEYS = ("nll", "exposure_gap")


def test_a_limit_on_references_scores_those_alone():
    corpus, runner, model = setting(Specials(), tuple(WORDS))
    split = runner.split
    part = split.thinned(16)
    expected = scores_of(subject_of(corpus, dataclasses.replace(runner, split=part), model), *KEYS)
    limited = subject_of(corpus, runner, model, references=16)
    found, whole = scores_of(limited, *KEYS), scores_of(subject_of(corpus, runner, model), *KEYS)
    for key in KEYS:
        assert found[key] == pytest.approx(expected[key]) != whole[key]
    for name, values in expected["loss_by_position"].items():
        assert found["loss_by_position"][name] == pytest.approx(values)
    counted = BUILT_IN["nll"].counts["nll_tokens"](limited)
    np.testing.assert_array_equal(counted, split.rows.lengths * (np.arange(64) % 4 == 0))


def batch_sizes(keys, model, tokens):
    return tokens[:, 0] * 0 + len(tokens)


@pytest.mark.parametrize(("rows", "size"), [(1, 1), (3, 4), (50, 32)])
def test_a_large_models_batches_are_sized_to_the_rows(rows, size, monkeypatch):
    _, runner, model = setting(Specials(), tuple(WORDS))
    runner = dataclasses.replace(runner, batch_size=48)
    monkeypatch.setattr(running, "_LARGE_MODEL", 0)
    found = runner(batch_sizes, [model], np.arange(rows), runner.split.tokens[:rows])
    assert found.tolist() == [size + -size % runner.mesh.size] * rows


def test_a_large_model_compiles_no_width_for_a_few_rows():
    counts = [5, 200, 3]
    shapes = np.repeat([[16, 128], [48, 128], [144, 128]], counts, axis=0)
    assert running._fewer_shapes(shapes, fixed=False)[:, 0].tolist() == [48] * 205 + [144] * 3
    assert (running._fewer_shapes(shapes, fixed=True) == shapes).all()
