"""The frequencies of a rotary embedding, from its settings in config.json.

`transformers` 4 wrote rope_theta and rope_scaling, and 5 has both in rope_parameters.
"""

from typing import Any

import numpy as np

from ssjax._src.models.pretrained.stated import Stated

_LLAMA3 = ("factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings")


def settings(config: Stated) -> dict[str, Any]:
    """Those of a model with one embedding for all layers, less what it states outside them."""
    found = config.section("rope_scaling") or config.section("rope_parameters")
    if any(isinstance(x, dict) for x in found.values()):
        raise config.refuse("rope_parameters", found, "one rotary embedding for all layers")
    return found


def frequencies(
    config: Stated, own: dict[str, Any], depth: int, *, partial: bool = False
) -> tuple[float, ...]:
    """One for each pair of units that turns. Unless the family is `partial`, all of a head's do."""
    outer = {n: x for n in ("rope_theta", "partial_rotary_factor") if (x := config.values.get(n))}
    rope = Stated(config.name, outer | own)
    if partial:
        share = rope.number("partial_rotary_factor")
        depth = int(depth * share)
        if share > 1 or depth % 2 or not depth:
            allowed = "a rotary_pct that turns an even number of a head's units"
            raise config.refuse("partial_rotary_factor", share, allowed)
    else:
        rope.choice("partial_rotary_factor", [1], 1)
        if depth % 2:
            raise config.refuse("head_dim", depth, "heads of an even size")
    kind = rope.choice("rope_type", ["default", "linear", "llama3"], _kind(own))
    found = rope.number("rope_theta", 10_000.0) ** -(np.arange(0, depth, 2) / depth)
    if kind == "linear":
        found /= rope.number("factor")
    elif kind == "llama3":
        # Llama 3 slows the long waves by `factor`, keeps the short ones, and blends those between.
        factor, low, high = map(rope.number, _LLAMA3[:3])
        if high <= low:
            raise config.refuse("high_freq_factor", high, "one above its low_freq_factor")
        positions = config.values["max_position_embeddings"]
        span = config.size(_LLAMA3[3], rope.size(_LLAMA3[3], positions))
        kept = np.clip((span * found / (2 * np.pi) - low) / (high - low), 0, 1)
        found *= kept + (1 - kept) / factor
    return tuple(found.tolist())


def as_version_4(own: dict[str, Any], **names: str) -> dict[str, Any]:
    """The fields from which `transformers` 4 reads these settings. `names` are its own for some."""
    fields = {old: own[new] for new, old in names.items() if new in own}
    return fields | ({} if _kind(own) == "default" else {"rope_scaling": own})


def _kind(own: dict[str, Any]) -> Any:
    return own.get("rope_type", own.get("type", "default"))
