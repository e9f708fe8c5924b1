import dataclasses
import json
import pathlib
import pwd
import shutil

import pytest

from ssjax._src.evaluation import following
from ssjax._src.evaluation.evaluator import Evaluator, evaluate
from ssjax._src.measures.subject import Subject
from ssjax._src.runs.folder import RunFolder
from ssjax._src.runs.logs import read_metrics
from tests.commands import contents, flags, ssjax, start, train


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("run")
    assert train(workdir, train__checkpoint_every=5).status == 0
    return workdir


def test_each_checkpoint_split_and_decoding_has_its_own_result(run):
    workdir = f"--workdir={run}"
    earlier, later = ssjax("evaluate", workdir, "--step=all").lines
    on_val = ssjax("evaluate", workdir, "--split=val", "--beams=2").json
    assert [scores["step"] for scores in (earlier, later, on_val)] == [5, 10, 10]
    assert len({scores["nll"] for scores in (earlier, later, on_val)}) == 3
    saved = {
        path.name: json.loads((path / "scores.json").read_text())
        for path in run.glob("evaluations/*")
    }
    assert saved == {
        "test-step5-beams1": earlier,
        "test-step10-beams1": later,
        "val-step10-beams2": on_val,
    }


def evaluations(workdir):
    return {p.parent.name: json.loads(p.read_text()) for p in workdir.glob("evaluations/*/sc*")}


def test_an_evaluation_with_another_length_penalty_keeps_the_first(tmp_path):
    found = []
    for penalty in (0, 2, 2):
        assert train(tmp_path, eval__beams=2, eval__length_penalty=penalty).status == 0
        found.append(ssjax("evaluate", f"--workdir={tmp_path}").json)
    assert [scores["depends_on"]["length_penalty"] for scores in found] == [0, 2, 2]
    assert found[0]["depends_on"]["checkpoint"] == RunFolder(tmp_path).model_checksum(10)
    saved = evaluations(tmp_path)
    assert saved.pop("test-step10-beams2") == found[1]
    assert list(saved.values()) == [found[0]]


@pytest.fixture
def fresh(run, tmp_path):
    return shutil.copytree(run, tmp_path / "run", ignore=shutil.ignore_patterns("evaluations"))


def test_each_way_of_drawing_has_its_own_result_and_lines(fresh):
    greedy, top, drawn = (
        ssjax("evaluate", f"--workdir={fresh}", *way).json
        for way in ([], ["--top_k=1"], ["--temperature=0.5", "--top_p=0.9"])
    )
    names = [
        f"test-step10-{x}" for x in ("beams1", "temperature1.0-top_k1", "temperature0.5-top_p0.9")
    ]
    assert evaluations(fresh) == dict(zip(names, (greedy, top, drawn), strict=True))
    assert "decoding" not in greedy
    assert drawn["decoding"] == "sampling at temperature 0.5, top-p 0.9"
    assert (drawn["depends_on"]["temperature"], drawn["depends_on"]["top_p"]) == (0.5, 0.9)
    # Measures of the distribution do not depend on how it is decoded.
    assert all(drawn[key] == greedy[key] for key in ("nll", "kl", "token_error", "regret"))
    lines = [(fresh / "evaluations" / x / "outputs.txt").read_text().splitlines() for x in names]
    assert lines[0] == lines[1] != lines[2]
    captions = json.loads((fresh / "evaluations" / names[2] / "captions.json").read_text())
    assert lines[2] == [entry["caption"] for entry in captions]


def test_an_output_with_line_breaks_is_saved_as_one_line(fresh, monkeypatch):
    monkeypatch.setattr(Subject, "outputs", ("a\nb\r\nc\u2028d", "") * 8)
    assert ssjax("evaluate", f"--workdir={fresh}").status == 0
    assert (fresh / "evaluations/test-step10-beams1/outputs.txt").read_text() == "a b c d\n\n" * 8


def test_other_settings_than_the_run_s_leave_it_the_plain_name(fresh, capsys):
    folder = RunFolder(fresh)
    own = evaluate(Evaluator.open(folder, "test"), 10)
    settings = dataclasses.replace(folder.config.eval, samples=32)
    other = evaluate(Evaluator.open(folder, "test", settings=settings), 10)
    assert other.scores["regret"] != own.scores["regret"]
    saved = {name: scores["depends_on"]["samples"] for name, scores in evaluations(fresh).items()}
    assert saved.pop("test-step10-beams1") == 64
    assert list(saved.values()) == [32]
    assert list(own.labels) == [key for key, x in own.scores.items() if isinstance(x, float)]
    assert (own.labels["kl"]["better"], own.labels["exposure_gap"]["better"]) == ("lower", None)
    assert "evaluating" not in capsys.readouterr().err


def test_the_command_shows_its_progress(fresh):
    assert "evaluating step 10: 100%" in ssjax("evaluate", f"--workdir={fresh}").err


