"""Llama, SmolLM2 among them. Most other families say how they differ from it."""

from typing import Any

from ssjax._src.models.pretrained import rotary
from ssjax._src.models.pretrained.family import Family, NetworkLayout
from ssjax._src.models.pretrained.stated import Stated

NAMES = {
    "embed": "model.embed_tokens",
    "blocks": "model.layers",
    "attention_norm": "input_layernorm",
    "query": "self_attn.q_proj",
    "key": "self_attn.k_proj",
    "value": "self_attn.v_proj",
    "query_norm": "self_attn.q_norm",
    "key_norm": "self_attn.k_norm",
    "output": "self_attn.o_proj",
    "mlp_norm": "post_attention_layernorm",
    "gate": "mlp.gate_proj",
    "up": "mlp.up_proj",
    "down": "mlp.down_proj",
    "norm": "model.norm",
    "unembed": "lm_head",
}
DEFAULTS = {
    "hidden_act": "silu",
    "max_position_embeddings": 2048,
    "rms_norm_eps": 1e-6,
    "tie_word_embeddings": False,
}


def attention_biases(config: Stated) -> tuple[str, ...]:
    return ("query", "key", "value", "output") if config.values.get("attention_bias") else ()


def read(
    config: Stated, *, activation: str = "hidden_act", ropes: list[dict[str, Any]] | None = None
) -> NetworkLayout:
    """`activation` names its field, and `ropes` has each layer's rotary settings if they differ."""
    width, heads = config.size("hidden_size"), config.size("num_attention_heads")
    key_heads, layers = config.size("num_key_value_heads", heads), config.size("num_hidden_layers")
    if heads % key_heads:
        raise config.refuse("num_key_value_heads", key_heads, "key heads that divide its heads")
    depth = config.size("head_dim", width // heads)
    ropes = ropes or [rotary.settings(config)] * layers
    mlp_biases = ("gate", "up", "down") if config.values.get("mlp_bias") else ()
    return NetworkLayout(
        positions=config.size("max_position_embeddings"),
        width=width,
        layers=layers,
        heads=heads,
        key_heads=key_heads,
        depth=depth,
        hidden=config.size("intermediate_size"),
        activation=config.activation(activation),
        norm_epsilon=config.number("rms_norm_eps"),
        biased=attention_biases(config) + mlp_biases,
        frequencies=tuple(rotary.frequencies(config, own, depth) for own in ropes),
        names=NAMES,
        **config.table(),
    )


FAMILY = Family(architecture="LlamaForCausalLM", defaults=DEFAULTS, read=read)
