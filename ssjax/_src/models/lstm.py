"""One LSTM layer, a step at a time or over packed sequences."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float

from ssjax._src.core.fast.products import times
from ssjax._src.core.fast.selective import on_real_rows
from ssjax._src.core.packing import Packing


class LSTMState(NamedTuple):
    """No later step reads `gates`. They are kept so that a backward pass can reuse them."""

    hidden: Float[Array, "... width"]
    cell: Float[Array, "... width"]
    gates: Float[Array, "... 4*width"]


class LSTM(nnx.Module):
    def __init__(self, inputs: int, width: int, rngs: nnx.Rngs) -> None:
        self.input = nnx.Linear(inputs, 4 * width, rngs=rngs)
        self.recurrent = nnx.Linear(width, 4 * width, use_bias=False, rngs=rngs)

    def initial(self, batch: int) -> LSTMState:
        return _zeros(batch, self.recurrent.kernel[...])

    def stepper(self) -> Callable[[LSTMState, Array, Array | None], LSTMState]:
        """One step, from `(state, inputs, real)`. Where `real` is given, other rows are skipped."""
        assert self.input.bias is not None
        kernel = jnp.concatenate([self.input.kernel[...], self.recurrent.kernel[...]])
        project, bias = times(kernel), self.input.bias[...]

        def step(state: LSTMState, inputs: Array, real: Array | None) -> LSTMState:
            both = jnp.concatenate([inputs, state.hidden], axis=1)
            if real is None:
                gates = project(both) + bias
            else:
                gates = on_real_rows(project, real, both, weights=kernel.size) + bias
            return LSTMState(*_cell(gates, state.cell), gates)

        return step

    def packed(
        self, inputs: Float[Array, "slots inputs"], packing: Packing, known: LSTMState | None = None
    ) -> Float[Array, "slots width"]:
        """All hidden states. `known` is what `step` gave on these inputs, if that has been run."""
        return _recur(self.input(inputs), self.recurrent.kernel[...], packing, known)

    def masked(
        self, inputs: Float[Array, "time batch inputs"], mask: Bool[Array, "time batch"]
    ) -> Float[Array, "time batch width"]:
        """All hidden states, where padding may come first: zero gates leave a zero state as is."""
        packing = Packing.of(mask)
        projected = packing.pack(jnp.where(mask[..., None], self.input(inputs), 0))
        return packing.unpack(_recur(projected, self.recurrent.kernel[...], packing, None))


def _zeros(batch: int, kernel: Array) -> LSTMState:
    hidden = jnp.zeros((batch, len(kernel)), kernel.dtype)
    cell = hidden.astype(jnp.promote_types(kernel.dtype, jnp.float32))
    return LSTMState(hidden, cell, jnp.tile(hidden, 4))


def _cell(gates: Array, cell: Array) -> tuple[Array, Array]:
    """A sigmoid is `(1 + tanh(x / 2)) / 2`, so one pass of `tanh` serves all four gates."""
    scale, shift = np.repeat([[0.5, 0.5, 1, 0.5], [0, 0.5, 0, 0]], cell.shape[-1], 1).astype(
        cell.dtype
    )
    squashed = jnp.tanh(gates.astype(cell.dtype) * scale + shift)
    write, forget, candidate, show = jnp.split(squashed * scale + (1 - scale), 4, axis=-1)
    cell = forget * cell + write * candidate
    return (show * jnp.tanh(cell)).astype(gates.dtype), cell


# Differentiating a scan would add up the kernel's gradient in one small product a step, padding
# included. This backward pass takes it in one product over the real tokens.
@jax.custom_vjp
def _recur(projected: Array, kernel: Array, packing: Packing, known: LSTMState | None) -> Array:
    return _forward(projected, kernel, packing, known)[0]


def _forward(
    projected: Array, kernel: Array, packing: Packing, known: LSTMState | None
) -> tuple[Array, Any]:
    recur = times(kernel)

    def advance(state: LSTMState, now: Any) -> tuple[LSTMState, LSTMState]:
        gates = now[0] + on_real_rows(recur, now[1], state.hidden, weights=kernel.size)
        state = LSTMState(*_cell(gates, state.cell), gates)
        return state, state

    if known is None:
        start = _zeros(packing.mask.shape[1], kernel)
        _, known = jax.lax.scan(advance, start, (packing.unpack(projected), packing.mask))
    return packing.pack(known.hidden), (kernel, packing, known)


def _backward(saved: Any, d_outputs: Array) -> tuple[Array, Array, None, None]:
    kernel, packing, states = saved
    hidden_before, cell_before = (
        jnp.concatenate([jnp.zeros_like(x[:1]), x[:-1]]) for x in (states.hidden, states.cell)
    )
    pull_back = times(kernel, transpose=True)

    def retreat(carry: Any, now: Any) -> tuple[Any, Array]:
        (d_hidden, d_cell), (gates, cell, d_output, real) = carry, now
        d_gates, d_cell = jax.vjp(_cell, gates, cell)[1]((d_hidden + d_output, d_cell))
        return (on_real_rows(pull_back, real, d_gates, weights=kernel.size), d_cell), d_gates

    start = (hidden_before[0], cell_before[0])
    steps = (states.gates, cell_before, packing.unpack(d_outputs), packing.mask)
    d_gates = packing.pack(jax.lax.scan(retreat, start, steps, reverse=True)[1])
    return d_gates, packing.pack(hidden_before).T @ d_gates, None, None


_recur.defvjp(_forward, _backward)
