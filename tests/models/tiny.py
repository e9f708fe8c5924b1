"""Tiny random models of each family, as folders in the layout of `transformers`."""

import json
import pathlib
import zlib

import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

END, START = 256, 257
_ROTARY = {
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "rope_theta": 500.0,
}
CONFIGS = {
    "gpt2": {"vocab_size": 257, "n_embd": 16, "n_layer": 2, "n_head": 2, "n_positions": 256},
    "llama": _ROTARY | {"vocab_size": 258, "tie_word_embeddings": True, "dtype": "bfloat16"},
    "qwen2": _ROTARY | {"vocab_size": 264},
    "qwen3": _ROTARY | {"vocab_size": 264, "head_dim": 8},
}
FAMILIES = tuple(CONFIGS)
_LLAMA3 = {"rope_type": "llama3", "rope_theta": 50.0, "original_max_position_embeddings": 64}
_LLAMA3 |= {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
# What is compared with `transformers`: these models, on these texts, at these tokens.
VARIANTS = {family: {"family": family} for family in FAMILIES} | {
    "llama3": {"family": "llama", "rope_parameters": _LLAMA3, "head_dim": 8}
    | {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": False}
}
PROMPTS, COMPLETIONS = ["The café is\n", "A", "one two "], [" open", " b c", ""]
SAMPLED = [0, 100, 256]


def write_tiny(folder, family="gpt2", seed=0, **overrides):
    """Tokens are the 256 bytes and an end. Llama's tokeniser puts a start token in front, and the
    Qwens have no start token and more rows than ids. `overrides` go into config.json."""
    folder = pathlib.Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    ids = {"bos_token_id": START if family == "llama" else END, "eos_token_id": END}
    config = {"model_type": family} | ids | CONFIGS[family] | overrides
    (folder / "config.json").write_text(json.dumps(config))
    tensors = {}
    for name, shape in (_gpt2(config) if family == "gpt2" else _llama(config, family)).items():
        value = np.random.RandomState([seed, zlib.crc32(name.encode())]).normal(0, 0.3, shape)
        value += len(shape) == 1 and name.endswith("weight")
        tensors[name] = value.astype(jnp.dtype(config.get("dtype", "float32")))
    safetensors.numpy.save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    _write_tokeniser(folder, family)
    return folder


def _gpt2(config):
    width = config["n_embd"]
    shapes = {
        "wte.weight": (config["vocab_size"], width),
        "wpe.weight": (config["n_positions"], width),
        "ln_f.weight": (width,),
        "ln_f.bias": (width,),
    }
    block = {
        "ln_1": (width,),
        "ln_2": (width,),
        "attn.c_attn": (width, 3 * width),
        "attn.c_proj": (width, width),
        "mlp.c_fc": (width, 4 * width),
        "mlp.c_proj": (4 * width, width),
    }
    for layer in range(config["n_layer"]):
        for name, shape in block.items():
            shapes |= {f"h.{layer}.{name}.weight": shape, f"h.{layer}.{name}.bias": shape[-1:]}
    return {f"transformer.{name}": shape for name, shape in shapes.items()}


def _llama(config, family):
    width, hidden = config["hidden_size"], config["intermediate_size"]
    depth = config.get("head_dim", width // config["num_attention_heads"])
    queries, keys = depth * config["num_attention_heads"], depth * config["num_key_value_heads"]
    table = (config["vocab_size"], width)
    shapes = {"model.embed_tokens.weight": table, "model.norm.weight": (width,)}
    if not config.get("tie_word_embeddings"):
        shapes["lm_head.weight"] = table
    block = {
        "input_layernorm": (width,),
        "post_attention_layernorm": (width,),
        "self_attn.q_proj": (queries, width),
        "self_attn.k_proj": (keys, width),
        "self_attn.v_proj": (keys, width),
        "self_attn.o_proj": (width, queries),
        "mlp.gate_proj": (hidden, width),
        "mlp.up_proj": (hidden, width),
        "mlp.down_proj": (width, hidden),
    }
    if family == "qwen3":
        block |= {"self_attn.q_norm": (depth,), "self_attn.k_norm": (depth,)}
    biased = ["q_proj", "k_proj", "v_proj"] * (family == "qwen2")
    biased += ["q_proj", "k_proj", "v_proj", "o_proj"] * config.get("attention_bias", False)
    biased += ["gate_proj", "up_proj", "down_proj"] * config.get("mlp_bias", False)
    for layer in range(config["num_hidden_layers"]):
        for name, shape in block.items():
            shapes[f"model.layers.{layer}.{name}.weight"] = shape
            if name.endswith(tuple(biased)):
                shapes[f"model.layers.{layer}.{name}.bias"] = shape[:1]
    return shapes


def _write_tokeniser(folder, family):
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokeniser = Tokenizer(models.BPE({byte: i for i, byte in enumerate(alphabet)}, []))
    tokeniser.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokeniser.decoder = decoders.ByteLevel()
    tokeniser.add_special_tokens(["<|end|>"])
    names = {"eos_token": "<|end|>", "bos_token": "<|end|>" if family == "gpt2" else None}
    if family == "llama":
        names["bos_token"] = "<|start|>"
        tokeniser.add_special_tokens(["<|start|>"])
        tokeniser.post_processor = processors.TemplateProcessing(
            single="<|start|> $A", special_tokens=[("<|start|>", START)]
        )
    tokeniser.save(str(folder / "tokenizer.json"))
    names["tokenizer_class"] = "PreTrainedTokenizerFast"
    (folder / "tokenizer_config.json").write_text(json.dumps(names))


def trained_looking(adapter):
    """An adapter of the same shapes that changes the logits much, each weight from its own name."""
    draws = {name: np.random.RandomState(zlib.crc32(name.encode())) for name in adapter}
    return {
        name: np.float32(draws[name].normal(0, 0.5 / max(x.shape) ** 0.5, x.shape))
        for name, x in adapter.items()
    }
