import collections
import itertools

import numpy as np
import pytest

from ssjax._src.data.catalogue import open_corpus
from ssjax._src.errors import UserError
from ssjax._src.tasks.automaton import Automaton, allows, draw_prompt
from ssjax._src.tasks.catalogue import find_task
from ssjax.config import Data


def drawn(name, **options):
    """Some prompts, each with its task's moves, its first state and its sentences' chances."""
    task, random = find_task(name, options), np.random.RandomState(0)
    for prompt, start in (draw_prompt(task, random) for _ in range(5)):
        assert set(prompt) <= set(task.words)
        yield prompt, (task.moves, start), Automaton(task, start).support(10_000)


def walks(prompt):
    """Every walk from the prompt's start until no edge goes on, and the goal."""
    *edges, _, start, _, goal = prompt
    after = collections.defaultdict(list)
    for a, b in zip(edges[::2], edges[1::2], strict=True):
        after[a.removesuffix(">")].append(b)

    def onwards(walk):
        return [x for b in after[walk[-1]] for x in onwards((*walk, b))] or [walk]

    return onwards((start,)), goal


@pytest.mark.parametrize(
    ("name", "options", "right", "wrong"),
    [
        ("star", {"arms": 5, "depth": 3}, 1, {4: 4}),
        ("maze", {"forks": 2, "ways": 3, "dead_ends": 1, "delay": 3}, 4, {4: 1, 8: 2}),
    ],
)
def test_the_answers_are_the_walks_that_reach_the_goal(name, options, right, wrong):
    for prompt, rules, support in drawn(name, **options):
        every, goal = walks(prompt)
        through = [walk for walk in every if walk[-1] == goal]
        assert support == pytest.approx(dict.fromkeys(through, 1 / right))
        assert collections.Counter(len(x) for x in every if x not in through) == wrong
        assert [allows(*rules, walk) for walk in every] == [walk in through for walk in every]
        assert not allows(*rules, through[0][:-1])


def test_colourings_are_uniform_over_those_that_brute_force_finds():
    for prompt, _, support in drawn("colouring", nodes=6, edges=8):
        node, edges = None, []
        for word in prompt:
            node = int(word[:-1]) if word.endswith(":") else node
            edges += [(node, int(word))] if word.isdecimal() else []
        every = itertools.product(("red", "green", "blue"), repeat=6)
        proper = [x for x in every if all(x[a] != x[b] for a, b in edges)]
        assert len(set(edges)) == 8
        assert support == pytest.approx(dict.fromkeys(proper, 1 / len(proper)))


OWN = """
import ssjax

def TASK(count=2):
    return ssjax.Task(
        prompts=lambda random: ([word := "ab"[random.randint(2)]], (word,) * count),
        moves=lambda left: [(left[0], 1.0, left[1:])] if left else [],
        words=["a", "b"],
        longest=3,
    )
"""


def test_a_user_s_task_has_prompts_and_options(tmp_path):
    (path := tmp_path / "task.py").write_text(OWN)
    split = open_corpus(Data(task=str(path), options={"count": "3"}, eval_size=9)).split("val")
    assert split.captions == [[f"{x} {x} {x}"] for x in split.source_texts]
    assert set(split.source_texts) == {"a", "b"}


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("longest=3", "longest=1", "more than 1 words"),
        ('["a", "b"]', '["a"]', "'b', which is not among its `words`"),
        ("longest=3", "longest=0", "must also state"),
        ("randint(2)", "randint(0)", r"prompts failed at .*task\.py, line 6"),
        ("(word,) * count", "[word]", "hashable first state"),
    ],
)
def test_a_mistake_in_a_task_with_prompts_is_named(tmp_path, old, new, cause):
    (path := tmp_path / "task.py").write_text(OWN.replace(old, new))
    with pytest.raises(UserError, match=cause):
        open_corpus(Data(task=str(path)))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("star", {"arms": 1}),
        ("star", {"depth": 10**9}),
        ("maze", {"dead_ends": 3}),
        ("colouring", {"nodes": 10**9}),
        ("colouring", {"edges": 28}),
    ],
)
def test_sizes_that_cannot_be_are_refused(name, options):
    with pytest.raises(UserError, match=r"data\.options"):
        open_corpus(Data(task=name, options=options))
