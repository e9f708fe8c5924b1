"""A pretrained model whose weights stay split over two processes."""

import dataclasses
import json
import os
import shutil

import jax
import pytest

from ssjax._src.runs import checkpoints as saving
from ssjax._src.runs.checkpoints import Damaged
from ssjax._src.runs.folder import RunFolder
from ssjax._src.sharding import make_mesh
from ssjax._src.training.fit import memory_needed, plan_on
from ssjax._src.training.plan import Plan
from ssjax._src.training.step import State
from tests.commands import newest_state, start, start_together, train, updates
from tests.models.tiny import write_tiny
from tests.training.test_mesh import Device
from tests.tuning import config_of, fields_of, tune, write_base, write_pairs

FULL = {"model__lora_rank": 0, "optimizer__learning_rate": 1e-3}


@pytest.fixture(scope="module")
def given(tmp_path_factory):
    folder = tmp_path_factory.mktemp("given")
    return write_pairs(folder), write_base(folder / "base")


@pytest.fixture(scope="module")
def shared(tmp_path_factory, given):
    workdir, fields = tmp_path_factory.mktemp("shared"), fields_of(*given, mesh__fsdp=2, **FULL)
    arguments = [f"--config.{name}={value}" for name, value in fields.items()]
    processes = start_together(2, "train", "--config=e2e", f"--workdir={workdir}", *arguments)
    try:
        errors = [process.communicate(timeout=300)[1] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0, 0], errors
    return workdir


def test_two_processes_train_and_save_what_one_resumes(tmp_path, given, shared):
    resumed = shutil.copytree(shared, tmp_path / "resumed")
    assert tune(resumed, *given, train__steps=4, **FULL).json["resumed_from"] == 2
    assert tune(tmp_path / "alone", *given, train__steps=4, **FULL).json
    ours, alone = ([x["loss"] for x in updates(run)] for run in (resumed, tmp_path / "alone"))
    assert ours == pytest.approx(alone, abs=1e-4)


@pytest.mark.parametrize("process", [0, 1])
def test_a_flipped_bit_in_any_process_s_shards_is_caught(tmp_path, shared, process):
    folder = RunFolder(shutil.copytree(shared, tmp_path / "run"))
    own = (tmp_path / f"run/checkpoints/2/parameters/ocdbt.process_{process}/d").iterdir()
    file = max(own, key=lambda path: path.stat().st_size)
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)
    with pytest.raises(Damaged):
        folder.require_best()


def test_a_checkpoint_is_read_a_piece_at_a_time(tmp_path, monkeypatch):
    assert train(tmp_path).json
    whole, piece, made = newest_state(tmp_path), 4096, []
    like = State.shapes(RunFolder(tmp_path).architecture).items()
    sizes = [4 * x.size for x in jax.tree.leaves(like)]

    def watched(handler, *arguments, restore=saving.ocp.PyTreeCheckpointHandler.restore, **named):
        found = restore(handler, *arguments, **named)
        made.append(sum(getattr(x, "nbytes", 0) for x in jax.tree.leaves(found)))
        return found

    monkeypatch.setattr(saving, "PIECE", piece)
    monkeypatch.setattr(saving.ocp.PyTreeCheckpointHandler, "restore", watched)
    assert newest_state(tmp_path) == whole
    assert sum(made) == sum(sizes) and max(made) <= max(piece, *sizes) < sum(sizes) / 4


def test_fit_needs_neither_weights_nor_data_and_counts_the_moments_in_validation(tmp_path):
    base = write_base(tmp_path)
    (base / "model.safetensors").unlink()
    plan = plan_on(config_of("", base, **FULL), jax.devices()[:1])
    found, weights = memory_needed(plan), sum(x.size for x in plan.architecture.shapes().values())
    assert 12 * weights < found["argument_bytes"] < 13 * weights  # The rest is batches.
    assert found["evaluation_bytes"] > 4 * weights
    assert found["validation_bytes"] - found["evaluation_bytes"] == 8 * weights + 4


def test_recomputed_layers_give_the_same_losses(tmp_path, given):
    found = []
    for remat in (False, True):
        done = tune(tmp_path / str(remat), *given, train__remat=remat, train__steps=4, **FULL)
        assert done.json and "no effect" not in done.err
        found.append([line["loss"] for line in updates(tmp_path / str(remat))])
    assert found[1] == pytest.approx(found[0], abs=1e-5)


@pytest.mark.parametrize(
    ("gathers", "own"),
    [
        (True, {"method__feed": "coin_flip", "method__passes": 1, "train__accumulate": 2}),
        (False, {"method__kind": "self_critical", "method__options__reward": "bleu"}),
    ],
)
@pytest.mark.slow
def test_four_devices_that_gather_each_layer_or_split_it_agree_with_one(
    tmp_path, given, gathers, own
):
    """Of 18 layers, so that some stacked weights are shared along that axis."""
    base = write_tiny(tmp_path / "base", "llama", num_hidden_layers=18 if gathers else 1)
    own = own | {"train__batch_size": 64, "train__steps": 3, "model__lora_rank": 2}
    devices = [Device(n, "gpu", "NVIDIA H100", 0, 0, 0) for n in range(4)]
    plan = Plan.of(config_of(given[0], base, **own))
    with_four = dataclasses.replace(plan, mesh=make_mesh(2, devices))
    assert with_four._gathers_layers(plan.method) == gathers
    fields = fields_of(given[0], base, mesh__fsdp=2, **own).items()
    arguments = [f"--workdir={tmp_path}/4", *(f"--config.{name}={x}" for name, x in fields)]
    process = start(
        "train", "--config=e2e", *arguments, env=os.environ | {"JAX_NUM_CPU_DEVICES": "4"}
    )
    assert tune(tmp_path / "1", given[0], base, **own).json
    errors = process.communicate(timeout=300)[1]
    assert process.returncode == 0, errors
    assert updates(tmp_path / "4") == [pytest.approx(x, abs=1e-3) for x in updates(tmp_path / "1")]


@pytest.mark.slow
def test_copies_of_a_split_model_whose_draws_end_at_different_times_agree_with_one_device(
    tmp_path, given
):
    own = {"method__kind": "retry", "method__options__block": 2, "eval__temperature": 1.0}
    found = []
    for devices, fsdp in ((1, 1), (4, 2)):
        workdir, environment = tmp_path / str(devices), {"JAX_NUM_CPU_DEVICES": str(devices)}
        fields = fields_of(*given, mesh__fsdp=fsdp, **own).items()
        training = ["train", "--config=e2e", *(f"--config.{name}={x}" for name, x in fields)]
        for arguments in (training, ["evaluate", "--only=nll,attempts"]):
            process = start(*arguments, f"--workdir={workdir}", env=os.environ | environment)
            out, errors = process.communicate(timeout=600)
            assert process.returncode == 0, errors
        scores = json.loads(out)
        found.append([scores["nll"], scores["attempts"], *(x["loss"] for x in updates(workdir))])
    assert found[1] == pytest.approx(found[0], abs=1e-3)
