import csv
import json

import pytest

from ssjax._src.training import compiling, loop
from tests.commands import flags, ssjax, train, updates

pytestmark = pytest.mark.usefixtures("few_measures")

TWO = "--methods=teacher_forcing,scheduled_sampling"


def sweep(workdir, *arguments, **fields):
    return ssjax("sweep", *flags(workdir, **fields), *arguments)


def results(workdir):
    return {str(p.relative_to(workdir / "results")): p for p in workdir.glob("results/*/*.json")}


def test_a_sweep_reports_each_arm_and_run_again_does_only_what_is_left(tmp_path):
    varied = "--vary=method.schedule.epsilon=0.5,0.25"
    first = sweep(tmp_path, TWO, varied, "--seeds=1")
    assert first.status == 0, first.err
    assert "schedule.epsilon=0.25" in first.out
    written = {path: path.stat().st_mtime_ns for path in results(tmp_path).values()}
    compilations = compiling._place.cache_info().misses

    assert sweep(tmp_path, TWO, varied, "--seeds=2").status == 0
    assert compiling._place.cache_info().misses == compilations
    assert (len(written), len(results(tmp_path))) == (3, 6)
    assert all(path.stat().st_mtime_ns == time for path, time in written.items())
    rows = list(csv.DictReader((tmp_path / "report.csv").open(encoding="utf-8-sig")))
    assert [row["kl_n"] for row in rows] == ["2"] * 3
    assert (
        float(rows[0]["audit_contradictory_mean"]) == 0 < float(rows[1]["audit_contradictory_mean"])
    )

    forced, coin = (
        json.loads(next(p for name, p in results(tmp_path).items() if arm in name).read_text())
        for arm in ("teacher_forcing/seed0", "0.25/seed0")
    )
    assert [x["fed"] for x in forced["fed"]] == [x["reference"] for x in coin["fed"]]
    inputs = [each for x in coin["fed"] for each in zip(*x.values(), strict=True)]
    assert len(inputs) == 30
    assert {kept for wanted, fed, kept in inputs if fed != wanted} == {0}

    refused = sweep(tmp_path, TWO, varied, "--seeds=2", model__dropout=0.2)
    assert refused.status == 2
    assert "model.dropout" in refused.err


@pytest.mark.parametrize("vmap", [False, True], ids=["threads", "vmap"])
def test_a_sweep_s_runs_are_paired_and_equal_runs_of_their_own(tmp_path, monkeypatch, vmap):
    monkeypatch.setattr(loop, "_vmap_pays", lambda: vmap)
    sweep(tmp_path / "sweep", TWO, "--seeds=2", method__schedule__epsilon=1.0)
    train(tmp_path / "alone", seed=1, method__schedule__epsilon=1.0)
    forced, coin, other_seed, alone = (
        [line["loss"] for line in updates(tmp_path / path)]
        for path in (
            "sweep/runs/teacher_forcing/seed1",
            "sweep/runs/scheduled_sampling/seed1",
            "sweep/runs/scheduled_sampling/seed0",
            "alone",
        )
    )
    assert coin == pytest.approx(forced, abs=1e-5)
    assert coin == pytest.approx(alone, abs=1e-5)
    assert coin != pytest.approx(other_seed, abs=1e-2)


def test_one_failed_run_does_not_lose_the_others(tmp_path):
    varied = "--vary=optimizer.learning_rate=1e12,0.01"
    result = sweep(tmp_path, "--methods=scheduled_sampling", varied, "--seeds=1")
    assert result.status == 1
    assert "1 of 2 runs failed" in result.err
    assert list(results(tmp_path)) == ["scheduled_sampling,optimizer.learning_rate=0.01/seed0.json"]
    assert "diverged" in (tmp_path / "report.html").read_text()


def test_shards_share_a_sweep_and_the_report_names_what_is_missing(tmp_path):
    first = sweep(tmp_path, TWO, "--seeds=1", "--shard_count=2", "--shard_index=0")
    assert list(results(tmp_path)) == ["teacher_forcing/seed0.json"]
    assert "missing" in first.out.lower()
    second = sweep(tmp_path, TWO, "--seeds=1", "--shard_count=2", "--shard_index=1")
    assert len(results(tmp_path)) == 2
    assert "missing" not in second.out.lower()


@pytest.mark.slow
def test_methods_that_need_a_frozen_model_learn_from_the_same_seed_s_baseline(tmp_path):
    methods = "--methods=distillation,whole_samples,optimal_completion"
    result = sweep(tmp_path, methods, "--seeds=1", seed=3)
    assert result.status == 0, result.err
    assert all("audit" in json.loads(path.read_text()) for path in results(tmp_path).values())
    config = json.loads((tmp_path / "runs/distillation/seed3/run.json").read_text())["config"]
    assert config["method.checkpoint"] == str(tmp_path / "runs/teacher_forcing/seed3")


@pytest.mark.parametrize(
    ("argument", "named"),
    [
        ("--methods=teacher_forcing,sheduled", "sheduled"),
        ("--vary=method.schedule.epsilon=0.5,2", "method.schedule.epsilon must be in [0, 1]"),
        ("--vary=method.pick=sample,gumbel", "method.pick=gumbel"),
        ("--shard_index=2", "--shard_count"),
        ("--seeds=0", "seeds"),
        ("--config.sweep.primary=gated:speed", "sweep.primary"),
        ("--config.sweep.primary=absent:kl", "give --config.sweep.primary= with no value"),
    ],
)
def test_a_mistake_in_any_arm_is_refused_before_anything_is_written(tmp_path, argument, named):
    result = sweep(tmp_path / "sweep", argument)
    assert result.status == 2
    assert named in result.err
    assert not (tmp_path / "sweep").exists()


@pytest.mark.parametrize("seeds", [5_001, 10**9, 10**30])
def test_too_many_seeds_are_refused_by_their_number_of_runs(tmp_path, seeds):
    result = sweep(tmp_path / "sweep", TWO, f"--seeds={seeds}")
    assert result.status == 2
    assert f"{2 * seeds:,} runs" in result.err
    assert not (tmp_path / "sweep").exists()
