"""Reads a model's config.json. An option that would change the arithmetic is built or refused."""

import dataclasses
import math
from typing import Any

import numpy as np

from ssjax._src.errors import UserError
from ssjax._src.models.pretrained.files import Files

_ROTARY = {"hidden_act": "silu", "rms_norm_eps": 1e-6, "tie_word_embeddings": False}
_QWEN = _ROTARY | {"max_position_embeddings": 32768, "num_key_value_heads": 32}
# Each family's class in `transformers`, and what that assumes of a field which the file leaves out.
_FAMILIES: dict[str, tuple[str, dict[str, Any]]] = {
    "gpt2": (
        "GPT2LMHeadModel",
        {
            "activation_function": "gelu_new",
            "layer_norm_epsilon": 1e-5,
            "n_positions": 1024,
            "tie_word_embeddings": True,
        },
    ),
    "llama": ("LlamaForCausalLM", _ROTARY | {"max_position_embeddings": 2048}),
    "qwen2": ("Qwen2ForCausalLM", _QWEN),
    "qwen3": ("Qwen3ForCausalLM", _QWEN | {"head_dim": 128}),
}
_ACTIVATIONS = {
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "gelu": "gelu",
    "relu": "relu",
    "silu": "silu",
    "swish": "silu",
}
# Options that are not built, unless they are absent, null, false or empty.
_UNSUPPORTED = (
    "auto_map",
    "quantization_config",
    "use_sliding_window",
    "add_cross_attention",
    "scale_attn_by_inverse_layer_idx",
    "rope_interleaved",
    "pruned_heads",
    "per_layer_config",
)
_LLAMA3 = ("factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings")


@dataclasses.dataclass(frozen=True, kw_only=True)
class NetworkLayout:
    """A model's sizes and options.

    Attributes:
        rows: The rows of the embedding, which may be more than the tokeniser has ids.
        positions: The most tokens that the model can be fed in a row.
        depth: The size of one head.
        biased: The projections that have a bias.
        frequencies: Those of the rotary embedding. GPT-2 has a table of positions instead.
        dtype: That of the stored weights.
    """

    family: str
    rows: int
    positions: int
    width: int
    layers: int
    heads: int
    key_heads: int
    depth: int
    hidden: int
    activation: str
    norm_epsilon: float
    biased: tuple[str, ...]
    frequencies: tuple[float, ...] = ()
    tied: bool
    dtype: str


@dataclasses.dataclass(frozen=True)
class _Config:
    name: str
    values: dict[str, Any]

    def refuse(self, field: str, value: Any, allowed: str) -> UserError:
        return UserError(
            f"{self.name}: config.json has {field}={value!r:.80}, which ssjax does not support; "
            f"choose a model with {allowed}"
        )

    def choice(self, field: str, allowed: Any, default: Any = None) -> Any:
        value = self.values.get(field, default)
        if value not in list(allowed):
            raise self.refuse(field, value, f"{field} of {' or '.join(map(str, allowed))}")
        return value

    def number(self, field: str, default: Any = None, kinds: tuple = (int, float)) -> Any:
        value = default if self.values.get(field) is None else self.values[field]
        if type(value) not in kinds or not 0 < value < math.inf:
            raise self.refuse(field, value, f"a positive {kinds[-1].__name__} there")
        return value

    def size(self, field: str, default: int | None = None) -> int:
        return self.number(field, default, (int,))


def read_layout(files: Files) -> NetworkLayout:
    stated = _Config(files.name, files.read_json("config.json"))
    family = stated.choice("model_type", _FAMILIES)
    architecture, defaults = _FAMILIES[family]
    config = _Config(files.name, defaults | stated.values)
    if config.values.get("architectures"):
        config.choice("architectures", [[architecture]])
    for field in _UNSUPPORTED:
        if config.values.get(field):
            raise config.refuse(field, config.values[field], f"no {field}")
    # The Qwens state a window that they do not use. In any other model, `generate` applies it.
    if not family.startswith("qwen") and config.values.get("sliding_window"):
        raise config.refuse("sliding_window", config.values["sliding_window"], "no sliding_window")
    for kind in config.values.get("layer_types") or ():
        if kind != "full_attention":
            raise config.refuse("layer_types", kind, "full_attention in every layer")
    for field in ("scale_attn_weights", "is_causal"):
        config.choice(field, [True], True)
    dtype = config.values.get("dtype") or config.values.get("torch_dtype") or "float32"
    if dtype not in ("float32", "bfloat16", "float16"):
        raise config.refuse("dtype", dtype, "float32, bfloat16 or float16 weights")
    return NetworkLayout(
        family=family,
        rows=config.size("vocab_size"),
        tied=config.choice("tie_word_embeddings", [True, False]),
        dtype=dtype,
        **(_of_gpt2(config) if family == "gpt2" else _of_llama(config, family)),
    )


