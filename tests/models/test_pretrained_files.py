"""Loading a pretrained model's folder, refusing what is not built, and writing one back."""

import json

import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy
from huggingface_hub import errors

from ssjax import pretrained
from ssjax._src.data.hugging_face import HuggingFace
from ssjax._src.errors import UserError
from ssjax._src.evaluation import hub_layout
from ssjax._src.models.architecture import Architecture
from ssjax._src.models.pretrained.files import resolve
from ssjax._src.models.pretrained.layout import read_layout
from tests.models.tiny import VARIANTS, trained_looking, write_tiny
from tests.tuning import Hub, edit, hub_error


def restate(folder, **fields):
    config = json.loads((folder / "config.json").read_text()) | fields
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def rewrite(folder, change):
    path = folder / "model.safetensors"
    safetensors.numpy.save_file(change(safetensors.numpy.load_file(path)), path)
    return folder


def architecture_of(folder, **fields):
    return Architecture(**{"kind": "pretrained", "name": str(folder), "vocabulary": 257} | fields)


def weights_of(folder):
    return architecture_of(folder, lora_rank=0).initial_parameters(0)


def test_rope_theta_and_rope_parameters_state_the_same_embedding(tmp_path):
    def frequencies(**fields):
        return read_layout(resolve(str(write_tiny(tmp_path, "llama", **fields)))).frequencies[0]

    assert frequencies(rope_theta=100) == (1, 0.1)
    new = {"rope_type": "default", "rope_theta": 100}
    assert frequencies(rope_theta=None, rope_parameters=new) == (1, 0.1)
    scaling = dict(VARIANTS["llama3"]["rope_parameters"])
    scaled = frequencies(rope_parameters=scaling)
    assert frequencies(rope_theta=scaling.pop("rope_theta"), rope_scaling=scaling) == scaled
    assert scaled != frequencies(rope_theta=50)


@pytest.mark.parametrize(
    ("family", "fields", "named"),
    [
        ("llama", {"model_type": "gemma2"}, "model_type='gemma2'"),
        (
            "llama",
            {"model_type": "gemma3", "text_config": {"model_type": "gemma3_text"}},
            "'gemma3', .* as a Gemma3ForCausalLM",
        ),
        ("llama", {"architectures": ["LlamaForSequenceClassification"]}, "SequenceClassification"),
        ("llama", {"auto_map": {"AutoModel": "own.Model"}}, "auto_map"),
        ("llama", {"quantization_config": {"bits": 4}}, "quantization_config"),
        ("llama", {"hidden_act": "mish"}, "hidden_act='mish'"),
        ("llama", {"rope_scaling": {"type": "dynamic", "factor": 2}}, "rope_type='dynamic'"),
        ("llama", {"rope_parameters": {"rope_type": "yarn"}}, "rope_type='yarn'"),
        ("llama", {"rope_parameters": {"rope_type": "llama3"}}, "factor=None"),
        ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor=0.5"),
        ("llama", {"num_key_value_heads": 3}, "num_key_value_heads=3"),
        ("llama", {"hidden_size": "16"}, "hidden_size='16'"),
        ("llama", {"dtype": "float8_e4m3fn"}, "float8_e4m3fn"),
        ("llama", {"sliding_window": 8}, "sliding_window=8"),
        ("olmo2", {"layer_types": ["full_attention", "sliding_attention"]}, "sliding_attention"),
        ("olmo2", {"clip_qkv": 8}, "clip_qkv=8"),
        ("mistral", {"sliding_window": 0}, "sliding_window=0"),
        ("mistral", {"layer_types": ["full_attention"]}, "each of its 2 layers"),
        ("smollm3", {"no_rope_layers": [1, 2]}, "no_rope_layers=2"),
        ("gemma3_text", {"final_logit_softcapping": 30.0}, "final_logit_softcapping"),
        ("gemma3_text", {"attn_logit_softcapping": 50.0}, "attn_logit_softcapping"),
        ("gemma3_text", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ("gemma3_text", {"layer_types": ["chunked_attention"] * 2}, "chunked_attention"),
        ("gemma3_text", {"rope_parameters": {"rope_theta": 5}}, "rope_parameters="),
        ("gpt_neox", {"rotary_pct": 0.4}, "rotary_pct"),
        ("qwen3", {"layer_types": ["full_attention", "sliding_attention"]}, "sliding_attention"),
        ("gpt2", {"scale_attn_weights": False}, "scale_attn_weights"),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "inverse_layer_idx"),
        ("gpt2", {"n_layer": 3}, "lack the tensor transformer.h.2"),
        ("gpt2", {"n_layer": 1}, "no place for the tensor transformer.h.1"),
        ("gpt2", {"n_inner": 8}, r"has the shape .* calls for"),
        ("gpt2", {"vocab_size": 200}, "257 ids, and .* embeds only 200"),
    ],
)
def test_what_is_not_built_is_refused_by_name(tmp_path, family, fields, named):
    with pytest.raises(UserError, match=named):
        weights_of(restate(write_tiny(tmp_path, family), **fields))


