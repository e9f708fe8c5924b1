"""A pretrained model in training: what is scored, what is stored, and which base it is."""

import dataclasses
import json
import shutil

import jax
import numpy as np
import pytest
import safetensors.numpy

from ssjax import lab
from ssjax._src.models.flax_modules import compiled_once
from ssjax._src.runs.folder import RunFolder
from ssjax._src.runs.lineage import as_teacher
from ssjax._src.training import limits, plan
from ssjax._src.training.fit import trace_training
from ssjax._src.training.plan import Plan
from ssjax._src.training.step import Numbers, State
from tests.commands import ssjax, updates
from tests.models.tiny import END, START, write_tiny
from tests.tuning import PAIRS, Hub, config_of, edit, tune, write_base, write_pairs

DISTIL = {"method__feed": "teacher_forcing", "method__target": "checkpoint"}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_pairs(tmp_path_factory.mktemp("pairs"))


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return write_base(tmp_path_factory.mktemp("base"))


@pytest.fixture(scope="module")
def tuned(tmp_path_factory, data, base):
    workdir = tmp_path_factory.mktemp("tuned")
    assert tune(workdir, data, base, train__steps=150).json["step"] == 150
    return workdir


def stored(workdir):
    folder = RunFolder(workdir)
    return folder.stored_parameters(folder.find_step("latest"))


def assert_same_weights(first, second):
    jax.tree.map(np.testing.assert_array_equal, stored(first), stored(second))


def refusal(done):
    assert done.status == 2, done.err
    return done.err


def test_a_tuned_model_says_its_completions_and_stops(tuned):
    sources = list(PAIRS)
    assert lab.load(tuned).generate(sources) == list(PAIRS.values())
    assert lab.load(tuned, 0).generate(sources) != list(PAIRS.values())


def test_a_checkpoint_and_its_moments_hold_only_the_adapter(tuned):
    for item in ("parameters", "moments"):
        index = json.loads((tuned / "checkpoints/150" / item / "_METADATA").read_text())
        names = [n for n in index["tree_metadata"] if "count" not in n and "base_revision" not in n]
        assert names
        assert all("lora_" in name for name in names)


def test_a_resumed_or_continued_run_equals_an_unbroken_one(tmp_path, data, base):
    assert tune(tmp_path / "whole", data, base, train__steps=4).json
    assert tune(tmp_path / "part", data, base).json
    assert tune(tmp_path / "next", data, base, train__continue_from=tmp_path / "part").json
    assert tune(tmp_path / "part", data, base, train__steps=4).json["resumed_from"] == 2
    assert_same_weights(tmp_path / "part", tmp_path / "whole")
    assert_same_weights(tmp_path / "next", tmp_path / "whole")


def test_a_warm_start_needs_the_same_base(tmp_path, data, base, tuned):
    assert tune(tmp_path / "warm", data, base, train__init_from=tuned).json
    assert updates(tmp_path / "warm")[0]["loss"] < updates(tuned)[0]["loss"] - 1
    other = write_base(tmp_path / "other", seed=1)
    done = tune(tmp_path / "run", data, other, train__init_from=tuned)
    assert "another architecture, with model.revision=" in refusal(done)


def test_a_soft_feed_trains(tmp_path, data, base):
    """A coin is in the test of accumulation."""
    fields = {"method.feed": "soft_mix", "method.schedule.kind": "constant"}
    assert tune(tmp_path, data, base, train__steps=25, **fields).json
    first, *_, last = updates(tmp_path)
    assert last["loss"] < first["loss"] - 1
    assert last["replaced_tokens"] > 0


@pytest.mark.slow
def test_accumulation_gives_one_gradient_on_the_model_s_own_samples(tmp_path, data, base):
    fields = {"method__feed": "coin_flip", "method__schedule__kind": "constant"}
    fields |= {"method__schedule__epsilon": 0.3, "train__steps": 1}
    moments = []
    for parts in (1, 4):
        folder = RunFolder(tmp_path / str(parts))
        assert tune(folder.path, data, base, train__accumulate=parts, **fields).json
        like = State.shapes(folder.architecture).items()["moments"]
        moments.append(folder.restore(1, {"moments": like})["moments"]["mu"])
        assert updates(folder.path)[0]["replaced_tokens"] > 0
    assert any(x.any() for x in moments[0].values())
    for name, whole in moments[0].items():
        np.testing.assert_allclose(moments[1][name], whole, atol=1e-6)


