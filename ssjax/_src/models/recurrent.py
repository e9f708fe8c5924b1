"""The LSTM decoder, with or without attention over the source."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array

from ssjax._src.core.packing import Packing
from ssjax._src.errors import UserError
from ssjax._src.models.attention import Attention, require_heads
from ssjax._src.models.dropout import Drop, Dropout
from ssjax._src.models.encoders import Encoded
from ssjax._src.models.lstm import LSTM
from ssjax._src.models.network import NetworkModel, table_parameters
from ssjax._src.models.seam import ModelContext


class LSTMModel(NetworkModel):
    reads = (*NetworkModel.reads, "modulation")

    def __init__(self, context: ModelContext) -> None:
        units = context.modulation
        if units and context.source_kind == "none":
            raise UserError("model.modulation needs a source, and this task has none")
        make = functools.partial(RecurrentNetwork, context.width, context.layers, modulation=units)
        super().__init__(context, make, attended=False, encoder_width=units)

    @staticmethod
    def fewest_parameters(model: Any, vocabulary: int) -> int:
        plain = AttentionLSTMModel.fewest_parameters(model, vocabulary)
        return plain + 3 * model.modulation * model.width


class AttentionLSTMModel(NetworkModel):
    reads = (*NetworkModel.reads, "heads")

    def __init__(self, context: ModelContext) -> None:
        super().__init__(context, _attending("attention_lstm", context), attended=True)

    @staticmethod
    def fewest_parameters(model: Any, vocabulary: int) -> int:
        return 8 * model.layers * model.width**2 + table_parameters(model, vocabulary)


class ResidualAttentionLSTMModel(NetworkModel):
    reads = (*LSTMModel.reads, "heads")
    fewest_parameters = staticmethod(LSTMModel.fewest_parameters)

    def __init__(self, context: ModelContext) -> None:
        units = context.modulation
        make = _attending("residual_attention_lstm", context, modulation=units, is_residual=True)
        super().__init__(context, make, attended=True, summary=units)


def _attending(kind: str, context: ModelContext, **options: Any) -> Callable[[nnx.Rngs], Any]:
    if context.source_kind == "none":
        raise UserError(f"model.kind={kind} needs a source to attend to; use lstm")
    width, heads = context.width, context.heads
    require_heads(width, heads)
    return functools.partial(RecurrentNetwork, width, context.layers, heads=heads, **options)


class RecurrentNetwork(nnx.Module):
    """The source's summary is added to the input and to the output of every step.

    With `modulation`, the summary has that many units, and a layer turns it into a shift of the
    input, and a gain and a shift of the output (Perez et al. 2018).

    With `heads`, attention reads from the top layer and does not feed back (Luong, Pham and Manning
    2015, without input feeding), so a teacher-forced pass attends at all positions at once.
    What it reads is joined to the top layer's state by a layer, or if it `is_residual`, is added to
    the output that there would be without it.
    """

    def __init__(
        self,
        width: int,
        layers: int,
        rngs: nnx.Rngs,
        *,
        heads: int = 0,
        modulation: int = 0,
        is_residual: bool = False,
    ) -> None:
        self.layers = nnx.List([LSTM(width, width, rngs) for _ in range(layers)])
        self.modulation = nnx.Linear(modulation, 3 * width, rngs=rngs) if modulation else None
        self.attention = Attention(width, heads, rngs) if heads else None
        if heads:
            self.norm = nnx.LayerNorm(width, rngs=rngs)
            self.combine = None if is_residual else nnx.Linear(2 * width, width, rngs=rngs)

    def bind(
        self, source: Encoded, dropout: Dropout, length: int
    ) -> tuple[Any, Callable, Callable]:
        """The initial state, `step` and `packed` for one batch of sources."""
        batch, depth = len(source.summary), len(self.layers)
        attention, steppers = self.attention, [layer.stepper() for layer in self.layers]
        if attention:
            assert source.vectors is not None and source.mask is not None
            memory = attention.remember(source.vectors, source.mask)
        by_row = [source.summary]
        if self.modulation:
            units = jax.nn.gelu(_standardise(source.summary))
            units = dropout.at(jnp.arange(batch), 0)(units, depth + 1)
            by_row = jnp.split(_standardise(self.modulation(units)), 3, axis=1)

        def begin(inputs: Array, given: list[Array]) -> Array:
            return (inputs + given[0]) / 2 if self.modulation else inputs + given[0]

        def finish(hidden: Array, given: list[Array], drop: Drop, packing: Packing | None) -> Array:
            output = (
                hidden * (2 + given[1]) + given[2] / 2 if self.modulation else hidden + given[0]
            )
            if not attention:
                return drop(output, depth)
            hidden = self.norm(hidden)
            read = attention(hidden, memory, packing)
            if not self.combine:
                return drop(output + read / 2, depth)
            return drop(jnp.tanh(self.combine(jnp.concatenate([hidden, read], axis=-1))), depth)

        def step(
            states: Any, inputs: Array, position: Array, real: Array | None = None
        ) -> tuple[Any, Array]:
            drop = dropout.at(jnp.arange(batch), position)
            hidden, after = begin(inputs, by_row), []
            for index, advance in enumerate(steppers):
                after.append(advance(states[index], drop(hidden, index), real))
                hidden = after[-1].hidden
            return after, finish(hidden, by_row, drop, None)

        def packed(inputs: Array, packing: Packing, states: Any) -> Array:
            drop = dropout.at(packing.rows, packing.positions)
            by_slot = [each[packing.rows] for each in by_row]
            hidden = begin(inputs, by_slot)
            for index, layer in enumerate(self.layers):
                hidden = layer.packed(drop(hidden, index), packing, states and states[index])
            return finish(hidden, by_slot, drop, packing)

        return [layer.initial(batch) for layer in self.layers], step, packed


def _standardise(x: Array) -> Array:
    return jax.nn.standardize(x.astype(jnp.promote_types(x.dtype, jnp.float32))).astype(x.dtype)
