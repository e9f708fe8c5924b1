import importlib

import pytest

from ssjax._src.settings.fields import check_fields, load_config, shipped_configs
from ssjax._src.training import compiling
from tests.commands import flags, ssjax, train

MISTAKES = [
    (["--config.method.shedule.epsilon=0.5"], "did you mean method.schedule.epsilon"),
    (["--config.epsilon=0.5"], "did you mean method.schedule.epsilon"),
    (["--config.method=coin"], "method.feed"),
    (["--config.method.schedule.epsilon=1.5"], "method.schedule.epsilon must be in [0, 1]"),
    (["--config.method.schedule.epsilon=-0.1"], "method.schedule.epsilon"),
    (["--config.method.schedule.epsilon=nan"], "method.schedule.epsilon"),
    (["--config.train.steps=many"], "train.steps takes a value of type int"),
    (["--config.train.steps=0"], "train.steps"),
    (["--config.train.steps"], "needs a value"),
    (["--config.model.kind=gru"], "model.kind cannot be 'gru'"),
    (["--config.data.path=/no/such/data"], "/no/such/data"),
    (["--config=no_such_config"], "no_such_config"),
    (["--config=flickr8k"], "data.path"),
    (["--config.data.task=wlak"], "wlak"),
    (["--wrokdir=x"], "wrokdir"),
    (["--config.method.feed=soft_mix", "--config.method.pick=argmax"], "method.pick=argmax"),
    (["--config.method.feed=soft_mix", "--config.method.target=oracle"], "method.target=oracle"),
    (["--config.method.feed=soft_mix", "--config.method.gate"], "method.gate"),
    (["--config.method.pick=gumbel", "--config.method.gate=true"], "gate"),
    (["--config.method.target=checkpoint"], "method.checkpoint"),
    (["--config.method.target=checkpoint", "--config.method.checkpoint=/no/run"], "/no/run"),
    (["--config.method.draw_labels"], "method.draw_labels"),
    (["--config.method.sequences=dagger"], "method.feed=teacher_forcing"),
    (
        ["--config.method.schedule.kind=linear", "--config.method.schedule.begin=5000"],
        "begin < end",
    ),
    (["--config.model.kind=attention_lstm"], "needs a source"),
    (["--config.model.kind=transformer", "--config.model.heads=3"], "model.heads=3"),
    (["--config.train.accumulate=3"], "train.accumulate=3"),
    (["--config.train.select=cider"], "train.select=cider"),
    (["--config.mesh.fsdp=3"], "mesh.fsdp=3"),
    (["--coordinator=127.0.0.1:1"], "go together"),
]


@pytest.mark.parametrize(("arguments", "named"), MISTAKES, ids=[" ".join(a) for a, _ in MISTAKES])
def test_a_mistake_is_named_before_anything_is_compiled_or_written(tmp_path, arguments, named):
    before = compiling._place.cache_info()
    result = ssjax("train", *flags(tmp_path / "run"), *arguments)
    assert (result.status, result.out) == (2, "")
    assert named in result.err
    assert not (tmp_path / "run").exists()
    assert compiling._place.cache_info() == before


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ("c.train.stepz = 3", "stepz"),
        ("c.train.steps = '3'", "train.steps takes a value of type int"),
        ("c.method = 'coin'", "'method'"),
        ("c = {}", "must define get_config()"),
    ],
)
def test_a_mistake_in_a_config_file_is_named(tmp_path, body, named):
    file = tmp_path / "mine.py"
    file.write_text(
        f"import ssjax.config\ndef get_config():\n c = ssjax.config.Config()\n {body}\n return c"
    )
    result = ssjax("train", f"--config={file}", f"--workdir={tmp_path / 'run'}")
    assert result.status == 2
    assert named in result.err


@pytest.mark.parametrize("name", shipped_configs())
def test_a_shipped_config_is_valid_and_opens_with_its_command(name):
    check_fields(load_config(name))
    assert f"--config={name}" in importlib.import_module(f"ssjax.configs.{name}").__doc__


def test_an_override_with_no_effect_is_named_and_one_with_an_effect_is_not(tmp_path):
    result = train(tmp_path, method__schedule__rate=0.5, method__schedule__epsilon=0.5)
    assert "method.schedule.rate has no effect" in result.err
    assert "epsilon has no effect" not in result.err


def test_a_horizon_far_from_the_run_is_warned_of(tmp_path):
    result = train(tmp_path, method__schedule__kind="linear", optimizer__decay_steps=500)
    assert result.status == 0
    assert "method.schedule has hardly acted" in result.err
    assert "far from optimizer.decay_steps=500" in result.err


def test_a_folder_of_another_kind_is_left_alone(tmp_path):
    (tmp_path / "metrics.jsonl").write_text("mine")
    assert train(tmp_path).status == 2
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
