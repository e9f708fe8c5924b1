"""Takes tokens through a model's layers: one after another if they are few, or else by a scan."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from ssjax._src.core import loops
from ssjax._src.core.fast import device
from ssjax._src.models.attention import Cache, Past

# Up to this many layers are written out, which spares a CPU a copy of each weight at each use.
# More would take minutes to compile.
UNROLLED = 12


class Stacked(NamedTuple):
    """Layers as one, each of whose weights has a layer axis in front."""

    layer: Any
    layers: int


class Stack:
    """What each layer has comes as a list, or under a scan as one pytree with a layer axis.

    Each layer is made `whole`, if a device holds only part of it, and its weights are cast to
    `dtype`. With `remat`, the backward pass works each layer out again. Otherwise a scan saves all
    that it needs, or if `saved` names some values, only those.
    """

    def __init__(
        self,
        layers: Sequence | Stacked,
        dtype: Any,
        remat: bool,
        saved: str = "",
        whole: Callable[[Any], Any] = lambda layer: layer,
    ) -> None:
        self._dtype, self._whole, self._policy = dtype, whole, None
        if remat or saved:
            self._policy = jax.checkpoint_policies.save_only_these_names(*[saved] * (not remat))
        # Only a scan makes sure that a backward pass works one layer out at a time.
        if not isinstance(layers, Stacked) and (len(layers) > UNROLLED or remat):
            layers = Stacked(jax.tree.map(lambda *x: stacked(x, dtype), *layers), len(layers))
        self._is_scanned = isinstance(layers, Stacked)
        if isinstance(layers, Stacked):
            self._layers, self._count = layers
        else:
            self._layers, self._count = [self.cast(whole(x)) for x in layers], len(layers)

    def cast(self, module: Any) -> Any:
        return jax.tree.map(lambda x: _from_bits(x).astype(self._dtype), module)

    def __call__(
        self, function: Callable, x: Any, given: Any = None, state: Any = None
    ) -> tuple[Any, Any]:
        """The last `x`, and what each layer gives. The compiler drops whichever goes unread.

        `function(x, layer, its number, its part of given, its Past in the state)` returns the next
        `x`, and anything else. It is traced once.
        """

        def advance(x: Any, own: tuple) -> tuple[Any, Any]:
            layer, number, part = own
            past = state and Past(state, number)
            return function(x, self.cast(self._whole(layer)), number, part, past)

        if self._is_scanned:
            again = jax.checkpoint(advance, policy=self._policy, prevent_cse=False)
            by_layer = (self._layers, jnp.arange(self._count), given)
            return loops.scan(again if self._policy else advance, x, by_layer)
        results, once = [], jax.jit(function)
        for number, layer in enumerate(self._layers):
            x, result = once(
                x, layer, number, given and given[number], state and Past(state[number])
            )
            results.append(result)
        return x, results

    # A decoder's state has the batch axis first, so the layer axis comes second there.
    def empty_state(self, batch: int, heads: int, length: int, depth: int) -> Any:
        front = (batch, self._count) if self._is_scanned else (batch,)
        empty = jnp.zeros((*front, heads, length, depth), self._dtype)
        return Cache(empty, empty) if self._is_scanned else [Cache(empty, empty)] * self._count

    def write(self, state: Any, caches: Any, position: Array) -> Any:
        """At one position, or at each row's own."""

        def put(old: Array, new: Array) -> Array:
            new = new.swapaxes(0, 1) if self._is_scanned else new
            if jnp.ndim(position):
                return old.at[jnp.arange(len(old)), ..., position, :].set(
                    new[..., 0, :], mode="drop"
                )
            return jax.lax.dynamic_update_slice_in_dim(old, new, position, old.ndim - 2)

        return jax.tree.map(put, state, caches)


def as_bits(weights: Array) -> Array:
    """Frozen bfloat16 layers as integers, which `Stack` reads again when a layer's turn comes.

    To take one layer out of an array of bfloat16, XLA on a CPU would widen all of it.
    """
    is_slow = device.is_cpu() and weights.dtype == jnp.bfloat16
    return jax.lax.bitcast_convert_type(weights, jnp.uint16) if is_slow else weights


def _from_bits(x: Array) -> Array:
    if x.dtype != jnp.uint16:
        return x
    return jax.lax.bitcast_convert_type(x.astype(jnp.uint32) << 16, jnp.float32)


def stacked(weights: Sequence[Array], dtype: Any) -> Array:
    """No wider than they are stored, or than `dtype`, until their layer's turn."""
    narrow = min(weights[0].dtype, jnp.dtype(dtype), key=lambda each: each.itemsize)
    return jnp.stack([weight.astype(narrow) for weight in weights])
