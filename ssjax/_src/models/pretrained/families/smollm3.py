"""SmolLM3: a Llama in which some layers have no rotary embedding, and may have a window."""

import dataclasses

from ssjax._src.models.pretrained.families import llama
from ssjax._src.models.pretrained.family import Family, NetworkLayout
from ssjax._src.models.pretrained.stated import Stated

_DEFAULTS = llama.DEFAULTS | {
    "max_position_embeddings": 32768,
    "no_rope_layer_interval": 4,
    "num_key_value_heads": 4,
    "rope_theta": 2e6,
    "tie_word_embeddings": True,
}


def _read(config: Stated) -> NetworkLayout:
    layout, interval = llama.read(config), config.size("no_rope_layer_interval")
    # For all its name, the field has 1 for a layer that has the embedding.
    usual = (int(number % interval > 0) for number in range(1, layout.layers + 1))
    turns = config.by_layer("no_rope_layers", (0, 1), usual)
    own = layout.frequencies[0]
    slides = bool(config.values.get("use_sliding_window") and config.values.get("sliding_window"))
    return dataclasses.replace(
        layout,
        frequencies=tuple(own if x else (0.0,) * len(own) for x in turns),
        windows=config.windows((slides and not x for x in turns), switch="use_sliding_window"),
    )


FAMILY = Family(architecture="SmolLM3ForCausalLM", defaults=_DEFAULTS, read=_read, slides=True)