def _of_gpt2(config: _Config) -> dict[str, Any]:
    width, heads = config.size("n_embd"), config.size("n_head")
    if width % heads:
        raise config.refuse("n_head", heads, "heads that divide n_embd")
    return {
        "positions": config.size("n_positions"),
        "width": width,
        "layers": config.size("n_layer"),
        "heads": heads,
        "key_heads": heads,
        "depth": width // heads,
        "hidden": config.size("n_inner", 4 * width),
        "activation": _ACTIVATIONS[config.choice("activation_function", _ACTIVATIONS)],
        "norm_epsilon": config.number("layer_norm_epsilon"),
        "biased": ("query_key_value", "output", "up", "down"),
    }


def _of_llama(config: _Config, family: str) -> dict[str, Any]:
    """Qwen 2 is a Llama with three biases, and Qwen 3 one that normalises queries and keys."""
    width, heads = config.size("hidden_size"), config.size("num_attention_heads")
    key_heads = config.size("num_key_value_heads", heads)
    depth = config.size("head_dim", width // heads)
    if heads % key_heads:
        raise config.refuse("num_key_value_heads", key_heads, "key heads that divide its heads")
    if depth % 2:
        raise config.refuse("head_dim", depth, "heads of an even size")
    biased: tuple[str, ...] = ()
    if family == "qwen2":
        biased = ("query", "key", "value")
    elif config.values.get("attention_bias"):
        biased = ("query", "key", "value", "output")
    if family == "llama" and config.values.get("mlp_bias"):
        biased += ("gate", "up", "down")
    return {
        "positions": config.size("max_position_embeddings"),
        "width": width,
        "layers": config.size("num_hidden_layers"),
        "heads": heads,
        "key_heads": key_heads,
        "depth": depth,
        "hidden": config.size("intermediate_size"),
        "activation": _ACTIVATIONS[config.choice("hidden_act", _ACTIVATIONS)],
        "norm_epsilon": config.number("rms_norm_eps"),
        "biased": biased,
        "frequencies": tuple(_frequencies(config, depth).tolist()),
    }


def _frequencies(config: _Config, depth: int) -> np.ndarray:
    """`transformers` 4 wrote rope_theta and rope_scaling, and 5 has both in rope_parameters."""
    values = config.values
    stated = values.get("rope_scaling") or values.get("rope_parameters") or {}
    if not isinstance(stated, dict) or any(isinstance(x, dict) for x in stated.values()):
        raise config.refuse("rope_parameters", stated, "one rotary embedding for all layers")
    outer = {n: values[n] for n in ("rope_theta", "partial_rotary_factor") if values.get(n)}
    rope = _Config(config.name, outer | stated)
    rope.choice("partial_rotary_factor", [1], 1)
    kind = rope.choice("rope_type", ["default", "llama3"], stated.get("type", "default"))
    plain = rope.number("rope_theta", 10_000.0) ** -(np.arange(0, depth, 2) / depth)
    if kind == "default":
        return plain
    # Llama 3 slows the long waves by `factor`, keeps the short ones, and blends those between.
    factor, low, high = map(rope.number, _LLAMA3[:3])
    if high <= low:
        raise config.refuse("high_freq_factor", high, "one above its low_freq_factor")
    span = config.size(_LLAMA3[3], rope.size(_LLAMA3[3], values["max_position_embeddings"]))
    kept = np.clip((span * plain / (2 * np.pi) - low) / (high - low), 0, 1)
    return plain * (kept + (1 - kept) / factor)
