"""The scores' tokeniser follows the script. One that is set and does not suit it gets a caveat."""

import pytest
import sacrebleu

from ssjax._src.measures.scoring import score_texts
from ssjax.config import Eval


def scores(candidate, reference=None, *, translation=False, **fields):
    texts = [candidate, "x"], [[reference or candidate], ["x"]]
    return score_texts(*texts, Eval(**fields), translation=translation).scores


@pytest.mark.parametrize(
    ("text", "tokenize"),
    [
        ("三只白色的鸟站在屋顶上", "zh"),
        ("他在2020年用iPhone拍了一张猫的照片", "zh"),
        ("犬がソファのそばでねむっています", "char"),
        ("東京都内の高速道路で大型車両事故発生", "char"),
        ("สุนัขสีดำวิ่งอยู่บนชายหาด", "char"),
        ("ឆ្កែខ្មៅកំពុងរត់នៅលើឆ្នេរ", "char"),
        ("ခွေးနက်ကမ်းခြေမှာပြေးနေသည်", "char"),
        ("බල්ලෙක් වෙරළේ දුවමින් සිටී අද උදේ", "intl"),
        ("Ein Hund läuft über die Wiese.", "13a"),
        ("A sign above the door of the old shop reads 北京烤鸭老字号 in red letters", "13a"),
    ],
)
def test_by_default_the_tokeniser_suits_the_references_and_is_named(text, tokenize):
    candidate = text[:-2]
    expected = sacrebleu.corpus_bleu([candidate, "x"], [[text, "x"]], tokenize=tokenize).score
    found = scores(candidate, text, translation=True)
    assert 50 < found["sacrebleu"] == expected < 100
    assert found["tokenize"] == tokenize
    assert set(found.get("caveats", ())) <= {"sacrebleu_tokenised"}
    assert f"tok:{tokenize}|" in found["sacrebleu_signature"]
    found = scores(text)
    assert (found["tokenize"], found["bleu4"]) == (tokenize, pytest.approx(1))


def test_the_outputs_do_not_choose_the_tokeniser():
    assert scores("三只白色的鸟站在屋顶上", "three white birds")["tokenize"] == "13a"
    assert scores("three white birds", "三只白色的鸟站在屋顶上")["tokenize"] == "zh"


@pytest.mark.parametrize(("translation", "key"), [(False, "bleu4"), (True, "sacrebleu")])
@pytest.mark.parametrize(
    ("text", "advised"), [("三只白色的鸟站在屋顶上", "zh"), ("สุนัขสีดำวิ่งอยู่บนชายหาด", "char")]
)
def test_13a_is_kept_if_it_is_set_for_text_with_no_spaces(text, advised, translation, key):
    found = scores(text, translation=translation, tokenize="13a")
    assert (found["tokenize"], advised in found["caveats"][key]) == ("13a", True)


@pytest.mark.parametrize("text", ["බල්ලෙක් වෙරළේ දුවමින් සිටී", "ឆ្កែ ខ្មៅ កំពុង រត់", "כֶּלֶב שָׁחוֹר רָץ בַּחוֹף"])
def test_words_that_the_caption_tokeniser_splits_at_their_marks(text):
    assert "intl" in scores(text, tokenize="13a")["caveats"]["cider"]
    assert "sacrebleu" not in scores(text, translation=True, tokenize="13a")["caveats"]
    found = scores(" ".join([*text.split()[:3], "y"]), text, tokenize="intl")
    assert (found["bleu1"], "caveats" in found) == (pytest.approx(4 / 5), False)
    assert "caveats" not in scores(text)


def test_the_chinese_tokeniser_does_not_suit_japanese():
    assert (
        "ja-mecab" in scores("犬がソファのそばでねむっています", tokenize="zh")["caveats"]["cider"]
    )


def test_one_side_that_is_not_segmented_is_enough():
    joined, spaced = "三只白色的鸟站在屋顶上。", "三只 白色 的 鸟 站在 屋顶 上"
    for pair in ((joined, spaced), (spaced, joined)):
        assert "no spaces" in scores(*pair, tokenize="13a")["caveats"]["bleu4"]
        assert scores(*pair)["bleu4"] == pytest.approx(1)


@pytest.mark.parametrize(
    "text",
    [
        "Ein Hund läuft über die Wiese.",
        "काला कुत्ता समुद्र तट पर दौड़ रहा है।",
        "검은 개가 해변을 달리고 있습니다",
        "三只 白色 的 鸟 站在 屋顶 上",
        "男性 が スケートボード に 乗っ て いる",
        "สุนัข สี ดำ วิ่ง อยู่ บน ชายหาด",
        "A sign above the door of the old shop reads 北京烤鸭老字号 in red letters",
    ],
)
def test_text_with_spaces_between_words_has_no_caveat(text):
    assert "caveats" not in scores(text, translation=True, tokenize="13a")
