import re

import pytest
from etils import epath

from ssjax._src.reports.recovery import oracle_share_table
from ssjax._src.reports.results import read_sweep
from tests.commands import ssjax
from tests.reports.invented_sweeps import plain_run, write_sweep


def runs(kl, substitute, insert=0.5):
    by_distance = {"substitute": [substitute], "insert": [insert]}
    return [plain_run(seed, kl=kl, recovery_by_distance=by_distance) for seed in range(3)]


@pytest.mark.parametrize(
    ("kl", "recovery", "oracle", "cells"),
    [
        (0.14, 0.96, 1.0, ["+0.040", "0.95", "met"]),
        (0.16, 0.96, 1.0, ["+0.060", "0.95", "misses KL"]),
        (0.10, 0.60, 1.0, ["+0.000", "0.50", "misses recovery"]),
        (0.10, 0.96, 0.1, ["+0.000", "n/a", "no gain to match"]),
    ],
)
def test_the_share_is_of_the_oracle_s_gain_over_the_baseline(tmp_path, kl, recovery, oracle, cells):
    arms = {"forced": runs(0.1, 0.2), "gated": runs(kl, recovery), "oracle": runs(0, oracle, 0.4)}
    write_sweep(tmp_path, arms, oracle="oracle")
    row = oracle_share_table(read_sweep(epath.Path(tmp_path)), {"kl": 0.05, "share": 0.9}).rows[0]
    assert (row.name, [row.cells[i] for i in (1, 2, -1)]) == ("gated", cells)
    assert row.cells[3] == "n/a"  # The oracle loses after an insertion.


@pytest.mark.parametrize(
    ("block", "ending"),
    [
        ("oracle_share", "| 0.95 | n/a | n/a | n/a |"),
        ("oracle_share share=0.99 kl=.1", "| n/a | misses recovery |"),
        ("oracle_share kl=0.1 share=0.5", "| n/a | met |"),
    ],
)
def test_only_a_page_that_asks_for_a_pass_mark_gets_a_verdict(tmp_path, no_figures, block, ending):
    arms = {"forced": runs(0.1, 0.2), "gated": runs(0.16, 0.96), "oracle": runs(0, 1, 0.4)}
    write_sweep(tmp_path, arms, oracle="oracle")
    page = tmp_path / "page.md"
    page.write_text(f"<!-- ssjax: {block} -->\n<!-- /ssjax -->\n")
    assert ssjax("report", f"--workdir={tmp_path}", f"--page={page}").status == 0
    (row,) = [line for line in page.read_text().splitlines() if line.startswith("| gated")]
    assert row.endswith(ending)
    for name in ("report.md", "report.html"):
        text = (tmp_path / name).read_text()
        assert "share, substitute" in text
        assert not re.search(r"\b([Aa]im|misses|met)\b", text)
