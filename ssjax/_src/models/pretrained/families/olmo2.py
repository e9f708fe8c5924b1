"""OLMo 2: a Llama that normalises what attention and the MLP give, and its queries and keys."""

import dataclasses

from ssjax._src.models.pretrained.families import llama
from ssjax._src.models.pretrained.family import Block, Family, NetworkLayout
from ssjax._src.models.pretrained.stated import Stated

_NAMES = llama.NAMES | {
    "attention_output_norm": "post_attention_layernorm",
    "mlp_output_norm": "post_feedforward_layernorm",
}
_DEFAULTS = llama.DEFAULTS | {"rms_norm_eps": 1e-5}


def _read(config: Stated) -> NetworkLayout:
    config.require_none("clip_qkv")
    return dataclasses.replace(
        llama.read(config),
        biased=llama.attention_biases(config),
        block=Block(norms_inputs=False, norms_outputs=True, query_key_norm="all_heads"),
        names=_NAMES,
    )


FAMILY = Family(architecture="Olmo2ForCausalLM", defaults=_DEFAULTS, read=_read)
