import json

import jax
import numpy as np
import optax
import pytest

import ssjax as library
from ssjax._src.runs.folder import RunFolder
from ssjax._src.runs.logs import read_metrics
from ssjax._src.training import compiling
from ssjax._src.training.plan import Plan
from tests.commands import newest_state, train, updates

DAGGER = {
    "method__feed": "teacher_forcing",
    "method__sequences": "dagger",
    "method__target": "oracle",
    "method__draw_labels": True,
    "method__dagger__every": 3,
    "method__dagger__episodes": 16,
    "method__dagger__capacity": 24,
}
LINEAR = {
    "method__schedule__kind": "linear",
    "method__schedule__end": 10,
    "method__schedule__epsilon": 0,
}


def losses(workdir):
    return [line["loss"] for line in updates(workdir)]


def test_a_linear_schedule_moves_epsilon_with_no_recompilation(tmp_path):
    train(tmp_path / "constant")
    compilations = compiling._place.cache_info().misses
    train(tmp_path / "linear", train__steps=11, seed=5, **LINEAR)
    assert compiling._place.cache_info().misses == compilations
    first, middle, last = updates(tmp_path / "linear")[::5]
    assert [line["epsilon"] for line in (first, middle, last)] == [1, 0.5, 0]
    assert (first["reference_share"], last["reference_share"]) == (1, 0)
    assert 0.3 < middle["reference_share"] < 0.7


def test_the_dose_counts_every_replaced_token(tmp_path):
    train(tmp_path, method__schedule__epsilon=0, train__log_every=4)
    # Each of 8 rows has 11 targets, and so 10 choices.
    assert [(x["step"], x["replaced_tokens"]) for x in updates(tmp_path)] == [
        (4, 320),
        (8, 640),
        (10, 800),
    ]
    assert list((tmp_path / "tensorboard").glob("events.out.tfevents.*"))


def test_epsilon_falls_with_the_position_at_its_rate(tmp_path):
    train(tmp_path, method__schedule__epsilon=1, method__schedule__position_rate=0)
    assert {line["reference_share"] for line in updates(tmp_path)} == {0.1}


@pytest.mark.parametrize("fields", [LINEAR, DAGGER], ids=["coin", "dagger"])
def test_ten_steps_equal_four_a_restart_and_six(tmp_path, fields):
    assert train(tmp_path / "whole", **fields).json["resumed_from"] == 0
    train(tmp_path / "parts", train__steps=4, **fields)
    resumed = train(tmp_path / "parts", **fields).json
    assert (resumed["resumed_from"], resumed["step"]) == (4, 10)
    assert newest_state(tmp_path / "parts") == newest_state(tmp_path / "whole")
    assert updates(tmp_path / "parts") == updates(tmp_path / "whole")


def test_the_trainer_takes_optax_s_steps_on_the_plain_scan(tmp_path):
    fields = {"method__feed": "teacher_forcing", "model__dropout": 0.0, "optimizer__clip_norm": 0.2}
    train(
        tmp_path,
        train__steps=3,
        optimizer__weight_decay=0.5,
        optimizer__learning_rate=1e-2,
        **fields,
    )
    folder = RunFolder(tmp_path)
    plan = Plan.of(folder.config)
    batches = plan.batches(plan.corpus.split("train"))
    adamw = optax.adamw(
        lambda count: 1e-2 * jax.numpy.minimum((count + 1) / 2, 1),
        b2=0.99,
        weight_decay=0.5,
        mask=lambda tree: jax.tree.map(lambda x: x.ndim > 1, tree),
    )
    optimizer = optax.chain(optax.clip_by_global_norm(0.2), adamw)

    @jax.jit
    def update(weights, state, batch):
        def loss(weights):
            decoder = plan.architecture.decoder(weights, batch.source, length=11)
            out = library.rollout(
                jax.random.key(0), decoder, batch.reference, feed=library.coin_flip(), epsilon=1.0
            )
            return optax.softmax_cross_entropy_with_integer_labels(
                out.logits, batch.reference
            ).mean()

        value, gradient = jax.value_and_grad(loss)(weights)
        changes, state = optimizer.update(gradient, state, weights)
        return optax.apply_updates(weights, changes), state, value

    weights = plan.architecture.initial_parameters(0)
    state = optimizer.init(weights)
    for index, logged in enumerate(losses(tmp_path)):
        weights, state, value = update(weights, state, batches[index])
        assert logged == pytest.approx(float(value), abs=1e-5)
    for name, array in folder.parameters(3).items():
        np.testing.assert_allclose(array, weights[name], atol=2e-4)


