"""A pretrained model's decoder, against logits that `transformers` gave and against itself."""

import dataclasses
import json
import pathlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy

import ssjax
from ssjax import pretrained
from ssjax._src.core import sampling
from ssjax._src.core.decoder import Specials, TokenRules, features_along, read_logits, retold
from ssjax._src.core.fast import device
from ssjax._src.core.fast.drawn_sequences import sum_over_draws
from ssjax._src.core.fast.products import times
from ssjax._src.errors import UserError
from ssjax._src.evaluation import hub_layout
from ssjax._src.models import stack
from ssjax._src.models.flax_modules import compiled_once
from ssjax._src.models.pretrained import decoding
from tests.models.tiny import (
    COMPLETIONS,
    FURTHER,
    PROMPTS,
    SAMPLED,
    VARIANTS,
    trained_looking,
    write_tiny,
)

# `benchmarks/check_pretrained.py --record` wrote these, with each row alone and no padding.
RECORDED = json.loads((pathlib.Path(__file__).parent / "transformers_logits.json").read_text())


def fixed(chances, **ids):
    """A decoder that gives these chances at every step."""
    logits = np.log(np.float32(chances))
    return ssjax.Decoder(
        state=np.zeros(1),
        embed=lambda tokens: jnp.ones((len(tokens), 1)),
        step=lambda state, inputs, position: (state, inputs),
        readout=lambda features: features * logits,
        pad=len(chances),
        **ids,
    )


def chances_of(decoder):
    return compiled_once(lambda: jax.nn.softmax(read_logits(decoder, jnp.ones((1, 1))))[0])()


def by_steps(decoder, tokens):
    def advance(state, now):
        return decoder.step(state, decoder.embed(now[0]), now[1])

    fed = jnp.roll(tokens.T, 1, axis=0)  # What step 0 is fed must not matter.
    return jax.lax.scan(advance, decoder.state, (fed, jnp.arange(len(fed))))[1].swapaxes(0, 1)


def logits_both_ways(model, trained, prompts, completions, **options):
    """At the real tokens, by one pass and by steps."""
    tokens = model.completions(completions)

    def run(trained, frozen):
        decoder = model.decoder(trained, frozen, prompts, length=tokens.shape[1], **options)
        real = tokens != decoder.pad
        return [decoder.readout(way(decoder, tokens)[real]) for way in (features_along, by_steps)]

    return compiled_once(run)(trained, model.frozen)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = write_tiny(tmp_path_factory.mktemp("llama"), "llama")
    model = pretrained.load(folder, lora_rank=2, dropout=0.25)
    return dataclasses.replace(model, trained=trained_looking(model.trained))


@pytest.fixture
def scanned(monkeypatch):
    """One layer is then compiled for all."""
    monkeypatch.setattr(stack, "UNROLLED", 1)


@pytest.mark.parametrize(
    "variant",
    [
        pytest.param(x, marks=[pytest.mark.slow] * (x in FURTHER and x != "gemma3_deep"))
        for x in VARIANTS
    ],
)
def test_mixed_prompts_give_the_logits_of_transformers_cached_and_uncached(variant, tmp_path):
    model = pretrained.load(write_tiny(tmp_path, **VARIANTS[variant]), lora_rank=2)
    for logits in logits_both_ways(model, trained_looking(model.trained), PROMPTS, COMPLETIONS):
        np.testing.assert_allclose(logits[:, SAMPLED], RECORDED[variant], atol=2e-4)
        assert logits.shape[1] == 257 + variant.startswith(
            ("llama", "mistral", "gemma")
        )  # No more.


@pytest.mark.slow
def test_real_distilgpt2_gives_the_logits_of_transformers(real_data, scanned):
    model = pretrained.load("distilbert/distilgpt2")
    assert len(model.revision) == 40
    for logits in logits_both_ways(model, model.trained, PROMPTS, COMPLETIONS):
        np.testing.assert_allclose(logits[:, SAMPLED], RECORDED["distilgpt2"], atol=1e-3)


def test_scanned_layers_and_chunked_prompts_change_no_logit(model, monkeypatch, scanned):
    monkeypatch.setattr(decoding, "CHUNK", 5)
    for logits in logits_both_ways(model, model.trained, PROMPTS, COMPLETIONS):
        np.testing.assert_allclose(logits[:, SAMPLED], RECORDED["llama"], atol=2e-4)