def loss_on_two_epochs(student, teacher=None):
    """A token, of the untuned model, as a function of its teacher's weights."""
    objective, weights = student.step(teacher).objective, student.architecture.initial_parameters(0)
    batch = student.batches(student.corpus.split("train"))[0]
    now = Numbers.zeros((), student.method.knobs(0))
    loss = compiled_once(lambda frozen: objective(weights, frozen, now, batch))
    return lambda frozen: float(loss(frozen).total / loss(frozen).tokens)


def test_the_loss_is_over_the_completions_and_one_end_each(data, base, tuned):
    texts = list(PAIRS.values())
    total = -lab.load(tuned, 0).log_prob(list(PAIRS), texts).sum()
    loss = loss_on_two_epochs(Plan.of(config_of(data, base, model__dropout=0.0)))({})
    assert loss == pytest.approx(total / sum(len(text) + 1 for text in texts), rel=1e-5)


def test_a_teacher_that_differs_only_in_its_end_and_its_dropout_has_nothing_to_teach(
    data, tmp_path
):
    """Both end a text at either special token, and each calls another of them its end."""
    bases = [write_tiny(tmp_path / name, "llama", num_hidden_layers=1) for name in "ab"]
    for folder in bases:
        edit(folder / "generation_config.json", eos_token_id=[END, START])
    edit(bases[1] / "tokenizer_config.json", eos_token="<|start|>")
    fields = {"method__kind": "gkd", "method__checkpoint": str(bases[1]), "model__dropout": 0.0}
    student = Plan.of(config_of(data, bases[0], **fields))
    teacher = dataclasses.replace(student.teacher.architecture, dropout=0.5)
    assert (student.architecture.end, teacher.end) == (END, START)
    divergence, weights = loss_on_two_epochs(student, teacher), teacher.initial_parameters(0)
    assert divergence(weights) == pytest.approx(0, abs=1e-5)
    assert divergence({name: (1.5 * x).astype(x.dtype) for name, x in weights.items()}) > 0.1


def test_a_student_keeps_its_teacher_s_adapter_and_no_base(tmp_path, data, base, tuned):
    kept = as_teacher(RunFolder(tuned), 150, RunFolder(tmp_path)).parameters
    assert {"lora_" in key for key in kept if "/" in key} == {True}
    untuned = shutil.copytree(base, tmp_path / "untuned")
    again = {"train__steps": 0, **DISTIL}
    assert tune(tmp_path / "of_base", data, base, method__checkpoint=untuned, **again).json
    copy = safetensors.numpy.load_file(tmp_path / "of_base/teacher.safetensors")
    assert not any("/" in key for key in copy)

    moved = untuned.rename(tmp_path / "moved")
    assert tune(tmp_path / "of_base", data, base, method__checkpoint=moved, **again).json
    other = write_base(tmp_path / "other", seed=1)
    done = tune(tmp_path / "of_base", data, base, method__checkpoint=other, **again)
    assert "is not the one that" in refusal(done)


@pytest.mark.parametrize("field", ["method__checkpoint", "eval__judge"])
def test_a_vocabulary_of_the_same_size_with_other_ids_is_refused(tmp_path, data, base, field):
    other = write_base(tmp_path / "other")
    spec = json.loads((other / "tokenizer.json").read_text())
    ids = spec["model"]["vocab"]
    ids["a"], ids["b"] = ids["b"], ids["a"]
    (other / "tokenizer.json").write_text(json.dumps(spec))
    fields = {"method__checkpoint": base, **DISTIL} | {field: other}
    assert "another vocabulary" in refusal(tune(tmp_path / "run", data, base, **fields))


def test_a_teacher_of_another_prompt_is_refused(tmp_path, data, base, tuned):
    fields = {"method__checkpoint": tuned, "data__prompt": "{source}:", **DISTIL}
    assert r"as data.prompt='{source}\n'" in refusal(tune(tmp_path, data, base, **fields))


