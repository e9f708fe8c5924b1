import csv
import html
import re

import pytest

from ssjax._src.reports.report import write_report
from tests.reports.invented_sweeps import plain_runs, write_full_sweep, write_sweep

pytestmark = pytest.mark.usefixtures("no_figures")
BASE, UP, DOWN, LEVEL = [10, 20, 30], [11, 21.1, 30.9], [9, 19.1, 28.9], [11, 19, 30]


def page_of(folder):
    write_report(str(folder))
    return html.unescape((folder / "report.html").read_text("utf-8"))


def opening(folder, key, arms, **options):
    write_sweep(folder, {name: plain_runs(key, x) for name, x in arms.items()}, **options)
    return re.findall(r"<p(?: class=\"result\")?>(.*?)</p>", page_of(folder))


@pytest.mark.parametrize(
    ("key", "judgements"),
    [("cider", ["better", "worse"]), ("kl", ["worse", "better"]), ("exposure_gap", ["", ""])],
)
def test_a_difference_is_better_or_worse_only_where_the_measure_ranks(tmp_path, key, judgements):
    opening(tmp_path, key, {"base": BASE, "up": UP, "down": DOWN, "level": LEVEL})
    rows = list(csv.DictReader((tmp_path / "differences.csv").read_text().splitlines()))
    assert [row["result"] for row in rows] == ["higher", "lower", "no clear difference"]
    assert [row["judgement"] for row in rows] == [*judgements, ""]


def test_the_page_opens_with_what_was_compared_and_what_was_found(tmp_path):
    assert opening(tmp_path, "kl", {"base": BASE, "level": LEVEL, "up": UP, "down": DOWN}) == [
        "This report compares base, level, up and down on the test split of scenes, with 3 seeds "
        "each.",
        "On KL, against base, up (+1.000) is worse; down (-1.000) is better; level (+0.000) has no "
        "clear difference.",
    ]


def test_the_comparison_named_in_advance_comes_first_whatever_it_shows(tmp_path):
    primary = {"method": "level", "measure": "cider"}
    said = opening(tmp_path, "cider", {"base": BASE, "up": UP, "level": LEVEL}, primary=primary)
    assert said[1].endswith("+0.000, with a 95% interval of -2.484 to +2.484: no clear difference.")


def test_one_seed_or_one_arm_gets_no_winner(tmp_path):
    said = opening(tmp_path / "seed", "kl", {"base": [1], "up": [9]}, seeds=1)
    assert said[1].endswith("up (+8.000) has no verdict: one seed.")
    said = opening(tmp_path / "arm", "kl", {"base": BASE})
    assert said[1].endswith("On KL, the mean is 20.000 ± 10.000 for base.")


def test_the_figure_and_the_contents_come_before_any_table(tmp_path):
    page = page_of(write_full_sweep(tmp_path))
    assert page.index("primary.pdf") < page.index("<nav") < page.index("<table")
    links = re.findall(r'<a href="#(\w+)">(.*?)</a>', page)
    assert links == re.findall(r'<h2 id="(\w+)">(.*?)</h2>', page)
    assert "What each method was fed" in dict(links).values()
    assert (page.count("<mark>big</mark>"), page.count("big<sub>0.5</sub>")) == (3, 1)
