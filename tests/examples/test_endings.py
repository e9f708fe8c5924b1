import pathlib
import runpy
import types

EXAMPLE = pathlib.Path(__file__).parents[2] / "examples/endings.py"


def test_an_ending_is_bad_if_its_last_word_needs_more_after_it():
    bad, good = ["a dog runs with a", "A man sits On ."], ["a sofa", "a dog sits down", "", "a-a"]
    measure = runpy.run_path(str(EXAMPLE))["BAD_ENDINGS"]
    assert measure.compute(types.SimpleNamespace(outputs=bad + good)) == [True] * 2 + [False] * 4
