"""Measures under a user's tokeniser, whose start is its end and which has no padding."""

import dataclasses
import math
import pathlib

import jax.numpy as jnp
import numpy as np
import pytest

import ssjax
from ssjax._src import sharding
from ssjax._src.core.decoder import Specials
from ssjax._src.data.catalogue import open_corpus
from ssjax._src.inference.runner import Runner, Trained
from ssjax._src.measures import catalogue
from ssjax._src.measures.scoring import score
from ssjax._src.measures.seam import Conditions
from ssjax.config import Data
from tests.measures.subjects import subject_of

TEXT = pathlib.Path(__file__).parents[1] / "compatibility/format1/text"
LETTERS = """
class Letters:
    @staticmethod
    def learn(texts):
        return sorted(set("".join(texts)))

    def __init__(self, letters):
        self.letters, self.ordinary = letters, range(len(letters))
        self.start = self.end = len(letters)
        self.size = self.end + 1

    def encode(self, text):
        return [self.letters.index(letter) for letter in text if letter in self.letters]

    def decode(self, ids):
        return "".join(self.letters[i] for i in ids)
"""


@dataclasses.dataclass(frozen=True)
class Uniform:
    """Gives every id the same chance, and NaN after an id that has no embedding."""

    specials: Specials

    def steps_after(self, prompt):
        return 10**6

    def decoder(self, table, source, *, length):
        return ssjax.Decoder(
            state=jnp.zeros(len(source)),
            embed=lambda tokens: jnp.take(table, tokens, axis=0),
            step=lambda state, inputs, position: (state, inputs),
            readout=lambda features: features,
            **self.specials._asdict(),
        )


def test_a_uniform_model_of_letters_has_the_scores_of_theory_and_length_counts_words(tmp_path):
    (tmp_path / "letters.py").write_text(LETTERS)
    corpus = open_corpus(Data(path=str(TEXT), tokeniser=f"{tmp_path}/letters.py:Letters"))
    size, split = corpus.tokeniser.size, corpus.split("test")
    model = Trained(Uniform(split.specials), np.zeros((size, size), np.float32))
    runner = Runner(mesh=sharding.make_mesh(), split=split, seed=0, batch_size=64)
    subject = subject_of(corpus, runner, model, samples=64, temperature=1.0)
    subject = dataclasses.replace(subject, judge=model)
    scores = score(catalogue.evaluated({}, Conditions("source", False, True)), subject).scores
    assert scores["nll"] == pytest.approx(math.log(size))
    for key in ("exposure_gap", "exposure_gap_sampled", "corruption_loss", "regret"):
        assert scores[key] == pytest.approx(0, abs=1e-5), key
    assert 0 < scores["token_error"] < scores["pair_error"] <= 1
    words = sum(len(output.split()) for output in subject.outputs)
    assert scores["length"] == pytest.approx(words / len(split.ids))
    assert 0 < words < len("".join(subject.outputs)) / 2
    assert subject.sources == tuple(split.source_texts)
