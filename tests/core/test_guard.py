import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ssjax
from ssjax._src.core.decoder import next_token_log_probs
from tests.core import cached
from tests.core.cached import Cached
from tests.core.test_chunks import shrink
from tests.core.toys import END, KEY, A, B, Z, run

THRESHOLD = 0.6
TOKENS = np.array([[A, B, Z, A, A, B, END], [Z, Z, B, A, Z, B, END]])


def guarded(model, row, prefix, top_k):
    """The next token's probabilities by the definition, and whether the guard fired at each."""
    inputs, fired = [], []
    for token in prefix:
        q = model.after_inputs(row, inputs)
        kept = np.argsort(-q)[: top_k or None]
        fired.append(q[token] < THRESHOLD / model.size)
        belief = q[kept] @ model.table[kept] / q[kept].sum()
        inputs.append(belief if fired[-1] else model.table[token])
    return model.after_inputs(row, inputs), fired


@pytest.mark.parametrize("top_k", [0, 2])
def test_the_belief_is_fed_in_place_of_just_the_implausible_tokens(top_k):
    model = Cached("lab")
    decoder = ssjax.guard(model.decoder(), threshold=THRESHOLD, top_k=top_k)
    found = np.exp(run(lambda: next_token_log_probs(decoder, TOKENS)))
    for row, tokens in enumerate(TOKENS):
        expected = [guarded(model, row, tokens[:at], top_k)[0] for at in range(len(tokens))]
        np.testing.assert_allclose(found[row], expected, atol=1e-5)
        assert {*guarded(model, row, tokens[:-1], top_k)[1]} == {True, False}


def test_until_it_fires_a_row_is_the_same_bit_for_bit():
    model = Cached("lab")
    plain = run(lambda: next_token_log_probs(model.decoder(), TOKENS))
    wrapped = run(
        lambda c: next_token_log_probs(ssjax.guard(model.decoder(), threshold=c), TOKENS), 0.3
    )
    chances = np.exp(np.take_along_axis(plain, TOKENS[..., None], -1)[..., 0])
    firsts = (chances < 0.3 / model.size).argmax(1)
    assert len(set(firsts)) == 2
    for row, first in enumerate(firsts):
        np.testing.assert_array_equal(wrapped[row, : first + 1], plain[row, : first + 1])
        assert np.abs(np.exp(wrapped[row, first + 1]) - np.exp(plain[row, first + 1])).max() > 0.01


def test_a_threshold_of_zero_leaves_the_decoder_alone():
    decoder = Cached("lab").decoder()
    assert ssjax.guard(decoder, threshold=0) is decoder


@pytest.mark.parametrize("layout", cached.LAYOUTS)
def test_searches_on_a_guard_equal_brute_force(layout, monkeypatch):
    if layout == "pretrained":  # It takes the route of a large vocabulary.
        shrink(monkeypatch)
    model = Cached(layout)
    cached.assert_searches_agree(
        model,
        lambda decoder: ssjax.guard(decoder, threshold=THRESHOLD, top_k=2),
        lambda row, prefix: guarded(model, row, prefix, 2)[0],
        run,
    )


def test_greedy_decoding_reads_the_logits_out_once_a_step():
    def products(wrap):
        def decode(read):
            model = dataclasses.replace(Cached("lab").decoder(), readout=lambda x: x @ read)
            return ssjax.greedy_decode(wrap(model), length=4)

        text = jax.jit(decode).lower(jnp.ones((cached.WIDTH, 777))).compile().as_text()
        return sum("[2,777]" in line and " dot(" in line for line in text.splitlines())

    assert products(ssjax.guard) == 1


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"threshold": -1}, "threshold must be finite and at least 0"),
        ({"threshold": np.nan}, "threshold must be finite and at least 0"),
        ({"top_k": -1}, "top_k must be at least 0"),
    ],
)
def test_options_that_make_no_sense_are_refused(options, complaint):
    with pytest.raises(ValueError, match=complaint):
        ssjax.guard(Cached("lab").decoder(), **options)


def test_a_decoder_with_no_embeddings_to_blend_is_refused():
    with pytest.raises(ValueError, match="directly around a model"):
        ssjax.guard(ssjax.noisy_channel(Cached("lab").decoder()))


@pytest.mark.parametrize("wrap", [ssjax.guard, ssjax.noisy_channel])
def test_a_soft_feed_on_a_wrapper_is_refused(wrap):
    decoder = wrap(Cached("lab").decoder())
    with pytest.raises(ValueError, match="fed token ids"):
        ssjax.sequence_loss(KEY, decoder, TOKENS, feed=ssjax.soft_mix(), epsilon=0.5)
