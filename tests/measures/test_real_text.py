"""Likelihood by byte, repetition and diversity, on texts and losses that are given outright."""

import math
import types

import numpy as np
import pytest

from ssjax._src.core.decoder import Specials
from ssjax._src.data.corpus import Split
from ssjax._src.data.tokenisers import CheckedTokeniser
from ssjax._src.data.words import Words
from ssjax._src.inference.decoding import Decoding
from ssjax._src.measures import catalogue, likelihood
from ssjax._src.measures.seam import Conditions
from ssjax._src.measures.subject import Subject
from ssjax.config import Eval
from tests.measures.subjects import scores_of

LIKELIHOODS = ("nll", "perplexity", "bits_per_byte")


def subject_of(references, known, rule="reversible", samples=(), tokeniser=None, **fields):
    """A model that pays one bit for each token, and draws `samples`."""
    state = {"rule": rule, "words": ["<unk>", *known.split()]}
    tokeniser = tokeniser or CheckedTokeniser(Words, state)
    tokens = tokeniser.rows([text for texts in references for text in texts])
    ids = [str(number) for number in range(len(references))]
    texts = {"captions": references, "encoded": tokens, "specials": Specials.of(tokeniser)}
    split = Split(ids=ids, result_ids=ids, **texts)
    subject = Subject(
        runner=types.SimpleNamespace(split=split),
        corpus=types.SimpleNamespace(tokeniser=tokeniser, exact=False),
        model=None,
        judge=None,
        decoding=Decoding(),
        settings=Eval(**fields),
    )
    vars(subject).update(samples=samples, outputs=samples[: len(ids)])
    subject._kept[likelihood.reference_losses] = np.full(len(tokens.ids), math.log(2))
    return subject


def test_bits_are_spread_over_utf8_bytes_and_one_for_each_end():
    subject = subject_of([["é 猫", "é"], ["<unk> é"]], "é 猫")
    scores = scores_of(subject, "perplexity", "bits_per_byte")
    assert scores["perplexity"] == pytest.approx(2)
    assert scores["bits_per_byte"] == pytest.approx((3 + 2 + 3) / (7 + 3 + 9))
    assert (scores["lost_text"], "caveats" in scores) == (0, False)


@pytest.mark.parametrize(
    ("text", "rule", "lost"),
    [("a skunk" + " ran" * 7, "reversible", 5 / 35), ("A ran.", "treebank", 2 / 6)],
)
def test_text_that_the_tokeniser_loses_is_counted_and_warned_of(text, rule, lost, caplog):
    scores = scores_of(subject_of([[text]], "a ran", rule), "bits_per_byte")
    assert scores["lost_text"] == pytest.approx(lost)
    assert f"loses {lost:.1%} of the text" in scores["caveats"]["bits_per_byte"]
    assert "bits_per_byte: too low" in caplog.text


class Consonants:
    """Drops the vowels, and has no unknown token to show for them."""

    def __init__(self, letters):
        self.letters, self.ordinary = letters, range(len(letters))
        self.start = self.end = len(letters)
        self.size = self.end + 1

    def encode(self, text):
        return [self.letters.index(letter) for letter in text if letter in self.letters]

    def decode(self, ids):
        return "".join(self.letters[i] for i in ids)


@pytest.mark.parametrize(
    ("text", "tokeniser", "lost"),
    [
        ("internationally w x y", None, "75%"),  # Of its words, though few of its letters.
        ("is is is is otorhinolaryngologist is is is", None, "60%"),  # And the other way round.
        ("banana", CheckedTokeniser(Consonants, "bn"), "50%"),
    ],
)
def test_a_text_of_which_the_tokens_keep_little_has_no_likelihood(text, tokeniser, lost):
    subject = subject_of([[text]], "is internationally", tokeniser=tokeniser)
    scores = scores_of(subject, *LIKELIHOODS)
    assert not scores.keys() & {*LIKELIHOODS}
    for key in LIKELIHOODS:
        assert f"loses {lost} of the text" in scores["caveats"][key]
    assert likelihood.token_loss(subject) == pytest.approx(math.log(2))  # It ranks checkpoints.


@pytest.mark.parametrize(
    ("text", "rule"), [("is is is is x", "reversible"), ("IS, IS.", "treebank")]
)
def test_a_few_unknown_words_or_lost_case_and_punctuation_leave_the_likelihood(text, rule):
    scores = scores_of(subject_of([[text]], "is", rule), "nll", "perplexity")
    assert (scores["nll"], scores["perplexity"]) == pytest.approx((math.log(2), 2))


def test_the_length_of_text_with_no_spaces_is_in_the_words_that_its_scores_count():
    text = "猫在睡觉"
    subject = subject_of(
        [[text]], "", samples=(text,), tokeniser=CheckedTokeniser(Consonants, text)
    )
    assert scores_of(subject, "length")["length"] == 4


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
