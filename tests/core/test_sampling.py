"""Temperature, top-k and top-p, against their definitions."""

import collections
import itertools

import jax
import numpy as np
import pytest

import ssjax
from ssjax._src.core import sampling
from ssjax._src.core.fast import device
from tests.core import toys
from tests.core.toys import END, KEY, PAD, START, A, B, Z, assert_close, run

CHANCES = {
    START: {A: 0.15, B: 0.5, Z: 0.3, END: 0.05},
    A: {A: 0.1, B: 0.2, Z: 0.3, END: 0.4},
    B: {A: 0.85, B: 0.06, Z: 0.05, END: 0.04},
    Z: {A: 0.25, B: 0.25, Z: 0.25, END: 0.25},
}
ROWS = 20_000
MODEL = toys.bigram(toys.chances(CHANCES), ROWS)


def reshaped(row, temperature=1.0, top_k=0, top_p=1.0):
    ranked = sorted(row, key=lambda token: (-row[token], token))[: top_k or None]
    mass = {token: row[token] ** (1 / temperature) for token in ranked}
    kept = {}
    for token in ranked:
        if sum(kept.values()) < top_p * sum(mass.values()):
            kept[token] = mass[token]
    return {token: x / sum(kept.values()) for token, x in kept.items()}


def draw(**options):
    return run(lambda: ssjax.sample_decode(KEY, MODEL, length=2, **options))


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 0.5},
        {"top_k": 2},
        {"top_p": 0.7},
        {"temperature": 2.0, "top_k": 3, "top_p": 0.72},
    ],
    ids=str,
)
def test_sequences_come_as_often_as_the_definition_says(options):
    rows = {last: reshaped(row, **options) for last, row in CHANCES.items()} | {END: {PAD: 1}}
    drawn = draw(**options)
    counts = collections.Counter(map(tuple, drawn.tokens.tolist()))
    for first, second in itertools.product(range(6), repeat=2):
        chance = rows[START].get(first, 0) * rows.get(first, {}).get(second, 0)
        spread = np.sqrt(chance * (1 - chance) / ROWS)
        assert abs(counts[first, second] / ROWS - chance) <= 4 * spread, (first, second)
    own = [CHANCES[START][a] * CHANCES.get(a, {PAD: 1})[b] for a, b in drawn.tokens[:50].tolist()]
    assert_close(drawn.log_prob[:50], np.log(own))


@pytest.fixture(scope="module")
def traced():
    return jax.jit(
        lambda t, p: ssjax.sample_decode(KEY, MODEL, length=2, temperature=t, top_k=99, top_p=p)
    )


def test_options_that_keep_everything_change_no_draw(traced):
    np.testing.assert_array_equal(traced(1.0, 1.0).tokens, draw().tokens)


@pytest.mark.parametrize(("temperature", "top_p"), [(0.0, 1.0), (1e-44, 1.0), (3e38, 1e-9)])
def test_the_extremes_are_greedy(traced, temperature, top_p):
    assert (traced(temperature, top_p).tokens == np.array([B, A])).all()


def test_options_out_of_range_are_refused_or_nan(traced):
    for name, value in [("temperature", -1), ("top_k", -1), ("top_k", 1.5), ("top_p", 0)]:
        with pytest.raises(ValueError, match=f"{name} must be"):
            ssjax.sample_decode(KEY, MODEL, length=2, **{name: value})
    for values in [(-1.0, 1.0), (1.0, 1.5)]:
        assert np.isnan(jax.device_get(traced(*values).log_prob)).all()


@pytest.mark.parametrize("top_p", [1e-6, 0.3, 0.9, 0.999])
def test_top_p_keeps_what_a_stable_sort_would(top_p):
    logits = np.round(np.random.RandomState(0).normal(0, 3, (50, 700)), 1)  # Many are tied.
    logits[:, 5] = -np.inf
    log_q = np.float32(logits - np.logaddexp.reduce(logits, 1, keepdims=True))
    order = np.argsort(-log_q, 1, stable=True)
    ranked = np.exp(np.take_along_axis(log_q, order, 1), dtype=float)
    before = np.take_along_axis(ranked.cumsum(1) - ranked, np.argsort(order, 1), 1)
    kept = run(lambda: sampling._likeliest(log_q, log_q, 0, top_p))
    is_clear = np.abs(before - top_p) > 5e-7
    np.testing.assert_array_equal(kept[is_clear], before[is_clear] < top_p)
    assert is_clear.mean() > 0.99


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
def test_each_of_several_samples_is_what_its_own_key_draws_alone(platform, monkeypatch):
    """An accelerator's route takes samples side by side, and more steps than the length."""
    model, keys = toys.bigram(toys.chances(CHANCES), 4), jax.random.split(KEY, 4)

    def alone(number):
        own = jax.vmap(jax.random.fold_in, (0, None))(keys, number)
        return ssjax.sample_decode(own, model, length=3, top_p=0.9)

    wanted = run(lambda: jax.lax.map(alone, np.arange(6)))
    monkeypatch.setattr(device, "platform", lambda: platform)
    found = run(lambda: ssjax.sample_decode(keys, model, length=3, top_p=0.9, samples=6))
    np.testing.assert_array_equal(found.tokens, wanted.tokens)
    assert_close(found.log_prob, wanted.log_prob)
