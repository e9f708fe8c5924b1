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
    # These have the fields of the first checkpoints of their families.
    "mistral": _ROTARY | {"vocab_size": 258, "sliding_window": 4},
    "olmo2": _ROTARY | {"vocab_size": 264},
    "smollm3": _ROTARY
    | {"vocab_size": 257, "tie_word_embeddings": True, "no_rope_layers": [0, 1]}
    | {"use_sliding_window": False, "sliding_window": None},
    "gemma3_text": _ROTARY
    | {"vocab_size": 258, "tie_word_embeddings": True, "head_dim": 8, "query_pre_attn_scalar": 5}
    | {"sliding_window": 4, "sliding_window_pattern": 2, "rope_local_base_freq": 20.0}
    | {"rope_scaling": {"rope_type": "linear", "factor": 8.0}, "torch_dtype": "bfloat16"},
    "gpt_neox": {n: x for n, x in _ROTARY.items() if n not in ("num_key_value_heads", "rope_theta")}
    | {"vocab_size": 264, "num_attention_heads": 2, "rotary_pct": 0.5, "rotary_emb_base": 30}
    | {"torch_dtype": "float16"},
}
_WITH_START = ("llama", "mistral", "gemma3_text")
FAMILIES = tuple(CONFIGS)
_LLAMA3 = {"rope_type": "llama3", "rope_theta": 50.0, "original_max_position_embeddings": 64}
_LLAMA3 |= {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
# What is compared with `transformers`: these models, on these texts, at these tokens.
VARIANTS = {family: {"family": family} for family in FAMILIES} | {
    "llama3": {"family": "llama", "rope_parameters": _LLAMA3, "head_dim": 8}
    | {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": False}
}
_KINDS = ["sliding_attention", "full_attention"]
_SLIDES = {"use_sliding_window": True, "sliding_window": 3}
_BY_KIND = {
    "sliding_attention": {"rope_type": "default", "rope_theta": 40.0},
    "full_attention": {"rope_type": "linear", "factor": 2.0, "rope_theta": 900.0},
}
# Other options, the fields of `transformers` 5, and more layers than are written out.
FURTHER = {
    "qwen2_sliding": {"family": "qwen2", "max_window_layers": 1} | _SLIDES,
    "qwen3_sliding": {"family": "qwen3", "layer_types": _KINDS} | _SLIDES,
    "mistral_full": {"family": "mistral", "sliding_window": None, "head_dim": 8},
    "mistral_mixed": {"family": "mistral", "layer_types": _KINDS, "head_dim": 8},
    "gpt_neox_serial": {"family": "gpt_neox", "use_parallel_residual": False}
    | {"rope_parameters": {"rope_type": "default", "rope_theta": 70, "partial_rotary_factor": 0.75}}
    | {"attention_bias": False, "hidden_act": "gelu_fast"},
    "gemma3_deep": {"family": "gemma3_text", "num_hidden_layers": 13, "rope_scaling": None}
    | {"layer_types": [_KINDS[i % 3 == 1] for i in range(13)], "rope_parameters": _BY_KIND},
    "smollm3_deep": {"family": "smollm3", "num_hidden_layers": 13, "no_rope_layers": None}
    | {"rope_parameters": {"rope_type": "default", "rope_theta": 70.0}}
    | _SLIDES,
}
VARIANTS |= FURTHER
PROMPTS, COMPLETIONS = ["The café is\n", "A", "one two "], [" open", " b c", ""]
SAMPLED = [0, 100, 256]


def write_tiny(folder, family="gpt2", seed=0, **overrides):
    """Tokens are the 256 bytes and an end. Some tokenisers put a start token in front, and some
    models have more rows than ids. `overrides` go into config.json."""
    folder = pathlib.Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    ids = {"bos_token_id": START if family in _WITH_START else END, "eos_token_id": END}
    ids |= {"pad_token_id": None} if family == "smollm3" else {}  # Its default lies past the table.
    config = {"model_type": family} | ids | CONFIGS[family] | overrides
    (folder / "config.json").write_text(json.dumps(config))
    tensors, dtype = {}, config.get("dtype", config.get("torch_dtype", "float32"))
    for name, shape in {"gpt2": _gpt2, "gpt_neox": _gpt_neox}.get(family, _llama)(config).items():
        value = np.random.RandomState([seed, zlib.crc32(name.encode())]).normal(0, 0.3, shape)
        value += len(shape) == 1 and name.endswith("weight") and family != "gemma3_text"
        tensors[name] = value.astype(jnp.dtype(dtype))
    if family == "gpt_neox":  # Pythia's files hold these constants of each layer.
        own = "gpt_neox.layers.0.attention"
        tensors[f"{own}.bias"] = np.tri(4, dtype=bool)[None, None]
        tensors[f"{own}.masked_bias"] = np.array(-np.inf, np.float16)
        tensors[f"{own}.rotary_emb.inv_freq"] = np.ones(2, np.float16)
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


def _gpt_neox(config):
    width, hidden = config["hidden_size"], config["intermediate_size"]
    parts = {"final_layer_norm": (width,)}
    block = {
        "input_layernorm": (width,),
        "post_attention_layernorm": (width,),
        "attention.query_key_value": (3 * width, width),
        "attention.dense": (width, width),
        "mlp.dense_h_to_4h": (hidden, width),
        "mlp.dense_4h_to_h": (width, hidden),
    }
    for layer in range(config["num_hidden_layers"]):
        parts |= {f"layers.{layer}.{name}": shape for name, shape in block.items()}
    table = (config["vocab_size"], width)
    shapes = {"gpt_neox.embed_in.weight": table, "embed_out.weight": table}
    for name, shape in parts.items():
        shapes[f"gpt_neox.{name}.weight"] = shape
        if config.get("attention_bias", True) or ".attention." not in name:
            shapes[f"gpt_neox.{name}.bias"] = shape[:1]
    return shapes


def _llama(config):
    family = config["model_type"]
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
    if family == "olmo2":
        del block["input_layernorm"]
        block |= {"self_attn.q_norm": (queries,), "self_attn.k_norm": (keys,)}
        block["post_feedforward_layernorm"] = (width,)
    if family == "gemma3_text":
        block |= {f"{x}_feedforward_layernorm": (width,) for x in ("pre", "post")}
    if family in ("qwen3", "gemma3_text"):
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
    if family in _WITH_START:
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