def test_a_run_keeps_its_commit_when_the_hub_moves_on(tmp_path, data, base, monkeypatch):
    hub = Hub(tmp_path / "hub", monkeypatch)
    first = hub.commit(0)
    assert tune(tmp_path / "run", data, Hub.NAME, eval__judge=Hub.NAME).json
    second = hub.commit(1)
    assert tune(tmp_path / "run", data, Hub.NAME, eval__judge=Hub.NAME, train__steps=4).json
    run = lab.load(tmp_path / "run")
    assert (run.config.model.revision, run.config.eval.judge) == (first, f"{Hub.NAME}@{first}")

    assert tune(tmp_path / "local", data, base, train__steps=4).json
    expected = lab.load(tmp_path / "local").parameters
    jax.tree.map(np.testing.assert_array_equal, run.parameters, expected)
    done = tune(tmp_path / "run", data, Hub.NAME, model__revision=second, train__steps=5)
    assert f"has the revision {first}" in refusal(done)


def test_a_base_may_move_but_not_change(tmp_path, data):
    workdir, base = tmp_path / "run", write_base(tmp_path / "base")
    assert tune(workdir, data, base).json
    before = lab.load(workdir).parameters
    moved = base.rename(tmp_path / "moved")
    assert "is gone; give its place in model.name" in refusal(tune(workdir, data, base))
    assert "is gone; give its place in --base" in refusal(ssjax("evaluate", f"--workdir={workdir}"))
    jax.tree.map(np.testing.assert_array_equal, lab.load(workdir, base=moved).parameters, before)

    write_base(base, seed=1)
    assert "its files are now" in refusal(tune(workdir, data, base))
    assert "its files are now" in refusal(ssjax("generate", f"--workdir={workdir}", "a"))
    assert tune(workdir, data, moved).json["resumed_from"] == 2
    assert lab.load(workdir).config.model.name == str(moved)


def test_a_checksum_covers_the_base(tmp_path, data, base):
    for name, model in (("a", base), ("b", write_base(tmp_path / "other", seed=1))):
        assert tune(tmp_path / name, data, model, train__steps=0).json["best_step"] == 0
    assert len({RunFolder(tmp_path / name).model_checksum(0) for name in "ab"}) == 2


def test_cut_completions_are_counted_and_get_no_end(data, base):
    cut = Plan.of(config_of(data, base, data__max_length=2))
    assert (cut.corpus.split("train").tokens == END).sum(1).tolist() == [1, 1, 0, 1]
    assert any("1 of 4 training targets (25.0%) are cut" in each for each in cut.warnings())


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"data__tokeniser": "bpe"}, "knows only its own tokens"),
        ({"data__path": "", "data__task": "walk"}, "data.task=walk has words of its own"),
        ({"data__prompt": "{text}"}, "has no {source}"),
        ({"data__max_length": 254, "method__kind": "self_critical"}, "data.max_length=252 or"),
        ({"data__prompt": "{source}" + "." * 254}, "4 of the 4 train targets do not fit"),
        ({"model__name": ""}, "needs model.name"),
        ({"train__steps": 0, "train__init_from": "run"}, "train.steps must be above 0"),
    ],
)
def test_what_cannot_work_is_refused_before_training(tmp_path, data, base, fields, complaint):
    assert complaint in refusal(tune(tmp_path / "run", data, base, **fields))
    assert not (tmp_path / "run").exists()


def test_memory_counts_no_moments_for_frozen_weights(data, base, monkeypatch):
    config = config_of(data, base, model__lora_rank=1)
    adapted, full = Plan.of(config), Plan.of(config_of(data, base, model__lora_rank=0))
    weights = sum(4 * x.size for x in full.architecture.shapes().values())
    monkeypatch.setattr(limits, "host_bytes", lambda: 2 * weights)
    limits.check_pretrained(config, adapted.architecture, adapted.mesh)
    with pytest.raises(ValueError, match=r"tune an adapter with model\.lora_rank=8"):
        limits.check_pretrained(full.config, full.architecture, full.mesh)


def test_frozen_weights_count_towards_a_model_that_is_too_large_to_stack(data, base, monkeypatch):
    config = config_of(data, base, model__lora_rank=1)
    model = Plan.of(config).architecture
    trained = sum(x.size for name, x in model.shapes().items() if model.trains(name))
    monkeypatch.setattr(plan, "_SMALL", 2 * trained * config.train.batch_size)
    large = Plan.of(config, compile_only=True)
    assert not large.is_small
    assert trace_training(large)[-1].out_info
