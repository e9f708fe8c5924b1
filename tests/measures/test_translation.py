import math

import pytest
import sacrebleu

from ssjax._src.errors import UserError
from tests.measures.subjects import translation_scores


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
    for key in ("sacrebleu", "sacrebleu_tokenised", "wer", "rouge_l"):
        assert unknown[key] == wrong[key]


@pytest.mark.parametrize("tokenize", ["13a", "intl", "zh", "char", "none"])
def test_the_unknown_word_is_one_wrong_letter_under_every_tokeniser(tokenize):
    def scores(ours, theirs):
        candidates = [f"A b c d {ours}, e f \ua000 h", f"{ours} unk"]
        references = [[f"a b c d {theirs}, e f \ua001 h"], ["\ua000 unk"]]
        found = translation_scores(candidates, references, tokenize=tokenize, lowercase=True)
        return {key: found[key] for key in found if key not in ("rouge_l", "cider")}

    assert scores("<unk>", "<unk>") == scores("x", "y")


@pytest.mark.parametrize("lowercase", [False, True])
@pytest.mark.parametrize("tokenize", ["13a", "intl", "zh", "char", "none"])
def test_the_options_mean_what_they_do_in_sacrebleu(tokenize, lowercase):
    candidates = ["Ein HUND läuft «über» die 草地上, ja.", "", "Es regnet heute in İzmir."]
    first = ["Ein Hund läuft « über » die 草地, ja.", "Zwei Männer gehen.", "Es regnet in İzmir."]
    second = ["ein hund rennt.", None, "ES REGNET HEUTE."]
    references = [[*filter(None, pair)] for pair in zip(first, second, strict=True)]
    scores = translation_scores(candidates, references, tokenize=tokenize, lowercase=lowercase)
    for key, scorer in (
        ("sacrebleu", sacrebleu.BLEU(tokenize=tokenize, lowercase=lowercase)),
        ("sacrebleu_tokenised", sacrebleu.BLEU(tokenize="none", lowercase=lowercase)),
        ("chrf", sacrebleu.CHRF(lowercase=lowercase)),
    ):
        assert scores[key] == scorer.corpus_score(candidates, [first, second]).score
        if key != "sacrebleu_tokenised":
            assert scores[f"{key}_signature"] == str(scorer.get_signature())


def test_a_tokeniser_that_lacks_its_package_is_refused_with_sacrebleu_s_advice(monkeypatch):
    monkeypatch.setattr("sacrebleu.tokenizers.tokenizer_ja_mecab.MeCab", None)
    with pytest.raises(UserError, match=r"pip install sacrebleu\[ja\]"):
        translation_scores(["a"], [["a"]], tokenize="ja-mecab")


def test_bleu_by_spaces_is_left_out_for_references_that_have_none():
    texts = ["小猫在台阶上睡觉", "两个人在外面等车"]
    scores = translation_scores(texts, [[text] for text in texts])
    assert (round(scores["sacrebleu"]), "sacrebleu_tokenised" in scores) == (100, False)
