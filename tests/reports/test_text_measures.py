"""What a report makes of the scores for text."""

import numpy as np
import pytest

from ssjax._src.reports.report import write_report
from tests.reports.invented_sweeps import plain_run, write_sweep
from tests.reports.test_report import report, rows

pytestmark = pytest.mark.usefixtures("no_figures")


def test_plain_text_leads_with_perplexity_whose_interval_is_the_delta_method_s(tmp_path):
    losses = np.random.default_rng(0).normal([[20], [21]], 2, (2, 400))
    runs = {
        name: [
            plain_run(
                0,
                items={"nll_sum": own.tolist(), "nll_tokens": [10] * 400},
                nll=own.mean() / 10,
                perplexity=np.exp(own.mean() / 10),
                bits_per_byte=own.mean(),
            )
        ]
        for name, own in zip("ab", losses, strict=True)
    }
    assert "arm perplexity bits per byte a " in report(tmp_path, runs, seeds=1)
    (row,) = [row for row in rows(tmp_path / "differences.csv") if row["measure"] == "perplexity"]
    parts = np.exp(losses.mean(1, keepdims=True) / 10) * losses / 10
    margin = 1.966 * np.std(parts[1] - parts[0], ddof=1) / 20
    assert float(row["high"]) - float(row["difference"]) == pytest.approx(margin, rel=1e-3)


def test_a_caveat_names_its_arm_under_the_tables_that_show_its_measure(tmp_path):
    scores = {"perplexity": 9, "bits_per_byte": 1, "output_repetition": 0}
    caveats = {"bits_per_byte": "too low", "output_repetition": "no spaces"}
    runs = {"a": [plain_run(0, **scores)], "b": [plain_run(0, **scores, caveats=caveats)]}
    terminal = write_report(str(write_sweep(tmp_path, runs, seeds=1)))
    for text in (terminal, *((tmp_path / f"report.{x}").read_text() for x in ("tex", "html"))):
        assert "Warning for b: bits per byte: too low" in text
    assert "no spaces" not in terminal
    assert "output repetition: no spaces" in (tmp_path / "report.md").read_text()
    found = [row["warnings"] for row in rows(tmp_path / "runs.csv")]
    assert found == ["", "output repetition: no spaces; bits per byte: too low"]
