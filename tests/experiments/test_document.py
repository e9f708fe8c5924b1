import pathlib
import re

import pytest
from etils import epath

from ssjax._src.experiments import document, results
from tests.commands import ssjax
from tests.experiments.invented_sweeps import plain_runs, write_sweep

ROOT = pathlib.Path(__file__).parents[2]
PAGE = "Before é\n<!-- ssjax: means nll -->\nstale\n<!-- /ssjax -->\nAfter\n"


def fill(tmp_path, content):
    runs = {"forced": plain_runs("nll", [1, 2, 3]), "a|b": plain_runs("nll", [4, 4, 4])}
    write_sweep(tmp_path / "sweep", runs)
    page = tmp_path / "page.md"
    page.write_bytes(content)
    return ssjax("report", f"--workdir={tmp_path / 'sweep'}", f"--page={page}"), page.read_bytes()


@pytest.mark.parametrize(("newline", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig")])
def test_a_block_is_replaced_and_the_rest_is_kept(tmp_path, newline, encoding):
    table = (
        "| arm | seeds | NLL |\n| --- | ---: | ---: |\n"
        "| forced | 3 | 2.000 ± 1.000 |\n| a\\|b | 3 | 4.000 ± 0.000 |"
    )
    given, wanted = (
        text.replace("\n", newline).encode(encoding)
        for text in (PAGE, PAGE.replace("stale", f"\n{table}\n"))
    )
    assert fill(tmp_path, given)[1] == wanted
    assert fill(tmp_path, wanted)[1] == wanted


@pytest.mark.parametrize(
    ("more", "named"),
    [
        ("<!-- ssjax: means cider -->\n<!-- /ssjax -->", "line 6: name measures"),
        ("<!-- ssjax: figure audit -->\n<!-- /ssjax -->", "line 6: name a figure"),
        ("<!-- ssjax: table -->\n<!-- /ssjax -->", "line 6: a block is"),
        ("<!-- ssjax: aim -->\nMy own words\n" + PAGE, "line 6: each"),
        ("<!-- ssjax: aim -->", "line 6: each"),
    ],
)
def test_a_faulty_page_is_refused_and_left_as_it_was(tmp_path, more, named):
    result, after = fill(tmp_path, (PAGE + more).encode())
    assert (result.status, after) == (2, (PAGE + more).encode())
    assert named in result.err


@pytest.mark.parametrize("study", ["flickr8k_study", "exact_study"])
def test_a_study_s_page_has_the_numbers_of_its_committed_results(tmp_path, study):
    committed = (ROOT / "docs" / f"{study}.md").read_text()
    page = epath.Path(tmp_path / f"{study}.md")
    page.write_text(re.sub(r"(<!-- ssjax:.*?-->).*?(?=<!-- /)", r"\1\n", committed, flags=re.S))
    document.fill(page, results.read_cases(epath.Path(ROOT / "studies" / study)))
    assert page.read_text() == committed
