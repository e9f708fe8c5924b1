"""Outputs have a limit of their own, and those that reach it are counted."""

import dataclasses

import numpy as np
import pytest

from ssjax._src.core.decoder import Specials
from ssjax._src.data.rows import Rows
from ssjax._src.inference.runner import Trained
from ssjax._src.measures import ensembles
from tests.measures.subjects import scores_of, subject_of
from tests.measures.test_special_ids import WORDS, Table, setting

END, WORD = 2, 3


def saying(words):
    """A model that says one word so many times, and then ends."""
    table = np.full((9, 6, 6), -1e4, np.float32)
    table[:words, :, WORD] = table[words:, :, END] = 0
    return Trained(Table(Specials()), table)


@pytest.mark.parametrize(
    ("words", "limit", "length", "cut"), [(4, 0, 4, 0), (5, 0, 5, 1), (7, 8, 7, 0), (8, 8, 8, 1)]
)
def test_an_output_is_cut_unless_its_end_token_fits(words, limit, length, cut):
    """Training rows have two positions here, and the longest reference has four words."""
    corpus, runner, _ = setting(Specials(), tuple(WORDS))
    corpus = dataclasses.replace(corpus, length=2)
    subject = subject_of(corpus, runner, saying(words), max_length=limit)
    scores = scores_of(subject, "length", "cut_outputs")
    assert (scores["length"], scores["cut_outputs"]) == (length, cut)


def test_the_share_of_cut_draws_is_the_chance_of_no_end_within_the_limit():
    corpus, runner, _ = setting(Specials(), tuple(WORDS))
    split = dataclasses.replace(runner.split, ids=range(4096))
    coin = saying(0)
    coin.parameters[..., WORD] = 0
    runner = dataclasses.replace(runner, split=split)
    subject = subject_of(corpus, runner, coin, temperature=1.0, max_length=3)
    assert scores_of(subject, "cut_outputs")["cut_outputs"] == pytest.approx(1 / 8, abs=0.02)


@pytest.mark.parametrize(("longest", "width"), [(200, 200), (100_000, 256)])
def test_a_sample_of_references_is_not_padded_to_one_that_is_far_longer(longest, width):
    _, runner, _ = setting(Specials(), tuple(WORDS))
    rows = Rows.of([[WORD] * longest, *[[WORD, END]] * 999], 0)
    split = dataclasses.replace(runner.split, ids=range(1000), encoded=rows)
    found = ensembles.references(dataclasses.replace(runner, split=split), 1000)
    assert found.tokens.shape == (1000, width)
