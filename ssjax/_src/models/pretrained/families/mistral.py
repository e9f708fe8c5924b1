"""Mistral: a Llama with no biases, whose layers may have a sliding window."""

import dataclasses

from ssjax._src.models.pretrained.families import llama
from ssjax._src.models.pretrained.family import Family, NetworkLayout
from ssjax._src.models.pretrained.stated import Stated

_DEFAULTS = llama.DEFAULTS | {
    "max_position_embeddings": 131_072,
    "num_key_value_heads": 8,
    "sliding_window": 4096,
}


def _read(config: Stated) -> NetworkLayout:
    layout, slides = llama.read(config), config.values["sliding_window"] is not None
    return dataclasses.replace(layout, biased=(), windows=config.windows([slides] * layout.layers))


FAMILY = Family(architecture="MistralForCausalLM", defaults=_DEFAULTS, read=_read, slides=True)
