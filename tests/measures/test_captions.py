import itertools
import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ssjax._src.measures import table
from ssjax._src.measures.scoring import score_texts
from ssjax.config import Eval

KEYS = ["bleu1", "bleu2", "bleu3", "bleu4", "rouge_l", "cider"]


def caption_scores(candidates, references):
    return score_texts(candidates, references, Eval(), translation=False)


def by_item(scored):
    bleu = [table.bleu(scored.items["bleu_statistics"], order=n) for n in (1, 2, 3, 4)]
    return np.transpose([*bleu, scored.items["rouge_l"], scored.items["cider"]])


@pytest.mark.parametrize("name", ["e2e_tgen.json", "flickr8k_test_human0_vs_rest.json"])
def test_scores_equal_the_official_ones(real_data, name):
    def row(scores):
        return [*scores["bleu"], scores["rouge_l"], scores["cider_d"]]

    official = json.loads((real_data / "scorer" / name).read_text("utf-8"))
    items = official["items"]
    scores = caption_scores([i["candidate"] for i in items], [i["references"] for i in items])
    np.testing.assert_allclose([scores.scores[x] for x in KEYS], row(official["corpus"]), atol=1e-9)
    np.testing.assert_allclose(by_item(scores), [row(item) for item in items], atol=1e-9)


def test_distinct_perfect_captions_get_full_marks():
    texts = ["a b c d e", "f g h i"]
    scores = caption_scores(texts, [[text] for text in texts])
    assert [scores.scores[key] for key in KEYS] == pytest.approx([1] * 5 + [10])


def test_the_unknown_token_scores_as_any_wrong_word_beside_punctuation():
    texts = ["a {0} 's {0} {0}, on the ({0}) hay", "{0} eats hay in a {0}."]
    references = [["a cow's calf, on the hay"], ["a cow eats hay in a <unk>."]]
    unknown, wrong = (
        caption_scores([text.format(word) for text in texts], references).scores
        for word in ("<unk>", "zebra")
    )
    assert unknown == wrong


@pytest.mark.parametrize("reference", ["a zebra eats hay", "a <unk> eats hay"])
def test_the_unknown_token_matches_nothing(reference):
    scores = caption_scores(["a <unk> eats hay"], [[reference]]).scores
    assert (scores["bleu1"], scores["rouge_l"]) == pytest.approx((0.75, 0.75))


def test_raw_and_tokenised_text_score_alike():
    raw = caption_scores(["The man's dog.", "A cat!"], [["A man's (big) dog"], ["a cat, asleep"]])
    tokenised = caption_scores(
        ["the man 's dog", "a cat"], [["a man 's -lrb- big -rrb- dog"], ["a cat asleep"]]
    )
    assert raw.scores == tokenised.scores


def test_bleu_clips_by_the_largest_count_in_one_reference():
    scores = caption_scores(["a a a a"], [["a a b c", "a b c d"]])
    assert scores.scores["bleu1"] == pytest.approx(0.5)


def test_bleu_takes_the_shorter_of_two_equally_close_references():
    assert caption_scores(["a b c"], [["a b c d", "a b"]]).scores["bleu1"] == pytest.approx(1)


def test_an_empty_candidate_counts_against_the_corpus():
    scores = caption_scores(["", "c d"], [["a b"], ["c d"]])
    assert by_item(scores)[0].tolist() == [0] * 6
    assert scores.scores["bleu1"] == pytest.approx(math.exp(1 - 4 / 2))
    assert scores.scores["rouge_l"] == pytest.approx(0.5)


def test_rouge_takes_precision_and_recall_from_different_references():
    assert caption_scores(["a b c"], [["a", "a b c d e"]]).scores["rouge_l"] == pytest.approx(1)


_TOKENS = st.lists(st.sampled_from("abc"), min_size=1, max_size=7)


@given(_TOKENS, _TOKENS)
def test_rouge_equals_brute_force(candidate, reference):
    def subsequences(tokens):
        return {s for n in range(len(tokens) + 1) for s in itertools.combinations(tokens, n)}

    common = max(map(len, subsequences(candidate) & subsequences(reference)))
    scores = caption_scores([" ".join(candidate)], [[" ".join(reference)]])
    expected = 2.44 * common / (len(candidate) + 1.44 * len(reference))
    assert scores.scores["rouge_l"] == pytest.approx(expected)


def test_cider_clips_repeats_and_penalises_length():
    # Only unigrams match. With equal weights the clipped cosine of (3, 0) and (1, 1) is 1/(3√2).
    scores = caption_scores(["a a a", "c"], [["a b"], ["c"]])
    assert scores.items["cider"][0] == pytest.approx(10 / 4 * math.exp(-1 / 72) / (3 * 2**0.5))


def test_one_item_has_no_cider_since_no_ngram_is_rare_or_common():
    scores = caption_scores(["a dog"], [["a dog"]]).scores
    assert ("cider" in scores, scores["rouge_l"]) == (False, 1)
    assert "there is only one" in scores["caveats"]["cider"]
