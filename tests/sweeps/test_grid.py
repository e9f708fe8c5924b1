import itertools
import random

import pytest

from ssjax._src.cli.main import execute
from ssjax._src.methods.catalogue import KINDS, SHORT_NAMES
from ssjax._src.runs.identity import effective
from ssjax._src.settings.fields import changed, load_config
from ssjax._src.sweeps.grid import Grid, parse_varied


def grid(methods, *varied, **fields):
    return Grid(changed(load_config("scenes"), fields), methods.split(","), parse_varied(varied))


def arms(*arguments, **fields):
    return grid(*arguments, **fields).arms()


def test_teacher_forcing_runs_once_under_three_schedules():
    kinds = ("linear", "exponential", "inverse_sigmoid")
    forced, *others = arms(
        "teacher_forcing,scheduled_sampling", f"method.schedule.kind={','.join(kinds)}"
    )
    assert (forced.name, forced.baseline) == ("teacher_forcing", None)
    assert [arm.name for arm in others] == [f"scheduled_sampling schedule.kind={k}" for k in kinds]
    assert all(arm.baseline is forced for arm in others)


def test_each_arm_s_baseline_has_its_model():
    found = arms("teacher_forcing,soft_mix", "model.kind=lstm,transformer")
    assert [arm.baseline.config.model.kind for arm in found[2:]] == ["lstm", "transformer"]


def test_later_wins_from_override_to_name_to_varied_value():
    override = {"method.schedule.epsilon": 0.3, "method.pick": "argmax"}
    coin, free, soft = arms("scheduled_sampling,free_running,soft_mix", **override)
    assert [arm.config.method.schedule.epsilon for arm in (coin, free, soft)] == [0.3, 0, 0.3]
    assert [arm.config.method.pick for arm in (coin, soft)] == ["argmax", "softmax"]
    (varied,) = arms("free_running", "method.schedule.epsilon=0.2", **override)
    assert varied.config.method.schedule.epsilon == 0.2


def test_a_method_that_learns_from_a_checkpoint_brings_its_teacher():
    pupil, teacher = arms("distillation")
    assert pupil.baseline is teacher
    assert teacher.config.method.feed == "teacher_forcing"


def test_a_varied_path_cannot_lead_out_of_the_sweep_s_folder():
    first, second = arms("teacher_forcing", "data.path=../a,../b")
    assert first.folder != second.folder
    assert "/" not in first.folder


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_method_is_a_name(kind):
    assert arms(kind)[0].config.method.kind == kind


def test_the_help_lists_every_method(capsys):
    execute(["sweep", "--help"])
    text = capsys.readouterr().out
    assert [name for name in SHORT_NAMES if name not in text] == []


@pytest.mark.parametrize("varied", ["method.pick", "seed=1,2", "train.steps=1,x", "train.step=1"])
def test_a_bad_vary_is_refused(varied):
    with pytest.raises(ValueError, match=varied.split("=")[0]):
        grid("gated", varied)


def test_a_variant_has_its_own_fields_and_seeds_but_the_sweep_s_baseline():
    variants = {
        "teacher_forcing": {"sweep.seeds": 5},
        "long": {"like": "gated", "train.steps": 9_999},
    }
    forced, long = arms("teacher_forcing,long", **{"sweep.variants": variants})
    assert (long.name, long.config.method.gate, long.config.train.steps) == ("long", True, 9_999)
    assert long.baseline is forced
    assert (len(forced.seeds), len(long.seeds)) == (5, 3)
    assert len(Grid(forced.config, ["teacher_forcing"], seeds=2).arms()[0].seeds) == 2


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({}, "like"),
        ({"like": "gated", "sweep.split": "val"}, "sweep.split"),
        ({"like": "gated", "data.task": "walk"}, "must share data.task"),
        ({"like": "gated", "sweep.seeds": 9}, "seeds that its baseline"),
    ],
)
def test_a_bad_variant_is_refused(fields, named):
    with pytest.raises(ValueError, match=named):
        arms("teacher_forcing,mine", **{"sweep.variants": {"mine": fields}})


def test_an_arm_s_oracle_has_its_pick_and_epsilon():
    found = arms("oracle,gated,distillation,gated_uniform", "method.schedule.epsilon=0.5,0.9")
    twins = {arm.name: arm.oracle.name for arm in found if arm.oracle}
    assert twins == {
        f"{method} schedule.epsilon={epsilon}": f"oracle schedule.epsilon={epsilon}"
        for method in ("gated", "distillation")
        for epsilon in (0.5, 0.9)
    }


def values(field, count):
    return f"{field}={','.join(str((1 + k) / 1000) for k in range(count))}"


def test_a_grid_past_the_limit_is_counted_without_its_arms():
    # Teacher forcing reads none of these, so 27,001 arms of the 54,000 differ.
    fields = ("method.schedule.epsilon", "method.schedule.position_rate", "method.gate_threshold")
    large = grid("teacher_forcing,gated", *(values(field, 30) for field in fields))
    assert large.count_runs() == 3 * 27_001


def test_no_method_is_cut_from_a_large_grid_of_few_distinct_arms():
    idle = [values("method.gate_threshold", 200), values("method.temperature.value", 200)]
    found = arms("teacher_forcing,scheduled_sampling,uniform", *idle)
    assert [arm.name for arm in found] == ["teacher_forcing", "scheduled_sampling", "uniform"]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_a_grid_has_the_arms_of_its_whole_product_in_their_order(seed):
    chance = random.Random(seed)
    axes = {
        "method.schedule.kind": ["linear", "constant", "exponential"],
        "method.schedule.end": [500.0, 700.0, 500.0],
        "method.gate": [True, False],
        "method.gate_threshold": [0.1, 0.2],
        "optimizer.decay_steps": [10, 0, 20],
        "optimizer.final_fraction": [0.5, 0.0, 0.1],
    }
    varied = dict(chance.sample(list(axes.items()), 4))
    others = chance.sample(["scheduled_sampling", "gated", "distillation", "free_running"], 2)
    methods, config, expected = ["teacher_forcing", *others], load_config("scenes"), []
    for method, *chosen in itertools.product(methods, *varied.values()):
        fields = {f"method.{name}": value for name, value in SHORT_NAMES[method].items()}
        read = effective(changed(config, fields | dict(zip(varied, chosen, strict=True))))
        expected += [read] * (read not in expected)
    assert [effective(arm.config) for arm in Grid(config, methods, varied).arms()] == expected
    assert Grid(config, methods, varied, 2).count_runs() == 2 * len(expected)
