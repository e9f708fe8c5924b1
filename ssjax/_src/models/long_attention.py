"""Attention over long rows, in memory that grows with their length and not with its square.

Scores are made for one block of queries and one of keys at a time, and are made again in the
backward pass (Rabe and Staats 2021; Dao et al. 2022). A GPU takes cuDNN's kernel where it can.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ssjax._src.core import loops
from ssjax._src.core.fast import device

Grid = Float[Array, "batch heads time depth"]
Stored = Float[Array, "batch key_heads places depth"]
HIDDEN = -1e30  # The score of a place that cannot be seen.
# Positions. A CPU's block of scores must stay in its cache, and an accelerator's must fill it.
BLOCK = {"cpu": 256, "other": 512}


class Window(NamedTuple):
    """A token sees the last `size` tokens, of which it is one.

    Where one traced layer stands for several, `lifted` is true in those that see every token.
    """

    size: int
    lifted: Bool[Array, ""] | None = None

    def holds(self, distances: Array) -> Array:
        near = distances < self.size
        return near if self.lifted is None else near | self.lifted


class Partial(NamedTuple):
    """A softmax over some places: its highest score, and its sums relative to that."""

    peak: Float[Array, "*queries 1"]
    total: Float[Array, "*queries 1"]
    mixed: Float[Array, "*queries depth"]

    @classmethod
    def of(cls, queries: Array, keys: Array, values: Array, visible: Array) -> "Partial":
        scores = _scores(queries, keys, visible)
        peak = jax.lax.stop_gradient(scores).max(-1, keepdims=True)
        weights = jnp.exp(scores - peak)
        return cls(peak, weights.sum(-1, keepdims=True), _product("np,pd->nd", weights, values))

    @classmethod
    def empty(cls, queries: Array) -> "Partial":
        zeros = jnp.zeros(queries.shape, jnp.promote_types(queries.dtype, jnp.float32))
        return cls(zeros[..., :1] + HIDDEN, zeros[..., :1], zeros)

    def joined(self, other: "Partial") -> "Partial":
        peak = jnp.maximum(self.peak, other.peak)
        a, b = jnp.exp(self.peak - peak), jnp.exp(other.peak - peak)
        return Partial(peak, a * self.total + b * other.total, a * self.mixed + b * other.mixed)

    def result(self) -> Array:
        """The total is at least 1 unless the row was skipped."""
        return self.mixed * (1 / jnp.where(self.total == 0, 1, self.total))


def _product(axes: str, left: Array, right: Array) -> Array:
    """For each row and head, with factors of the precision of `right`, and wide sums."""
    spec = "bh" + axes.replace(",", ",bh").replace(">", ">bh")
    wide = jnp.promote_types(right.dtype, jnp.float32)
    return jnp.einsum(spec, left.astype(right.dtype), right, preferred_element_type=wide)


def _scores(queries: Array, keys: Array, visible: Bool[Array, "#batch #n places"]) -> Array:
    found = _product("nd,pd->np", queries, keys) * queries.shape[-1] ** -0.5
    return jnp.where(visible[:, None], found, HIDDEN)


def is_long(time: int, places: int) -> bool:
    return time * places > 2 * _block() ** 2


def _block() -> int:
    return BLOCK["cpu" if device.is_cpu() else "other"]


class _Reach(NamedTuple):
    """What is known, as a program is traced, of which keys a query sees. 0 is no window."""

    ahead: int
    window: int


class _Marks(NamedTuple):
    """The rest of that, by block."""

    asking: Array
    offered: Array
    positions: Any = None
    lifted: Any = None


def in_blocks(
    queries: Grid,
    keys: Stored,
    values: Stored,
    asking: Int[Array, "batch time"],
    offered: Int[Array, "batch places"],
    ahead: int,
    window: Window | None = None,
    positions: Int[Array, "batch places"] | None = None,
) -> Grid:
    """Query i sees each key up to place `i + ahead` whose mark in `offered` is its own in `asking`.

    Marks of queries are at least 0. A `window` must also hold the distance from the key's position
    to i. That position is its place less `ahead`, or for a place before `ahead` any negative one.
    Blocks that the order hides whole cost nothing. Nor do those outside the window, unless it may
    be lifted and the device is an accelerator.
    """
    (batch, heads, time, depth), key_heads = queries.shape, keys.shape[1]

    def cut(x: Array, axis: int, filling: int = 0) -> Array:
        count = -(-x.shape[axis] // _block())
        spare = [(0, -x.shape[axis] % count * (each == axis)) for each in range(x.ndim)]
        x = jnp.pad(x, spare, constant_values=filling)
        return jnp.moveaxis(x.reshape(*x.shape[:axis], count, -1, *x.shape[axis + 1 :]), axis, 0)

    grouped, marks = cut(queries, 2), _Marks(cut(asking, 1), cut(offered, 1, -1))
    if window:
        assert positions is not None
        marks = marks._replace(positions=cut(positions, 1), lifted=window.lifted)
    reach = _Reach(ahead, window.size if window else 0)
    arrays = (
        grouped.reshape(len(grouped), batch, key_heads, -1, depth),
        cut(keys, 2),
        cut(values, 2),
    )
    # Under `shard_map`, a custom gradient must vary along the same axes as its argument.
    mixed = _attend(reach, *(loops.varying_like(x, arrays, marks) for x in arrays), marks)
    mixed = jnp.moveaxis(mixed.reshape(grouped.shape), 0, 2)
    return mixed.reshape(batch, heads, -1, depth)[:, :, :time]


def _over_pairs(advance: Any, start: Any, reach: _Reach, queries: Array, marks: _Marks) -> Any:
    """`advance(carry, i, j, visible)` for each block i of queries and j of keys that it can see."""
    (asking, offered, positions, lifted), ahead = marks, reach.ahead
    time, places = asking.shape[-1], offered.shape[-1]
    first_query, first_key = (
        np.arange(len(asking))[:, None] * time,
        np.arange(len(offered)) * places,
    )
    in_order = first_key <= first_query + time - 1 + ahead
    least_distance = first_query - np.maximum(first_key + places - 1 - ahead, -1)
    is_near = least_distance < (reach.window or np.inf)
    near, far = (np.argwhere(in_order & x).astype(np.int32) for x in (is_near, ~is_near))

    def one_pair(carry: Any, pair: Array) -> Any:
        (i, j), steps = pair, pair[0] * time + jnp.arange(time)[:, None]
        visible = j * places + jnp.arange(places) <= steps + ahead
        visible &= asking[i][:, :, None] == offered[j][:, None]
        if reach.window:
            visible &= Window(reach.window, lifted).holds(steps - positions[j][:, None])
        return advance(carry, i, j, jnp.tile(visible, (1, queries.shape[3] // time, 1)))

    pairs = jnp.asarray(near if lifted is None else np.concatenate([near, far]))
    if lifted is not None and device.is_cpu():
        count = jnp.where(lifted, len(pairs), len(near))
        return loops.repeat(count, lambda number, carry: one_pair(carry, pairs[number]), start)
    return loops.scan(lambda carry, pair: (one_pair(carry, pair), None), start, pairs)[0]


def _put(whole: Array, block: Array, place: Array) -> Array:
    return jax.lax.dynamic_update_index_in_dim(whole, block, place, 0)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _attend(reach: _Reach, queries: Array, keys: Array, values: Array, marks: _Marks) -> Array:
    return _forward(reach, queries, keys, values, marks)[0]


def _forward(reach: _Reach, queries: Array, keys: Array, values: Array, marks: _Marks) -> tuple:
    def advance(sums: Partial, i: Array, j: Array, visible: Array) -> Partial:
        new = Partial.of(queries[i], keys[j], values[j], visible)
        new = new.joined(Partial(*(x[i] for x in sums)))
        return Partial(*(_put(*pair, i) for pair in zip(sums, new, strict=True)))

    sums = _over_pairs(advance, Partial.empty(queries), reach, queries, marks)
    mixed = sums.result().astype(queries.dtype)
    return mixed, (queries, keys, values, marks, mixed, sums.peak + jnp.log(sums.total))


def _backward(reach: _Reach, saved: tuple, cotangent: Array) -> tuple:
    queries, keys, values, marks, mixed, log_total = saved
    mean = (cotangent.astype(log_total.dtype) * mixed).sum(-1, keepdims=True)

    def advance(slopes: list[Array], i: Array, j: Array, visible: Array) -> list[Array]:
        weights = jnp.exp(_scores(queries[i], keys[j], visible) - log_total[i])
        by_score = weights * (_product("nd,pd->np", cotangent[i], values[j]) - mean[i])
        by_score *= queries.shape[-1] ** -0.5
        more = (
            _product("np,pd->nd", by_score, keys[j]),
            _product("np,nd->pd", by_score, queries[i]),
            _product("np,nd->pd", weights, cotangent[i]),
        )
        return [
            _put(x, x[at] + new, at) for x, new, at in zip(slopes, more, (i, j, j), strict=True)
        ]

    zeros = [jnp.zeros(x.shape, log_total.dtype) for x in (queries, keys, values)]
    slopes = _over_pairs(advance, zeros, reach, queries, marks)
    return *(x.astype(queries.dtype) for x in slopes), None


_attend.defvjp(_forward, _backward)


def has_kernel(queries: Array) -> bool:
    """cuDNN's needs half precision, an A100 or later, and heads that no compiler will divide."""
    if device.platform() != "gpu" or jax.default_backend() != "gpu" or loops.varies(queries):
        return False
    mesh, card, depth = jax.sharding.get_abstract_mesh(), jax.local_devices()[0], queries.shape[-1]
    is_recent = "cuda" in card.client.platform_version and float(card.compute_capability) >= 8
    fits = queries.dtype == jnp.bfloat16 and depth % 8 == 0 and depth <= 128
    return is_recent and fits and not mesh.auto_axes


