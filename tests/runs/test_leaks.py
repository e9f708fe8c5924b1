"""A start or a teacher that has learnt from the test split, with no training."""

import shutil

import pytest

from ssjax._src.errors import UserError
from ssjax._src.runs import leaks
from ssjax._src.runs.folder import SEEN, RunFolder
from ssjax._src.settings.fields import build
from ssjax._src.training.plan import Plan
from tests.commands import ssjax

LINES = [f"line {n}" for n in range(300)]


def plan_on(data, train, test, *more, **fields):
    """The data is prepared in place of what is there."""
    shutil.rmtree(data, ignore_errors=True)
    given = []
    for flag, lines in (("text", train), ("val_text", ["val"]), ("test_text", test)):
        (file := data.with_name(f"{flag}.txt")).write_text("\n".join(lines))
        given.append(f"--{flag}={file}")
    assert ssjax("prepare", *given, f"--out={data}", *more).status == 0
    fields = {name.replace("__", "."): str(value) for name, value in fields.items()}
    return Plan.of(build({"data.path": str(data), "data.tokeniser": "characters"} | fields))


def begun(path, plan, *sources):
    folder = RunFolder(path)
    folder.write(plan.config, plan.corpus, None, None)
    leaks.record(folder, plan.corpus, sources)
    return folder


def require_unseen(folder, plan):
    return leaks.require_unseen(folder, plan.corpus, plan.config, "")


@pytest.fixture
def first(tmp_path):
    return begun(tmp_path / "first", plan_on(tmp_path / "data", LINES[:20], LINES[290:]))


def test_a_start_or_a_teacher_that_learnt_from_test_items_is_refused(tmp_path, first):
    later = (tmp_path / "data", LINES[20:40], LINES[18:20] + LINES[40:48])
    cause = "has learnt from 2 of the 10 items in this run's test split"
    plan = plan_on(*later, train__init_from=first.path)
    with pytest.raises(UserError, match=f"train.init_from: .* {cause}"):
        plan.start.require_fit(plan.config, plan.corpus)
    with pytest.raises(UserError, match=f"method.checkpoint: .* {cause}"):
        assert plan_on(*later, method__kind="gkd", method__checkpoint=first.path).teacher


def test_what_a_start_s_own_start_learnt_counts_after_that_is_gone(tmp_path, first):
    second = begun(
        tmp_path / "second", plan_on(tmp_path / "data", LINES[20:40], LINES[290:]), first
    )
    shutil.rmtree(first.path)
    require_unseen(second, plan_on(tmp_path / "a", LINES[:5], LINES[290:]))
    with pytest.raises(UserError, match="5 of the 5 items"):
        require_unseen(second, plan_on(tmp_path / "b", LINES[50:], LINES[:5]))


def test_a_run_with_no_list_is_known_by_its_dataset(tmp_path, first):
    (first.path / SEEN).unlink()
    with pytest.raises(UserError, match="5 of the 5 items"):
        require_unseen(first, plan_on(tmp_path / "b", LINES[50:], LINES[:5]))


def test_one_short_line_among_hundreds_is_taken_for_a_stock_phrase(tmp_path, first, caplog):
    require_unseen(first, plan_on(tmp_path / "b", LINES[250:], LINES[19:250]))
    assert "1 of the 231 items" in caplog.text


def test_a_dataset_s_own_overlap_is_reported_and_bars_no_start(tmp_path):
    plan = plan_on(tmp_path / "data", LINES[:20], LINES[17:21], "--keep_overlap")
    assert any("3 of the 4 test items are also in training" in text for text in plan.warnings())
    assert require_unseen(begun(tmp_path / "run", plan), plan) is None