def test_a_deep_model_s_frozen_layers_are_stacked_as_they_are_loaded(tmp_path, scanned):
    model = pretrained.load(write_tiny(tmp_path, "llama"), lora_rank=2)
    assert model.frozen["blocks/all/up/weight"].shape == (2, 24, 16)
    assert model.trained["blocks/1/up/lora_a"].shape == (2, 16)
    for logits in logits_both_ways(model, trained_looking(model.trained), PROMPTS, COMPLETIONS):
        np.testing.assert_allclose(logits[:, SAMPLED], RECORDED["llama"], atol=2e-4)


def test_stacked_layers_are_exported_one_by_one_with_their_own_adapters(tmp_path, scanned):
    base = write_tiny(tmp_path / "base")
    model = pretrained.load(base, lora_rank=2, lora_alpha=2.0)
    adapter = trained_looking(model.trained)
    hub_layout.write_model(model._architecture, model.frozen | adapter, tmp_path)
    old, new = (safetensors.numpy.load_file(x / "model.safetensors") for x in (base, tmp_path))
    assert new.keys() == old.keys()
    for layer in range(2):
        name, own = f"transformer.h.{layer}.mlp.c_fc.weight", f"blocks/{layer}/up/lora_"
        change = adapter[f"{own}b"] @ adapter[f"{own}a"]
        np.testing.assert_allclose(new[name], old[name] + change.T, atol=1e-6)


@pytest.mark.parametrize(("platform", "unrolled"), [("cpu", 1), ("gpu", 2)])
def test_samples_that_share_a_prompt_and_take_turns_in_lanes_are_those_drawn_alone(
    model, platform, unrolled, monkeypatch
):
    keys = jax.random.split(jax.random.key(0), len(PROMPTS))

    def draw(keys, trained, **options):
        decoder = model.decoder(trained, model.frozen, PROMPTS, length=6, dropout_keys=dropout)
        eager = 4.0 * (np.arange(258) == decoder.end)  # So that lengths differ.
        ending = dataclasses.replace(decoder, readout=lambda x: decoder.readout(x) + eager)
        return ssjax.sample_decode(keys, ending, length=6, **options)

    def alone(trained):
        fold = jax.vmap(jax.random.fold_in, (0, None))
        return jax.lax.map(lambda number: draw(fold(keys, number), trained), jnp.arange(7))

    dropout = jax.random.split(jax.random.key(1), len(PROMPTS))
    wanted = compiled_once(alone)(model.trained)
    assert {1, 3, 6} <= {*(np.asarray(wanted.tokens) != 258).sum(2).flat}
    monkeypatch.setattr(sampling, "ROWS", 3 * len(PROMPTS))
    monkeypatch.setattr(stack, "UNROLLED", unrolled)
    monkeypatch.setattr(device, "platform", lambda: platform)
    found = compiled_once(lambda trained: draw(keys, trained, samples=7))(model.trained)
    np.testing.assert_array_equal(found.tokens, wanted.tokens)
    np.testing.assert_allclose(found.log_prob, wanted.log_prob, atol=1e-4)


def test_each_distinct_beginning_of_the_prompts_takes_one_slot():
    tokens = np.random.default_rng(0).integers(2, size=(5, 12))
    real = np.arange(5)[:, None] < np.arange(12) % 6
    packing = decoding.shared_packing(tokens, real, tokens.size)
    beginnings = [tuple(tokens[: t + 1, row]) for t, row in np.argwhere(real)]
    slots = np.asarray(packing.sources)[real].tolist()
    assert packing.mask.sum() == len(set(beginnings)) < len(beginnings)
    assert len(set(zip(beginnings, slots, strict=True))) == len(set(slots)) == packing.mask.sum()


@pytest.mark.parametrize("dropout", [False, True])
def test_prompts_that_begin_alike_keep_their_losses_and_gradient(model, monkeypatch, dropout):
    """With dropout nothing is shared, which the losses alone show."""
    keys = jax.random.split(jax.random.key(0), 4) if dropout else None
    prompts = model.prompts(["abcx", "abcdef", "xbcd", "abcdef"])
    tokens = model.completions(["yes", "no", "no", "so"])

    def measure():
        def loss(trained):
            options = {"length": tokens.shape[1], "dropout_keys": keys}
            decoder = model._architecture.decoder(model.frozen | trained, prompts, **options)
            return (ssjax.log_probs(decoder, tokens).sum(1) * jnp.arange(1, 5)).sum()

        return compiled_once(loss if dropout else jax.value_and_grad(loss))(model.trained)

    expected = measure()
    monkeypatch.setattr(decoding, "CHUNK", 4)
    jax.tree.map(
        lambda *x: np.testing.assert_allclose(*x, rtol=1e-3, atol=1e-3), measure(), expected
    )


