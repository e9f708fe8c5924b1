"""How a run's decoding settings and a command's options combine."""

import pytest

from ssjax._src.errors import UserError
from ssjax._src.inference.decoding import Decoding
from ssjax.config import Eval

BEAMS = {"beams": 3, "length_penalty": 0.6}
DRAWS = {"temperature": 0.7, "top_k": 5}


@pytest.mark.parametrize(
    ("settings", "overrides", "label"),
    [
        ({}, {"beams": None, "top_k": None}, "greedy decoding"),
        (BEAMS, {}, "beam search of width 3, length penalty 0.6"),
        (BEAMS, {"length_penalty": 0}, "beam search of width 3"),
        (BEAMS, {"top_p": 0.9}, "sampling at temperature 1, top-p 0.9"),
        (BEAMS, {"top_p": 1}, "sampling at temperature 1"),
        (BEAMS, {"temperature": 0}, "greedy decoding"),
        ({"top_k": 5}, {}, "sampling at temperature 1, top-k 5"),
        (DRAWS, {"top_k": 2, "beams": 1}, "sampling at temperature 0.7, top-k 2"),
        (DRAWS, {"beams": 1}, "greedy decoding"),
        (DRAWS, {"beams": 2}, "beam search of width 2"),
        (DRAWS, {"temperature": 0}, "greedy decoding"),
        (DRAWS, {"temperature": 0, "beams": 2}, "beam search of width 2"),
    ],
)
def test_an_override_replaces_the_other_way_of_decoding(settings, overrides, label):
    assert Decoding.of(Eval(**settings), **overrides).label == label


@pytest.mark.parametrize(
    ("settings", "overrides", "complaint"),
    [
        (BEAMS | DRAWS, {}, "set only one"),
        ({}, {"beams": 2, "top_p": 0.5}, "beams=2 searches .* top_p=0.5 draws"),
        ({}, {"beams": 0}, "beams must be"),
        ({}, {"top_k": 1.5}, "top_k must be"),
        ({}, {"top_p": 0}, "top_p must be"),
        ({}, {"temperature": float("nan")}, "temperature must be"),
        ({}, {"length_penalty": "1"}, "length_penalty must be"),
        ({}, {"topk": 3}, "topk is no decoding option"),
    ],
)
def test_options_that_make_no_sense_are_refused(settings, overrides, complaint):
    with pytest.raises(UserError, match=complaint):
        Decoding.of(Eval(**settings), **overrides)


def test_only_what_takes_effect_is_recorded(caplog):
    greedy = Decoding.of(Eval(), length_penalty=1)
    assert "no effect" in caplog.text
    assert {greedy} == {Decoding()}
    assert greedy.record() == {"beams": 1, "length_penalty": 0.0}
    assert Decoding.of(Eval(**BEAMS)).record() == BEAMS
    assert Decoding.of(Eval(**BEAMS), **DRAWS).record() == greedy.record() | DRAWS | {"top_p": 1.0}
