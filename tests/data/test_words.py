import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from ssjax._src.data.words import JOINER, join, split


def test_punctuation_is_peeled_and_case_is_kept():
    assert split('"Hi, Bo!"') == ['"￭', "Hi", "￭,", "Bo", "￭!", '￭"']


@pytest.mark.parametrize("text", ["a woman &apos;s t-shirt , &quot; 3.5 &quot; ...", "ein <unk> ."])
def test_tokenised_text_keeps_its_tokens(text):
    assert split(text) == text.split()


@given(st.text() | st.text(f"a01.( {JOINER}\uffee"))
@example(f"a{JOINER} {JOINER}. \uffee1 ({JOINER})")
def test_join_undoes_split(text):
    assert join(split(text)) == " ".join(text.split())


def test_joiners_in_odd_places_never_reach_the_text():
    assert join(["￭,", "a", "(￭", "￭)", "b", "(￭"]) == ", a () b ("


def test_multi30k_comes_back_exactly(real_data):
    for language in ("en", "de"):
        path = real_data / f"multi30k/val.lc.norm.tok.{language}"
        for line in path.read_text("utf-8").splitlines():
            assert join(split(line)) == line