def by_kernel(
    queries: Grid,
    keys: Stored,
    values: Stored,
    filled: Int[Array, " batch"] | None = None,
    implementation: Any = "cudnn",
) -> Grid:
    """Causal attention. The places before the queries' own are a prompt's, of which some are
    `filled`. The kernel takes no gap, so each row's own places move up to the end of its prompt."""
    time, places = queries.shape[2], keys.shape[2]
    arrays, columns = [x.swapaxes(1, 2) for x in (queries, keys, values)], np.arange(places)

    def at(x: Array, index: Any) -> Array:
        return jax.vmap(lambda row, own: row.at[own].get(mode="clip"))(x, index)

    if filled is not None:
        own = columns - filled[:, None]
        joined = jnp.where(own < 0, columns, own + places - time)
        arrays = [at(arrays[0], own.clip(0)), at(arrays[1], joined), at(arrays[2], joined)]
    q, k, v = (jnp.pad(x, [(0, 0), (0, -places % 128), (0, 0), (0, 0)]) for x in arrays)
    mixed = jax.nn.dot_product_attention(q, k, v, is_causal=True, implementation=implementation)
    mixed = mixed[:, :time] if filled is None else at(mixed, filled[:, None] + np.arange(time))
    return mixed.swapaxes(1, 2)
