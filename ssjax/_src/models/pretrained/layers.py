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
from ssjax._src.models.long_attention import Window
from ssjax._src.models.pretrained.family import NetworkLayout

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
    def __init__(self, layout: NetworkLayout, width: int) -> None:
        self.epsilon, self.kind = layout.norm_epsilon, layout.block.norm
        self.weight = _weight(layout, width)
        self.bias = _weight(layout, width) if self.kind == "layer" else None

    def __call__(self, x: Array) -> Array:
        wide = x.astype(jnp.promote_types(x.dtype, jnp.float32))
        if self.kind == "layer":
            wide -= wide.mean(-1, keepdims=True)
        wide *= jax.lax.rsqrt(jnp.square(wide).mean(-1, keepdims=True) + self.epsilon)
        if self.kind == "rms_plus_one":  # In half precision, the sum would lose a small weight.
            return (wide * (1 + self.weight[...].astype(wide.dtype))).astype(x.dtype)
        scaled = wide.astype(x.dtype) * self.weight[...]
        return scaled if self.bias is None else scaled + self.bias[...]


class PretrainedLayer(nnx.Module):
    """One layer, as the two halves around attention. Each takes tokens one by one."""

    def __init__(self, layout: NetworkLayout, adapter: Adapter) -> None:
        self.layout = layout
        block, width, hidden = layout.block, layout.width, layout.hidden
        queries, keys = layout.heads * layout.depth, layout.key_heads * layout.depth

        def projection(name: str, inputs: int, outputs: int) -> Projection:
            return Projection(layout, adapter, inputs, outputs, name in layout.biased)

        if block.norms_inputs:
            self.attention_norm, self.mlp_norm = Norm(layout, width), Norm(layout, width)
        if block.norms_outputs:
            self.attention_output_norm = Norm(layout, width)
            self.mlp_output_norm = Norm(layout, width)
        if block.fused:
            self.query_key_value = projection("query_key_value", width, 3 * queries)
        else:
            self.query = projection("query", width, queries)
            self.key, self.value = projection("key", width, keys), projection("value", width, keys)
        if block.query_key_norm:
            sizes = (queries, keys) if block.query_key_norm == "all_heads" else (layout.depth,) * 2
            self.query_norm, self.key_norm = (Norm(layout, size) for size in sizes)
        if block.gated:
            self.gate = projection("gate", width, hidden)
        self.output = projection("output", queries, width)
        self.up, self.down = projection("up", width, hidden), projection("down", hidden, width)

    def before_attention(self, x: Float[Array, "n width"], angles: Any) -> Heads:
        """`angles` is the tokens' `rotation` in this layer."""
        layout, block = self.layout, self.layout.block
        x = self.attention_norm(x) if block.norms_inputs else x
        if block.fused == "by_head":
            parts = jnp.split(self.query_key_value(x).reshape(len(x), layout.heads, -1), 3, -1)
        elif block.fused:
            parts = jnp.split(self.query_key_value(x), 3, -1)
        else:
            parts = [self.query(x), self.key(x), self.value(x)]
        if block.query_key_norm == "all_heads":
            parts[:2] = self.query_norm(parts[0]), self.key_norm(parts[1])
        queries, keys, values = (part.reshape(len(x), -1, layout.depth) for part in parts)
        if block.query_key_norm == "each_head":
            queries, keys = self.query_norm(queries), self.key_norm(keys)
        if layout.query_scale != 1:
            queries *= layout.query_scale
        return Heads(_rotate(queries, angles), _rotate(keys, angles), values)

    def after_attention(
        self,
        x: Float[Array, "n width"],
        mixed: Float[Array, "n heads depth"],
        drop: Drop,
        site: Any,
    ) -> Float[Array, "n width"]:
        block, attended = self.layout.block, self.output(mixed.reshape(len(x), -1))
        attended = self.attention_output_norm(attended) if block.norms_outputs else attended
        joined = x + drop(attended, site)
        return joined + drop(self._mlp(x if block.parallel else joined), site + 1)

    def _mlp(self, x: Float[Array, "n width"]) -> Float[Array, "n width"]:
        block, activate = self.layout.block, _ACTIVATIONS[self.layout.activation]
        x = self.mlp_norm(x) if block.norms_inputs else x
        x = self.down(activate(self.gate(x)) * self.up(x) if block.gated else activate(self.up(x)))
        return self.mlp_output_norm(x) if block.norms_outputs else x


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


def rotation(layout: NetworkLayout, positions: Int[Array, " n"]) -> Callable[[Any], Any]:
    """From a layer's number to the cosines and sines of its rotary embedding, if there is one."""
    kinds = list(dict.fromkeys(layout.frequencies))
    if not kinds:
        return lambda number: None
    angles = positions[:, None, None] * jnp.asarray(kinds, jnp.float32)
    # Without the barrier, XLA would work them out again for each head of each layer.
    both = jax.lax.optimization_barrier((jnp.cos(angles), jnp.sin(angles)))
    if len(kinds) == 1:
        return lambda number: both
    kind_of = jnp.asarray(list(map(kinds.index, layout.frequencies)))
    return lambda number: tuple(jax.lax.dynamic_index_in_dim(x, kind_of[number], 1) for x in both)


def window_of(layout: NetworkLayout, number: Any) -> Window | None:
    if not any(layout.windows):
        return None
    lifted = None if all(layout.windows) else jnp.asarray(layout.windows)[number] == 0
    return Window(max(layout.windows), lifted)


def _rotate(x: Float[Array, "n heads depth"], angles: Any) -> Float[Array, "n heads depth"]:
    if angles is None:
        return x
    (cos, sin), half = angles, angles[0].shape[-1]
    first, second, *still = jnp.split(x, [half, 2 * half] if 2 * half < x.shape[-1] else 2, -1)
    turned = [first * cos - second * sin, second * cos + first * sin]
    return jnp.concatenate([*turned, *still], -1).astype(x.dtype)
