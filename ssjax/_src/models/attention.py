"""Multi-head attention for every model: in one step, or in a pass over packed slots.

Caches are read where they lie. `jax.nn.dot_product_attention` would need a prompt's joined to the
rest, a copy at every step and for every beam, and on a CPU its gradient takes twice as long.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from ssjax._src.core import loops
from ssjax._src.core.fast import device, products
from ssjax._src.core.fast.selective import on_real_rows
from ssjax._src.core.packing import Packing
from ssjax._src.errors import UserError
from ssjax._src.models import long_attention
from ssjax._src.models.long_attention import Grid, Partial, Window

# From this many numbers in a layer's keys on, a CPU reads only filled places, a page at a time.
LARGE_CACHE, _PAGE = 2**20, 16

ByHead = Float[Array, "n heads depth"]


class Heads(NamedTuple):
    """Of some tokens. Several heads of queries may share one of keys and values."""

    queries: ByHead
    keys: ByHead
    values: ByHead


class Cache(NamedTuple):
    keys: Float[Array, "batch key_heads places depth"]
    values: Float[Array, "batch key_heads places depth"]


class Memory(NamedTuple):
    """A source or a prompt, of which every position of a row sees the `visible` places."""

    cache: Cache
    visible: Bool[Array, "batch places"]

    def positions(self) -> Int[Array, "batch places"]:
        """Of a prompt, which fills its first places. What follows it has the position 0."""
        return jnp.arange(self.visible.shape[1]) - self.visible.sum(1, keepdims=True)

    def seen(self, positions: Array, window: Window | None) -> Bool[Array, "batch #n places"]:
        """From `[#batch, n]` positions after a prompt."""
        if window is None:
            return self.visible[:, None]
        return self.visible[:, None] & window.holds(
            positions[..., None] - self.positions()[:, None]
        )


class Past(NamedTuple):
    """What a layer has cached in earlier steps. With a `layer`, that is the cache's second axis."""

    cache: Cache
    layer: Int[Array, ""] | None = None

    def whole(self) -> Cache:
        return self.cache if self.layer is None else Cache(*(x[:, self.layer] for x in self.cache))

    def page(self, row: Array, start: Array) -> Cache:
        *front, heads, _, depth = self.cache.keys.shape
        corner = [jnp.int32(x) for x in (row, self.layer, 0, start, 0) if x is not None]
        sizes = (*[1] * len(front), heads, _PAGE, depth)
        return Cache(
            *(jax.lax.dynamic_slice(x, corner, sizes).reshape(sizes[-3:]) for x in self.cache)
        )


