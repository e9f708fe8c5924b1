"""Entropy drift, uniqueness and novelty of hand-made models, against theory and brute force."""

import dataclasses
import math

import numpy as np
import pytest

from ssjax._src import sharding
from ssjax._src.data.corpus import Corpus, Split
from ssjax._src.data.generated import generated_corpus
from ssjax._src.data.rows import Rows
from ssjax._src.data.vocabulary import Vocabulary
from ssjax._src.inference.runner import Oracle, Runner, Trained
from ssjax._src.measures.continuations import continuations
from ssjax._src.reports.model_page import findings
from tests.measures.subjects import scores_of, subject_of
from tests.measures.test_distribution import END, Table, copier, measure


def test_on_copy_it_is_what_theory_says_and_comes_from_the_second_token():
    scores = measure("copy", copier(0.75), "entropy_drift")
    assert scores["entropy_drift"] == pytest.approx(math.log(3) / 12, abs=1e-5)
    assert scores["estimates"]["entropy_drift"] == {"method": "enumerated"}
    by_position = scores["entropy_drift_by_position"]
    assert by_position["drift"] == pytest.approx([0, math.log(3) / 4, 0], abs=1e-5)
    assert by_position["history"] == pytest.approx([0, 0, 0], abs=1e-5)
    said = findings(scores)
    assert "harder to predict than the data: its entropy drift is +0.092 nats a token." in said[0]
    assert "no clear exposure bias" in said[2]


TASKS = ("copy", "leaps", "brackets", "walk", "recall", "scenes", "star", "maze", "colouring")


@pytest.mark.parametrize(
    "task", [*TASKS[:3], *(pytest.param(task, marks=pytest.mark.slow) for task in TASKS[3:])]
)
@pytest.mark.parametrize("limit", [0, 20_000])
def test_the_true_distribution_has_none(task, limit):
    corpus = generated_corpus(task, train_size=1, eval_size=32, seed=0)
    runner = Runner(mesh=sharding.make_mesh(), split=corpus.split("test"), seed=0, batch_size=512)
    oracle = Oracle(corpus.tokeniser.size)
    subject = subject_of(corpus, runner, oracle, samples=512, enumerate_limit=limit)
    parts = scores_of(subject, "entropy_drift")["entropy_drift_parts"]
    assert abs(parts["drift"]) <= parts["drift_margin"] < 0.05


def chain(stay, ends=0.0):
    """Over `a` and `b`: the chance of the same word again, after each. Position plays no part."""
    table = np.zeros((200, 5, 5), np.float32)
    table[:, :3, 3:] = 0.5
    table[:, 3:, 3:] = (1 - ends) * np.array([[stay[0], 1 - stay[0]], [1 - stay[1], stay[1]]])
    table[:, 3:, END] = ends
    return Trained(Table(), table)


def plain_text(model, texts, train=("a",), **fields):
    vocabulary = Vocabulary(["a", "b"])

    def split(texts):
        rows = Rows.of(([*map(vocabulary.numbers.get, x.split()), END] for x in texts), 0)
        ids = list(map(str, range(len(texts))))
        return Split(ids=ids, result_ids=ids, captions=[[x] for x in texts], encoded=rows)

    loaders = {"train": lambda: split(train), "test": lambda: split(texts)}
    kind = {"source_kind": "none", "source_shape": (), "length": 4, "exact": False}
    corpus = Corpus(vocabulary=vocabulary, fingerprint="", loaders=loaders, **kind)
    runner = Runner(mesh=sharding.make_mesh(), split=split(texts), seed=0, batch_size=256)
    return dataclasses.replace(subject_of(corpus, runner, model, **fields), judge=None)


def entropy(p):
    return -p * math.log(p) - (1 - p) * math.log(1 - p)


@pytest.fixture(scope="module")
def book():
    """Almost all `a`. The model leaves `a` one time in ten, and is then lost."""
    text = " ".join("b" if place % 1000 == 7 else "a" for place in range(128 * 64 - 1))
    return plain_text(chain((0.9, 0.5), ends=1e-9), [text], samples=64)


def test_each_draw_continues_its_own_passage_of_a_long_text(book):
    both, ids = book.once(continuations), book.runner.split.encoded.row(0)
    assert both.given.tolist() == [0] + [32] * 63
    assert both.data.after(both.given).tokens().tolist() == ids
    assert list(both.own.cut(both.given).lists()) == list(both.data.cut(both.given).lists())
    assert both.own.after(both.given).lengths.tolist() == [128] * 64
    assert both.contexts.tolist() == [0] + [-1 - ids[128 * n - 33] for n in range(1, 64)]


def test_on_a_long_text_the_part_from_own_tokens_is_the_markov_chain_s(book):
    scores = scores_of(book, "entropy_drift")
    parts, by_position = scores["entropy_drift_parts"], scores["entropy_drift_by_position"]
    # After t steps from `a`, the chain is in `b` with the chance (1 - 0.4**t) / 6.
    in_b = np.mean((1 - 0.4 ** np.arange(128)) / 6)
    expected = in_b * (entropy(0.5) - entropy(0.9))
    assert 0 < parts["history_margin"] < expected / 5
    assert parts["history"] == pytest.approx(expected, abs=parts["history_margin"])
    assert parts["data"] == pytest.approx(-math.log(0.9), abs=0.01)
    assert parts["drift"] == pytest.approx(parts["history"] + parts["calibration"], abs=1e-5)
    assert by_position["position"].tolist() == list(range(8, 129, 8))
    assert "it shows exposure bias: they leave it less sure" in findings(scores)[2]


def test_uniqueness_and_novelty_are_those_that_sets_of_texts_give():
    train = ("a", "b b", "a b a", "b a b a b a b a b")
    subject = plain_text(chain((0.5, 0.5), ends=0.5), ["a b", "b"], train, samples=64)
    scores, distinct = scores_of(subject, "uniqueness", "novelty"), set(subject.samples)
    assert distinct & set(train) and distinct - set(train)
    assert scores["uniqueness"] == len(distinct) / 64
    assert scores["novelty"] == pytest.approx(len(distinct - set(train)) / len(distinct))
