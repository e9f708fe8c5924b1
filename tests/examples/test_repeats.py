import collections
import itertools
import json
import pathlib
import runpy

import pytest

from ssjax._src.settings.user_code import entries
from tests.commands import ssjax, train

EXAMPLE = pathlib.Path(__file__).parents[2] / "examples/repeats.py"


@pytest.mark.parametrize(
    ("text", "share"), [("", 0), ("a", 0), ("a b c", 0), ("a b a b a", 0.5), ("a a a a", 2 / 3)]
)
def test_the_share_counts_pairs_that_came_before(text, share):
    assert runpy.run_path(str(EXAMPLE))["repeated_share"](text) == pytest.approx(share)


@pytest.mark.parametrize("config", ["scenes", "walk"])
@pytest.mark.slow
def test_the_score_is_that_of_the_saved_outputs(tmp_path, config):
    tmp_path /= "coin,epsilon=0.5"  # As a sweep names it. Commas also part the measures.
    assert train(tmp_path, config, eval__measures=f"{EXAMPLE}:REPEATS").status == 0
    scores = ssjax("evaluate", f"--workdir={tmp_path}", "--top_k=2", "--trust_code").json
    (saved,) = tmp_path.glob("evaluations/*/captions.json")
    shares = []
    for entry in json.loads(saved.read_text()):
        words = entry["caption"].split()
        counts = collections.Counter(itertools.pairwise(words))
        shares.append(sum(count - 1 for count in counts.values()) / max(counts.total(), 1))
    assert scores["repeats"] == pytest.approx(sum(shares) / 16)
    assert scores["repeats"] > 0


def test_a_list_of_measures_may_have_commas_in_its_paths():
    assert entries(" kl, /a,b c/x.py:A@12,,/d,e/y.py:B , no-such") == [
        "kl",
        "/a,b c/x.py:A@12",
        "/d,e/y.py:B",
        "no-such",
    ]
    assert entries("") == entries(" , ") == []
