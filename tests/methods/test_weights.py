"""Methods that own weights, wrap their model or make its outputs."""

import pathlib
import shutil

import jax
import numpy as np
import pytest
import safetensors.numpy

from ssjax import lab
from ssjax._src.core.fast import chunks
from ssjax._src.errors import UserError
from ssjax._src.methods import building, multi_token
from ssjax._src.runs.folder import RunFolder
from ssjax._src.settings import user_code
from ssjax._src.settings.fields import build
from tests.commands import train, updates
from tests.core import toys
from tests.methods.test_formulas import REFERENCE, ROWS, WEIGHTS
from tests.tuning import tune, write_base, write_pairs

HEADS = {"method__kind": "multi_token", "method__options__heads": 1}
CODE = """
import dataclasses
import jax.numpy as jnp
import ssjax
from flax import nnx

class Biased(nnx.Module):
    def __init__(self, context):
        self.bias = nnx.Param(jnp.zeros(context.vocabulary))

    def wrap_decoder(self, model):
        return dataclasses.replace(model, readout=lambda x: model.readout(x) + self.bias[...])

    def loss(self, keys, decoders, batch, knobs):
        log_q = ssjax.log_probs(self.wrap_decoder(decoders.model), batch.reference)
        return ssjax.Loss(total=-log_q.sum(), tokens=(batch.reference != 0).sum())

class Brief(Biased):
    def decode_outputs(self, keys, model, search, length):
        return search(keys, model, length=length).at[:, 1].set(model.end).at[:, 2:].set(model.pad)
"""


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    (path := tmp_path_factory.mktemp("code") / "own.py").write_text(CODE)
    return path


