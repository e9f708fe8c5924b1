import pathlib
import random
import runpy
import types

import pytest

EXAMPLE = runpy.run_path(str(pathlib.Path(__file__).parents[2] / "examples/star_as_text.py"))


@pytest.mark.parametrize("seed", range(5))
def test_the_target_is_the_path_that_leads_back_from_the_goal(seed):
    row = EXAMPLE["star"](random.Random(seed))
    edges, question = row["source"].split("; ")
    parents = {edge[-1]: edge[0] for edge in edges.split(", ")}
    path, centre = [question[0]], question[-1]
    while parents[path[0]] != centre:
        path.insert(0, parents[path[0]])
    assert row["target"].split() == path
    assert list(parents.values()).count(centre) == 3


def test_only_the_whole_path_is_right():
    outputs = ["q w k", " q w  k", "q w", "m w k"]
    subject = types.SimpleNamespace(outputs=outputs, references=[("q w k",)] * 4)
    assert EXAMPLE["RIGHT"].compute(subject) == [True, True, False, False]
