"""Likelihood by byte, repetition and diversity, on texts and losses that are given outright."""

import math
import types

import numpy as np
import pytest

from ssjax._src.data.corpus import Split
from ssjax._src.data.tokenisers import CheckedTokeniser, encode_rows
from ssjax._src.data.words import Words
from ssjax._src.measures import catalogue, ensembles, likelihood
from ssjax._src.measures.seam import Conditions, Subject
from ssjax.config import Eval
from tests.measures.subjects import scores_of


def subject_of(references, known, rule="reversible", samples=(), **fields):
    """A model that pays one bit for each token, and draws `samples`."""
    tokeniser = CheckedTokeniser(Words, {"rule": rule, "words": ["<unk>", *known.split()]})
    tokens = encode_rows(tokeniser, [text for texts in references for text in texts])
    ids = [str(number) for number in range(len(references))]
    split = Split(ids=ids, result_ids=ids, captions=references, tokens=tokens, sources=None)
    subject = Subject(
        runner=types.SimpleNamespace(split=split),
        corpus=types.SimpleNamespace(tokeniser=tokeniser),
        model=None,
        judge=None,
        decoding=None,
        settings=Eval(**fields),
    )
    vars(subject).update(samples=samples, outputs=samples[: len(ids)])
    weights = np.ones(len(samples)) / len(samples)
    subject._kept[ensembles.sample_of_model] = ensembles.Ensemble(None, None, weights, False)
    subject._kept[likelihood.reference_losses] = (tokens != tokeniser.pad) * math.log(2)
    return subject


def test_bits_are_spread_over_utf8_bytes_and_one_for_each_end():
    subject = subject_of([["é 猫", "é"], ["<unk> é"]], "é 猫")
    scores = scores_of(subject, "perplexity", "bits_per_byte")
    assert scores["perplexity"] == pytest.approx(2)
    assert scores["bits_per_byte"] == pytest.approx((3 + 2 + 3) / (7 + 3 + 9))
    assert (scores["lost_text"], "caveats" in scores) == (0, False)


@pytest.mark.parametrize(
    ("text", "rule", "lost"), [("a skunk ran", "reversible", 5 / 11), ("A ran.", "treebank", 2 / 6)]
)
def test_text_that_the_tokeniser_loses_is_counted_and_warned_of(text, rule, lost, caplog):
    scores = scores_of(subject_of([[text]], "a ran", rule), "bits_per_byte")
    assert scores["lost_text"] == pytest.approx(lost)
    assert f"loses {lost:.1%} of the text" in scores["caveats"]["bits_per_byte"]
    assert "bits_per_byte: too low" in caplog.text


@pytest.mark.parametrize(("space", "tokenize"), [(" ", "13a"), ("", "char")])
def test_repetition_and_diversity_count_words(space, tokenize):
    looped, *others = (space.join(text) for text in ("abababab", "abcde", "ab", ""))
    subject = subject_of([[looped], others], "a", samples=(looped, *others), tokenize=tokenize)
    scores = scores_of(subject, "repetition", "output_repetition", "diversity")
    assert scores["repetition"] == scores["reference_repetition"] == pytest.approx(3 / 5 / 4)
    assert scores["output_repetition"] == pytest.approx(3 / 5 / 2)
    assert scores["diversity"] == pytest.approx(5 / (7 + 4 + 1))


def test_plain_text_gets_no_score_against_references():
    keys = {each.key for each in catalogue.evaluated({}, Conditions("none", False, False))}
    assert {"perplexity", "bits_per_byte", "repetition", "diversity"} <= keys
    assert not {"sacrebleu", "chrf", "wer", "exact_match", "cider", "distinct"} & keys
