"""Qwen 3: a Llama that normalises each head's queries and keys, with the windows of Qwen 2."""

import dataclasses

from ssjax._src.models.pretrained.families import llama, qwen2
from ssjax._src.models.pretrained.family import Block, Family, NetworkLayout
from ssjax._src.models.pretrained.stated import Stated

_DEFAULTS = qwen2.DEFAULTS | {"head_dim": 128}


def _read(config: Stated) -> NetworkLayout:
    return dataclasses.replace(
        llama.read(config),
        biased=llama.attention_biases(config),
        block=Block(query_key_norm="each_head"),
        windows=qwen2.windows(config),
    )


FAMILY = Family(architecture="Qwen3ForCausalLM", defaults=_DEFAULTS, read=_read, slides=True)
