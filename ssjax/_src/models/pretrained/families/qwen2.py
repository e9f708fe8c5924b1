"""Qwen 2 and 2.5: a Llama with three biases, whose later layers may have a sliding window."""

import dataclasses

from ssjax._src.models.pretrained.families import llama
from ssjax._src.models.pretrained.family import Family, NetworkLayout
from ssjax._src.models.pretrained.stated import Stated

DEFAULTS = llama.DEFAULTS | {
    "max_position_embeddings": 32768,
    "max_window_layers": 28,
    "num_key_value_heads": 32,
    "sliding_window": 4096,
}


def windows(config: Stated) -> tuple[int, ...]:
    """Most checkpoints state a window that they do not use."""
    values, layers = config.values, config.size("num_hidden_layers")
    is_used = values.get("use_sliding_window") and values["sliding_window"] is not None
    first = values["max_window_layers"] if is_used else layers
    if type(first) is not int:
        raise config.refuse("max_window_layers", first, "an int there")
    return config.windows((i >= first for i in range(layers)), switch="use_sliding_window")


def _read(config: Stated) -> NetworkLayout:
    biased = ("query", "key", "value")
    return dataclasses.replace(llama.read(config), biased=biased, windows=windows(config))


FAMILY = Family(architecture="Qwen2ForCausalLM", defaults=DEFAULTS, read=_read, slides=True)
