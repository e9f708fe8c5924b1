import json
import pathlib
import runpy

from ssjax._src.measures.functions import as_measure
from ssjax._src.measures.seam import TextSubject
from ssjax.config import Eval

EXAMPLE = pathlib.Path(__file__).parents[2] / "examples/arithmetic.py"


def test_every_answer_is_right_and_the_reward_gives_half_for_each_step(capsys):
    reward = runpy.run_path(str(EXAMPLE), run_name="__main__")["both_steps"]
    rows = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert len({row["question"] for row in rows}) == len(rows) == 1692
    for row in rows:
        a, b, c = map(int, row["question"].strip("What is?").split()[::2])
        assert row["answer"] == f"{a * b} + {c} = {a * b + c}"
    subject = TextSubject(["6 + 2 = 8", "6 + 2 = 9", "", "5 + 3 = 8"], [[""]] * 4, Eval())
    subject.columns = ({"product": 6, "result": 8},) * 4
    assert as_measure(reward, "").compute(subject) == [1, 0.5, 0, 0.5]
