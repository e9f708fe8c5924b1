import itertools
import json
from fractions import Fraction

import numpy as np
import pytest

from ssjax._src.measures.answers import final_answer, is_right, pass_at
from ssjax._src.measures.rewards import open_reward
from tests.methods.corpora import corpus_of


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("48 / 2 = <<48/2=24>>24\n#### 72", 72),
        ("#### 1,234\nI checked it 2 times.", 1234),
        ("#### 5\n#### -6", -6),
        ("#### $18.50.", Fraction(37, 2)),
        ("#### 18 dollars", 18),
        (r"So it is $\boxed{\frac{3}{4}}$, from 8 cases.", Fraction(3, 4)),
        (r"\boxed{1{,}000} or rather \boxed{\text{25}\%}", 25),
        (r"#### The answer is \boxed{7}, not 8", 7),
        (r"\boxed{x^{2} + 1}", "x^{2}+1"),
        (r"\boxed{2x}", "2x"),
        ("#### Step 1\nAdd them to get 12.", 12),
        ("#### 2. Add them\nThat gives 12.", 12),
        ("3 apples and 4 pears make 7.", 7),
        ("It falls to -4.5 degrees", Fraction(-9, 2)),
        ("It takes 10-12", 12),
        ("The numbers are 1,2,3", 3),
        ("She owes -$5", -5),
        (" Paris. ", "paris"),
        (r"\boxed{never closed 3", 3),
    ],
)
def test_the_final_answer_is_the_marked_one_or_else_the_last_number(text, answer):
    assert final_answer(text) == answer


def test_numbers_are_compared_by_value_and_other_answers_as_text():
    assert is_right("It is 0.50.", ["#### 1/2"])
    assert is_right(r"\boxed{ Paris }", ["London", "paris"])
    assert is_right("#### Paris", ["Of these 3 cities:\n#### paris"])
    assert not is_right("#### 17", ["#### 7"])
    assert not is_right("", ["#### 0"])
    assert not is_right("9" * 5000, ["9" * 4999])
    assert not is_right("anything", [""])


def test_every_answer_of_gsm8k_is_read_as_its_authors_read_it(real_data):
    rows = [json.loads(x) for path in real_data.glob("gsm8k/*.jsonl") for x in path.open()]
    assert len(rows) == 7473 + 1319
    for row in rows:
        assert final_answer(row["answer"]) == int(row["answer"].split("#### ")[1].replace(",", ""))


@pytest.mark.parametrize("k", [1, 2, 5, 6])
def test_pass_at_k_is_the_share_of_subsets_that_hold_a_right_draw(k):
    subsets = list(itertools.combinations(range(6), k))
    counted = [np.mean([min(subset) < right for subset in subsets]) for right in range(7)]
    np.testing.assert_allclose(pass_at(k, np.arange(7), 6), counted)


def test_an_output_that_was_cut_is_right_only_by_a_whole_mark():
    for text in ("3 + 4 = 7", "#### 7", "#### Step 7\nNow", r"\boxed{7"):
        assert not is_right(text, ["7"], is_cut=True)
    for text in ("#### 7\nNext, 9", r"\boxed{7}, and 9"):
        assert is_right(text, ["7"], is_cut=True)


def test_a_sample_that_is_cut_at_the_right_number_earns_no_reward():
    corpus = corpus_of([["7"], ["1"]], "17", source_kind="source")
    seven, end = corpus.tokeniser.encode("7")[0], corpus.tokeniser.end
    reward = open_reward("reward", "accuracy", corpus, "13a")
    assert reward(np.array([[seven, end], [seven, seven]]), np.zeros(2, int)).tolist() == [1, 0]
