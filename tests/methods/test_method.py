import pytest

from ssjax._src.methods.opening import open_method
from ssjax._src.settings.fields import build
from ssjax._src.training.step import learning_rate
from ssjax.config import Optimizer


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
