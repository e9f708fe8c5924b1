import re

import jax
import numpy as np
import pytest

from ssjax._src.methods import building
from ssjax._src.methods.building import open_method
from ssjax._src.methods.catalogue import KINDS
from ssjax._src.methods.seam import Decoders
from ssjax._src.settings.fields import build
from ssjax._src.training.step import learning_rate
from ssjax.config import Optimizer
from tests.core import toys
from tests.methods.corpora import opened


def test_the_staircase_in_epochs_has_a_mean_of_seven_eighths_over_30_epochs():
    fields = {"kind": "staircase", "unit": "epochs", "every": 5, "drop": 0.05, "epsilon": 0.75}
    config = build({f"method.schedule.{name}": value for name, value in fields.items()})
    config.method.feed, config.train.batch_size = "coin_flip", 10
    knobs = open_method(config, epochs_a_step=10 / 490).knobs
    assert sum(knobs(k)["epsilon"] for k in range(30 * 49)) / (30 * 49) == pytest.approx(0.875)


def test_teacher_forcing_has_epsilon_one_whatever_the_schedule():
    assert open_method(build({"method.schedule.epsilon": 0.1})).knobs(7)["epsilon"] == 1


def test_the_temperature_decays_from_its_initial_value_to_its_floor():
    fields = {"kind": "linear", "end": 10, "initial": 2.0, "value": 0.5}
    config = build({f"method.temperature.{name}": value for name, value in fields.items()})
    found = [open_method(config).knobs(k)["temperature"] for k in (0, 5, 10, 99)]
    assert found == pytest.approx([2, 1.25, 0.5, 0.5])


def test_the_learning_rate_warms_up_and_then_follows_a_cosine():
    optimizer = Optimizer(learning_rate=2.0, warmup_steps=4, decay_steps=14, final_fraction=0.1)
    rates = [learning_rate(optimizer, k) for k in (0, 3, 4, 9, 14, 99)]
    assert rates == pytest.approx([0.5, 2, 2, 1.1, 0.2, 0.2])


def test_a_belief_reads_top_k_and_no_temperature_and_has_no_audit():
    fields = {"method.feed": "coin_flip", "method.pick": "belief", "method.top_k": 8}
    method = open_method(build(fields))
    assert (method.given.feed.top_k, method.read["method.top_k"]) == (8, 8)
    assert "method.temperature.value" not in method.read
    assert "belief, top 8" in method.label and "method.pick=belief" in method.why_no_audit


def test_a_hard_pick_ignores_top_k():
    methods = [open_method(build({"method.feed": "coin_flip", "method.top_k": k})) for k in (0, 8)]
    assert methods[0] == methods[1] and methods[0].label == methods[1].label


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("standard", {"method.schedule.kind": "linear", "method.temperature.value": 0.3}),
        *((kind, {}) for kind in KINDS if kind not in ("standard", "channel_teacher")),
    ],
)
def test_what_a_built_in_method_calls_traced_is_not_in_its_program(kind, changes, monkeypatch):
    monkeypatch.setattr(building, "_sizes", lambda model: (5, 6))
    monkeypatch.setattr(building, "open_model", lambda config, data: None)
    monkeypatch.setattr(building, "describe_data", lambda corpus: None)
    fields = {"method.feed": "soft_mix", "method.options.reward": "bleu"}
    fields["method.options.epsilon_high"] = 0.3
    monkeypatch.setattr(building, "require_fillable", lambda template, corpus: None)
    usual = opened(kind, fields=fields)
    halved = {name: usual.read[name] / 2 for name in usual.traced_fields if not changes}
    other = opened(kind, fields=fields | changes | halved)

    def program(method):
        def total(weights, own, knobs):
            model, rows = toys.rnn(weights), toys.references([3, 2, 4, 1], 4)
            batch = building.Batch(rows, None, None, items=np.zeros(4, int))
            keys, decoders = jax.random.split(toys.KEY, 4), Decoders(model=model, teacher=model)
            if method.draw_samples:
                drawn, _ = method.samples(keys, decoders, batch, knobs, own)
                batch = building.Batch(rows, None, None, samples=drawn, rewards=1.0 * drawn[..., 0])
            return method.loss(keys, decoders, batch, knobs, own).total

        traced = jax.jit(total).trace(toys.rnn_weights(), method.shapes(), method.knobs(0))
        return re.sub("0x[0-9a-f]+", "", str(traced.jaxpr))

    assert usual == other and usual.read != other.read
    assert program(usual) == program(other)
