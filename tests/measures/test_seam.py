"""What a measure is given, and what it may return, on a hand-made model of `copy`."""

import math
import subprocess
import sys

import numpy as np
import pytest

from ssjax._src.errors import UserError
from ssjax._src.inference import programs
from ssjax._src.measures.scoring import read, score
from ssjax._src.measures.seam import Measure
from tests.measures.subjects import subject_of
from tests.measures.test_distribution import copier, setting

ITEMS = 8192


def subject(**fields):
    corpus, runner, _ = setting("copy")
    return subject_of(corpus, runner, copier(0.75), **fields)


def measure(compute, key="mine"):
    return Measure(key, "my measure", "higher", compute, note="Mine.", decimals=1)


def test_one_number_for_each_item_gives_their_mean_and_is_kept():
    by_item, whole = measure(lambda _: np.arange(ITEMS) % 4 == 0), measure(lambda _: 7, "whole")
    scored = score([by_item, whole], subject())
    assert (scored.scores["mine"], scored.scores["whole"]) == (0.25, 7)
    assert list(scored.items) == ["mine"]
    assert scored.items["mine"][:5].tolist() == [1, 0, 0, 0, 1]
    described = {"label": "my measure", "better": "higher", "note": "Mine.", "decimals": 1}
    assert scored.labels == {"mine": described, "whole": described}


@pytest.mark.parametrize(
    ("result", "named"),
    [
        (None, "None"),
        ("0.5", "'0.5'"),
        ([0.5], r"numbers of the shape \(1,\)"),
        (np.zeros((ITEMS, 1)), r"numbers of the shape \(8192, 1\)"),
        ([[1], [1, 2]], r"\[\[1\], \[1, 2\]\]"),
        ([None] * ITEMS, r"\[None, "),
        ({"mine": 1.0}, "{'mine'"),
        (1j, "1j"),
    ],
)
def test_any_other_result_is_refused(result, named):
    with pytest.raises(UserError, match=f"mine must return .* 8192 items.* returned {named}"):
        read(measure(lambda _: result), subject())


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"key": "two words"}, "key is made of letters"),
        ({"key": "é"}, "key is made of letters"),
        ({"better": "max"}, "better must be"),
        ({"label": ""}, "label must be"),
        ({"compute": 0.5}, "compute must be"),
        ({"decimals": 2.5}, "decimals must be"),
        ({"applies": True}, "applies must be"),
    ],
)
def test_a_measure_refuses_a_wrong_field_when_it_is_made(fields, named):
    with pytest.raises(UserError, match=named):
        Measure(**{"key": "mine", "label": "mine", "better": None, "compute": len} | fields)


def test_outputs_follow_the_decoding_and_samples_follow_the_model():
    def copied(texts):
        return np.mean([text in ("0 0", "1 1") for text in texts])

    assert copied(subject().outputs) == 1
    # Halving the temperature squares the odds of 3 to 1.
    cooled = subject(temperature=0.5, samples=4096)
    assert copied(cooled.outputs) == pytest.approx(0.9, abs=0.015)
    assert len(cooled.samples) == 4096
    assert copied(cooled.samples) == pytest.approx(0.75, abs=0.025)


def test_a_function_runs_on_the_model_and_the_judge():
    given = subject()
    found = given.run(programs.compare, given.reference_tokens, given.reference_items, judged=True)
    assert found.log_q.sum(1) == pytest.approx(math.log(0.5 * 0.75), abs=1e-5)
    assert found.log_p.sum(1) == pytest.approx(math.log(0.5), abs=1e-5)
    with pytest.raises(UserError, match="a row of tokens for each of 8192 items"):
        given.run(programs.losses, given.reference_tokens[:3])
    with pytest.raises(UserError, match="an item from 0 to 8191"):
        given.run(programs.losses, given.reference_tokens[:2], [0, -1])
    with pytest.raises(UserError, match=r"shape \(3,\); keep the rows"):
        given.run(lambda keys, model, tokens: tokens.sum(0), given.reference_tokens)


def test_one_measure_cannot_change_what_the_next_is_given():
    given = subject()
    for shared in (given.tokens, given.reference_tokens, given.outputs, given.references[0]):
        with pytest.raises((TypeError, ValueError)):
            shared[0] = 0


def test_shared_work_is_done_once():
    calls = []
    shared = [measure(lambda s: s.once(calls.append) or 0, key) for key in ("first", "second")]
    score(shared, subject())
    assert len(calls) == 1


def test_scores_of_text_load_without_jax():
    code = "import sys, ssjax._src.measures.scoring; sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
