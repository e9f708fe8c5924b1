# ruff: noqa: RUF001
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ssjax._src.data.treebank import tokenise

# The right side is the output of pycocoevalcap 1.2's PTBTokenizer.
OFFICIAL = [
    ("The man's dog can't swim.", "the man 's dog ca n't swim"),
    ("I cannot, I'm gonna; shouldn't've", "i can not i 'm gon na should n't 've"),
    ("it’s “red” – dogs’ toys…", "it 's red dogs toys"),
    ("50% of a T-shirt: 3.5 or 1,000 at 10:30pm", "50 % of a t-shirt 3.5 or 1,000 at 10:30 pm"),
    ("(a) [b] {c}", "-lrb- a -rrb- -lsb- b -rsb- -lcb- c -rcb-"),
    ("£20-25, $5.50 or €5", "# 20-25 $ 5.50 or $ 5"),
    ("wait... what -- 'no' \"yes\"!", "wait what no yes"),
    ("dog!! dog?!", "dog !! dog ?!"),
    ("Mr. Smith on Main St. in the U.S.", "mr. smith on main st. in the u.s."),
    ("No. 5 says no. Fine", "no. 5 says no fine"),
    ("plan B. The T. rex", "plan b the t. rex"),
    ("a car wash. In Wash.", "a car wash in wash."),
    ("rock'n'roll at 5 o'clock in the '90s", "rock 'n' roll at 5 o'clock in the '90s"),
    ("black/white b&w AT&T w/ #1", "black/white b & w at&t w / # 1"),
    ("dog,cat dog.cat centre., near", "dog cat dog.cat centre. near"),
    ("a woman &apos;s &quot; hat &quot; &amp; bag", "a woman 's hat & bag"),
    ("Café 中文 हिन्दी 😀 soft\xadly", "café 中文 हिन्दी softly"),
    ("see http://a.com/b?c=d.", "see http://a.com/b?c=d"),
    ("a <unk> eats <unk>.", "a <unk> eats <unk>"),
    (" two\n lines\t", "two lines"),
    (". , !", ""),
]


@pytest.mark.parametrize(("text", "expected"), OFFICIAL)
def test_tokens_equal_the_official_ones(text, expected):
    assert tokenise(text) == expected.split()


@pytest.mark.parametrize("name", ["e2e_tgen.json", "flickr8k_test_human0_vs_rest.json"])
def test_real_captions_get_the_official_tokens(real_data, name):
    for item in json.loads((real_data / "scorer" / name).read_text("utf-8"))["items"]:
        texts = [item["candidate"], *item["references"]]
        expected = [item["candidate_tok"], *item["references_tok"]]
        assert [" ".join(tokenise(text)) for text in texts] == expected


_WORDS = ["Dog", "man's", "can't", "cannot", "T-shirt", "3.5", "50%", "£20", "<unk>", "U.S", "café"]
_FORMS = ["{}", "{},", "{}.", "({})", '"{}"', "{}...", "{}!", "{} --"]


@given(st.lists(st.tuples(st.sampled_from(_FORMS), st.sampled_from(_WORDS))))
def test_tokenising_again_changes_nothing(words):
    tokens = tokenise(" ".join(form.format(word) for form, word in words))
    assert tokenise(" ".join(tokens)) == tokens


def test_tokenising_flickr8k_again_changes_nothing(real_data):
    for line in (real_data / "flickr8k/Flickr8k.token.txt").read_text("utf-8").splitlines():
        tokens = tokenise(line.split("\t")[1])
        assert tokenise(" ".join(tokens)) == tokens


@given(st.text())
def test_any_text_gives_tokens_without_spaces(text):
    tokens = tokenise(text)
    assert " ".join(tokens).split() == tokens
