"""Measuring, sampling from and exporting a tuned pretrained model."""

import json

import jax
import numpy as np
import pytest
import safetensors.numpy
from tokenizers import Tokenizer

from ssjax import lab
from ssjax._src.evaluation import hub_layout
from ssjax._src.inference import programs
from tests.commands import ssjax
from tests.models.tiny import END, write_tiny
from tests.tuning import edit, measure_only, tune, write_base, write_pairs

TEMPLATES = ("chat_template.jinja", "additional_chat_templates/tools.jinja")
SHORTEST = ["", "x", "y", "z"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_pairs(tmp_path_factory.mktemp("pairs"))


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder = write_base(tmp_path_factory.mktemp("base"))
    ways = {"do_sample": True, "top_p": 0.1, "top_k": 2, "temperature": 0.1}
    edit(folder / "generation_config.json", eos_token_id=[END, 5], **ways)
    edit(folder / "tokenizer_config.json", extra_special_tokens=["<|end|>"])
    (folder / "additional_chat_templates").mkdir()
    for name in TEMPLATES:
        (folder / name).write_text(name)
    return folder


@pytest.fixture(scope="module")
def tuned(tmp_path_factory, data, base):
    workdir = tmp_path_factory.mktemp("tuned")
    assert tune(workdir, data, base, train__steps=20).json
    return workdir


def write_chain(folder, follows, **overrides):
    """A Llama that says, with certainty, the token that `follows` gives for the last one."""
    write_tiny(folder, "llama", tie_word_embeddings=False, num_hidden_layers=1, **overrides)
    number = Tokenizer.from_file(str(folder / "tokenizer.json")).token_to_id
    path = folder / "model.safetensors"
    weights = {name: np.zeros_like(x) for name, x in safetensors.numpy.load_file(path).items()}
    weights["model.norm.weight"] += 1
    for unit, (last, then) in enumerate(follows.items()):
        weights["model.embed_tokens.weight"][number(last), unit] = 1
        weights["lm_head.weight"][number(then), unit] = 10
    safetensors.numpy.save_file(weights, path)
    return folder


def test_an_untuned_model_needs_no_training_and_has_no_regret_against_itself(
    tmp_path, data, base, tuned, monkeypatch
):
    measure_only(monkeypatch, "regret")
    assert tune(tmp_path, data, base, train__steps=0).json["step"] == 0
    assert not (tmp_path / "checkpoints").exists()
    untuned = ssjax("evaluate", f"--workdir={tmp_path}", f"--judge={base}").json
    assert untuned["step"] == 0
    assert untuned["regret"] == pytest.approx(0, abs=1e-5)
    assert ssjax("evaluate", f"--workdir={tuned}", f"--judge={base}", "--step=0").json == untuned
    after = ssjax("evaluate", f"--workdir={tuned}", f"--judge={base}").json
    assert after["regret"] > 1


def test_the_audit_takes_an_untuned_judge_and_eval_references(base, data, tmp_path):
    assert tune(tmp_path, data, base, eval__references=2).json
    # The completions are xy, z, yyx and zx, each with its end. Two, spread evenly, are xy and yyx.
    assert ssjax("audit", f"--workdir={tmp_path}", f"--judge={base}").json["targets"] == 7


def test_samples_follow_the_scored_distribution_whatever_the_model_s_own_settings(tuned):
    run, draws = lab.load(tuned), 2000
    texts = run.generate("bb", samples=draws)
    chances = np.exp(run.log_prob("bb", SHORTEST))
    counts = np.array([texts.count(text) for text in SHORTEST])
    assert 20 < counts.max() < draws / 2
    assert (abs(counts - draws * chances) < 4 * np.sqrt(draws * chances) + 1).all()


def test_outputs_keep_their_indent_and_stop_at_a_second_end_or_the_last_position(tmp_path):
    follows = {"a": "Ġ", "Ġ": "b", "b": "<|start|>", "<|start|>": "c", "c": "c"}
    base = write_chain(tmp_path / "base", follows, max_position_embeddings=12)
    edit(base / "generation_config.json", eos_token_id=[END, END + 1])
    data = write_pairs(tmp_path, {"a": "x" * 7})
    fields = {"train__steps": 0, "data__max_length": 0, "data__prompt": "{source}"}
    assert tune(tmp_path / "run", data, base, **fields).json
    run = lab.load(tmp_path / "run")
    # The last prompt takes 10 positions with its start token, and the last output is not fed.
    assert run.generate(["a", "c", "c" * 9]) == [" b", "c" * 8, "c" * 3]
    assert run.generate("c" * 9, max_length=4, beams=2) == ["c" * 3]
    with pytest.raises(ValueError, match="do not fit after a prompt of 13"):
        run.generate("c" * 12)


def test_templated_text_is_refused_until_its_markers_are_ids_or_text(tmp_path):
    follows = {"<|start|>": "a", "a": "<|end|>", "<|end|>": "b", "b": "<|end|>"}
    base, text = write_chain(tmp_path / "base", follows), "<|start|>a<|end|>b<|end|>"
    arguments = (tmp_path / "run", write_pairs(tmp_path, [text]), base)
    refused = tune(*arguments, train__steps=0)
    assert (refused.status, "data.special_tokens=ids" in refused.err) == (2, True)
    assert tune(*arguments, train__steps=0, data__max_length=0, data__special_tokens="ids").json
    run = lab.load(tmp_path / "run")
    assert run.log_prob(None, text) == pytest.approx([0], abs=1e-5)
    assert run.generate(["", "a<|end|>"]) == ["a", "a<|end|>b"]
    assert tune(*arguments, train__steps=0, data__special_tokens="text").status == 2


@pytest.mark.parametrize(("asked", "used"), [(None, "HIGHEST"), ("default", "DEFAULT")])
def test_evaluation_multiplies_at_the_highest_precision_unless_told_otherwise(tuned, asked, used):
    run, rows = lab.load(tuned), np.zeros((2, 3), np.int32)
    program = run._runner(["a"], None, 2).jitted(programs.losses, [run._model])
    with jax.default_matmul_precision(asked):
        text = program.lower(([run.parameters], 0), (rows[:, 0], rows, None, [rows])).as_text()
    products = [line for line in text.splitlines() if "dot_general" in line]
    assert {f"[{used}, {used}]" in line for line in products} == {True}


def test_an_export_as_a_base_is_the_tuned_model(tmp_path, tuned, data, base, monkeypatch):
    out = tmp_path / "model"
    assert "model.safetensors" in lab.load(tuned, 0).export(out)["files"]
    monkeypatch.setattr(hub_layout, "FILE_BYTES", 10_000)
    assert ssjax("export", f"--workdir={tuned}", f"--out={out}", "--overwrite").json
    assert not (out / "model.safetensors").exists()
    ways = json.loads((out / "generation_config.json").read_text())
    assert (ways["eos_token_id"], "top_p" in ways) == ([END, 5], False)
    settings = json.loads((out / "tokenizer_config.json").read_text())
    assert settings["model_input_names"] == ["input_ids", "attention_mask"]
    assert "extra_special_tokens" not in settings
    assert [(out / name).read_text() for name in TEMPLATES] == list(TEMPLATES)
    ours, theirs = (Tokenizer.from_file(str(each / "tokenizer.json")) for each in (out, base))
    assert ours.encode("é <|end|>").ids == theirs.encode("é <|end|>").ids

    assert tune(tmp_path / "run", data, out, train__steps=0).json
    expected = lab.load(tuned).log_prob("bb", SHORTEST)
    found = lab.load(tmp_path / "run").log_prob("bb", SHORTEST)
    np.testing.assert_allclose(found, expected, atol=1e-4)
    done = ssjax("export", f"--workdir={tmp_path / 'run'}", f"--out={out}", "--overwrite")
    assert (done.status, "holds the model that the run tunes" in done.err) == (2, True)


def test_an_exported_adapter_has_the_run_s_weights_and_the_merged_export_s_tokeniser(
    tmp_path, tuned, base
):
    out, run = tmp_path / "adapter", lab.load(tuned)
    done = ssjax("export", f"--workdir={tuned}", f"--out={out}", "--adapter").json
    merged = run.export(tmp_path / "merged")["files"]
    shared = set(merged) - {"config.json", "model.safetensors"}
    assert set(done["files"]) == shared | {"adapter_config.json", "adapter_model.safetensors"}
    for name in shared - {"export.json"}:
        assert (out / name).read_bytes() == (tmp_path / "merged" / name).read_bytes()
    config = json.loads((out / "adapter_config.json").read_text())
    assert (config["base_model_name_or_path"], config["revision"]) == (str(base), None)
    adapter = safetensors.numpy.load_file(out / "adapter_model.safetensors")
    assert done["parameters"] == sum(x.size for x in adapter.values())
    old, new = (
        safetensors.numpy.load_file(x / "model.safetensors") for x in (base, tmp_path / "merged")
    )
    name = "transformer.h.0.mlp.c_fc"
    a, b = (adapter[f"base_model.model.{name}.lora_{x}.weight"] for x in "AB")
    change = config["lora_alpha"] / config["r"] * b @ a
    np.testing.assert_allclose(new[f"{name}.weight"] - old[f"{name}.weight"], change.T, atol=1e-6)
    with pytest.raises(ValueError, match="an export of another model"):
        lab.load(tuned, 0).export(out, adapter=True)


def test_a_fully_tuned_model_has_no_adapter_and_can_keep_its_base_s_precision(tmp_path, data):
    base, out = write_tiny(tmp_path / "base", "llama"), tmp_path / "out"
    assert tune(tmp_path / "run", data, base, model__lora_rank=0, train__steps=0).json
    given = "export", f"--workdir={tmp_path / 'run'}", f"--out={out}"
    for flags, cause in (([], "tuned every weight"), (["--precision=base"], "only one of them")):
        done = ssjax(*given, "--adapter", *flags)
        assert (done.status, cause in done.err, out.exists()) == (2, True, False)
    assert ssjax(*given, "--precision=base").json
    assert (out / "model.safetensors").read_bytes() == (base / "model.safetensors").read_bytes()
