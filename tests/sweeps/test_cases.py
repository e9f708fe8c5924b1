import json

import pytest

from tests.commands import flags, ssjax

CONFIG = """
from ssjax.configs import walk

def get_config():
    config = walk.get_config()
    config.sweep.methods, config.sweep.seeds = "teacher_forcing,longer", 2
    config.sweep.variants = {{
        "longer": {{"like": "teacher_forcing", "train.steps": 12, "sweep.seeds": 1}}
    }}
    config.sweep.cases = {cases}
    return config
"""
CASES = {"slow": {"optimizer.learning_rate": 1e-3, "model.width": 64}, "quick": {}}


def sweep(tmp_path, *arguments, cases=CASES):
    (tmp_path / "study.py").write_text(CONFIG.format(cases=cases))
    return ssjax("sweep", *flags(tmp_path / "out", tmp_path / "study.py"), *arguments)


@pytest.mark.slow
def test_each_case_is_a_sweep_of_its_own_and_one_report_covers_them(tmp_path):
    out = tmp_path / "out"
    first = sweep(tmp_path, "--cases=slow")
    assert first.status == 0, first.err
    assert "Missing: every run of the case quick" in first.out
    done = {path: path.stat().st_mtime_ns for path in out.glob("*/results/*/*.json")}
    assert len(done) == 3

    assert "Missing" not in sweep(tmp_path).out
    assert all(path.stat().st_mtime_ns == time for path, time in done.items())
    slow, quick = (
        json.loads((out / case / "results/longer/seed0.json").read_text()) for case in CASES
    )
    assert [run["config"]["optimizer.learning_rate"] for run in (slow, quick)] == [1e-3, 2e-2]
    assert (slow["config"]["model.width"], slow["steps"]) == (16, 12)  # As overridden, and named.
    cells = f"| longer | {slow['scores']['kl']:.3f} | {quick['scores']['kl']:.3f} |"
    assert cells in (out / "report.md").read_text()
    assert (out / "quick/report.html").exists()

    mixed = sweep(tmp_path, cases={})
    assert mixed.status == 2
    assert "cases.json" in mixed.err


@pytest.mark.usefixtures("no_figures")
def test_a_case_whose_results_no_longer_stand_is_missing_and_a_lost_list_is_restored(tmp_path):
    one = ("--methods=teacher_forcing", "--seeds=1")
    assert sweep(tmp_path, *one).status == 0
    (tmp_path / "out/cases.json").unlink()
    assert "run it again" in ssjax("report", f"--workdir={tmp_path / 'out'}").err
    half = sweep(tmp_path, *one, "--config.train.steps=12", "--shard_count=2")
    assert half.status == 0, half.err
    overview = (tmp_path / "out/report.md").read_text()
    assert "train.steps=12" in overview
    for text in (half.out, overview):
        assert "every run of the case quick" in text
        assert "has done 10 steps, not 12" in text


@pytest.mark.parametrize(
    ("cases", "argument", "named"),
    [
        ({"../up": {}}, "--seeds=1", "'../up'"),
        ({"a": {}, "b": {"model.widht": 8}}, "--seeds=1", "model.widht"),
        ({"a": "walk"}, "--seeds=1", "sweep.cases"),
        (CASES, "--seeds=3000", "12,000 runs"),
        (CASES, "--cases=fast", "slow, quick"),
        (CASES, "--config.sweep.cases=a", "config file"),
    ],
)
def test_a_mistake_in_any_case_is_refused_before_anything_is_written(
    tmp_path, cases, argument, named
):
    result = sweep(tmp_path, argument, cases=cases)
    assert result.status == 2
    assert named in result.err
    assert not (tmp_path / "out").exists()
