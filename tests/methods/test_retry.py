import ast
import itertools
import shutil
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import log_expit, log_softmax, logsumexp

from ssjax import lab
from ssjax._src.methods import retry
from tests import commands, tuning

# `copy` has the words 0 and 1, whose ids are 3 and 4, and rows of three tokens.
END, TEXTS = 2, [(3, 3, 2), (4, 4, 2)]
PREFIXES = [p for count in range(3) for p in itertools.product((3, 4), repeat=count)]
ROUGH = {"optimizer__learning_rate": 0.1, "train__steps": 4, "method__options__attempts": 3}


def brute_force(run, block):
    """ln π of the two valid texts, from plain steps of the model and plain sums."""
    model = run.decoder(rows=len(PREFIXES))
    fed = jnp.array([(1, *p, 3, 3)[:3] for p in PREFIXES])

    @jax.jit
    def outputs():
        state, found = model.state, []
        for place in range(3):
            state, features = model.proposal.step(
                state, model.embed(fed[:, place]), jnp.int32(place)
            )
            found.append(jnp.append(model.proposal.readout(features), model.keep(features), 1))
        return jnp.stack(found)

    table = np.array(outputs(), float)
    at = {p: table[len(p), row] for row, p in enumerate(PREFIXES)}

    def log_qw(text, first):
        total = 0.0
        for place in range(first, len(text)):
            total += log_softmax(at[text[:place]][END:5])[text[place] - END]
            if text[place] == END:
                total += log_expit(at[text[:place]][6])
            elif place < 2:
                total += log_expit(at[text[: place + 1]][5])
        return total

    def log_z(prefix):
        whole = [(*p, END) for p in PREFIXES] + list(itertools.product((3, 4), repeat=3))
        own = {x[: len(prefix) + (block or 3)] for x in whole if x[: len(prefix)] == prefix}
        return logsumexp([log_qw(each, len(prefix)) for each in own])

    return np.array(
        [log_qw(text, 0) - sum(log_z(text[:i]) for i in range(0, 3, block or 3)) for text in TEXTS]
    )


@pytest.mark.parametrize("block", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_the_measures_are_those_of_the_text_that_survives(tmp_path, block):
    fields = ROUGH | {
        "method__options__block": block,
        "eval__samples": 4096,
        "eval__batch_size": 512,
    }
    # A copy of the file shows that it needs no private door.
    kind = f"{shutil.copy(retry.__file__, tmp_path / 'mine.py')}:Retry" if block else "retry"
    assert commands.train(tmp_path / "run", "copy", method__kind=kind, **fields).status == 0
    run = lab.load(tmp_path / "run", trust_code=bool(block))
    log_pi, scores = brute_force(run, block), run.evaluate(only="nll,kl,invalid_mass,attempts")
    ones = np.mean([x == ["1 1"] for x in run._folder.corpus().split("test").captions])
    assert scores["nll"] == pytest.approx(-(log_pi @ [1 - ones, ones]) / 3, abs=1e-5)
    assert scores["kl"] == pytest.approx(np.log(0.5) - log_pi.mean(), abs=1e-5)
    assert scores["invalid_mass"] == pytest.approx(1 - np.exp(log_pi).sum(), abs=1e-5)
    assert scores["attempts"] > 1
    # With no data there is nothing to enumerate, so these two are drawn.
    np.testing.assert_allclose(run.log_prob(None, ["0 0", "1 1"]), log_pi, atol=0.05)
    drawn = run.generate(samples=4096)
    shares = [drawn.count(text) / 4096 for text in ("0 0", "1 1")]
    np.testing.assert_allclose(shares, np.exp(log_pi), atol=0.025)
    with pytest.raises(ValueError, match="needs next-token probabilities"):
        run.generate(guard=0.01)


@pytest.mark.slow
def test_on_copy_it_keeps_the_distribution_that_a_coin_breaks(tmp_path, optimised):
    fields = [
        "method.kind=retry",
        "train.steps=400",
        "optimizer.decay_steps=400",
        "data.train_size=10000",
    ]
    flags = [f"--config.{field}" for field in fields]
    assert commands.ssjax("train", "--config=copy", f"--workdir={tmp_path}", *flags).status == 0
    scores = lab.load(tmp_path).evaluate(only="kl,invalid_mass,attempts,exposure_gap")
    assert scores["invalid_mass"] < 0.005 and scores["kl"] < 0.01
    assert scores["attempts"] == pytest.approx(4, rel=0.2)
    assert "only a whole text has a probability" in scores["caveats"]["exposure_gap"]


@pytest.mark.parametrize("option", ["attempts=1", "block=-1", "samples=0"])
def test_an_option_out_of_range_is_refused(tmp_path, option):
    flags = commands.flags(tmp_path / "run", method__kind="retry")
    done = commands.ssjax("train", *flags, f"--config.method.options.{option}")
    assert done.status == 2 and f"method.options.{option.split('=')[0]} must be" in done.err


@pytest.mark.slow
def test_a_pretrained_model_retries_in_blocks_after_its_prompts_and_its_export_has_a_script(
    tmp_path,
):
    data, base = tuning.write_pairs(tmp_path / "pairs"), tuning.write_base(tmp_path / "base")
    fields = {"method__kind": "retry", "method__options__block": 2, "train__steps": 40}
    fields |= {"model__dropout": 0.0, "eval__batch_size": 512, "eval__samples": 2048}
    assert tuning.tune(tmp_path / "run", data, base, model__lora_rank=0, **fields).json
    run = lab.load(tmp_path / "run")
    drawn = run.generate(["a", "ccc"], samples=1024)[1024:]
    chance = np.exp(run.log_prob("ccc", "yyx")[0])
    assert chance > 0.2 and drawn.count("yyx") / 1024 == pytest.approx(chance, abs=0.05)
    assert "method/generate.py decodes" in run.export(tmp_path / "out")["note"]
    script = (tmp_path / "out/method/generate.py").read_text()
    assert "BLOCK, CAP = 2, 64" in ast.unparse(ast.parse(script)).replace("(", "").replace(")", "")


@pytest.mark.slow
def test_a_prefix_is_continued_as_the_text_that_survives_goes_on(tmp_path):
    data = tuning.write_pairs(tmp_path / "texts", ["abab", "abba", "baab", "bb"])
    fields = {"data__path": data, "data__tokeniser": "characters", "eval__batch_size": 1024}
    fields |= {"method__kind": "retry", "optimizer__learning_rate": 0.03, "eval__samples": 4096}
    fields |= {"train__steps": 40, "optimizer__decay_steps": 40}
    assert commands.train(tmp_path / "run", **fields).status == 0
    run = lab.load(tmp_path / "run")
    free = run.generate(samples=8192)
    share = np.mean([text.startswith("ab") for text in free])
    drawn = run.generate("ab", samples=2048)
    chances = np.exp(run.log_prob(None, ["abab", "abba"])) / share
    np.testing.assert_allclose(
        [drawn.count(x) / 2048 for x in ("abab", "abba")], chances, atol=0.04
    )
    assert chances.min() > 0.1
    assert run.generate("ab")[0].startswith("ab")


@pytest.mark.parametrize("deviation", [0, 0.5, 9])
def test_the_first_head_spends_the_budget_and_hardly_favours_short_texts(deviation):
    context = types.SimpleNamespace(mean_length=25, length_deviation=deviation)
    word, end = retry.first_losses(context, attempts=4, block=0)
    assert 24 * word + end == pytest.approx(np.log(4))
    assert word > 0 and word * deviation <= 0.1 + 1e-9
