import itertools
import re

import numpy as np
import pytest

import ssjax
from ssjax._src.errors import UserError
from ssjax._src.tasks.automaton import Automaton
from ssjax._src.tasks.catalogue import find_task


def samples(name):
    automaton, random = Automaton(find_task(name)), np.random.RandomState(0)
    return [automaton.sample(random) for _ in range(300)]


def test_copy_is_two_equally_likely_sentences():
    assert Automaton(find_task("copy")).support(2) == {("0", "0"): 0.5, ("1", "1"): 0.5}


def test_a_walk_takes_ten_places_in_steps_of_one_or_two():
    places = np.array(samples("walk"), int)
    assert places.shape == (300, 10)
    assert set(places[:, 0]) == set(range(16))
    assert set((np.diff(places) % 16).flat) == {1, 2}


def test_one_stride_in_twenty_five_is_a_leap_of_three_to_six():
    strides = np.diff(np.array(samples("leaps"), int)) % 32
    assert set(strides.flat) == {1, 2, 3, 4, 5, 6}
    assert (strides > 2).mean() == pytest.approx(0.04, abs=0.012)


def test_recall_repeats_any_three_symbols_after_a_gap():
    expected = {(*s, *"___", *s): 1 / 125 for s in itertools.product("abcde", repeat=3)}
    assert Automaton(find_task("recall")).support(125) == pytest.approx(expected)


def test_brackets_are_balanced_and_bounded():
    texts = ["".join(sentence) for sentence in samples("brackets")]
    assert max(map(len, texts)) == Automaton(find_task("brackets")).longest == 12
    for _ in range(3):
        assert any(texts)
        texts = [re.sub(r"\(\)|\[\]|\{\}", "", text) for text in texts]
    assert not any(texts)


def test_a_support_over_the_limit_is_not_enumerated():
    assert Automaton(find_task("recall")).support(124) is None


def test_moves_that_share_a_word_add_up():
    moves = {0: [("a", 0.25, 1), ("a", 0.75, 2)], 2: [(None, 0.5, None), ("b", 0.5, 1)]}
    automaton = Automaton(ssjax.Task(start=0, moves=moves.get))
    assert automaton.support(9) == {("a",): 0.625, ("a", "b"): 0.375}
    assert (automaton.words, automaton.longest) == (["a", "b"], 2)


@pytest.mark.parametrize(
    ("start", "moves", "named"),
    [
        (0, {0: [("a", 0.5, 1)]}.get, r"state 0 has probabilities \[0.5\]"),
        (0, {0: [("a", 1.5, 1), ("b", -0.5, 1)]}.get, "state 0 has probabilities"),
        (0, {0: [("a b", 1, 1)]}.get, "no spaces"),
        (0, {0: [(7, 1, 1)]}.get, r"the move \(7, 1, 1\)"),
        (0, {0: [("a", 1)]}.get, r"the move \('a', 1\)"),
        (0, {0: [("a", "1", 1)]}.get, r"the move \('a', '1', 1\)"),
        (0, {0: [("a", 1, [1])]}.get, "hashable next state"),
        (0, {0: [0.5]}.get, "the move 0.5"),
        ([], lambda state: [], "start must be hashable"),
        (0, lambda state: 1 / state, r"in state 0 at .*py, line \d+: ZeroDivisionError"),
        (0, lambda state: [("a", 0.5, 0), (None, 0.5, 0)], "has a loop"),
        (0, lambda state: [("a", 1, state + 1)], "more than 20000 states"),
    ],
)
def test_a_broken_task_is_refused_with_the_cause(start, moves, named):
    with pytest.raises(UserError, match=named):
        _ = Automaton(ssjax.Task(start=start, moves=moves)).longest


def test_a_task_loads_from_a_users_file(tmp_path):
    path = tmp_path / "mine.py"
    path.write_text("import ssjax\nTASK = ssjax.Task(start=0, moves={0: [('hi', 1, 1)]}.get)")
    assert Automaton(find_task(str(path))).support(1) == {("hi",): 1}


@pytest.mark.parametrize(
    ("name", "text", "named"),
    [
        ("wlak", None, "unknown task .* choose from scenes, copy, walk"),
        ("mine.py", None, "there is no file"),
        ("mine.py", "TASK = 3", "must define TASK"),
        ("mine.py", "TASK = (", "mine.py, line 1: SyntaxError"),
        ("mine.py", "a = 1\nTASK = b", "mine.py, line 2: NameError"),
    ],
)
def test_a_task_that_cannot_be_loaded_is_named(tmp_path, name, text, named):
    if text:
        (tmp_path / name).write_text(text)
    with pytest.raises(UserError, match=named):
        find_task(str(tmp_path / name))
