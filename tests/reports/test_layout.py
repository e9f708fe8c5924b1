"""What a report shows first, what it leaves out, and what the user can choose."""

import base64
import re

import pytest

from ssjax._src.reports import figures, samples, terminal
from ssjax._src.reports.report import write_report
from ssjax._src.reports.results import read_sweep
from tests.commands import ssjax
from tests.reports.invented_sweeps import plain_run, plain_runs, write_sweep
from tests.reports.pages import random_samples, unpacked, write_with_samples
from tests.reports.test_report import rows

pytestmark = pytest.mark.usefixtures("no_figures")
VARIED = "coin schedule.epsilon=0.5"


def two_arms(folder, groups=(3, 3), **options):
    def runs(scores, seconds, group, **others):
        own = [plain_run(seed, kl=x, invalid_mass=0, nll=2.5, **others) for seed, x in scores]
        return [run | {"train_seconds": seconds, "timed_with": group} for run in own]

    found = {
        "base": runs(enumerate([1, 2, 3]), 10, groups[0]),
        VARIED: runs(enumerate([2, 4, 6]), 25, groups[1], attempts=4),
    }
    return write_sweep(folder, found, **options)


def header(folder):
    return (folder / "report.md").read_text("utf-8").splitlines()[2].strip("| ").split(" | ")


def test_columns_that_do_not_vary_become_a_note(tmp_path):
    text = write_report(str(two_arms(tmp_path)))
    assert header(tmp_path) == ["arm", "KL", "attempts"]
    assert "The same throughout: seeds 3; invalid mass 0.000 ± 0.000; NLL 2.500 ± 0.000." in text
    assert [row["nll_mean"] for row in rows(tmp_path / "report.csv")] == ["2.5", "2.5"]


def test_a_comparison_has_its_cost_beside_it(tmp_path):
    text = write_report(str(two_arms(tmp_path, primary={"method": "coin", "measure": "kl"})))
    files = [(tmp_path / f"report.{x}").read_text("utf-8") for x in ("html", "md", "tex")]
    assert all("2.5 times the training time and 4.0 attempts" in x for x in files)
    assert "2.5x training and 4.0 attempts" in text
    assert {row["time_ratio"] for row in rows(tmp_path / "differences.csv")} == {"2.5"}


@pytest.mark.parametrize("groups", [(1, 4), (0, 0)])
def test_times_from_groups_of_other_or_unknown_sizes_have_no_ratio(tmp_path, groups):
    text = write_report(str(two_arms(tmp_path, groups)))
    assert "4.0 attempts" in text and "x training" not in text
    assert {row["time_ratio"] for row in rows(tmp_path / "differences.csv")} == {""}


def test_the_user_chooses_the_columns_and_names_the_arms(tmp_path):
    two_arms(tmp_path, primary={"method": "coin", "measure": "kl"})
    given = ["--columns=nll,train_seconds,kl", f"--name={VARIED}=ε=0.5", "--name=base=Plain"]
    assert "NLL minus that of Plain" in ssjax("report", f"--workdir={tmp_path}", *given).out
    assert header(tmp_path) == ["arm", "NLL", "training seconds", "KL"]
    (primary,) = (x for x in rows(tmp_path / "differences.csv") if x["role"] == "primary")
    assert (primary["arm"], primary["baseline"], primary["measure"]) == ("ε=0.5", "Plain", "kl")


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--columns=kl,bleu", "has no 'bleu'; choose from"),
        ("--name=bass=Plain", "give ARM=NAME, for one of base"),
        ("--name=base=", "give ARM=NAME"),
        ("--name=base=coin", "already means another arm or a method"),
    ],
)
def test_a_wrong_column_or_name_is_refused_before_anything_is_written(tmp_path, flag, cause):
    done = ssjax("report", f"--workdir={two_arms(tmp_path)}", flag)
    assert done.status == 2 and cause in done.err
    assert not (tmp_path / "report.md").exists()


def test_the_primary_measure_is_plotted_first_with_the_paired_interval(tmp_path):
    sweep = read_sweep(two_arms(tmp_path, primary={"method": "coin", "measure": "kl"}))
    (panel,) = figures.plan(sweep)[0].panels
    values, baseline, interval = panel.series[VARIED]
    assert (panel.x_label, values, baseline) == ("KL (lower is better)", [2, 4, 6], 2)
    # The differences 1, 2, 3 have a standard error of 1/sqrt(3), and t(2) is 4.3027.
    assert interval == pytest.approx((2 - 0.4841, 2 + 4.4841), abs=1e-3)


def test_a_user_s_own_measure_is_plotted_and_keeps_its_column(tmp_path):
    own = {"measures": {"mine": {"label": "my count"}}}
    runs = {x: [plain_run(0, kl=n, mine=0) | own] for n, x in enumerate("ab")}
    write_report(str(write_sweep(tmp_path, runs, seeds=1)))
    assert header(tmp_path) == ["arm", "KL", "my count"]
    assert [x.x_label for x in figures.plan(read_sweep(tmp_path))[1].panels] == ["my count"]


@pytest.mark.parametrize("arms", [2, 10, 60])
def test_the_summary_fits_one_screen_however_many_arms_and_faults_there_are(tmp_path, arms):
    runs = {f"{'long_' * 8}{arm}": plain_runs("kl", [arm, arm + 2]) for arm in range(arms)}
    lines = write_report(str(write_sweep(tmp_path, runs))).splitlines()
    assert len(lines) < terminal.HEIGHT and max(map(len, lines)) <= terminal.WIDTH
    assert ("more arms, in the report" in "".join(lines)) is (arms == 60)
    assert ("lines of warnings, in the report" in lines[-1]) is (arms == 60)
    assert (tmp_path / "report.md").read_text("utf-8").count("- Missing") == arms


def test_samples_that_another_result_was_written_with_are_not_shown(tmp_path):
    write_with_samples(tmp_path, {name: random_samples(0, 3) for name in "ab"})
    (path := tmp_path / "samples/arm1.json").write_bytes(path.read_bytes() + b" ")
    write_report(str(tmp_path))
    assert [x["name"] for x in unpacked((tmp_path / "report.html").read_text())["arms"]] == ["a"]


def test_items_are_thinned_until_the_page_is_small_enough(tmp_path, monkeypatch):
    monkeypatch.setattr(samples, "_MOST_BYTES", 20_000)
    write_report(str(write_with_samples(tmp_path, {"a": random_samples(0, 200, words=50)})))
    data = unpacked(page := (tmp_path / "report.html").read_text())
    assert len(re.search('id="packed".*?>(.*?)<', page)[1]) <= 20_000
    assert 20 < len(data["items"]) < data["total"] == 200


def test_a_legend_has_only_the_arms_short_names(tmp_path, monkeypatch):
    monkeypatch.undo()
    write_report(str(write_sweep(tmp_path, {VARIED: plain_runs("kl", [1, 2])})))
    page = (tmp_path / "report.html").read_text("utf-8")
    assert (
        ">coin epsilon=0.5<" in base64.b64decode(re.search(r'xml;base64,([^"]*)', page)[1]).decode()
    )
