"""A pretrained model on the model seam."""

import functools
import zlib
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Key

from ssjax._src.core.decoder import Decoder, with_first_inputs
from ssjax._src.core.randomness import host_random
from ssjax._src.errors import refuse_if
from ssjax._src.models.dropout import Dropout
from ssjax._src.models.flax_modules import NnxModel
from ssjax._src.models.pretrained.decoding import prompted
from ssjax._src.models.pretrained.files import resolve
from ssjax._src.models.pretrained.layers import Adapter, Network
from ssjax._src.models.pretrained.layout import read_layout
from ssjax._src.models.pretrained.tensors import Tensors, as_stored
from ssjax._src.models.seam import PRETRAINED_FIELDS, ModelContext, Parameters


def is_adapter(name: str) -> bool:
    return name.endswith(("/lora_a", "/lora_b"))


class PretrainedModel(NnxModel):
    """Its source is a prompt's ids, padded on the right. With none, it begins with what is fed."""

    reads = (*PRETRAINED_FIELDS, "dropout")
    can_remat = packs_sources = casts_weights = stays_split = has_base = True

    def __init__(self, context: ModelContext) -> None:
        refuse_if(
            context.source_kind not in ("source", "none"),
            f"a pretrained model continues text, and the sources here are {context.source_kind}; "
            "choose another model.kind",
        )
        self._context, self.files = context, resolve(context.name, context.revision)
        self.layout = layout = as_stored(self.files, read_layout(self.files))
        self.max_positions = layout.positions
        self.adapter = adapter = Adapter(context.lora_rank, context.lora_alpha)
        refuse_if(
            context.vocabulary > layout.rows,
            f"the tokeniser has {context.vocabulary} ids, and {context.name} embeds only "
            f"{layout.rows}; use the tokeniser that the model was trained with",
        )
        refuse_if(
            adapter.rank > layout.width,
            f"model.lora_rank={adapter.rank} is more than the model's width of {layout.width}; "
            "lower it, or set it to 0 to tune every weight",
        )
        super().__init__(lambda rngs: Network(layout, adapter))

    @functools.cached_property
    def _tensors(self) -> Tensors:
        stored = {name: like for name, like in self.shapes().items() if not is_adapter(name)}
        return Tensors(self.files, self.layout, stored)

    def trains(self, name: str) -> bool:
        return is_adapter(name) or not self.adapter.rank

    def initial(self, seed: int, name: str) -> np.ndarray:
        """An adapter starts as in `peft`: A is uniform, and B is zero."""
        if not is_adapter(name):
            return self._tensors.read(name)
        shape = self.shapes()[name].shape
        if name.endswith("b"):
            return np.zeros(shape, np.float32)
        random = host_random(seed, "init", zlib.crc32(name.encode()))
        return (random.uniform(-1, 1, shape) * shape[1] ** -0.5).astype(np.float32)

    def decoder(
        self,
        parameters: Parameters,
        source: Array,
        *,
        length: int,
        dropout_keys: Key[Array, " batch"] | None = None,
        **options: Any,
    ) -> Decoder:
        context, (rows, *places) = self._context, source.shape
        real = source != context.source_pad if places else jnp.ones((rows, 1), bool)
        decoder = prompted(
            self.module(parameters),
            source.reshape(real.shape),
            real,
            vocabulary=context.vocabulary,
            length=length,
            dropout=Dropout.of(context.dropout, dropout_keys),
            dtype=context.precision,
            **options,
        )
        if not places:
            return decoder
        last = source[jnp.arange(rows), real.sum(1) - 1]
        return with_first_inputs(decoder, last, jnp.ones(rows, bool))
