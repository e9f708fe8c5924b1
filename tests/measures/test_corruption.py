import numpy as np
import pytest

from ssjax._src.core.decoder import Specials
from ssjax._src.measures.corruption import corrupt
from ssjax._src.measures.table import CORRUPTIONS

WRONG = 99
CLEAN = np.array([[3, 4, 5, 6, 7, 2, 0], [3, 4, 2, 0, 0, 0, 0], [3, 2, 0, 0, 0, 0, 0]] * 20)


def damage(kind, open_to_error=True):
    places = np.full(CLEAN.shape, open_to_error)
    return corrupt(
        np.random.RandomState(0),
        kind,
        CLEAN,
        places,
        lambda rows, *_: np.full(len(rows), WRONG),
        Specials(),
    )


@pytest.mark.parametrize(
    ("kind", "wrong", "growth", "rows"),
    [("substitute", 1, 0, 60), ("insert", 1, 1, 60), ("delete", 0, -1, 40), ("burst", 3, 0, 20)],
)
def test_damage_is_of_its_kind_and_the_clean_sequence_goes_on_after_it(kind, wrong, growth, rows):
    found = damage(kind)
    assert len(found.rows) == rows
    for tokens, clean, first in zip(found.tokens, CLEAN[found.rows], found.first, strict=True):
        tokens, clean = list(np.trim_zeros(tokens)), list(np.trim_zeros(clean))
        assert (tokens.count(WRONG), len(tokens) - len(clean)) == (wrong, growth)
        assert tokens[first:] == clean[first - found.shift :] != []
        assert tokens[:first] != clean[:first]
        assert tokens[first - 1] == (WRONG if wrong else clean[first])


def test_no_word_is_put_in_where_none_would_be_wrong():
    assert [kind for kind in CORRUPTIONS if len(damage(kind, False).rows)] == ["delete"]
