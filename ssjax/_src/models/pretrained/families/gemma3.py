"""Gemma 3: four norms a layer, and sliding and full layers with a rotary embedding for each."""

import dataclasses
from typing import Any

from ssjax._src.models.pretrained import rotary
from ssjax._src.models.pretrained.families import llama
from ssjax._src.models.pretrained.family import Block, Family, NetworkLayout
from ssjax._src.models.pretrained.stated import FULL, SLIDING, Stated

_NAMES = llama.NAMES | {
    "attention_output_norm": "post_attention_layernorm",
    "mlp_norm": "pre_feedforward_layernorm",
    "mlp_output_norm": "post_feedforward_layernorm",
}
_DEFAULTS = {
    "head_dim": 256,
    "hidden_activation": "gelu_pytorch_tanh",
    "max_position_embeddings": 131_072,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "query_pre_attn_scalar": 256,
    "rms_norm_eps": 1e-6,
    "sliding_window": 4096,
    "sliding_window_pattern": 6,
    "tie_word_embeddings": True,
    "vocab_size": 262_208,
}


def _ropes(config: Stated) -> tuple[dict[str, Any], dict[str, Any]]:
    """The rotary settings of the full layers, which alone take rope_scaling, and of the others."""
    by_kind = Stated(config.name, config.section("rope_parameters"))
    if by_kind.values.keys() - {FULL, SLIDING}:
        raise config.refuse("rope_parameters", by_kind.values, f"only {FULL} and {SLIDING} there")
    full = by_kind.section(FULL) | config.section("rope_scaling")
    return (
        {"rope_theta": config.number("rope_theta", 1e6)} | full,
        {"rope_theta": config.number("rope_local_base_freq", 1e4)} | by_kind.section(SLIDING),
    )


def _read(config: Stated) -> NetworkLayout:
    config.require_none(
        "attn_logit_softcapping", "final_logit_softcapping", "use_bidirectional_attention"
    )
    layers, period = config.size("num_hidden_layers"), config.size("sliding_window_pattern")
    windows = config.windows(number % period > 0 for number in range(1, layers + 1))
    full, sliding = _ropes(config)
    ropes = [sliding if window else full for window in windows]
    layout = llama.read(config, activation="hidden_activation", ropes=ropes)
    return dataclasses.replace(
        layout,
        biased=llama.attention_biases(config),
        block=Block(norm="rms_plus_one", norms_outputs=True, query_key_norm="each_head"),
        windows=windows,
        query_scale=(layout.depth / config.number("query_pre_attn_scalar")) ** 0.5,
        embedding_scale=layout.width**0.5,
        names=_NAMES,
    )


def _as_version_4(config: Stated) -> dict[str, Any]:
    full, sliding = _ropes(config)
    local = {"rope_local_base_freq": sliding["rope_theta"]}
    return rotary.as_version_4(full, rope_theta="rope_theta") | local


FAMILY = Family(
    architecture="Gemma3ForCausalLM",
    defaults=_DEFAULTS,
    read=_read,
    slides=True,
    as_version_4=_as_version_4,
)
