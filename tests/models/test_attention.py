"""Every route of attention, against one softmax over a whole matrix of scores."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ssjax._src.core.packing import Packing
from ssjax._src.models import attention, long_attention
from ssjax._src.models.attention import Cache, Heads, Memory, Past
from ssjax._src.models.long_attention import Window

HEADS, KEY_HEADS, DEPTH, TIME, PLACES = 4, 2, 8, 23, 10
LENGTHS = np.array([23, 2, 1, 3, 2, 4, 1, 2, 3, 1, 2, 1])
MASK = np.arange(TIME)[:, None] < LENGTHS
VISIBLE = np.arange(PLACES) < np.array([10, 0, 3, 7] * 3)[:, None]


def normal(seed, *shape):
    return np.float32(np.random.RandomState(seed).normal(size=shape))


def by_formula(queries, keys, values, visible):
    """Arrays are `[batch, heads, positions, depth]`."""
    keys, values = (x.repeat(HEADS // KEY_HEADS, 1) for x in (keys, values))
    scores = queries @ keys.swapaxes(2, 3) / np.sqrt(DEPTH)
    return jax.nn.softmax(jnp.where(visible[:, None], scores, -1e9)) @ values


@pytest.mark.parametrize("route", ["whole", "blocks", "kernel"])
@pytest.mark.parametrize("source", ["none", "prompt", "cross"])
def test_a_pass_has_the_formula_s_values_and_gradients(route, source, monkeypatch):
    """With no source, short examples share rows. XLA's own attention stands in for cuDNN's."""
    if route != "whole":
        monkeypatch.setitem(long_attention.BLOCK, "cpu", 4)
    if route == "kernel":
        by_xla = functools.partial(long_attention.by_kernel, implementation="xla")
        monkeypatch.setattr(long_attention, "has_kernel", lambda queries: True)
        monkeypatch.setattr(long_attention, "by_kernel", by_xla)
    batch, visible = len(LENGTHS), VISIBLE | (np.arange(PLACES) == 0) * (source == "cross")
    own = [normal(i, batch, x, TIME, DEPTH) for i, x in enumerate((HEADS, KEY_HEADS, KEY_HEADS))]
    given = Cache(*(normal(i, batch, KEY_HEADS, PLACES, DEPTH) for i in (3, 4)))
    weights = normal(5, batch, HEADS, TIME, DEPTH) * MASK.T[:, None, :, None]

    def ours(own, given):
        packing, memory = Packing.of(MASK, int(MASK.sum()) + 1), Memory(given, visible)
        assert packing.in_shared_rows()
        heads = Heads(*(packing.pack(x.transpose(2, 0, 1, 3)) for x in own))
        if source == "cross":
            mixed = attention.attend(heads.queries, memory, packing)
        else:
            mixed, _ = attention.attend_in_pass(
                heads, packing, memory if source != "none" else None
            )
        return (packing.unpack(mixed).transpose(1, 2, 0, 3) * weights).sum()

    def expected(own, given):
        before = np.broadcast_to(visible[:, None] & (source != "none"), (batch, TIME, PLACES))
        causal = np.tri(TIME, dtype=bool) & np.full((batch, 1, 1), source != "cross")
        cache = (jnp.concatenate(x, 2) for x in zip(given, own[1:], strict=True))
        return (by_formula(own[0], *cache, np.concatenate([before, causal], 2)) * weights).sum()

    found, wanted = (jax.jit(jax.value_and_grad(f, (0, 1)))(own, given) for f in (ours, expected))
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=5e-5), found, wanted)


def within(size, seen):
    """The last `size` of the places that each query would otherwise see."""
    return seen & (seen[..., ::-1].cumsum(-1)[..., ::-1] <= size)


@pytest.mark.parametrize(
    ("route", "has_prompt", "size", "layers"),
    [
        ("whole", False, 3, "all slide"),
        ("blocks", True, 6, "some slide"),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in itertools.product(
                ["whole", "blocks", "gpu"], [False, True], [1, 5, 30], ["all slide", "some slide"]
            )
        ),
    ],
)
def test_a_pass_with_a_window_has_the_formula_s_values_and_gradients(
    route, has_prompt, size, layers, monkeypatch
):
    """Prompts are of unequal lengths, and a window counts none of their padding."""
    if route != "whole":
        monkeypatch.setattr(long_attention, "BLOCK", {"cpu": 4, "other": 4})
    if route == "gpu":
        by_xla = functools.partial(long_attention.by_kernel, implementation="xla")
        monkeypatch.setattr(long_attention.device, "platform", lambda: "gpu")
        monkeypatch.setattr(long_attention, "has_kernel", lambda queries: True)
        monkeypatch.setattr(long_attention, "by_kernel", by_xla)
    batch = len(LENGTHS)
    own = [normal(i, batch, x, TIME, DEPTH) for i, x in enumerate((HEADS, KEY_HEADS, KEY_HEADS))]
    given = Cache(*(normal(i, batch, KEY_HEADS, PLACES, DEPTH) for i in (3, 4)))
    weights = normal(5, batch, HEADS, TIME, DEPTH) * MASK.T[:, None, :, None]
    before = np.broadcast_to(VISIBLE[:, None] & has_prompt, (batch, TIME, PLACES))
    seen = np.concatenate([before, np.tile(np.tri(TIME, dtype=bool), (batch, 1, 1))], 2)

    def ours(own, given, lifted):
        packing, window = Packing.of(MASK, int(MASK.sum()) + 1), Window(size, lifted)
        heads = Heads(*(packing.pack(x.transpose(2, 0, 1, 3)) for x in own))
        prompt = Memory(given, VISIBLE) if has_prompt else None
        mixed, _ = attention.attend_in_pass(heads, packing, prompt, window)
        return (packing.unpack(mixed).transpose(1, 2, 0, 3) * weights).sum()

    def expected(own, given, visible):
        cache = (jnp.concatenate(x, 2) for x in zip(given, own[1:], strict=True))
        return (by_formula(own[0], *cache, visible) * weights).sum()

    found, wanted = (jax.jit(jax.value_and_grad(f, (0, 1))) for f in (ours, expected))
    for lifted in [None] if layers == "all slide" else [False, True]:
        pair = found(own, given, lifted), wanted(own, given, seen if lifted else within(size, seen))
        jax.tree.map(functools.partial(np.testing.assert_allclose, atol=5e-5), *pair)


@pytest.mark.parametrize(("layer", "size"), [(None, 0), (1, 0), (1, 5)])
def test_a_step_reads_only_what_its_real_rows_have_filled(layer, size, monkeypatch):
    """Three rows share each prompt. No page is read past the furthest real row's."""
    monkeypatch.setattr(attention, "LARGE_CACHE", 0)
    rows, places = 3 * len(VISIBLE), 70
    positions, real = np.arange(rows), np.arange(rows) % 4 != 1
    heads = Heads(*(normal(i, rows, x, DEPTH) for i, x in enumerate((HEADS, KEY_HEADS, KEY_HEADS))))
    past = Cache(*(normal(i, rows, KEY_HEADS, places, DEPTH) for i in (3, 4)))
    prompt = Cache(*(normal(i, len(VISIBLE), KEY_HEADS, PLACES, DEPTH) for i in (5, 6)))
    parts = zip(prompt, past, heads[1:], strict=True)
    whole = [np.concatenate([x.repeat(3, 0), y, z[:, :, None]], 2) for x, y, z in parts]
    seen = [VISIBLE.repeat(3, 0), np.arange(places) < positions[:, None], np.ones((rows, 1), bool)]
    visible = within(size or np.inf, np.concatenate(seen, 1))
    wanted = by_formula(heads.queries[:, :, None], *whole, visible[:, None])
    for array in past:
        array[:, :, 48:] = np.nan
    held = past if layer is None else Cache(*(np.stack([x + 1, x], 1) for x in past))
    given = heads, Past(held, layer), positions, Memory(prompt, VISIBLE), real
    window = Window(size) if size else None
    found, _ = jax.jit(functools.partial(attention.attend_in_step, window=window))(*given)
    np.testing.assert_allclose(found[real], wanted[real, :, 0], atol=1e-5)


def test_twice_the_length_takes_twice_the_memory():
    def scratch(time):
        def total(x):
            packing = Packing.of(jnp.ones((time, 1), bool))
            return attention.attend_in_pass(Heads(x, x, x), packing)[0].sum()

        program = jax.jit(jax.grad(total)).lower(jnp.zeros((time, HEADS, DEPTH))).compile()
        return program.memory_analysis().temp_size_in_bytes

    assert scratch(4096) < 2.1 * scratch(2048)