@pytest.fixture(scope="module")
def headed(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("headed")
    assert train(workdir, **HEADS).json
    return workdir


def weights(workdir):
    folder = RunFolder(workdir)
    return folder.stored_parameters(folder.find_step("latest"))


def distrust(monkeypatch):
    """As in a process that has not run the user's file."""
    monkeypatch.setattr(user_code.Program, "has_run", False)


@pytest.mark.parametrize("chunk", [chunks.CHUNK, 30])
def test_multi_token_s_loss_is_the_sum_over_heads_and_steps(monkeypatch, chunk):
    monkeypatch.setattr(chunks, "CHUNK", chunk)
    monkeypatch.setattr(building, "_sizes", lambda model: (5, 6))
    config = build({"method.kind": "multi_token", "method.options.heads": 2})
    method, random = building.open_method(config, model=object), np.random.RandomState(0)
    own = {name: random.randn(*x.shape).astype("f") for name, x in method.shapes().items()}

    def head(k, x):
        def layer(name, x):
            return x @ own[f"method/heads/{k}/{name}/kernel"] + own[f"method/heads/{k}/{name}/bias"]

        hidden = layer("hidden", (x - x.mean()) / np.sqrt(x.var() + 1e-5))
        inner = np.sqrt(2 / np.pi) * (hidden + 0.044715 * hidden**3)
        return x + layer("output", hidden * (1 + np.tanh(inner)) / 2)

    losses = [[], [], []]
    for row, labels in enumerate(ROWS):
        state = WEIGHTS["first"][row]
        for t, fed in enumerate([toys.START, *labels[:-1]]):
            state = np.tanh(state @ WEIGHTS["recur"] + WEIGHTS["embed"][fed])
            for k, label in enumerate(labels[t : t + 3]):
                odds = np.exp((head(k - 1, state) if k else state) @ WEIGHTS["read"])
                losses[k].append(np.log(odds[toys.END :].sum() / odds[label]))

    keys, batch = jax.random.split(toys.KEY, 4), building.Batch(REFERENCE, None, None, capacity=15)
    decoders = building.Decoders(model=toys.rnn(WEIGHTS))
    loss = toys.run(lambda: method.loss(keys, decoders, batch, {"weight": 0.3}, own))
    first, *further = ((sum(each), len(each)) for each in losses)
    toys.assert_close((loss.total, loss.tokens), (first[0] + 0.3 * sum(x for x, _ in further), 13))
    toys.assert_close([loss.extras["head_1"], loss.extras["head_2"]], further)


def test_heads_of_no_weight_leave_the_model_as_teacher_forcing_trains_it(tmp_path):
    assert train(tmp_path / "a", **HEADS, method__options__weight=0.0).json
    assert train(tmp_path / "b", method__feed="teacher_forcing").json
    found, expected = weights(tmp_path / "a"), weights(tmp_path / "b")
    toys.assert_close({name: found[name] for name in expected}, expected)


def test_a_copy_of_the_file_resumes_to_the_same_losses_and_opens_untrusted(
    tmp_path, headed, monkeypatch
):
    copy = shutil.copy(multi_token.__file__, tmp_path / "copy_of_heads.py")
    for steps in (4, 10):
        own = HEADS | {"method__kind": f"{copy}:MultiToken", "train__steps": steps}
        assert train(tmp_path / "run", **own).json["step"] == steps
    assert updates(tmp_path / "run") == updates(headed)
    jax.tree.map(np.testing.assert_array_equal, weights(tmp_path / "run"), weights(headed))
    distrust(monkeypatch)
    assert lab.load(tmp_path / "run").parameters["method/heads/0/output/kernel"].any()


def test_a_start_gives_its_method_s_weights_only_to_that_method(tmp_path, headed):
    still = {"train__steps": 1, "optimizer__learning_rate": 1e-12}
    start = weights(headed)
    assert train(tmp_path / "same", **HEADS, **still, train__continue_from=headed).json
    toys.assert_close(weights(tmp_path / "same"), start)
    assert train(tmp_path / "other", **still, train__continue_from=headed).json
    model = {name: x for name, x in start.items() if not name.startswith("method/")}
    toys.assert_close(weights(tmp_path / "other"), model)
    assert train(tmp_path / "new", **HEADS, **still, train__continue_from=tmp_path / "other").json
    toys.assert_close(weights(tmp_path / "new")["method/heads/0/output/kernel"], 0)


def test_a_model_with_heads_teaches_without_them(tmp_path, headed):
    same = {"train__init_from": headed, "model__dropout": 0.0, "train__steps": 1}
    assert train(tmp_path, method__kind="gkd", method__checkpoint=headed, **same).json
    assert updates(tmp_path)[0]["loss"] == pytest.approx(0, abs=1e-5)


def test_inference_wraps_the_model_with_trained_weights_and_needs_trust(
    tmp_path, file, monkeypatch
):
    assert train(tmp_path, "copy", method__kind=f"{file}:Biased").json
    run = lab.load(tmp_path)
    bias, features = run.parameters["method/bias"], np.zeros((1, 16), "f")
    assert np.abs(bias).min() == 0 < np.abs(bias).max()  # Padding's gets no gradient.
    toys.assert_close(run.decoder().readout(features)[0], run.parameters["bias"] + bias)
    assert "gives other outputs" in run.export(tmp_path / "out")["note"]
    distrust(monkeypatch)
    with pytest.raises(UserError, match="trust_code"):
        lab.load(tmp_path)


def test_a_method_that_makes_its_outputs_is_judged_by_them(tmp_path, file):
    assert train(tmp_path, "copy", method__kind=f"{file}:Brief", train__eval_every=10).json
    run = lab.load(tmp_path)
    assert max(len(text.split()) for text in run.generate(samples=8)) == 1
    with pytest.raises(UserError, match="cannot be computed"):
        run.log_prob(None, ["0 0"])


def test_an_adapter_s_heads_train_and_stay_out_of_its_export(tmp_path):
    data, base = write_pairs(tmp_path / "pairs"), write_base(tmp_path / "base")
    assert tune(tmp_path / "run", data, base, **HEADS).json
    done = lab.load(tmp_path / "run").export(tmp_path / "out")
    model, own, original = map(
        safetensors.numpy.load_file,
        (
            tmp_path / "out/model.safetensors",
            tmp_path / "out/method/weights.safetensors",
            pathlib.Path(base) / "model.safetensors",
        ),
    )
    assert sum(x.size for x in model.values()) == sum(x.size for x in original.values())
    assert own["method/heads/0/output/kernel"].any() and "multi_token" in done["note"]
