import csv
import pathlib
import runpy
import types

import numpy as np
import pytest

EXAMPLE = runpy.run_path(str(pathlib.Path(__file__).parents[2] / "examples/slots.py"))
RECORD = "name[The Mill], priceRange[less than £20], familyFriendly[no], near[Raja Indian Cuisine]"
RIGHT = "The Mill, a cheap restaurant near Raja Indian Cuisine, isn't family-friendly."


@pytest.mark.parametrize(
    ("old", "new", "errors"),
    [
        ("", "", 0),
        ("cheap restaurant", "place with prices under £20", 0),
        ("isn't family-friendly", "is for adults", 0),
        ("cheap ", "", 1),
        ("cheap", "high-priced", 1),
        ("isn't", "is", 1),
        ("restaurant", "Indian restaurant", 1),
        ("restaurant", "highly rated restaurant", 1),
        ("The Mill", "The Eagle", 1),
        ("cheap restaurant", "high-priced Indian pub", 3),
        (RIGHT, "", 4),
    ],
)
def test_each_slot_that_is_dropped_changed_or_added_is_one_error(old, new, errors):
    assert EXAMPLE["errors"](RECORD, RIGHT.replace(old, new)) == errors


def test_the_rate_is_all_errors_over_all_slots():
    subject = types.SimpleNamespace(
        sources=[RECORD, "name[Zizzi]"],
        outputs=[RIGHT.replace("cheap", ""), ""],
        references=[(RIGHT, ""), ("Zizzi",)],
    )
    assert np.mean(EXAMPLE["OUTPUTS_BY_SLOT"].compute(subject)) == pytest.approx((1 + 1) / 5)
    assert np.mean(EXAMPLE["REFERENCES_BY_SLOT"].compute(subject)) == pytest.approx(4 / 2 / 5)


def test_each_record_counts_once_however_many_references_it_has():
    subject = types.SimpleNamespace(
        sources=[RECORD] * 2, outputs=["", RIGHT], references=[(RIGHT,), (RIGHT, "", "", "")]
    )
    assert EXAMPLE["OUTPUTS"].compute(subject) == [1, 0]
    assert EXAMPLE["REFERENCES"].compute(subject) == [0, 0.75]


def test_real_references_mostly_fit_their_own_record_and_hardly_any_other(real_data):
    with open(real_data / "e2e/devset.csv", encoding="utf-8", newline="") as file:
        records, texts = zip(*list(csv.reader(file))[1:], strict=True)
    own, other = (
        sum(map(EXAMPLE["is_wrong"], records, each)) / len(records) for each in (texts, texts[::-1])
    )
    assert own < 0.5
    assert other > 0.99
