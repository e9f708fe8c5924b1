"""Llamas of real sizes with random weights, for checks that can download nothing."""

import json
import pathlib
import zlib
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from flax import nnx
from tokenizers import Tokenizer, models, pre_tokenizers

from ssjax._src.models.flax_modules import NnxModel
from ssjax._src.models.pretrained.files import resolve
from ssjax._src.models.pretrained.layers import Adapter, Network
from ssjax._src.models.pretrained.layout import read_layout
from ssjax._src.models.pretrained.tensors import stored_name

_FIELDS = (
    "vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads "
    "num_key_value_heads"
)
# The two large ones have the shapes of TinyLlama and of Llama 3.
SIZES = {
    "tiny": (64, 16, 32, 1, 4, 2),
    "1b": (32_000, 2_048, 5_632, 22, 32, 4),
    "8b": (128_256, 4_096, 14_336, 32, 32, 8),
}


def write_llama(folder: pathlib.Path, size: str, *, weights: bool) -> pathlib.Path:
    """Its words are the numbers from 1 up. Without `weights`, it can be compiled but not run."""
    folder.mkdir()
    config: dict[str, Any] = dict(zip(_FIELDS.split(), SIZES[size], strict=True))
    config |= {"model_type": "llama", "max_position_embeddings": 2_048, "dtype": "bfloat16"}
    (folder / "config.json").write_text(json.dumps(config | {"eos_token_id": 0}))
    words = {"<end>": 0} | {str(word): word for word in range(1, config["vocab_size"])}
    tokeniser = Tokenizer(models.WordLevel(words, "<end>"))
    tokeniser.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokeniser.save(str(folder / "tokenizer.json"))
    if weights:
        _write_weights(folder)
    return folder


def _write_weights(folder: pathlib.Path) -> None:
    layout = read_layout(resolve(str(folder), ""))

    def build(rngs: nnx.Rngs) -> Network:
        return Network(layout, Adapter(0, 1))

    shapes = NnxModel(build).shapes()

    def draw(name: str) -> tuple[str, np.ndarray]:
        shape, random = shapes[name].shape, np.random.default_rng(zlib.crc32(name.encode()))
        values = (len(shape) == 1) + 0.02 * random.standard_normal(shape, np.float32)
        return stored_name(layout, name), values.astype(jnp.bfloat16)

    with ThreadPoolExecutor(8) as pool:
        safetensors.numpy.save_file(dict(pool.map(draw, shapes)), folder / "model.safetensors")
