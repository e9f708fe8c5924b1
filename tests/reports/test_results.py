import json

import pytest
from etils import epath

from ssjax._src.errors import UserError
from ssjax._src.reports.results import read_cases
from tests.reports.invented_sweeps import plain_run, plain_runs, write_sweep

RUN = "results/arm0/seed0.json"


def read(folder):
    return read_cases(epath.Path(folder))[""]


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(UserError, match="nowhere: no such folder"):
        read(tmp_path / "nowhere")


def test_a_folder_of_something_else_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"has no sweep\.json"):
        read(tmp_path)


def test_a_sweep_whose_runs_all_failed_gives_the_cause(tmp_path):
    write_sweep(tmp_path, {"a": []})
    (tmp_path / "results/arm0/seed1.failed.txt").write_text("the loss is NaN\n")
    with pytest.raises(UserError, match=r"no finished run.*the loss is NaN"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("sweep.json", '{"format": 1, "na', r"sweep\.json is damaged"),
        ("sweep.json", {"format": 3}, "format 3, newer"),
        (
            "sweep.json",
            {"format": 1, "name": "a", "split": "test"},
            "missing required field `arms`",
        ),
        ("pictures.json", {"a": '"><script>'}, "not base64"),
        (RUN, "", r"seed0\.json is damaged"),
        (RUN, [], "not a JSON object"),
        (RUN, {"seed": 0}, "no format number"),
        (RUN, {"format": 3}, "format 3, newer"),
        (RUN, plain_run(0, cider="high"), r"got `str` - at `\$\.scores\.cider`"),
        (RUN, plain_run(0, items={"cider": 3}), r"`array`, got `int` - at `\$\.items\.cider`"),
        (RUN, plain_run(1), "holds seed 1"),
        (RUN, plain_run(0) | {"config": []}, r"got `array` - at `\$\.config`"),
        (RUN, plain_run(0, cider=10**400), r"seed0\.json is damaged"),
        pytest.param(RUN, "[" * 100_000, r"seed0\.json is damaged", id="nested"),
    ],
)
def test_a_file_that_cannot_be_trusted_is_refused(tmp_path, name, content, cause):
    write_sweep(tmp_path, {"a": plain_runs("cider", [1, 2])})
    (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
    with pytest.raises(UserError, match=cause):
        read(tmp_path)


@pytest.mark.parametrize(
    ("arms", "fields", "cause"),
    [
        ("a", {"baseline": "nobody"}, "'nobody' is not an arm"),
        ("ab", {"folder": "arm0"}, "the same folder"),
        ("a", {"folder": "../.."}, "not a folder's name"),
    ],
)
def test_a_plan_that_does_not_hold_together_is_refused(tmp_path, arms, fields, cause):
    path = write_sweep(tmp_path, {arm: [plain_run(0)] for arm in arms}) / "sweep.json"
    plan = json.loads(path.read_text())
    plan["arms"][-1].update(fields)
    path.write_text(json.dumps(plan))
    with pytest.raises(UserError, match=cause):
        read(tmp_path)


def test_a_run_that_failed_and_later_finished_is_finished(tmp_path):
    write_sweep(tmp_path, {"a": [plain_run(0)]})
    (tmp_path / "results/arm0/seed0.failed.txt").write_text("the disk is full")
    (arm,) = read(tmp_path).arms
    assert (list(arm.runs), arm.failures) == ([0], {})


def test_a_seed_outside_the_plan_is_left_out(tmp_path):
    write_sweep(tmp_path, {"a": plain_runs("cider", [1, 2, 3])}, seeds=2)
    assert list(read(tmp_path).arms[0].runs) == [0, 1]
