"""GPT-2: a table of positions, layer norms, biases, and no gate."""

from ssjax._src.models.pretrained.family import Block, Family, NetworkLayout
from ssjax._src.models.pretrained.stated import Stated

_NAMES = {
    "embed": "transformer.wte",
    "positions": "transformer.wpe",
    "blocks": "transformer.h",
    "attention_norm": "ln_1",
    "query_key_value": "attn.c_attn",
    "output": "attn.c_proj",
    "mlp_norm": "ln_2",
    "up": "mlp.c_fc",
    "down": "mlp.c_proj",
    "norm": "transformer.ln_f",
    "unembed": "lm_head",
}
_DEFAULTS = {
    "activation_function": "gelu_new",
    "layer_norm_epsilon": 1e-5,
    "n_positions": 1024,
    "tie_word_embeddings": True,
}


def _read(config: Stated) -> NetworkLayout:
    config.require_none("scale_attn_by_inverse_layer_idx")
    config.choice("scale_attn_weights", [True], True)
    width, heads = config.size("n_embd"), config.size("n_head")
    if width % heads:
        raise config.refuse("n_head", heads, "heads that divide n_embd")
    return NetworkLayout(
        positions=config.size("n_positions"),
        width=width,
        layers=config.size("n_layer"),
        heads=heads,
        key_heads=heads,
        depth=width // heads,
        hidden=config.size("n_inner", 4 * width),
        activation=config.activation("activation_function"),
        norm_epsilon=config.number("layer_norm_epsilon"),
        biased=("query_key_value", "output", "up", "down"),
        block=Block(norm="layer", fused="by_part", gated=False),
        names=_NAMES,
        flipped=True,
        **config.table(),
    )


FAMILY = Family(architecture="GPT2LMHeadModel", defaults=_DEFAULTS, read=_read)
