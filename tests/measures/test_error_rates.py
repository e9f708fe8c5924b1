import math

import jiwer
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.measures.subjects import translation_scores

_TEXTS = st.text("abÉé猫. ", max_size=12)


@given(st.lists(st.tuples(_TEXTS, _TEXTS.filter(str.strip)), min_size=2, max_size=5))
def test_error_rates_are_jiwer_s(pairs):
    candidates, references = map(list, zip(*pairs, strict=True))
    scores = translation_scores(candidates, [[text] for text in references], tokenize="13a")
    assert scores["wer"] == pytest.approx(jiwer.wer(references, candidates))
    assert scores["cer"] == pytest.approx(jiwer.cer(references, candidates))
    assert scores["exact_match"] == sum(a.strip() == b.strip() for a, b in pairs) / len(pairs)


@pytest.mark.parametrize("order", [1, -1])
def test_an_item_is_scored_against_its_nearest_reference_and_the_longer_on_a_tie(order):
    references = [["T OW M EY T OW", "T OW M AA T OW"], ["R IY", "R IY D Z", "X Y Z W V"]]
    scores = translation_scores(["T OW M AA T OW", "R IY D"], [r[::order] for r in references])
    assert (scores["wer"], scores["exact_match"]) == (1 / (6 + 4), 0.5)


def test_a_blank_reference_does_not_excuse_an_empty_output():
    scores = translation_scores(["", "d"], [["a b c", ""], ["d", ""]])
    assert (scores["wer"], scores["cer"], scores["exact_match"]) == (3 / 4, 5 / 6, 0.5)


def test_with_no_reference_word_an_error_rate_is_undefined():
    assert not math.isfinite(translation_scores(["a"], [[""]])["wer"])


def test_case_counts_unless_it_is_turned_off():
    for lowercase, expected in ((False, [1 / 2, 1 / 5, 0]), (True, [0, 0, 1])):
        scores = translation_scores(["Été b"], [["été b"]], lowercase=lowercase)
        assert [scores[key] for key in ("wer", "cer", "exact_match")] == expected
