"""GRPO and self-distillation on a tiny pretrained model, through the commands."""

import json
import re

import numpy as np
import pytest

from ssjax import lab
from ssjax._src.core.decoder import next_token_log_probs
from ssjax._src.data.corpus import describe_data
from ssjax._src.data.rows import Rows
from ssjax._src.runs.folder import RunFolder
from tests import chats, tuning
from tests.commands import logged, ssjax, updates

REWARD = """def is_low(output, limit):
    return sum(ord(letter) < limit for letter in output)
def nothing(output):
    return None if output else 0
def same(output, **row):
    return row["limit"] > 0
"""
PROMPTS = [{"prompt": text, "limit": 70 + len(text)} for text in ("a", "bb", "ccc", "dddd")]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("post_training")
    (folder / "mine.py").write_text(REWARD)
    tuning.write_base(folder / "base")
    tuning.write_pairs(folder / "pairs")
    chats.write_rows(folder, PROMPTS, kind="prompts")
    return folder


def grpo(home, workdir, reward="is_low", *more, **fields):
    given = {
        "method__kind": "grpo",
        "method__options__reward": f"{home}/mine.py:{reward}",
        "method__options__num_generations": 4,
        "method__options__num_iterations": 2,
        "method__options__beta": 0.01,
    }
    return tuning.tune(workdir, home / "data", home / "base", *more, **given | fields)


def saved(workdir, step):
    return RunFolder(workdir).checkpoints.checksums(step)


def test_grpo_learns_from_prompts_alone_and_resumes_between_two_uses_of_a_draw(home, tmp_path):
    chosen = {"eval__measures": f"{home}/mine.py:is_low", "train__select": "is_low"}
    assert grpo(home, tmp_path / "a", train__steps=24, train__eval_every=24, **chosen).status == 0
    lines = updates(tmp_path / "a")
    first, again, second = lines[:3]
    assert first["reward"] == again["reward"] != second["reward"]
    assert first["clipped"] == 0 < again["start_kl"]
    assert np.mean([x["reward"] for x in lines[-6:]]) > np.mean([x["reward"] for x in lines[:6]])
    assert logged(tmp_path / "a")[-1].keys() >= {"length", "is_low"}
    assert [grpo(home, tmp_path / "b", train__steps=x).status for x in (3, 24)] == [0, 0]
    assert saved(tmp_path / "a", 24) == saved(tmp_path / "b", 24)
    scores = ssjax("evaluate", f"--workdir={tmp_path / 'a'}", "--trust_code").json
    assert "is_low" in scores and not {"nll", "sacrebleu", "exposure_gap"} & scores.keys()


def test_a_run_says_when_no_group_has_any_signal(home, tmp_path):
    done = grpo(home, tmp_path / "a", "same", train__steps=10)
    assert done.status == 0 and {x["no_signal"] for x in updates(tmp_path / "a")} == {1}
    assert "no group had any signal in step 1:" in done.err and "in steps 1 to 10:" in done.err


@pytest.mark.parametrize(
    ("reward", "fields", "status", "named"),
    [
        ("nothing", {}, 1, "mine.py, line 3: nothing must return a finite number, and gave None"),
        ("is_low", {"method__options__reward": "accuracy"}, 2, "this data has only prompts"),
        ("is_low", {"train__eval_every": 1}, 2, "no score to choose a checkpoint by"),
    ],
)
def test_mistakes_with_a_reward_are_named(home, tmp_path, reward, fields, status, named):
    done = grpo(home, tmp_path / "a", reward, **fields)
    assert (done.status, named in done.err) == (status, True), done.err


def test_fine_tuning_refuses_prompts_alone(home, tmp_path):
    done = tuning.tune(tmp_path / "a", home / "data", home / "base")
    assert done.status == 2 and "has only prompts" in done.err


TAUGHT = {
    "method__kind": "self_distillation",
    "method__options__teacher_prompt": "{target}{prompt}",
    "method__options__lmbda": 0.0,
    "model__dropout": 0.0,
    "train__checkpoint_every": 1,
}


def distil(home, workdir, **fields):
    return tuning.tune(workdir, home / "pairs/data", home / "base", **TAUGHT | fields)


def log_probs(run, step, sources, targets):
    """At each token of the targets, by the plain route, with no packing and no shared prompt."""
    folder = RunFolder(run)
    corpus, model = folder.corpus(), folder.architecture
    prompts = corpus.source_tokeniser.own.prompt
    source = Rows.of(map(prompts, sources), model.pad).padded()
    tokens = corpus.tokeniser.rows(targets).padded()
    decoder = model.decoder(folder.parameters(step), source, length=tokens.shape[1])
    return np.asarray(next_token_log_probs(decoder, tokens))[tokens != model.pad]