def test_turns_of_one_conversation_run_its_beginning_once_within_their_bound(model, scanned):
    # Each prompt begins with the start token. Counted once, beginnings leave 3 + 3 + 2 + 0 + 3.
    prompts = model.prompts(["ab", "abcde", "abcdefg", "abc", "axyz"])
    tokens = model.completions(["yes", "no", "no", "so", ""])

    def loss(trained, **options):
        weights, length = model.frozen | trained, tokens.shape[1]
        decoder = model._architecture.decoder(weights, prompts, length=length, **options)
        return ssjax.log_probs(decoder, tokens).sum(1) @ jnp.arange(1, 6)

    def shared(bound):
        return lambda trained: loss(trained, source_capacity=bound, shared_sources=True)

    found, expected = (
        compiled_once(jax.value_and_grad(f))(model.trained) for f in (shared(11), loss)
    )
    jax.tree.map(lambda *x: np.testing.assert_allclose(*x, rtol=1e-3, atol=1e-3), found, expected)
    assert np.isnan(compiled_once(shared(10))(model.trained))


def test_packed_and_scanned_passes_have_the_gradient_of_plain_steps_with_dropout(
    model, monkeypatch
):
    prompts, tokens = model.prompts(PROMPTS), model.completions(COMPLETIONS)
    keys, real = jax.random.split(jax.random.key(0), 3), tokens != 258

    def decoder_of(trained, capacity=None):
        sizes = {"length": tokens.shape[1], "source_capacity": capacity}
        weights = model.frozen | trained
        return model._architecture.decoder(weights, prompts, dropout_keys=keys, **sizes)

    def plain(trained):
        decoder = decoder_of(trained)
        logits = decoder.readout(by_steps(decoder, tokens)[real])
        return -jax.nn.log_softmax(logits)[np.arange(real.sum()), tokens[real]].sum()

    def fast(trained, capacity):
        options = {"feed": ssjax.teacher_forcing(), "epsilon": 1.0, "capacity": real.sum() + 1}
        return ssjax.sequence_loss(keys, decoder_of(trained, capacity), tokens, **options).total

    expected = compiled_once(jax.value_and_grad(plain))(model.trained)
    assert all(np.any(x) for x in expected[1].values())
    monkeypatch.setattr(stack, "UNROLLED", 1)
    count = int((prompts != 258).sum())
    found = compiled_once(jax.value_and_grad(lambda x: fast(x, count)))(model.trained)
    jax.tree.map(lambda *x: np.testing.assert_allclose(*x, rtol=1e-3, atol=1e-3), found, expected)
    assert np.isnan(compiled_once(lambda x: fast(x, count - 1))(model.trained))


def test_hypotheses_at_different_positions_step_together_and_none_passes_the_cache(model):
    def run(trained):
        decoder = model.decoder(trained, model.frozen, PROMPTS, length=2)
        inputs = decoder.embed(jnp.array([5, 6, 7]))
        state, first = decoder.step(decoder.state, inputs, 0)
        states = jax.tree.map(lambda x, y: jnp.stack([x, y, y]), decoder.state, state)
        _, together = jax.vmap(decoder.step, (0, None, 0))(states, inputs, jnp.arange(3))
        return together, first, decoder.step(state, inputs, 1)[1]

    together, *alone = compiled_once(run)(model.trained)
    np.testing.assert_allclose(together[:2], alone, atol=1e-5)
    assert np.isnan(together[2]).all()


def test_a_position_past_the_table_is_refused(tmp_path):
    model = pretrained.load(write_tiny(tmp_path, n_positions=8))

    def trace(length, scored):
        def run():
            decoder = model.decoder(model.trained, model.frozen, ["abcde", "a"], length=length)
            return ssjax.log_probs(decoder, model.completions(["x" * (scored - 1)] * 2))

        return jax.eval_shape(run)

    assert trace(4, 4).shape == (2, 4)
    for sizes, complaint in (((5, 4), "need 9 positions"), ((4, 5), "holds 4 steps")):
        with pytest.raises(UserError, match=complaint):
            trace(*sizes)


def test_only_the_adapter_trains_and_frozen_weights_stay_narrow(model, tmp_path):
    assert len(model.trained) == 2 * 7 * 2  # Layers, projections, and A and B.
    assert {x.dtype.name for x in model.trained.values()} == {"float32"}
    assert {x.dtype.name for x in model.frozen.values()} == {"bfloat16"}
    whole = pretrained.load(write_tiny(tmp_path, "llama"), lora_rank=0)
    assert not whole.frozen
    assert {n: x.dtype.name for n, x in whole.trained.items()} == dict.fromkeys(
        model.frozen, "float32"
    )


