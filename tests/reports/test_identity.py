"""Which results a report takes, from their files alone."""

import json

import pytest
from etils import epath

from ssjax._src.reports.results import read_sweep
from tests.commands import ssjax
from tests.reports.invented_sweeps import plain_run, write_sweep

WANTED = {
    "config": {"model.width": 8},
    "steps": 1000,
    "fingerprint": "f",
    "teacher": "",
    "judge": "",
}
OTHERS = [
    ({"config": {"model.width": 9}}, "it has model.width=9, not 8"),
    ({"steps": 500}, "it was trained for 500 steps, not 1000"),
    ({"fingerprint": "g"}, "it is from other data"),
    ({"teacher": "00000001"}, "it learnt from another teacher"),
    ({"judge": "00000001"}, "it was scored with another judge"),
    (plain_run(0, kl=99, split="val"), "it was scored on val, not test"),
]


def run(seed, **changes):
    return plain_run(seed, kl=seed) | WANTED | changes


def report(folder):
    finished = ssjax("report", f"--workdir={folder}")
    assert finished.status == 0, finished.err
    return " ".join(finished.out.split())


@pytest.mark.parametrize("plan", [{"wanted": WANTED}, {}], ids=["recorded", "older"])
@pytest.mark.parametrize(("other", "reason"), OTHERS)
def test_a_result_that_differs_in_more_than_its_seed_is_missing(tmp_path, plan, other, reason):
    write_sweep(tmp_path, {"a": [run(0) | other, run(1), run(2)]}, **plan)
    text = report(tmp_path)
    assert "a 2 of 3 1.500 ± 0.707" in text
    assert f"Missing: a, seed 0 (what is there does not stand: {reason})" in text


def test_results_decoded_with_other_beams_are_not_averaged(tmp_path):
    write_sweep(tmp_path, {"a": [plain_run(0, beams=3), plain_run(1), plain_run(2)]})
    assert "seed 0 (what is there does not stand: it has eval.beams=3, not 1)" in report(tmp_path)


def test_under_an_older_plan_the_most_steps_stand(tmp_path):
    write_sweep(tmp_path, {"a": [run(0), run(1), run(2, steps=2000)]})
    assert list(read_sweep(epath.Path(tmp_path)).arms[0].runs) == [2]


def test_under_an_older_plan_only_a_variant_is_paired_with_a_baseline_of_other_steps(tmp_path):
    runs = {"teacher_forcing": [run(0, steps=2000)], "gated": [run(0)], "brief": [run(0)]}
    text = report(write_sweep(tmp_path, runs, seeds=1))
    assert "brief minus teacher_forcing" in text
    assert "gated minus" not in text
    assert "not compared with teacher_forcing, since they have 1000 and 2000 steps" in text


def test_a_student_stands_only_beside_the_baseline_that_taught_it(tmp_path):
    baselines = [run(0, model="aa"), run(1, model="bb"), run(2, model="cc", steps=5)]
    students = [run(seed, teacher=name) for seed, name in enumerate(["aa", "aa", "cc"])]
    path = write_sweep(tmp_path, {"a": baselines, "b": students}, wanted=WANTED) / "sweep.json"
    plan = json.loads(path.read_text())
    plan["arms"][1]["wanted"]["teacher"] = "baseline"
    path.write_text(json.dumps(plan))
    assert list(read_sweep(epath.Path(tmp_path)).arms[1].runs) == [0]


def test_a_report_of_no_standing_result_says_why(tmp_path):
    write_sweep(tmp_path, {"a": [run(0, steps=5)]}, wanted=WANTED)
    finished = ssjax("report", f"--workdir={tmp_path}")
    assert finished.status == 2
    assert "trained for 5 steps, not 1000" in finished.err
