"""GPT-NeoX and Pythia: attention beside the MLP, and a rotary embedding of part of each head."""

from ssjax._src.models.pretrained import rotary
from ssjax._src.models.pretrained.family import Block, Family, NetworkLayout
from ssjax._src.models.pretrained.stated import Stated

_NAMES = {
    "embed": "gpt_neox.embed_in",
    "blocks": "gpt_neox.layers",
    "attention_norm": "input_layernorm",
    "query_key_value": "attention.query_key_value",
    "output": "attention.dense",
    "mlp_norm": "post_attention_layernorm",
    "up": "mlp.dense_h_to_4h",
    "down": "mlp.dense_4h_to_h",
    "norm": "gpt_neox.final_layer_norm",
    "unembed": "embed_out",
}
_DEFAULTS = {
    "attention_bias": True,
    "hidden_act": "gelu",
    "layer_norm_eps": 1e-5,
    "max_position_embeddings": 2048,
    "rotary_emb_base": 10_000,
    "rotary_pct": 0.25,
    "tie_word_embeddings": False,
    "use_parallel_residual": True,
}
_OLDER = {"rope_theta": "rotary_emb_base", "partial_rotary_factor": "rotary_pct"}


def _read(config: Stated) -> NetworkLayout:
    width, heads = config.size("hidden_size"), config.size("num_attention_heads")
    if width % heads:
        raise config.refuse("num_attention_heads", heads, "heads that divide hidden_size")
    layers, depth = config.size("num_hidden_layers"), width // heads
    config.choice("head_dim", [depth, None])
    rope = {new: config.values[old] for new, old in _OLDER.items()} | rotary.settings(config)
    parallel = config.choice("use_parallel_residual", [True, False])
    attention_biases = ("query_key_value", "output") if config.values["attention_bias"] else ()
    return NetworkLayout(
        positions=config.size("max_position_embeddings"),
        width=width,
        layers=layers,
        heads=heads,
        key_heads=heads,
        depth=depth,
        hidden=config.size("intermediate_size"),
        activation=config.activation("hidden_act"),
        norm_epsilon=config.number("layer_norm_eps"),
        biased=(*attention_biases, "up", "down"),
        block=Block(norm="layer", fused="by_head", gated=False, parallel=parallel),
        frequencies=(rotary.frequencies(config, rope, depth, partial=True),) * layers,
        names=_NAMES,
        **config.table(),
    )


FAMILY = Family(
    architecture="GPTNeoXForCausalLM",
    defaults=_DEFAULTS,
    read=_read,
    as_version_4=lambda config: rotary.as_version_4(rotary.settings(config), **_OLDER),
)
