"""Reads a model's config.json. An option that would change the arithmetic is built or refused."""

from typing import Any

from ssjax._src.errors import UserError
from ssjax._src.models.pretrained.families import (
    gemma3,
    gpt2,
    gpt_neox,
    llama,
    mistral,
    olmo2,
    qwen2,
    qwen3,
    smollm3,
)
from ssjax._src.models.pretrained.family import Family, NetworkLayout
from ssjax._src.models.pretrained.files import Files
from ssjax._src.models.pretrained.stated import FULL, Stated

FAMILIES = {
    "gemma3_text": gemma3.FAMILY,
    "gpt2": gpt2.FAMILY,
    "gpt_neox": gpt_neox.FAMILY,
    "llama": llama.FAMILY,
    "mistral": mistral.FAMILY,
    "olmo2": olmo2.FAMILY,
    "qwen2": qwen2.FAMILY,
    "qwen3": qwen3.FAMILY,
    "smollm3": smollm3.FAMILY,
}
# Options that no family builds.
_UNSUPPORTED = (
    "auto_map",
    "quantization_config",
    "add_cross_attention",
    "rope_interleaved",
    "pruned_heads",
    "per_layer_config",
)


def read_layout(files: Files) -> NetworkLayout:
    family, config = _opened(files)
    if config.values.get("architectures"):
        config.choice("architectures", [[family.architecture]])
    config.require_none(*_UNSUPPORTED)
    config.choice("is_causal", [True], True)
    layout = family.read(config)
    if not family.slides:  # `generate` would apply a window that the model's own code does not.
        config.require_none("use_sliding_window", "sliding_window")
        config.by_layer("layer_types", (FULL,), [FULL] * layout.layers)
    return layout


def version_4_fields(files: Files) -> dict[str, Any]:
    """`transformers` 4 passes over rope_parameters, and needs these fields in its place."""
    family, config = _opened(files)
    return family.as_version_4(config) if config.values.get("rope_parameters") else {}


def _opened(files: Files) -> tuple[Family, Stated]:
    stated = Stated(files.name, files.read_json("config.json"))
    inner = stated.section("text_config").get("model_type")
    if inner in list(FAMILIES):
        raise UserError(
            f"{files.name}: config.json has model_type={stated.values.get('model_type')!r}, which "
            f"holds a {inner} model among other parts, and ssjax reads only a model of text alone; "
            f"save that part as a {FAMILIES[inner].architecture} with transformers"
        )
    family = FAMILIES[stated.choice("model_type", FAMILIES)]
    return family, Stated(files.name, family.defaults | stated.values)