def test_weights_that_are_quantised_cut_or_pickled_are_refused(tmp_path):
    rewrite(write_tiny(tmp_path), lambda old: {n: x.astype(np.int8) for n, x in old.items()})
    with pytest.raises(UserError, match="of the type I8"):
        weights_of(tmp_path)
    path = write_tiny(tmp_path / "cut") / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(UserError, match="no whole safetensors file"):
        weights_of(path.parent)
    path = write_tiny(tmp_path / "pickled") / "model.safetensors"
    path.rename(path.with_name("pytorch_model.bin"))
    assert architecture_of(path.parent).shapes()["embed/weight"].shape == (257, 16)
    with pytest.raises(UserError, match="loads no pickle"):
        weights_of(path.parent)


def test_the_first_gpt2_files_load_with_their_short_names_and_masks(tmp_path):
    def as_at_first(old):
        mask = {"h.0.attn.bias": np.ones((1, 1, 4, 4), np.float32)}
        return {name.removeprefix("transformer."): x for name, x in old.items()} | mask

    expected = weights_of(write_tiny(tmp_path / "new"))
    np.testing.assert_equal(weights_of(rewrite(write_tiny(tmp_path), as_at_first)), expected)


@pytest.mark.parametrize("head", ["its own", "a copy", "the only table"])
def test_a_stored_head_is_used_whatever_the_flag_says(tmp_path, head):
    def change(old):
        if head != "its own":
            old["lm_head.weight"] = old["model.embed_tokens.weight"]
        return {n: x for n, x in old.items() if head != "the only table" or "embed" not in n}

    expected = weights_of(write_tiny(tmp_path / "untied", "qwen2"))
    if head != "its own":
        del expected["unembed/weight"]
    folder = restate(rewrite(write_tiny(tmp_path, "qwen2"), change), tie_word_embeddings=True)
    np.testing.assert_equal(weights_of(folder), expected)
    written = dict(hub_layout.model_files(architecture_of(folder, lora_rank=0), expected))
    assert json.loads(written["config.json"])["tie_word_embeddings"] == (head != "its own")


def test_an_export_states_its_rotary_embedding_as_transformers_4_reads_it_too(tmp_path):
    folder = write_tiny(tmp_path, **VARIANTS["llama3"])
    written = dict(hub_layout.model_files(architecture_of(folder, lora_rank=0), weights_of(folder)))
    config = json.loads(written["config.json"])
    assert (config["rope_theta"], config["rope_scaling"]["factor"]) == (50, 8)


@pytest.mark.parametrize("variant", ["gemma3_deep", "gpt_neox_serial", "smollm3_deep"])
def test_an_export_has_the_same_frequencies_without_rope_parameters(tmp_path, variant):
    model = architecture_of(write_tiny(tmp_path / "base", **VARIANTS[variant]), lora_rank=0)
    hub_layout.write_model(model, model.initial_parameters(0), tmp_path)
    older = read_layout(resolve(str(restate(tmp_path, rope_parameters=None))))
    assert older.frequencies == model.model.layout.frequencies


@pytest.mark.parametrize(("family", "dtype"), [("llama", "bfloat16"), ("gpt_neox", "float16")])
def test_an_export_in_half_precision_is_the_merged_model_rounded_once(tmp_path, family, dtype):
    model = architecture_of(write_tiny(tmp_path, family), lora_rank=2)
    weights = model.initial_parameters(0)
    weights |= trained_looking({name: x for name, x in weights.items() if model.trains(name)})
    wide, half = (dict(hub_layout.model_files(model, weights, x)) for x in ("float32", dtype))
    assert dtype in json.loads(half["config.json"]).values()
    (tmp_path / "half").write_bytes(half["model.safetensors"])
    found = safetensors.numpy.load_file(tmp_path / "half")
    for name, value in safetensors.numpy.load(wide["model.safetensors"]).items():
        assert found[name].tobytes() == value.astype(dtype).tobytes()


def test_a_weight_that_float16_cannot_hold_is_not_exported_as_infinity(tmp_path):
    model = architecture_of(write_tiny(tmp_path, "gpt_neox"), lora_rank=0)
    weights = model.initial_parameters(0) | {"norm/bias": np.full(16, 7e4, np.float32)}
    with pytest.raises(UserError, match="norm/bias has grown too large for float16"):
        dict(hub_layout.model_files(model, weights, "float16"))