def test_accumulation_keeps_the_losses_and_bfloat16_keeps_them_nearly(tmp_path):
    train(tmp_path / "plain")
    train(tmp_path / "parts", train__accumulate=2)
    train(tmp_path / "half", train__precision="bfloat16")
    plain = losses(tmp_path / "plain")
    assert losses(tmp_path / "parts") == pytest.approx(plain, abs=1e-5)
    assert losses(tmp_path / "half") == pytest.approx(plain, abs=0.1)
    assert losses(tmp_path / "half") != pytest.approx(plain, abs=1e-5)


def test_a_changed_config_is_refused_by_name_and_the_run_is_untouched(tmp_path):
    train(tmp_path, train__steps=4)
    before = (tmp_path / "run.json").read_text()
    for changes, named in (
        ({"method__schedule__epsilon": 0.1}, "method.schedule.epsilon was 0.75 and is now 0.1"),
        ({"data__train_size": 33}, "data.train_size"),
        ({"train__steps": 2}, "already at step 4"),
    ):
        result = train(tmp_path, **changes)
        assert result.status == 2
        assert named in result.err
    assert (tmp_path / "run.json").read_text() == before


def test_a_user_s_task_trains_and_a_change_to_it_is_refused(tmp_path):
    task = tmp_path / "coin.py"
    rules = "lambda n: [('h', {}, n + 1), ('t', {}, n + 1)] if n < 3 else []"
    source = f"import ssjax\nTASK = ssjax.Task(start=0, moves={rules})"
    task.write_text(source.format(0.5, 0.5))
    assert train(tmp_path / "run", data__task=task).json["step"] == 10
    task.write_text(source.format(0.25, 0.75))
    assert "is not the dataset" in train(tmp_path / "run", data__task=task).err


def test_the_two_newest_and_the_best_on_validation_are_kept(tmp_path):
    # Under teacher forcing, 8 sequences are soon learnt by heart, so the best step is an early one.
    fields = {"optimizer__learning_rate": 0.03, "optimizer__decay_steps": 0, "train__steps": 300}
    fields |= {"data__train_size": 8, "method__schedule__epsilon": 1}
    result = train(tmp_path, train__eval_every=25, train__checkpoint_every=50, **fields)
    validation = [line for line in read_metrics(RunFolder(tmp_path).path) if "loss" not in line]
    best = min(validation, key=lambda line: line["nll"])["step"]
    assert len(validation) == 12
    assert result.json["best_step"] == best < 250
    assert RunFolder(tmp_path).checkpoints.steps() == [best, 250, 300]


def test_validation_is_teacher_forced_under_every_method(tmp_path):
    # With no learning, the methods share one model, so they must share its likelihood.
    found = []
    for epsilon in (1, 0):
        fields = {"optimizer__learning_rate": 1e-30, "method__schedule__epsilon": epsilon}
        train(tmp_path / str(epsilon), train__eval_every=10, **fields)
        found.append(read_metrics(RunFolder(tmp_path / str(epsilon)).path))
    assert found[0][0]["loss"] != found[1][0]["loss"]
    assert found[0][-1]["nll"] == pytest.approx(found[1][-1]["nll"], abs=1e-6)


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_last_good_step(tmp_path):
    fields = {"optimizer__learning_rate": 1e12, "train__checkpoint_every": 1}
    result = train(tmp_path, **fields)
    assert (result.status, result.out) == (1, "")
    assert "diverged" in result.err
    folder = RunFolder(tmp_path)
    assert 1 <= folder.find_step("latest") < 10
    assert all(np.isfinite(x).all() for x in folder.parameters(folder.find_step("latest")).values())
    assert json.loads((tmp_path / "status.json").read_text()) == {"status": "failed"}


def test_a_second_trainer_in_a_live_folder_is_refused(tmp_path):
    with RunFolder(tmp_path).locked():
        result = train(tmp_path)
    assert result.status == 2
    assert "another process is training" in result.err