def _partial(grid: Grid, cache: Cache, visible: Bool[Array, "#batch #time places"]) -> Partial:
    (batch, heads, _, depth), key_heads = grid.shape, cache.keys.shape[1]
    if visible.shape[1] > 1:
        visible = jnp.tile(visible, (1, heads // key_heads, 1))
    found = Partial.of(grid.reshape(batch, key_heads, -1, depth), *cache, visible)
    return Partial(*(x.reshape(*grid.shape[:3], -1) for x in found))


def attend(queries: ByHead, source: Memory, packing: Packing | None) -> ByHead:
    """For each slot of `packing`, or with none, for each row."""
    grid = queries[:, :, None] if packing is None else _by_row(packing, queries)
    (batch, _, time, _), places = grid.shape, source.visible.shape[1]
    if packing and long_attention.is_long(time, places):
        marks = jnp.zeros((batch, time), int), source.visible - 1
        mixed = long_attention.in_blocks(grid, *source.cache, *marks, ahead=places)
    else:
        mixed = _partial(grid, source.cache, source.visible[:, None]).result().astype(grid.dtype)
    return mixed[:, :, 0] if packing is None else _by_slot(packing, mixed)


def attend_in_step(
    heads: Heads,
    past: Past,
    position: Array,
    prompt: Memory | None = None,
    real: Any = None,
    window: Window | None = None,
) -> tuple[ByHead, Cache]:
    """What one token a row attends to, and its own cache of one place.

    Each row may have its own `position`, and neighbouring rows may share one of the prompt's.
    With `real`, there is no gradient, and other rows may get anything.
    """
    grid, own = heads.queries[:, :, None], Cache(heads.keys[:, :, None], heads.values[:, :, None])
    found, places = _partial(grid, own, jnp.ones((1, 1, 1), bool)), past.cache.keys.shape[-2]
    window = _if_shorter(window, places + (prompt.visible.shape[1] if prompt else 0))
    is_large = places > 2 * _PAGE and heads.keys.size * places >= LARGE_CACHE
    if real is not None and is_large and device.is_cpu():
        positions = jnp.broadcast_to(position, real.shape)
        found = found.joined(_of_filled(grid, past, positions, real, window))
    else:
        earlier = _earlier(jnp.arange(places), jnp.reshape(position, (-1, 1, 1)), window)
        found = found.joined(_partial(grid, past.whole(), earlier))
    if prompt:
        together = grid.reshape(len(prompt.visible), -1, *heads.queries.shape[1:]).swapaxes(1, 2)
        by_prompt = jnp.reshape(position, (len(together) if jnp.size(position) > 1 else 1, -1))
        shared = _partial(together, prompt.cache, prompt.seen(by_prompt, window))
        found = found.joined(
            Partial(*(x.swapaxes(1, 2).reshape(*grid.shape[:3], -1) for x in shared))
        )
    return found.result()[:, :, 0].astype(grid.dtype), own


def _if_shorter(window: Window | None, places: int) -> Window | None:
    """A window that holds a whole row costs nothing."""
    return window if window and window.size < places else None


def _earlier(places: Array, positions: Array, window: Window | None) -> Array:
    before = places < positions
    return before & window.holds(positions - places) if window else before


def _of_filled(
    grid: Grid, past: Past, positions: Int[Array, " n"], real: Array, window: Window | None
) -> Partial:
    """Of the real rows, up to the last place that one of them has filled."""
    last = past.cache.keys.shape[-2] - _PAGE

    def of_rows(grid: Grid, rows: Array, filled: Array) -> Partial:
        def add(number: Array, found: Partial) -> Partial:
            places = jnp.minimum(number * _PAGE, last) + jnp.arange(_PAGE)
            visible = (places >= number * _PAGE) & _earlier(places, filled[:, None, None], window)
            page = jax.vmap(past.page, (0, None))(rows, places[0])
            return found.joined(_partial(grid, page, visible))

        return loops.repeat(-(-filled.max() // _PAGE), add, Partial.empty(grid))

    arrays = grid, jnp.arange(len(real)), jnp.where(real, positions, 0)
    return on_real_rows(of_rows, real, *arrays, weights=products.LARGE)


def attend_in_pass(
    heads: Heads, packing: Packing, prompt: Memory | None = None, window: Window | None = None
) -> tuple[ByHead, Cache]:
    """What each slot attends to, causally, and the slots' own cache by row."""

    def cache_in(rows: Packing) -> Cache:
        return Cache(_by_row(rows, heads.keys), _by_row(rows, heads.values))

    own, time = cache_in(packing), len(packing.mask)
    ahead = prompt.visible.shape[1] if prompt else 0
    is_long = long_attention.is_long(time, ahead + time)
    window, steps = _if_shorter(window, ahead + time), jnp.arange(time)
    has_kernel = is_long and not window and long_attention.has_kernel(heads.queries)
    shared = None if prompt or has_kernel else packing.in_shared_rows()
    rows, cache = (shared, cache_in(shared)) if shared else (packing, own)
    grid = _by_row(rows, heads.queries)
    # A place sees those of its own example. An empty one belongs to none.
    marks = shared.unpack(packing.rows + 1).T if shared else jnp.zeros((len(grid), time), int)
    if not is_long:
        visible = jnp.tri(time, dtype=bool)[None]
        visible &= marks[:, :, None] == marks[:, None] if shared else True
        visible &= window.holds(steps[:, None] - steps) if window else True
        found = _partial(grid, cache, visible)
        if prompt:
            found = found.joined(_partial(grid, prompt.cache, prompt.seen(steps[None], window)))
        return _by_slot(rows, found.result().astype(grid.dtype)), own
    offered, positions = marks, jnp.broadcast_to(steps, marks.shape)
    if prompt:
        cache = Cache(*(jnp.concatenate(x, 2) for x in zip(prompt.cache, cache, strict=True)))
        offered = jnp.concatenate([prompt.visible - 1, marks], 1)
        positions = jnp.concatenate([prompt.positions(), positions], 1)
    if has_kernel:
        mixed = long_attention.by_kernel(grid, *cache, prompt.visible.sum(1) if prompt else None)
    else:
        mixed = long_attention.in_blocks(grid, *cache, marks, offered, ahead, window, positions)
    return _by_slot(rows, mixed), own


def _by_slot(packing: Packing, grid: Grid) -> ByHead:
    return packing.pack(grid.transpose(2, 0, 1, 3))


def _by_row(packing: Packing, x: ByHead) -> Grid:
    return packing.unpack(x).transpose(1, 2, 0, 3)


def require_heads(width: int, heads: int) -> None:
    if heads < 1 or width % heads:
        raise UserError(f"model.heads={heads} must divide model.width={width}")


class Attention(nnx.Module):
    """The four projections around attention, for a model that is trained from nothing."""

    def __init__(self, width: int, heads: int, rngs: nnx.Rngs) -> None:
        self.heads = heads
        self.query = nnx.Linear(width, width, rngs=rngs)
        self.key = nnx.Linear(width, width, use_bias=False, rngs=rngs)
        self.value = nnx.Linear(width, width, use_bias=False, rngs=rngs)
        self.output = nnx.Linear(width, width, rngs=rngs)

    def split(self, x: Float[Array, "*n width"]) -> Heads:
        parts = self.query(x), self.key(x), self.value(x)
        return Heads(*(part.reshape(*x.shape[:-1], self.heads, -1) for part in parts))

    def join(self, mixed: ByHead) -> Float[Array, "n width"]:
        return self.output(mixed.reshape(len(mixed), -1))

    def remember(
        self, vectors: Float[Array, "batch places width"], mask: Bool[Array, "batch places"]
    ) -> Memory:
        _, keys, values = self.split(vectors)
        return Memory(Cache(keys.swapaxes(1, 2), values.swapaxes(1, 2)), mask)

    def __call__(self, x: Array, source: Memory, packing: Packing | None) -> Array:
        return self.join(attend(self.split(x).queries, source, packing))
