"""A tokeniser that does not suit the script gets a caveat, whose advice ends it."""

import pytest

from ssjax._src.measures.given import score_given
from ssjax.config import Eval


def scores(candidate, reference=None, *, translation=False, **fields):
    texts = [candidate, "x"], [[reference or candidate], ["x"]]
    return score_given(*texts, Eval(**fields), translation=translation).scores


@pytest.mark.parametrize("translation", [False, True])
@pytest.mark.parametrize(
    ("text", "advised"),
    [
        ("三只白色的鸟站在屋顶上", "zh"),
        ("犬がソファのそばでねむっています", "char"),
        ("สุนัขสีดำวิ่งอยู่บนชายหาด", "char"),
        ("ឆ្កែខ្មៅកំពុងរត់នៅលើឆ្នេរ", "char"),
        ("ခွေးနက်ကမ်းခြေမှာပြေးနေသည်", "char"),
    ],
)
def test_text_with_no_spaces_between_words(text, advised, translation):
    key, perfect = ("sacrebleu", 100) if translation else ("bleu4", 1)
    assert advised in scores(text, translation=translation)["caveats"][key]
    found = scores(text, translation=translation, tokenize=advised)
    assert (found[key], "caveats" in found) == (pytest.approx(perfect), False)


@pytest.mark.parametrize("text", ["බල්ලෙක් වෙරළේ දුවමින් සිටී", "ឆ្កែ ខ្មៅ កំពុង រត់", "כֶּלֶב שָׁחוֹר רָץ בַּחוֹף"])
def test_words_that_the_caption_tokeniser_splits_at_their_marks(text):
    assert "intl" in scores(text)["caveats"]["cider"]
    assert "sacrebleu" not in scores(text, translation=True)["caveats"]
    found = scores(" ".join([*text.split()[:3], "y"]), text, tokenize="intl")
    assert (found["bleu1"], "caveats" in found) == (pytest.approx(4 / 5), False)


def test_the_chinese_tokeniser_does_not_suit_japanese():
    assert (
        "ja-mecab" in scores("犬がソファのそばでねむっています", tokenize="zh")["caveats"]["cider"]
    )


def test_one_side_that_is_not_segmented_is_enough():
    joined, spaced = "三只白色的鸟站在屋顶上。", "三只 白色 的 鸟 站在 屋顶 上"
    for pair in ((joined, spaced), (spaced, joined)):
        assert "no spaces" in scores(*pair)["caveats"]["bleu4"]
        assert scores(*pair, tokenize="zh")["bleu4"] == pytest.approx(1)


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
    assert "caveats" not in scores(text, translation=True)