def test_an_adapter_names_its_base_s_commit_and_has_the_names_and_shapes_of_peft(
    tmp_path, monkeypatch
):
    commit = Hub(tmp_path, monkeypatch).commit(0)
    model = architecture_of(Hub.NAME, lora_rank=2, lora_alpha=6.0)
    adapter = trained_looking({n: x for n, x in model.shapes().items() if model.trains(n)})
    written = dict(hub_layout.adapter_files(model, adapter))
    config = json.loads(written["adapter_config.json"])
    assert (config["base_model_name_or_path"], config["revision"]) == (Hub.NAME, commit)
    assert (config["r"], config["lora_alpha"], config["fan_in_fan_out"]) == (2, 6, True)
    assert config["target_modules"] == ["c_attn", "c_fc", "c_proj"]
    tensors = safetensors.numpy.load(written["adapter_model.safetensors"])
    found = tensors["base_model.model.transformer.h.0.attn.c_attn.lora_B.weight"]
    assert (len(tensors), found.shape) == (8, (48, 2))
    np.testing.assert_array_equal(found, adapter["blocks/0/query_key_value/lora_b"])


def test_the_hub_is_asked_for_end_tokens_and_templates_and_for_weights_only_in_need(
    tmp_path, monkeypatch
):
    hub = Hub(tmp_path, monkeypatch)
    published = tmp_path / hub.commit(0)
    edit(published / "generation_config.json", eos_token_id=[256, 5])
    names = ["additional_chat_templates/tools.jinja", "chat_template.jinja"]
    for name in names:
        (published / name).parent.mkdir(exist_ok=True)
        (published / name).write_text(name)
    assert architecture_of(Hub.NAME).shapes()
    assert not any(tmp_path.glob("cache/*/*.safetensors"))
    assert pretrained.load(Hub.NAME)._architecture.rules.other_ends == (5,)
    assert [path.read_text() for path in resolve(Hub.NAME).templates().values()] == names


@pytest.mark.parametrize("fetch", [resolve, lambda name: HuggingFace.learn([], name)])
def test_a_gated_model_s_refusal_says_so_and_how_to_log_in(monkeypatch, fetch):
    def download(*arguments, **options):
        raise hub_error(errors.GatedRepoError, "401 Client Error.\n\nAccess is restricted.")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    with pytest.raises(UserError, match=r"Access is restricted.* is gated.* log in"):
        fetch("owner/gated")


def test_a_folder_whose_weights_changed_is_not_the_recorded_revision(tmp_path):
    first = resolve(str(write_tiny(tmp_path / "a"))).revision
    assert resolve(str(write_tiny(tmp_path / "copy")), first).revision == first
    with pytest.raises(UserError, match=f"is not model.revision={first}"):
        resolve(str(write_tiny(tmp_path / "a", seed=1)), first)


@pytest.mark.parametrize("name", ["", "gpt2", "/no/such/folder", "../up"])
def test_a_name_that_cannot_be_on_the_hub_is_not_sent_there(name):
    with pytest.raises(UserError, match="neither a folder nor OWNER/NAME"):
        resolve(name)


@pytest.mark.parametrize("family", ["gpt2", "qwen3"])
def test_an_export_in_many_files_holds_each_projection_with_its_adapter_merged(
    tmp_path, family, monkeypatch
):
    monkeypatch.setattr(hub_layout, "FILE_BYTES", 10_000)
    model = architecture_of(write_tiny(tmp_path / "base", family), lora_rank=2, lora_alpha=6.0)
    base = model.initial_parameters(0)
    adapter = trained_looking({name: x for name, x in base.items() if model.trains(name)})
    (out := tmp_path / "out").mkdir()
    hub_layout.write_model(model, base | adapter, out)
    files = resolve(str(out)).weights()
    assert len(files) > 2
    merged = weights_of(out)
    assert merged.keys() == base.keys() - adapter.keys()
    for name, value in merged.items():
        a, b = (adapter.get(name.replace("/weight", f"/lora_{x}")) for x in "ab")
        change = 0 if a is None or name.endswith("bias") else 3 * b @ a
        np.testing.assert_allclose(value, base[name] + change, atol=1e-6)
    files[1].unlink()
    with pytest.raises(UserError, match=f"lists {files[1].name}"):
        resolve(str(out))


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"lora_rank": -1}, "lora_rank"),
        ({"lora_rank": 17}, "more than the model's width"),
        ({"dropout": 1}, "dropout"),
        ({"precision": "int8"}, "precision"),
        ({"prompt": "no place"}, "has no {source}"),
    ],
)
def test_load_refuses_options_that_make_no_sense(tmp_path, options, complaint):
    with pytest.raises(UserError, match=complaint):
        pretrained.load(write_tiny(tmp_path), **options)


def test_texts_come_back_from_their_ids_and_one_text_is_no_list(tmp_path):
    model = pretrained.load(write_tiny(tmp_path, "llama"))
    texts = ["café ", "", "<|end|>\n"]
    assert model.texts(model.completions(texts)) == texts
    assert (model.completions(texts) == 256).sum(1).tolist() == [1, 1, 1]
    assert (model.prompts(texts) == 257).sum(1).tolist() == [1, 1, 1]
    with pytest.raises(UserError, match="a list of at least one text"):
        model.prompts("one")
