"""Measuring, sampling from and exporting a tuned pretrained model."""

import json

import numpy as np
import pytest
from tokenizers import Tokenizer

from ssjax import lab
from ssjax._src.models.pretrained import export
from tests.commands import ssjax
from tests.models.tiny import END
from tests.tuning import tune, write_base, write_pairs

COIN = {"method__feed": "coin_flip", "method__schedule__kind": "constant"}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_pairs(tmp_path_factory.mktemp("pairs"))


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder = write_base(tmp_path_factory.mktemp("base"))
    ways = {"do_sample": True, "top_p": 0.1, "top_k": 2, "temperature": 0.1}
    (folder / "generation_config.json").write_text(json.dumps(ways))
    return folder


@pytest.fixture(scope="module")
def tuned(tmp_path_factory, data, base):
    workdir = tmp_path_factory.mktemp("tuned")
    assert tune(workdir, data, base, train__steps=25, train__eval_every=25, **COIN).json
    return workdir


def test_an_untuned_model_needs_no_training_and_has_no_regret_against_itself(
    tmp_path, data, base, tuned
):
    assert tune(tmp_path, data, base, train__steps=0).json["step"] == 0
    assert not (tmp_path / "checkpoints").exists()
    untuned = ssjax("evaluate", f"--workdir={tmp_path}", f"--judge={base}").json
    assert untuned["step"] == 0
    assert untuned["regret"] == pytest.approx(0, abs=1e-5)
    assert ssjax("evaluate", f"--workdir={tuned}", f"--judge={base}", "--step=0").json == untuned
    after = ssjax("evaluate", f"--workdir={tuned}", f"--judge={base}").json
    assert after["nll"] < untuned["nll"] - 1
    assert after["regret"] > 1


def test_the_audit_takes_an_untuned_judge_and_eval_references(tuned, base, data, tmp_path):
    assert tune(tmp_path, data, base, eval__references=2, **COIN).json
    # The completions are xy, z, yyx and zx, each with its end. Two, spread evenly, are xy and yyx.
    for workdir, targets in ((tuned, 12), (tmp_path, 7)):
        assert ssjax("audit", f"--workdir={workdir}", f"--judge={base}").json["targets"] == targets


def test_samples_follow_the_scored_distribution_whatever_the_model_s_own_settings(tuned):
    run, draws = lab.load(tuned), 2000
    texts = run.generate("bb", samples=draws)
    shortest = ["", "x", "y", "z"]
    chances = np.exp(run.log_prob("bb", shortest))
    counts = np.array([texts.count(text) for text in shortest])
    assert 20 < counts.max() < draws / 2
    assert (abs(counts - draws * chances) < 4 * np.sqrt(draws * chances) + 1).all()


def test_an_export_as_a_base_is_the_tuned_model(tmp_path, tuned, data, base, monkeypatch):
    out = tmp_path / "model"
    assert (
        "model.safetensors" in ssjax("export", f"--workdir={tuned}", f"--out={out}").json["files"]
    )
    monkeypatch.setattr(export, "FILE_BYTES", 10_000)
    assert ssjax("export", f"--workdir={tuned}", f"--out={out}").json
    assert not (out / "model.safetensors").exists()
    assert json.loads((out / "generation_config.json").read_text())["eos_token_id"] == END
    assert "top_p" not in (out / "generation_config.json").read_text()
    ours, theirs = (Tokenizer.from_file(str(each / "tokenizer.json")) for each in (out, base))
    assert ours.encode("é <|end|>").ids == theirs.encode("é <|end|>").ids

    assert tune(tmp_path / "run", data, out, train__steps=0).json
    pair = ("bb", ["", "x", "y", "z"])
    expected = lab.load(tuned).log_prob(*pair)
    np.testing.assert_allclose(lab.load(tmp_path / "run").log_prob(*pair), expected, atol=1e-4)
    done = ssjax("export", f"--workdir={tmp_path / 'run'}", f"--out={out}")
    assert (done.status, "holds the model that the run tunes" in done.err) == (2, True)


def test_on_plain_text_a_prefix_is_continued_as_a_prompt_would_be(tmp_path, base, data):
    (tmp_path / "lines.txt").write_text("ab\ncd\n")
    given = [f"--{split}text={tmp_path / 'lines.txt'}" for split in ("", "val_", "test_")]
    assert ssjax("prepare", *given, f"--out={tmp_path / 'text'}").json
    assert tune(
        tmp_path / "plain", tmp_path / "text", base, train__steps=0, data__max_length=6
    ).json
    prompt = {"data__prompt": "<|end|>{source}", "train__steps": 0}
    assert tune(tmp_path / "prompted", data, base, **prompt).json
    (continued,) = lab.load(tmp_path / "plain").generate("ab")
    assert continued == "ab" + lab.load(tmp_path / "prompted").generate("ab")[0]
    assert len(continued) > 2
