"""What a report knows only from the results: a user's measures, and how the runs were made."""

import html
import re

import numpy as np
import pytest
from etils import epath
from scipy import stats

from ssjax._src.reports import figures
from ssjax._src.reports.results import read_sweep
from tests.commands import ssjax
from tests.reports.invented_sweeps import full_run, plain_run, write_sweep
from tests.reports.test_report import report, rows, said

pytestmark = pytest.mark.usefixtures("no_figures")


def with_measure(run, key, values, label="Rhyme", **entry):
    run["scores"][key] = float(np.mean(values))
    run["items"] = (run["items"] or {}) | {key: list(values)}
    run.setdefault("measures", {})[key] = {"label": label, "better": None, "decimals": 3} | entry
    return run


def two_arms(key, **entry):
    """Their differences are 1, 2 and 3 under the three seeds, and alike for all items."""
    return {
        name: [with_measure(plain_run(k, nll=7), key, [x, x], **entry) for k, x in enumerate(xs)]
        for name, xs in (("a", [1, 2, 3]), ("b", [2, 4, 6]))
    }


def test_a_user_s_measure_is_in_every_format_with_its_label_as_text(tmp_path):
    runs = two_arms("rhyme", label="<b>50% a|b\x1b", better="lower", note="In & out", decimals=2)
    terminal, page = report(tmp_path, runs), tmp_path / "page.md"
    end = " -->\n<!-- /ssjax -->\n"
    page.write_text(f"<!-- ssjax: means rhyme +notes{end}<!-- ssjax: differences rhyme{end}")
    assert ssjax("report", f"--workdir={tmp_path}", f"--page={page}").status == 0
    assert r"<b>50% a|b\x1b" in terminal
    markdown = r"\<b\>50% a\|b\\x1b"
    for text, label in (
        (page.read_text(), markdown),
        ((tmp_path / "report.md").read_text(), markdown),
        ((tmp_path / "report.html").read_text(), html.escape(r"<b>50% a|b\x1b")),
        ((tmp_path / "report.tex").read_text(), r"\textgreater{}50\% a\textbar{}b"),
    ):
        plain = text.replace(r"$\pm$", "±").replace("$-$", "-")
        assert all(part in plain for part in (label, "4.00 ± 2.00", "-0.48 to +4.48"))
        assert " out. Lower is better." in plain
    assert [float(row["rhyme_mean"]) for row in rows(tmp_path / "report.csv")] == [2, 4]
    assert [float(row["rhyme"]) for row in rows(tmp_path / "runs.csv")] == [1, 2, 3, 2, 4, 6]


@pytest.mark.parametrize("key", ["rhyme", "bleu_of_mine"])
def test_its_interval_over_items_is_the_paired_t_test_s(tmp_path, key):
    ours, theirs = np.random.default_rng(0).normal(size=(2, 30))
    runs = {n: [with_measure(plain_run(0), key, x)] for n, x in (("a", theirs), ("b", ours))}
    report(tmp_path, runs, seeds=1)
    (row,) = rows(tmp_path / "differences.csv")
    expected = stats.ttest_rel(ours, theirs).confidence_interval(0.95)
    assert (float(row["low"]), float(row["high"])) == pytest.approx(expected)
    assert (row["measure"], row["covers"]) == (key, "items only")


@pytest.mark.parametrize("key", ["seed", "steps"])
def test_a_measure_named_like_another_column_takes_nothing_from_it(tmp_path, key):
    primary = {"method": "b", "measure": key}
    terminal = report(tmp_path, two_arms(key, label="NLL"), primary=primary)
    assert re.search(rf"NLL \({key}\) \+2.000 -0.484 to \+4.484 [^(]* \(primary\)", terminal)
    last = rows(tmp_path / "runs.csv")[-1]
    assert (last["seed"], last["steps"], last[f"scores.{key}"]) == ("2", "1000", "6.0")


def test_a_narrow_terminal_drops_other_columns_before_a_user_s(tmp_path):
    runs = [with_measure(full_run(0, seed), "rhyme", [1, 2]) for seed in range(3)]
    write_sweep(tmp_path, {"a long name" * 5: runs})
    header = ssjax("report", f"--workdir={tmp_path}").out.splitlines()[1]
    assert header.split() == ["arm", "seeds", "CIDEr", "valid", "Rhyme"]


def test_it_has_a_validation_curve(tmp_path):
    run = with_measure(plain_run(0), "rhyme", [1, 2])
    run["validation"] = [{"step": 10, "rhyme": 0.5}, {"step": 20, "rhyme": 0.7}]
    sweep = read_sweep(epath.Path(write_sweep(tmp_path, {"a": [run]})))
    ((panel,),) = [figure.panels for figure in figures.plan(sweep) if figure.name == "learning"]
    assert (panel.title, list(panel.series["a"].y)) == ("Validation Rhyme", [0.5, 0.7])


def test_drawn_outputs_are_not_called_greedy(tmp_path):
    drawn = [plain_run(0, nll=1, decoding="sampling at temperature 0.7")]
    assert "test split, sampling at temperature 0.7: mean" in report(tmp_path, {"a": drawn})
    terminal = report(tmp_path, {"a": [plain_run(0, nll=1)], "b": drawn})
    assert re.search(
        r"test split: .* a \(.*; greedy decoding\) .* b \(.*; sampling at temp", terminal
    )
    found = [row["decoding"] for row in rows(tmp_path / "runs.csv")]
    assert found == ["", "sampling at temperature 0.7"]


def test_a_run_that_stopped_early_stands_and_shows_the_steps_that_it_did(tmp_path):
    runs = {"a": [plain_run(0) | {"stopped_at": 800}, plain_run(1)]}
    terminal = report(tmp_path, runs, wanted={"steps": 1000})
    assert "step 600 of 800 to 1000; stopped early in 1 of 2 seeds" in terminal
    assert [row["steps"] for row in rows(tmp_path / "runs.csv")] == ["800", "1000"]


def test_the_setting_gives_the_start_and_each_arm_s_own_code_and_options(tmp_path):
    own = {"method.kind": "Mine@12ab", "method.options.alpha": 0.5, "train.label_smoothing": 0.1}
    configs = [{"eval.top_k": 0, "train.batch_size": 8}, {"train.batch_size": 8, **own}]
    runs = {n: [plain_run(0) | {"config": c}] for n, c in zip("ab", configs, strict=True)}
    plan = write_sweep(tmp_path, runs, seeds=1) / "sweep.json"
    plan.write_text(plan.read_text().replace("{", '{"pretrain_steps": 800, ', 1))
    terminal = said(tmp_path)
    assert "Start: each seed first trained 800 teacher-forced steps" in terminal
    assert terminal.endswith(
        "Settings: train.batch_size=8, eval.beams=1, train.steps=1000 "
        "- For b: method.kind=Mine@12ab, method.options.alpha=0.5, train.label_smoothing=0.1"
    )
    assert "sweep.pretrain_steps=800" in rows(tmp_path / "runs.csv")[0]["settings"]
