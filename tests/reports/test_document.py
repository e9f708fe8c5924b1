import pathlib
import re

import pytest
from etils import epath

from ssjax._src.reports import document, results
from tests.commands import ssjax
from tests.reports.invented_sweeps import plain_runs, write_sweep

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
        ("<!-- ssjax: setting -->\nMy own words\n" + PAGE, "line 6: each"),
        ("<!-- ssjax: damage -->\n<!-- /ssjax -->", "line 6: `damage` needs"),
        ("<!-- ssjax: oracle_share kl=nan -->\n<!-- /ssjax -->", "line 6: a pass mark is"),
        ("<!-- ssjax: removed own -->\n<!-- /ssjax -->", "line 6: name one kind"),
        ("<!-- ssjax: verdicts kl=0.1 swap=1 -->\n<!-- /ssjax -->", "line 6: an aim is"),
        ("<!-- ssjax: means nll methods=c -->\n<!-- /ssjax -->", "line 6: name methods"),
        ("<!-- ssjax: setting -->", "line 6: each"),
    ],
)
def test_a_faulty_page_is_refused_and_left_as_it_was(tmp_path, more, named):
    result, after = fill(tmp_path, (PAGE + more).encode())
    assert (result.status, after) == (2, (PAGE + more).encode())
    assert named in result.err


def test_a_page_is_filled_through_a_link_and_under_a_tilde(tmp_path, monkeypatch):
    write_sweep(tmp_path / "sweep", {"forced": plain_runs("nll", [1, 2, 3])})
    (tmp_path / "real.md").write_text(PAGE)
    (tmp_path / "link.md").symlink_to("real.md")
    monkeypatch.setenv("HOME", str(tmp_path))
    result = ssjax("report", "--workdir=~/sweep", "--page=~/link.md")
    assert result.status == 0, result.err
    assert (tmp_path / "link.md").is_symlink()
    assert "2.000 ± 1.000" in (tmp_path / "real.md").read_text()


def test_a_page_s_figure_replaces_only_one_that_ssjax_drew_and_nobody_edited(tmp_path):
    run = plain_runs("nll", [1])[0] | {"training": [{"step": 1, "loss": 2}]}
    write_sweep(tmp_path, {"a": [run]})
    page, figure = epath.Path(tmp_path / "page.md"), tmp_path / "page-learning.svg"
    page.write_text("<!-- ssjax: figure learning -->\n<!-- /ssjax -->\n")
    cases = results.read_cases(epath.Path(tmp_path))
    figure.write_bytes((ROOT / "studies/flickr8k/README-fidelity_recovery.svg").read_bytes())
    for _ in range(2):
        document.fill(page, cases)
    drawn = figure.read_bytes()
    assert b"training loss" in drawn.lower()
    for mine in (b"<svg/>", drawn.replace(b"#000000", b"#ff0000")):
        figure.write_bytes(mine)
        with pytest.raises(ValueError, match="is yours, or was edited"):
            document.fill(page, cases)
        assert figure.read_bytes() == mine


@pytest.mark.parametrize(
    ("study", "sweep"),
    [
        ("flickr8k", "flickr8k_recovery"),
        ("exact", "exact_recovery"),
        ("e2e", "e2e_study"),
    ],
)
def test_a_study_s_page_has_the_numbers_of_its_committed_results(
    tmp_path, no_figures, study, sweep
):
    committed = (ROOT / "studies" / study / "README.md").read_text()
    page = epath.Path(tmp_path / "README.md")
    page.write_text(re.sub(r"(<!-- ssjax:.*?-->).*?(?=<!-- /)", r"\1\n", committed, flags=re.S))
    with results.opened(epath.Path(ROOT / "studies" / study / f"{sweep}.zip")) as (source, _):
        document.fill(page, results.read_cases(source))
    assert page.read_text() == committed
