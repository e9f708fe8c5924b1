"""Which results a report takes, from their files alone."""

import json

import pytest
from etils import epath

from ssjax._src.reports.results import read_sweep
from tests.commands import ssjax
from tests.reports.invented_sweeps import plain_run, write_sweep
from tests.reports.test_report import said

WANTED = {
    "config": {"model.width": 8, "train.label_smoothing": 0.0},
    "steps": 1000,
    "fingerprint": "f",
    "tokens": "t",
    "start": "",
    "teacher": "",
    "judge": "",
}
OTHERS = [
    ({"config": {"model.width": 9}}, "model.width was 9 and is now 8"),
    ({"steps": 500}, "it has done 500 steps, not 1000"),
    ({"fingerprint": "g"}, "it is from another dataset"),
    ({"tokens": "u"}, "it has other tokens"),
    ({"teacher": "00000001"}, "it learnt from another teacher"),
    ({"judge": "00000001"}, "it was scored with another judge"),
    ({"start": "00000001"}, "it began from other weights"),
    (
        {"config": {"model.width": 8, "train.label_smoothing": 0.1}},
        "train.label_smoothing was 0.1 and is now 0.0",
    ),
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
    assert "seed 0 (what is there does not stand: eval.beams was 3 and is now 1)" in report(
        tmp_path
    )


def test_under_an_older_plan_the_most_steps_stand(tmp_path):
    write_sweep(tmp_path, {"a": [run(0), run(1), run(2, steps=2000)]})
    assert list(read_sweep(epath.Path(tmp_path)).arms[0].runs) == [2]


def test_under_an_older_plan_only_a_variant_is_paired_with_a_baseline_of_other_steps(tmp_path):
    runs = {"teacher_forcing": [run(0, steps=2000)], "gated": [run(0)], "brief": [run(0)]}
    text = said(write_sweep(tmp_path, runs, seeds=1))
    assert "brief (minus teacher_forcing" in text
    assert "gated (minus" not in text
    assert "not compared with teacher_forcing, since they have 1000 and 2000 steps" in text


def test_a_student_stands_only_beside_the_baseline_that_taught_it(tmp_path):
    baselines = [run(0, model="aa"), run(1, model="bb"), run(2, model="cc", steps=5)]
    students = [run(seed, teacher=name) for seed, name in enumerate(["aa", "aa", "cc"])]
    path = write_sweep(tmp_path, {"a": baselines, "b": students}, wanted=WANTED) / "sweep.json"
    plan = json.loads(path.read_text())
    plan["arms"][1]["wanted"]["teacher"] = "baseline"
    path.write_text(json.dumps(plan))
    assert list(read_sweep(epath.Path(tmp_path)).arms[1].runs) == [0]


@pytest.mark.parametrize(
    ("wants", "stale"),
    [
        ({"train.label_smoothing": 0.0, "method.kind": "standard", "eval.top_k": 0}, {}),
        ({"train.label_smoothing": 0.1}, {1: "train.label_smoothing was 0.0 and is now 0.1"}),
        ({"method.kind": "Mine@12ab"}, {1: "method.kind was 'standard' and is now 'Mine@12ab'"}),
        ({"method.options.alpha": 2}, {1: "method.options.alpha was None and is now 2"}),
    ],
)
def test_a_result_from_before_a_field_existed_had_its_default(tmp_path, wants, stale):
    config = WANTED["config"] | wants
    write_sweep(tmp_path, {"a": [run(0, config=config), run(1)]}, wanted={"config": config})
    assert read_sweep(epath.Path(tmp_path)).arms[0].stale == stale


@pytest.mark.parametrize("start", ["aa", "pretrained"])
def test_a_result_from_before_warm_starts_had_no_start(tmp_path, start):
    write_sweep(tmp_path, {"a": [run(0, start="aa"), run(1, start=None)]}, wanted={"start": start})
    (arm,) = read_sweep(epath.Path(tmp_path)).arms
    assert arm.stale == {1: "it began from fresh weights"}


def test_a_pretrained_start_is_the_baseline_s_where_that_has_a_result(tmp_path):
    baselines = [run(0, start="aa"), run(1, start="bb")]
    others = [run(seed, start="aa") for seed in range(3)]
    write_sweep(tmp_path, {"a": baselines, "b": others}, wanted={"start": "pretrained"})
    first, second = read_sweep(epath.Path(tmp_path)).arms
    assert (list(first.runs), list(second.runs)) == ([0, 1], [0, 2])
    assert second.stale == {1: "it began from other weights"}


def test_a_report_of_no_standing_result_says_why(tmp_path):
    write_sweep(tmp_path, {"a": [run(0, steps=5)]}, wanted=WANTED)
    finished = ssjax("report", f"--workdir={tmp_path}")
    assert finished.status == 2
    assert "has done 5 steps, not 1000" in finished.err
