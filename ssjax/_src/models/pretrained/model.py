"""A pretrained model on the model seam."""

import functools
import zlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Key

from ssjax._src.core.decoder import Decoder, with_first_inputs
from ssjax._src.core.randomness import host_random
from ssjax._src.errors import refuse_if
from ssjax._src.models import stack
from ssjax._src.models.dropout import Dropout
from ssjax._src.models.flax_modules import NnxModel
from ssjax._src.models.pretrained.decoding import prompted
from ssjax._src.models.pretrained.files import resolve
from ssjax._src.models.pretrained.layers import PRODUCT, Adapter, Network, PretrainedLayer
from ssjax._src.models.pretrained.layout import read_layout
from ssjax._src.models.pretrained.tensors import Tensors, as_stored
from ssjax._src.models.seam import PRETRAINED_FIELDS, ModelContext, Parameters
from ssjax._src.models.stack import Stack, Stacked
from ssjax._src.sharding import gathered

_ALL = "blocks/all/"


def is_adapter(name: str) -> bool:
    return name.endswith(("/lora_a", "/lora_b"))


class PretrainedModel:
    """Its source is a prompt's ids, padded on the right. With none, it begins with what is fed.

    A layer's weights are named as in blocks/3/up/weight. If the layers are scanned, the frozen
    ones are stacked as they are loaded, as in blocks/all/up/weight, so that no program copies them.
    """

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
        self._ends = NnxModel(lambda rngs: Network(layout))
        self._layer = NnxModel(lambda rngs: PretrainedLayer(layout, adapter))
        self._is_scanned = layout.layers > stack.UNROLLED
        # Tokens in a step. From here on, the GPU's compiler sends less for a layer's weights than
        # for its activations.
        self.gathers_layers_from = 4 * layout.width

    @functools.cached_property
    def by_layer(self) -> Parameters:
        """The shapes of all weights, with no layers stacked."""
        layers, own = range(self.layout.layers), self._layer.shapes().items()
        return {f"blocks/{i}/{name}": x for i in layers for name, x in own} | self._ends.shapes()

    def _stacked(self, name: str) -> str:
        """The name of the array that holds a weight."""
        is_stacked = self._is_scanned and name.startswith("blocks/") and not self.trains(name)
        return _ALL + name.split("/", 2)[2] if is_stacked else name

    def shapes(self) -> Parameters:
        def held(name: str, x: Any) -> Any:
            front = (self.layout.layers,) * name.startswith(_ALL)
            return jax.ShapeDtypeStruct((*front, *x.shape), x.dtype)

        names = {self._stacked(name): x for name, x in self.by_layer.items()}
        return {name: held(name, x) for name, x in names.items()}

    def weight(self, parameters: Parameters, name: str) -> Any:
        """One of `by_layer`."""
        held = self._stacked(name)
        return parameters[name] if held == name else parameters[held][int(name.split("/")[1])]

    @functools.cached_property
    def _tensors(self) -> Tensors:
        stored = {name: like for name, like in self.by_layer.items() if not is_adapter(name)}
        return Tensors(self.files, self.layout, stored)

    def trains(self, name: str) -> bool:
        return is_adapter(name) or not self.adapter.rank

    def initial(self, seed: int, name: str) -> np.ndarray:
        """An adapter starts as in `peft`: A is uniform, and B is zero."""
        if name.startswith(_ALL):
            names = (name.replace("all", str(i), 1) for i in range(self.layout.layers))
            return np.stack(list(map(self._tensors.read, names)))
        if not is_adapter(name):
            return self._tensors.read(name)
        shape = self.by_layer[name].shape
        if name.endswith("b"):
            return np.zeros(shape, np.float32)
        random = host_random(seed, "init", zlib.crc32(name.encode()))
        return (random.uniform(-1, 1, shape) * shape[1] ** -0.5).astype(np.float32)

    def _stack(self, parameters: Parameters, remat: bool) -> Stack:
        dtype, layers, shapes = self._context.precision, self.layout.layers, self._layer.shapes()

        def of_all(name: str) -> Array:
            if _ALL + name in parameters:
                return gathered(stack.as_bits(parameters[_ALL + name]), (layers,))
            return stack.stacked([parameters[f"blocks/{i}/{name}"] for i in range(layers)], dtype)

        def of_one(number: int) -> PretrainedLayer:
            return self._layer.module({x: parameters[f"blocks/{number}/{x}"] for x in shapes})

        def whole(layer: PretrainedLayer) -> PretrainedLayer:
            leaves, structure = jax.tree.flatten(layer)
            wanted = (x.shape for x in jax.tree.leaves(self._layer.outline))
            return jax.tree.unflatten(structure, map(gathered, leaves, wanted))

        if self._is_scanned:
            blocks: Any = Stacked(self._layer.module({x: of_all(x) for x in shapes}), layers)
        else:
            blocks = list(map(of_one, range(layers)))
        # A scan that saved all would leave the backward pass a widened copy of every weight.
        return Stack(blocks, dtype, remat, saved=PRODUCT, whole=whole)

    def decoder(
        self,
        parameters: Parameters,
        source: Array,
        *,
        length: int,
        dropout_keys: Key[Array, " batch"] | None = None,
        remat: bool = False,
        **options: Any,
    ) -> Decoder:
        context, (rows, *places) = self._context, source.shape
        real = source != context.source_pad if places else jnp.ones((rows, 1), bool)
        ends = {
            name: gathered(parameters[name], x.shape) for name, x in self._ends.shapes().items()
        }
        decoder = prompted(
            self._ends.module(ends),
            self._stack(parameters, remat),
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