def test_half_precision_stays_near_single_and_its_logits_are_not_rounded(model, tmp_path, scanned):
    half = pretrained.load(write_tiny(tmp_path, "llama"), lora_rank=2, precision="bfloat16")
    for logits in logits_both_ways(half, model.trained, PROMPTS, COMPLETIONS):
        assert np.abs(logits[:, SAMPLED] - np.array(RECORDED["llama"])).mean() < 0.1
        assert np.mean(np.float32(np.asarray(logits).astype(jnp.bfloat16)) == logits) < 0.01


def test_a_wide_product_of_few_rows_has_the_value_and_gradient_of_single_precision():
    random = np.random.RandomState(0)
    x, matrix = (random.randn(*shape).astype(jnp.bfloat16) for shape in ((3, 512), (512, 512)))

    def total(x):
        values = times(jnp.asarray(matrix), transpose=True, wide=True)(x)
        return values[:, 0].sum(), values

    slope, values = compiled_once(jax.grad(total, has_aux=True))(x)
    np.testing.assert_allclose(values, np.float32(x) @ np.float32(matrix).T, atol=1e-3)
    np.testing.assert_array_equal(np.float32(slope), np.float32(matrix[[0, 0, 0]]))


def test_all_end_tokens_end_a_text_and_the_start_keeps_its_mass():
    chances = [0.1, 0.2, 0.25, 0.05, 0.4]
    for start in (0, 2):  # A Qwen's start token is one of its ends.
        decoder = fixed(chances, start=start, end=1, rules=TokenRules((2,), says_start=True))
        np.testing.assert_allclose(chances_of(decoder), [0.1, 0.45, 0, 0.05, 0.4], atol=1e-6)

    def run():
        guarded = ssjax.guard(decoder, threshold=1e-3)
        return ssjax.greedy_decode(guarded, length=2).tokens

    assert compiled_once(run)().tolist() == [[1, 5]]


def test_a_teacher_s_ends_go_to_the_student_s_and_leave_no_divergence_infinite():
    teacher = fixed([0.1, 0.2, 0.25, 0.05, 0.4], start=0, end=1, rules=TokenRules((2,), True))
    found = chances_of(retold(teacher, Specials(5, 3, 3), TokenRules(says_start=True)))
    np.testing.assert_allclose(found, [0.1, 0, 0, 0.5, 0.4], atol=1e-6)
    assert (found > 0).all()


def test_a_chat_s_tokens_after_an_end_token_are_scored_with_or_without_a_teacher():
    chances, tokens = np.array([0.1, 0.2, 0.7]), np.array([[0, 1, 2, 1, 3]])
    decoder = fixed(chances, start=0, end=1, rules=TokenRules((), True, inner_ends=True))

    def run():
        options = {"feed": ssjax.coin_flip(), "epsilon": 1.0, "target": decoder}
        taught = ssjax.sequence_loss(jax.random.key(0), decoder, tokens, **options)
        return ssjax.log_probs(decoder, tokens).sum(), taught.total

    expected = np.log(0.1 * 0.2 * 0.7 * 0.2), -4 * chances @ np.log(chances)
    np.testing.assert_allclose(compiled_once(run)(), expected, rtol=1e-5)


def test_draws_that_are_scored_together_get_the_gradient_that_each_gets_alone(tmp_path):
    model = pretrained.load(write_tiny(tmp_path, "gpt2", n_layer=1), dropout=0.3)
    texts = [[text[: 1 + (n + i) % 3] for i, text in enumerate(COMPLETIONS)] for n in range(4)]
    draws = model.completions(np.ravel(texts).tolist()).reshape(4, len(PROMPTS), -1)
    weights, rows = np.random.default_rng(0).normal(size=draws.shape[:2]), set()
    keys = jax.random.split(jax.random.key(0), len(PROMPTS))

    def score(decoders, tokens, weights, capacity=None):
        rows.add(len(tokens))
        return weights @ ssjax.log_probs(decoders[0], tokens).sum(1), None

    def total(trained, together):
        given = model.frozen | trained, model.prompts(PROMPTS)
        own = [model._architecture.decoder(*given, length=9, dropout_keys=keys)]
        if together:
            return sum_over_draws(score, own, draws, weights, lengths=np.array([9]))[0]
        return jax.lax.map(lambda x: score(own, *x)[0], (draws, weights)).sum()

    slope = jax.jit(jax.value_and_grad(total), static_argnums=1)
    found, wanted = (slope(trained_looking(model.trained), x) for x in (True, False))
    assert rows == {len(PROMPTS), 4 * len(PROMPTS)}
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-3, rtol=1e-4), found, wanted)
