import math
import re
import resource
import types

import jax
import pytest

from ssjax._src.errors import UserError
from ssjax._src.settings.fields import changed, load_config
from ssjax._src.training import compiling, limits
from ssjax._src.training.fit import memory_needed
from ssjax._src.training.plan import Plan
from tests.commands import TINY, flags, ssjax

HUGE = 10**14
DAGGER = {
    "method.sequences": "dagger",
    "method.feed": "teacher_forcing",
    "method.target": "oracle",
}


def config_of(name="walk", **fields):
    return changed(load_config(name), TINY | fields)


@pytest.mark.parametrize("command", ["train", "sweep"])
@pytest.mark.parametrize(
    ("name", "value", "others"),
    [
        ("model.width", 10**7, {}),
        ("model.width", 10**300, {}),
        ("model.layers", 10**9, {"model.width": 2}),
        ("model.modulation", HUGE, {"config": "scenes", "model.kind": "lstm"}),
        ("train.batch_size", HUGE, {}),
        ("eval.batch_size", HUGE, {}),
        ("eval.beams", HUGE, {}),
        ("eval.samples", HUGE, {}),
        ("data.train_size", HUGE, {}),
        ("data.eval_size", HUGE, {}),
        ("method.dagger.capacity", HUGE, DAGGER),
        ("method.dagger.episodes", HUGE, DAGGER),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_size_that_cannot_fit_is_refused_before_any_work(tmp_path, command, name, value, others):
    method = "dagger" if others is DAGGER else "teacher_forcing"
    grid = [f"--methods={method}", "--seeds=1"] * (command == "sweep")
    before = compiling._place.cache_info()
    done = ssjax(command, *flags(tmp_path / "run", **others, **{name: value}), *grid)
    assert done.status == 2
    assert re.search(rf"would take at least .* GB; lower .*{name}={value}", done.err)
    assert not (tmp_path / "run").exists()
    assert compiling._place.cache_info() == before


def test_a_number_beyond_any_float_is_refused():
    with pytest.raises(UserError, match=r"model\.width must be a finite number"):
        Plan.of(config_of(**{"model.width": 10**400}))


def test_the_size_of_a_store_that_is_not_used_does_not_matter():
    assert Plan.of(config_of(**{"method.dagger.capacity": HUGE})).is_small


def test_a_limit_on_the_address_space_counts_but_not_against_compiling_alone(monkeypatch):
    config = config_of(**{"model.width": 2048})  # 34 million weights, or 400 MB with moments.
    assert not Plan.of(config).is_small
    monkeypatch.setattr(resource, "getrlimit", lambda _: (3 * 10**8, resource.RLIM_INFINITY))
    with pytest.raises(UserError, match=r"this host has 0\.3 GB; lower model\.width=2048"):
        Plan.of(config)
    assert not Plan.of(config, compile_only=True).is_small


@pytest.mark.parametrize("fields", [{"model.width": 10**30}, {"model.layers": 10**9}])
def test_even_compiling_alone_has_limits(fields):
    with pytest.raises(UserError, match="would take at least"):
        Plan.of(config_of(**fields), compile_only=True)


def test_an_accelerator_needs_room_for_its_own_share_only():
    gpu = types.SimpleNamespace(platform="gpu", memory_stats=lambda: {"bytes_limit": 2 * 10**8})
    mesh, corpus = types.SimpleNamespace(size=8, local_devices=[gpu]), Plan.of(config_of()).corpus
    limits.check_sizes(config_of(**{"model.width": 2048, "mesh.fsdp": 8}), corpus, mesh)
    with pytest.raises(UserError, match=r"a device has 0\.2 GB"):
        limits.check_sizes(config_of(**{"model.width": 2048}), corpus, mesh)


@pytest.mark.parametrize(
    "fields",
    [
        {"model.kind": "lstm", "model.modulation": 0, "model.tie_embeddings": True},
        {"model.kind": "lstm", "model.modulation": 4096},
        {"model.kind": "attention_lstm", "model.modulation": 4096},
        {"model.kind": "residual_attention_lstm", "model.modulation": 4096},
        {"model.kind": "transformer"},
    ],
)
def test_the_count_of_weights_is_below_the_true_one_and_near_it(fields):
    plan = Plan.of(config_of("scenes", **fields, **{"model.width": 1024, "model.layers": 2}))
    true = sum(math.prod(x.shape) for x in jax.tree.leaves(plan.architecture.shapes()))
    assert true / 2 < limits.fewest_parameters(plan.config, plan.corpus.vocabulary.size) <= true


def test_the_bound_on_a_step_is_below_what_xla_allocates_for_a_thrifty_one():
    thrifty = {"train.precision": "bfloat16", "train.remat": True, "method.feed": "soft_mix"}
    plan = Plan.of(config_of(**thrifty, **{"train.batch_size": 4096, "train.accumulate": 2}))
    *_, of_a_step = limits.needs(plan.config, plan.corpus, plan.mesh)
    assert 0 < of_a_step.device < memory_needed(plan)["temporary_bytes"]


def test_a_user_s_model_that_cannot_fit_is_refused_by_its_shapes():
    limits.check_weights({"small": jax.ShapeDtypeStruct((10, 10), "float32")})
    with pytest.raises(ValueError, match=r"weights would take 4,000,000.0 GB.*model.options"):
        limits.check_weights({"huge": jax.ShapeDtypeStruct((10**8, 10**7), "float32")})
