import base64
import concurrent.futures
import csv
import html
import json
import re
import shutil
import subprocess
import sys

import pytest

from ssjax._src.cli.main import execute
from ssjax._src.reports import page
from ssjax._src.reports.report import write_report
from tests.reports.invented_sweeps import (
    METHODS,
    full_run,
    plain_run,
    plain_runs,
    write_full_sweep,
    write_sweep,
)
from tests.reports.pages import unpacked

AWKWARD = r"=SUM(A1) <script> 50% & up_ $x^$ a|b \end{ [é ε ø] " + "\x1b[31m"
SHOWN = AWKWARD.replace("\x1b", r"\x1b")


def rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def said(folder):
    """The terminal's text and then the Markdown file's, with no markup and with single spaces."""
    text = write_report(str(folder)) + "\n" + (folder / "report.md").read_text("utf-8")
    return " ".join(re.sub(r"\\(.)|\||---:?", r"\1", text).split())


def report(folder, runs, **options):
    return said(write_sweep(folder, runs, **options))


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    folder = write_full_sweep(tmp_path_factory.mktemp("scenes"))
    return folder, write_report(str(folder))


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    folder = tmp_path_factory.mktemp("awkward")
    run = plain_run(0, cider=1, sacrebleu=30, sacrebleu_signature=AWKWARD) | {
        "training": [{"step": 1, "loss": 2}],
        "audit": {"worst": [dict.fromkeys(("prefix", "reference", "target"), AWKWARD)]},
        "fed": [{"reference": [AWKWARD], "fed": [AWKWARD] * 3, "kept": [0, 0.5, 1]}],
        "samples": [dict.fromkeys(("id", "output", "source"), AWKWARD) | {"references": [AWKWARD]}],
    }
    runs = {"_first": [run], AWKWARD: [run], "[last]": [run]}
    write_sweep(folder, runs, name=AWKWARD, description=AWKWARD, varied={AWKWARD: AWKWARD})
    (folder / "results/arm0/seed1.failed.txt").write_text(AWKWARD, encoding="utf-8")
    return folder, write_report(str(folder))


def test_every_format_gives_the_mean_the_sample_deviation_and_the_interval(tmp_path):
    runs = {"base": plain_runs("cider", [1, 2, 3]), "other": plain_runs("cider", [2, 4, 6])}
    terminal = report(tmp_path, runs)
    # The differences 1, 2, 3 have a standard error of 1/sqrt(3), and t(2) is 4.3027.
    files = [(tmp_path / name).read_text("utf-8") for name in ("report.md", "report.html")]
    latex = (tmp_path / "report.tex").read_text("utf-8").replace(r"$\pm$", "±").replace("$-$", "-")
    for text in (terminal, latex, *files):
        for part in ("2.000 ± 1.000", "4.000 ± 2.000", "-0.484 to +4.484", "no clear difference"):
            assert part in text
        assert "over steps 100-600; evaluated at step 600 of 1000" in text
    arms = rows(tmp_path / "report.csv")
    assert [(float(r["cider_mean"]), float(r["cider_sd"])) for r in arms] == [(2, 1), (4, 2)]
    assert [float(r["cider"]) for r in rows(tmp_path / "runs.csv")] == [1, 2, 3, 2, 4, 6]
    (row,) = rows(tmp_path / "differences.csv")
    assert [float(row[end]) for end in ("low", "high")] == pytest.approx([-0.4841, 4.4841], 1e-4)


def test_a_small_clear_difference_is_not_rounded_to_zero(tmp_path):
    runs = {
        "base": plain_runs("kl", [1, 1, 1]),
        "other": plain_runs("kl", [1.1485, 1.2485, 1.3485]),
    }
    assert "+0.0001 to +0.4969" in report(tmp_path, runs)


def test_a_clear_difference_too_small_for_any_decimals_keeps_its_sign(tmp_path):
    runs = {"base": plain_runs("kl", [9e-10, 10e-10, 11e-10]), "other": plain_runs("kl", [0] * 3)}
    assert "-1.0e-09 -1.2e-09 to -7.5e-10" in report(tmp_path, runs)


def test_one_seed_is_said_not_to_cover_seeds(tmp_path):
    terminal = report(tmp_path, {"a": plain_runs("kl", [1]), "b": plain_runs("kl", [9])}, seeds=1)
    assert "With one seed, variation between seeds is not covered" in terminal
    assert not re.search("higher|lower|no clear", terminal)


def test_missing_and_failed_runs_are_named(tmp_path):
    write_sweep(tmp_path, {"a": [], "b": plain_runs("kl", [1])})
    (tmp_path / "results/arm1/seed2.failed.txt").write_text("the loss is NaN\n")
    terminal = write_report(str(tmp_path))
    assert terminal.splitlines()[-3:] == [
        "Missing: a, seeds 0, 1, 2",
        "Failed: b, seed 2: the loss is NaN",
        "Missing: b, seed 1",
    ]
    assert "shares no finished seed with a" in said(tmp_path)
    for name in ("report.html", "report.md", "report.tex"):
        assert "Missing: b, seed 1" in (tmp_path / name).read_text("utf-8")


def test_the_label_gives_the_range_of_stopping_points_and_unequal_beams(tmp_path):
    runs = {"a": [plain_run(0, step=800), plain_run(1, step=200)], "b": [plain_run(0, beams=3)]}
    terminal = report(tmp_path, runs)
    assert "evaluated at step 200 to 800 of 1000; greedy decoding" in terminal
    assert "evaluated at step 600 of 1000; 3 beams" in terminal


