import math

import pytest

from ssjax._src.measures.translation import translation_scores


def test_bleu_follows_its_formula():
    scores = translation_scores(["a b c d x"], [["a b c d e f"]])
    expected = 100 * math.exp(1 - 6 / 5) * (4 / 5 * 3 / 4 * 2 / 3 * 1 / 2) ** 0.25
    assert scores["sacrebleu"] == scores["sacrebleu_tokenised"] == pytest.approx(expected)
    assert "tok:13a" in scores["sacrebleu_signature"]


def test_only_the_default_score_splits_off_punctuation():
    scores = translation_scores(["a b c d e."], [["a b c d e ."]])
    assert scores["sacrebleu"] == pytest.approx(100)
    assert scores["sacrebleu_tokenised"] == pytest.approx(100 * math.exp(-0.2) * 0.2**0.25)


def test_a_missing_reference_does_not_count_as_an_empty_one():
    # An empty second reference would be the closest in length, and lift the brevity penalty.
    scores = translation_scores(["a b c d", "x"], [["q", "a b c d"], ["x y z w"]])
    assert scores["sacrebleu"] == pytest.approx(100 * math.exp(1 - 8 / 5))
    assert "nrefs:var" in scores["sacrebleu_signature"]


def test_tokenised_text_logs_no_warning(caplog):
    translation_scores(["a b c ."] * 101, [["a b c ."]] * 101)
    assert not caplog.records


@pytest.mark.parametrize("word", ["e", "<unk>", "unknown", "unknowna", "UNKNOWNXA"])
def test_the_unknown_word_is_one_token_that_matches_nothing(word):
    scores = translation_scores(["a b c d <unk>"], [[f"a b c d {word} f"]])
    expected = 100 * math.exp(1 - 6 / 5) * (4 / 5 * 3 / 4 * 2 / 3 * 1 / 2) ** 0.25
    assert scores["sacrebleu"] == scores["sacrebleu_tokenised"] == pytest.approx(expected)


def test_the_unknown_word_scores_as_any_wrong_word_beside_punctuation():
    text, references = 'Er sagt: "{0}", und {0} geht > heim.', [['Er sagt: "Ja", und geht > heim.']]
    unknown, wrong = (translation_scores([text.format(w)], references) for w in ("<unk>", "Zebra"))
    assert unknown == wrong