@pytest.mark.slow
def test_validation_decodes_as_the_run_s_settings_say(tmp_path):
    assert train(tmp_path, "scenes", train__eval_every=10, eval__top_k=2).status == 0
    scores = ssjax("evaluate", f"--workdir={tmp_path}", "--split=val").json
    logged = read_metrics(tmp_path)[-1]
    assert logged == {key: scores[key] for key in logged}
    assert (scores["decoding"], "cider" in logged) == ("sampling at temperature 1, top-k 2", True)


@pytest.mark.slow
def test_an_evaluation_with_another_judge_keeps_the_first(tmp_path):
    stored = pathlib.Path(__file__).parents[1] / "compatibility" / "format1"
    workdir = shutil.copytree(stored / "transformer_on_text", tmp_path / "run")
    command = ("evaluate", f"--workdir={workdir}", f"--data={stored / 'text'}")
    plain, judged = ssjax(*command).json, ssjax(*command, f"--judge={workdir}").json
    saved = evaluations(workdir)
    assert saved.pop("test-step2-beams{beams}".format(**plain)) == plain
    assert list(saved.values()) == [judged]
    assert plain["depends_on"]["judge"] is None
    assert judged["depends_on"]["judge"] == RunFolder(workdir).model_checksum(2)


def test_scores_that_do_not_say_what_they_depended_on_are_kept(run, tmp_path):
    workdir = shutil.copytree(run, tmp_path / "run")
    earlier = workdir / "evaluations/test-step10-beams1/scores.json"
    earlier.parent.mkdir(parents=True, exist_ok=True)
    earlier.write_text('{"nll": 1}')
    assert ssjax("evaluate", f"--workdir={workdir}").json == json.loads(earlier.read_text())
    assert b'{"nll": 1}' in contents(workdir / "evaluations").values()


@pytest.mark.parametrize(
    ("argument", "named"),
    [
        ("--step=7", "only of 5, 10"),
        ("--step=first", "--step=first"),
        ("--split=train", "--split"),
        ("--beams=0", "--beams"),
        ("--workdir=/no/such/run", "/no/such/run"),
    ],
)
def test_a_mistake_is_named(run, argument, named):
    result = ssjax("evaluate", f"--workdir={run}", argument)
    assert result.status == 2
    assert named in result.err


def test_a_newer_format_is_refused(run, tmp_path):
    manifest = json.loads((run / "run.json").read_text())
    (tmp_path / "run.json").write_text(json.dumps(manifest | {"format_version": 3}))
    assert "upgrade ssjax" in ssjax("evaluate", f"--workdir={tmp_path}").err


@pytest.mark.slow
def test_follow_waits_for_a_live_run_and_ends_with_it(tmp_path):
    trainer = start("train", *flags(tmp_path / "run", train__steps=30, train__checkpoint_every=10))
    lines = ssjax("evaluate", f"--workdir={tmp_path / 'run'}", "--follow", "--patience=300").lines
    trainer.communicate()
    steps = [scores["step"] for scores in lines]
    assert steps[-2:] == [20, 30] and steps == sorted(set(steps))
    assert {scores["split"] for scores in lines} == {"val"}


def test_follow_goes_on_when_a_step_is_deleted_under_it(run, tmp_path):
    folder = RunFolder(shutil.copytree(run, tmp_path / "run"))

    def open_evaluator():
        shutil.rmtree(tmp_path / "run/checkpoints/5")
        return Evaluator.open(folder, "val")

    assert [
        x["step"] for x in following.follow(folder, open_evaluator, decoding={}, patience=9)
    ] == [10]


def test_follow_watches_a_log_whose_owner_has_no_name(tmp_path, monkeypatch):
    (tmp_path / "metrics.jsonl").touch()
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    assert (
        "no training" in ssjax("evaluate", f"--workdir={tmp_path}", "--follow", "--patience=0").err
    )


def test_follow_gives_up_on_a_silent_run(tmp_path):
    result = ssjax("evaluate", f"--workdir={tmp_path}", "--follow", "--patience=0")
    assert result.status == 1
    assert "no training" in result.err


@pytest.mark.parametrize(
    ("epsilon", "target", "invalid_mass", "tolerance"),
    [
        (0.5, "reference", 0.25, 0.02),
        pytest.param(0.5, "oracle", 0, 0.01, marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_copy_as_shipped_learns_what_theory_says(
    tmp_path, epsilon, target, invalid_mass, tolerance
):
    method = [f"--config.method.schedule.epsilon={epsilon}", f"--config.method.target={target}"]
    ssjax("train", "--config=copy", f"--workdir={tmp_path}", *method)
    scores = ssjax("evaluate", f"--workdir={tmp_path}").json
    assert scores["invalid_mass"] == pytest.approx(invalid_mass, abs=tolerance)
    assert scores["regret_by_position"]["data_error"][0] < 1e-3  # The first bit stays fair.
    audit = ssjax("audit", f"--workdir={tmp_path}").json
    assert audit["by_position"][1] == pytest.approx(invalid_mass, abs=0.025)