def test_the_primary_measure_joins_the_main_table(tmp_path):
    runs = {name: [plain_run(0, cider=n, bleu2=0.5)] for n, name in enumerate("ab")}
    terminal = report(tmp_path, runs, primary={"method": "b", "measure": "bleu2"})
    assert re.search(r"BLEU-2 \+0.*\(primary\) b .* CIDEr \+1.*\(exploratory\)", terminal)


def test_the_terminal_table_of_scenes_fits_and_keeps_the_sweeps_order(scenes):
    lines = scenes[1].splitlines()
    assert re.search(r"CIDEr +valid +invalid mass +recovery +NLL", lines[1])
    assert tuple(line.split()[0] for line in lines[2:6]) == METHODS
    assert max(map(len, lines)) <= 120


def test_the_page_holds_every_section_and_loads_nothing(scenes):
    text = (scenes[0] / "report.html").read_text("utf-8")
    pdfs = sorted((scenes[0] / "figures").iterdir())
    assert [path.stem for path in pdfs] == [
        *("audit", "epsilon", "fidelity_recovery", "learning", "loss_by_position"),
        *("primary", "recovery", "regret_by_position"),
    ]
    assert all(b"%PDF" in (pdf := path.read_bytes()) and b"/Type3" not in pdf for path in pdfs)
    assert re.findall(r'(?:src|href)="([^;#]+)', text) == ["data:image/svg+xml"] * 8
    assert "KL was enumerated; invalid mass was sampled" in text
    assert "worst pairs" in text


def test_sections_that_do_not_apply_are_left_out_and_their_old_figures_removed(tmp_path):
    report(tmp_path, {"a": [plain_run(0) | {"audit": {"by_position": [0.1, 0.2]}}]})
    assert (tmp_path / "figures/audit.pdf").exists()
    (tmp_path / "figures/mine.pdf").touch()
    report(tmp_path, {"a": plain_runs("nll", [1, 2])})
    assert re.findall("<h2.*>(.*)</h2>", (tmp_path / "report.html").read_text("utf-8"))[1:] == [
        "Fidelity",
        "Dose and cost",
        "Data, model and settings",
    ]
    assert {path.stem for path in (tmp_path / "figures").iterdir()} == {"mine", "primary"}


def test_samples_come_from_a_seed_that_all_arms_have(tmp_path):
    def run(arm, seed):
        return plain_run(seed) | {"samples": full_run(arm, seed)["samples"][:1]}

    report(tmp_path, {"a": [run(0, 0), run(0, 1)], "b": [run(1, 1)]})
    text = str(unpacked((tmp_path / "report.html").read_text("utf-8")))
    assert re.findall(r"from arm (\d) under seed (\d)", text) == [("0", "1"), ("1", "1")]


def test_any_number_may_be_null(tmp_path):
    run = json.loads(
        json.dumps(full_run(1, 0)), parse_float=lambda _: None, parse_int=lambda _: None
    )
    run |= {"format": 1, "seed": 0}
    assert "a 1 b 1" in report(tmp_path, {"a": [run], "b": [run]}, seeds=1)


def test_users_text_stays_text(awkward):
    folder, terminal = awkward
    assert "\x1b" not in terminal
    assert SHOWN in terminal
    text = (folder / "report.html").read_text("utf-8")
    assert text.count("<script") == 1
    assert SHOWN in html.unescape(text)
    svg = base64.b64decode(re.search(r'svg\+xml;base64,([^"]*)', text)[1]).decode()
    assert "<script" not in svg
    assert SHOWN in html.unescape(svg)
    for name in ("report.csv", "runs.csv", "differences.csv"):
        cells = [cell for row in rows(folder / name) for cell in (*row, *row.values())]
        assert f"'{SHOWN}" in cells
        assert not any(cell.startswith("=") for cell in cells)
    assert r"\<script\> 50% \& up\_ \$x^\$ a\|b \\end" in (folder / "report.md").read_text("utf-8")
    assert r"50\% \& up\_ \$x\textasciicircum{}\$" in (folder / "report.tex").read_text("utf-8")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_the_latex_tables_compile(scenes, awkward, tmp_path):
    shutil.copy(scenes[0] / "report.tex", tmp_path / "a.tex")
    shutil.copy(awkward[0] / "report.tex", tmp_path / "b.tex")
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}"
        r"\begin{document}\input{a}\input{b}\end{document}"
    )
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
    assert done.returncode == 0, done.stdout[-1000:]


def test_reports_written_at_once_leave_whole_files_and_nothing_else(tmp_path):
    write_sweep(tmp_path, {"a": plain_runs("kl", [1, 2, 3])})
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(write_report, [str(tmp_path)] * 8))) == 1
    assert len(rows(tmp_path / "runs.csv")) == 3
    assert not list(tmp_path.glob(".*"))


def test_a_run_that_finishes_during_the_report_is_in_it(tmp_path, monkeypatch):
    render = page.render

    def finish_a_run_then_render(*args, **kwargs):
        write_sweep(tmp_path, {"a": plain_runs("kl", [1, 2])})
        return render(*args, **kwargs)

    monkeypatch.setattr(page, "render", finish_a_run_then_render)
    report(tmp_path, {"a": plain_runs("kl", [1])})
    assert len(rows(tmp_path / "runs.csv")) == 2


def test_the_command_prints_the_table_without_importing_jax(tmp_path):
    write_sweep(tmp_path, {"a": plain_runs("kl", [1, 2, 3])})
    command = [sys.executable, "-X", "importtime", "-m", "ssjax", "report", f"--workdir={tmp_path}"]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", check=True)
    assert "2.000 ± 1.000" in done.stdout
    assert not re.search(r"\| +jax$", done.stderr, re.MULTILINE)


def test_the_command_needs_a_folder(capsys):
    assert execute(["report"]) == 2
    assert "--workdir is required" in capsys.readouterr().err
