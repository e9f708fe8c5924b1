"""What differs between families: sliding windows, layers of several kinds, and tuning each."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from tokenizers import Tokenizer

import ssjax
from ssjax import lab, pretrained
from ssjax._src.models import attention, long_attention
from ssjax._src.models.flax_modules import compiled_once
from ssjax._src.models.pretrained import decoding
from ssjax._src.models.pretrained.layout import FAMILIES
from tests.models.test_pretrained_decoder import RECORDED, logits_both_ways
from tests.models.tiny import (
    COMPLETIONS,
    CONFIGS,
    END,
    PROMPTS,
    SAMPLED,
    START,
    VARIANTS,
    trained_looking,
    write_tiny,
)
from tests.tuning import PAIRS, edit, tune, write_pairs


def test_every_family_is_compared_with_transformers():
    assert FAMILIES.keys() == CONFIGS.keys() <= RECORDED.keys()


@pytest.mark.slow
def test_a_deeper_model_with_layers_of_two_kinds_makes_no_longer_a_program(tmp_path):
    def lines(layers):
        folder = write_tiny(tmp_path / str(layers), "gemma3_text", num_hidden_layers=layers)
        model = pretrained.load(folder, lora_rank=0)

        def loss(trained):
            decoder = model.decoder(trained, {}, PROMPTS, length=6)
            return ssjax.log_probs(decoder, model.completions(COMPLETIONS))

        return str(jax.make_jaxpr(loss)(model.trained)).count("dot_general")

    assert lines(13) == lines(16)


@pytest.mark.slow
@pytest.mark.parametrize("variant", ["mistral", "gemma3_text", "gemma3_deep", "smollm3_deep"])
def test_windows_hold_in_blocks_and_in_chunks_of_prompts_that_begin_alike(
    variant, tmp_path, monkeypatch
):
    monkeypatch.setitem(long_attention.BLOCK, "cpu", 2)
    monkeypatch.setattr(decoding, "CHUNK", 5)
    model = pretrained.load(write_tiny(tmp_path, **VARIANTS[variant]), lora_rank=2)
    # The first row owns the slots of what the second begins with. It has one token to score.
    prompts, completions = ["The café was", *PROMPTS], ["", *COMPLETIONS]
    for logits in logits_both_ways(model, trained_looking(model.trained), prompts, completions):
        np.testing.assert_allclose(logits[1:, SAMPLED], RECORDED[variant], atol=2e-4)


@pytest.mark.slow
@pytest.mark.parametrize("variant", ["mistral", "gemma3_deep"])
@pytest.mark.parametrize("way", ["samples", "beams"])
def test_outputs_past_a_window_have_the_probability_that_a_pass_gives(
    variant, way, tmp_path, monkeypatch
):
    monkeypatch.setattr(attention, "LARGE_CACHE", 0)
    model, length = pretrained.load(write_tiny(tmp_path, **VARIANTS[variant]), lora_rank=2), 36

    def run(trained, frozen):
        decoder = model.decoder(trained, frozen, PROMPTS, length=length)
        if way == "beams":
            found = ssjax.beam_search(decoder, length=length, beams=3)
            tokens, log_prob = found.tokens[None], found.log_prob[None]
        else:
            found = ssjax.sample_decode(jax.random.key(0), decoder, length=length, samples=3)
            tokens, log_prob = found.tokens, found.log_prob
        passed = jax.lax.map(lambda x: ssjax.log_probs(decoder, x).sum(1), tokens)
        return log_prob, passed, jnp.sum(tokens != decoder.pad, -1)

    found, expected, lengths = compiled_once(run)(model.trained, model.frozen)
    assert lengths.max() > 8
    np.testing.assert_allclose(found, expected, atol=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("rank", [0, 2])
@pytest.mark.parametrize("family", ["gemma3_text", "gpt_neox", "mistral", "olmo2", "smollm3"])
def test_a_family_learns_and_its_export_is_the_tuned_model(family, rank, tmp_path):
    data, base = write_pairs(tmp_path), write_tiny(tmp_path / "base", family)
    assert tune(tmp_path / "run", data, base, model__lora_rank=rank, train__steps=30).json
    run, pairs = lab.load(tmp_path / "run"), (list(PAIRS), list(PAIRS.values()))
    found = np.array(run.log_prob(*pairs))
    assert found.sum() > 0.8 * np.sum(lab.load(tmp_path / "run", 0).log_prob(*pairs))
    run.export(tmp_path / "out")
    assert tune(tmp_path / "again", data, tmp_path / "out", train__steps=0).json
    np.testing.assert_allclose(lab.load(tmp_path / "again").log_prob(*pairs), found, atol=1e-3)


def test_a_model_with_a_start_token_and_an_end_of_turn_has_one_start_and_both_ends(tmp_path):
    """As Gemma's, whose tokeniser names only the first of its ends."""
    path = write_tiny(tmp_path, "gemma3_text", vocab_size=259) / "tokenizer.json"
    tokeniser = Tokenizer.from_file(str(path))
    tokeniser.add_special_tokens(["<end_of_turn>"])
    tokeniser.save(str(path))
    edit(tmp_path / "config.json", eos_token_id=[END, 258])
    model = pretrained.load(tmp_path, prompt="<|start|>{source}<end_of_turn>")
    assert model.prompts(["a"]).tolist() == [[START, tokeniser.token_to_id("a"), 258]]
    assert (model._architecture.end, model._architecture.rules.other_ends) == (END, (258,))


def test_a_special_token_that_the_model_has_no_row_for_is_text(tmp_path):
    path = write_tiny(tmp_path, "gemma3_text") / "tokenizer.json"
    tokeniser = Tokenizer.from_file(str(path))
    tokeniser.add_special_tokens(["<image>"])
    tokeniser.save(str(path))
    model = pretrained.load(tmp_path, prompt="<image>{source}")
    assert (model._architecture.vocabulary, model.prompts([""]).shape) == (258, (1, 8))
