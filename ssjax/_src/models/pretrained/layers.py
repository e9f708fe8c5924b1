"""The modules of every family. They only declare their weights, which are then loaded."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Float, Int

from ssjax._src.core.fast.products import times
from ssjax._src.models.attention import Heads
from ssjax._src.models.dropout import Drop
from ssjax._src.models.pretrained.layout import NetworkLayout

PRODUCT = "product"  # Names the values that are dear to work out again in a backward pass.
_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu_tanh": functools.partial(jax.nn.gelu, approximate=True),
    "gelu": functools.partial(jax.nn.gelu, approximate=False),
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
}


class Adapter(NamedTuple):
    """LoRA (Hu et al. 2021): a projection's W becomes W + (alpha / rank) B A. Rank 0 is none."""

    rank: int
    alpha: float

    @property
    def scale(self) -> float:
        return self.alpha / self.rank


def _weight(layout: NetworkLayout, *shape: int) -> nnx.Param:
    return nnx.Param(jnp.zeros(shape, layout.dtype))


class Projection(nnx.Module):
    """Its weight is `[outputs, inputs]`, as a CPU wants it for the few rows of a step."""

    def __init__(
        self, layout: NetworkLayout, adapter: Adapter, inputs: int, outputs: int, biased: bool
    ):
        self.adapter = adapter
        self.weight = _weight(layout, outputs, inputs)
        self.bias = _weight(layout, outputs) if biased else None
        if adapter.rank:
            self.lora_a = _weight(layout, adapter.rank, inputs)
            self.lora_b = _weight(layout, outputs, adapter.rank)

    def __call__(self, x: Float[Array, "n inputs"]) -> Float[Array, "n outputs"]:
        y = times(self.weight[...], transpose=True)(x)
        if self.adapter.rank:
            # With the barrier, B's gradient is `[rank, outputs]`: four times as fast on a CPU.
            widen = jax.lax.optimization_barrier(self.lora_b[...].T)
            y += (x @ self.lora_a[...].T * self.adapter.scale) @ widen
        return checkpoint_name(y if self.bias is None else y + self.bias[...], PRODUCT)


class Norm(nnx.Module):
    """GPT-2's layer norm, or the other families' RMS norm."""

    def __init__(self, layout: NetworkLayout, width: int) -> None:
        self.epsilon = layout.norm_epsilon
        self.weight = _weight(layout, width)
        self.bias = _weight(layout, width) if layout.family == "gpt2" else None

    def __call__(self, x: Array) -> Array:
        wide = x.astype(jnp.promote_types(x.dtype, jnp.float32))
        if self.bias is not None:
            wide -= wide.mean(-1, keepdims=True)
        wide *= jax.lax.rsqrt(jnp.square(wide).mean(-1, keepdims=True) + self.epsilon)
        scaled = wide.astype(x.dtype) * self.weight[...]
        return scaled if self.bias is None else scaled + self.bias[...]


class PretrainedLayer(nnx.Module):
    """One layer, as the two halves around attention. Each takes tokens one by one."""

    def __init__(self, layout: NetworkLayout, adapter: Adapter) -> None:
        self.layout = layout
        width, hidden = layout.width, layout.hidden
        queries, keys = layout.heads * layout.depth, layout.key_heads * layout.depth

        def projection(name: str, inputs: int, outputs: int) -> Projection:
            return Projection(layout, adapter, inputs, outputs, name in layout.biased)

        self.attention_norm, self.mlp_norm = Norm(layout, width), Norm(layout, width)
        if layout.family == "gpt2":
            self.query_key_value = projection("query_key_value", width, 3 * width)
        else:
            self.query = projection("query", width, queries)
            self.key, self.value = projection("key", width, keys), projection("value", width, keys)
            self.gate = projection("gate", width, hidden)
        if layout.family == "qwen3":
            self.query_norm, self.key_norm = Norm(layout, layout.depth), Norm(layout, layout.depth)
        self.output = projection("output", queries, width)
        self.up, self.down = projection("up", width, hidden), projection("down", hidden, width)

    def before_attention(self, x: Float[Array, "n width"], angles: Any) -> Heads:
        """`angles` is the tokens' `rotation`."""
        layout, x = self.layout, self.attention_norm(x)
        if layout.family == "gpt2":
            parts = jnp.split(self.query_key_value(x), 3, -1)
        else:
            parts = [self.query(x), self.key(x), self.value(x)]
        queries, keys, values = (part.reshape(len(x), -1, layout.depth) for part in parts)
        if layout.family == "qwen3":
            queries, keys = self.query_norm(queries), self.key_norm(keys)
        return Heads(_rotate(queries, angles), _rotate(keys, angles), values)

    def after_attention(
        self,
        x: Float[Array, "n width"],
        mixed: Float[Array, "n heads depth"],
        drop: Drop,
        site: Any,
    ) -> Float[Array, "n width"]:
        x += drop(self.output(mixed.reshape(len(x), -1)), site)
        normed, activate = self.mlp_norm(x), _ACTIVATIONS[self.layout.activation]
        if self.layout.family == "gpt2":
            hidden = activate(self.up(normed))
        else:
            hidden = activate(self.gate(normed)) * self.up(normed)
        return x + drop(self.down(hidden), site + 1)


class Embedding(nnx.Module):
    def __init__(self, layout: NetworkLayout, rows: int) -> None:
        self.weight = _weight(layout, rows, layout.width)

    def __call__(self, rows: Int[Array, " n"]) -> Float[Array, "n width"]:
        """Padding lies past the table. It gets a finite row, which nothing reads."""
        return self.weight[...].at[rows].get(mode="clip")


class Network(nnx.Module):
    """All but the layers."""

    def __init__(self, layout: NetworkLayout) -> None:
        self.layout = layout
        self.embed = Embedding(layout, layout.rows)
        self.positions = None if layout.frequencies else Embedding(layout, layout.positions)
        self.norm = Norm(layout, layout.width)
        self.unembed = None if layout.tied else Embedding(layout, layout.rows)


def rotation(layout: NetworkLayout, positions: Int[Array, " n"]) -> tuple[Array, Array] | None:
    """The cosines and sines of the rotary embedding, if the family has one."""
    if not layout.frequencies:
        return None
    angles = positions[:, None, None] * jnp.asarray(layout.frequencies, jnp.float32)
    # Without the barrier, XLA would work them out again for each head of each layer.
    return jax.lax.optimization_barrier((jnp.cos(angles), jnp.sin(angles)))


def _rotate(x: Float[Array, "n heads depth"], angles: Any) -> Float[Array, "n heads depth"]:
    if angles is None:
        return x
    (cos, sin), (first, second) = angles, jnp.split(x, 2, -1)
    turned = jnp.concatenate([first * cos - second * sin, second * cos + first * sin], -1)
    return turned.astype(x.dtype)