def kl(log_p, log_q):
    return float((np.exp(log_p) * (log_p - log_q)).sum(-1).mean())


def test_the_teacher_is_the_start_with_the_target_in_its_prompt(home, tmp_path):
    assert distil(home, tmp_path, train__steps=3).status == 0
    sources, targets = zip(*tuning.PAIRS.items(), strict=True)
    teacher = log_probs(tmp_path, 0, map(str.__add__, targets, sources), targets)
    # A batch holds every pair twice.
    wanted = kl(log_probs(tmp_path, 2, sources, targets), teacher)
    assert updates(tmp_path)[2]["loss"] == pytest.approx(wanted, rel=1e-3)
    assert not (tmp_path / "teacher.safetensors").exists()


def test_a_moving_teacher_is_the_average_of_the_weights_and_is_resumed(home, tmp_path):
    moving = {"method__options__teacher_update_rate": 0.25}
    assert [distil(home, tmp_path / "a", train__steps=x, **moving).status for x in (2, 3)] == [0, 0]
    assert distil(home, tmp_path / "b", train__steps=3, **moving).status == 0
    assert saved(tmp_path / "a", 3) == saved(tmp_path / "b", 3)
    folder = RunFolder(tmp_path / "b")
    now = {n: x for n, x in folder.stored_parameters(3).items() if "lora" in n}
    before, after = (folder.restore(step, {"start": now})["start"] for step in (2, 3))
    for name, x in now.items():
        assert np.abs(x - before[name]).max() > 1e-3
        np.testing.assert_allclose(after[name], 0.75 * before[name] + 0.25 * x, atol=1e-6)


def test_a_callback_gets_each_logged_row(home, tmp_path):
    rows, fields = [], TAUGHT | {"train__eval_every": 2, "train__select": "nll"}
    config = tuning.config_of(home / "pairs/data", home / "base", **fields)
    lab.train(config, tmp_path, on_log=rows.append)
    lines = [json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    assert [row["step"] for row in rows] == [1, 2, 2]
    assert (rows[1]["train/loss"], rows[2]["val/nll"]) == (lines[1]["loss"], lines[2]["nll"])


def test_one_sweep_goes_from_questions_and_answers_to_a_report(home, tmp_path, no_figures):
    rows = [{"question": f"{a}+{b}", "answer": a + b} for a in range(5) for b in range(5)]
    (tmp_path / "sums.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (tmp_path / "other.txt").write_text("Some other text.")
    fields = tuning.FIELDS | {
        "model.name": home / "base",
        "method.options.teacher_prompt": "{target}{prompt}",
        "method.options.num_generations": 2,
        "eval.only": "accuracy,pass_at_k,base_kl",
        "eval.base_text": tmp_path / "other.txt",
    }
    flags = [f"--config.{name}={x}" for name, x in fields.items()]
    flags += ["--config=e2e", f"--pairs={tmp_path / 'sums.jsonl'}", f"--workdir={tmp_path / 'w'}"]
    flags += ["--methods=teacher_forcing,self_distillation,grpo"]
    refused = ssjax("sweep", *flags, "--config.method.options.beta=1")
    assert refused.status == 2 and "set it for each of them in sweep.variants" in refused.err
    done = ssjax("sweep", *flags)
    assert done.status == 0, done.err
    assert all(x in done.out for x in ("self_distillation", "grpo"))
    assert re.search(r"^arm +accuracy .*base KL", done.out, re.MULTILINE) and "pass@k" in done.out

    run = RunFolder(tmp_path / "w/runs/teacher_forcing/seed0")
    plain = run.any_corpus(str(tuning.write_pairs(tmp_path / "text", ["Some other text."])))
    model, tokens = run.reading(describe_data(plain)), plain.tokeniser.rows(["Some other text."])
    tuned, base = (
        next_token_log_probs(
            model.decoder(run.parameters(x), np.zeros(1, int), length=tokens.width), tokens.padded()
        )
        for x in (2, 0)
    )
    result = json.loads((tmp_path / "w/results/teacher_forcing/seed0.json").read_text())
    assert result["scores"]["base_kl"] == pytest.approx(kl(base, tuned), rel=1e-3)
    assert str(tmp_path) not in json.dumps(result)
