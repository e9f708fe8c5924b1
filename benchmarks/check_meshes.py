"""Checks that meshes of four simulated devices train and evaluate as one device does.

The built-in kinds train on `scenes`. The kind `pretrained` is a tiny random Llama, tuned in full,
whose weights stay split, and `adapted` is a deep one with LoRA. `--feeds` also takes
`self_critical`, which samples in a step of its own.

Training is compared by its losses and by its checkpoint's scores. Evaluation is also compared
alone, by scoring one checkpoint on both sides.

python benchmarks/check_meshes.py --kinds=lstm,pretrained --feeds=coin_flip,soft_mix --fsdp=1,2,4
"""

import argparse
import dataclasses
import itertools
import json
import pathlib
import runpy
import subprocess
import sys
import tempfile
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from ssjax._src import sharding
from ssjax._src.evaluation.evaluator import Evaluator, evaluate
from ssjax._src.runs.folder import RunFolder
from ssjax._src.runs.logs import read_metrics
from ssjax._src.settings.fields import changed, load_config
from ssjax._src.training import runtime
from ssjax._src.training.loop import carry_out
from ssjax._src.training.plan import Plan

_TINY = runpy.run_path(str(pathlib.Path(__file__).parents[1] / "tests/models/tiny.py"))
_TOLERANCE = 1e-4
# This case magnifies rounding: on one device, `train.accumulate=4` moves its NLL by 2e-4. That can
# change a sampled token, so its checkpoints are compared by NLL alone, and less closely.
_SENSITIVE, _SENSITIVE_TOLERANCE = ("adapted", "soft_mix"), 1e-3
_FIELDS = {
    "data.train_size": 64,
    "data.eval_size": 10,
    "model.width": 32,
    "model.dropout": 0.1,
    "method.schedule.kind": "constant",
    "train.steps": 20,
    "train.batch_size": 16,
    "train.log_every": 1,
    "train.eval_every": 0,
    "eval.beams": 2,
    "eval.batch_size": 30,
    "eval.samples": 60,
}


def fields_of(kind: str, scratch: pathlib.Path) -> dict[str, Any]:
    if kind not in ("pretrained", "adapted"):
        return {"model.kind": kind}
    table, data, is_adapted = scratch / "pairs.tsv", scratch / "data", kind == "adapted"
    table.write_text("source\ttarget\n" + "".join(f"{n**3}\t{n**2:x}\n" for n in range(24)))
    splits = [f"--{split}pairs={table}" for split in ("", "val_", "test_")]
    command = [sys.executable, "-m", "ssjax", "prepare", *splits, "--keep_overlap", f"--out={data}"]
    subprocess.run(command, check=True, capture_output=True)
    _TINY["write_tiny"](scratch / "base", "llama", num_hidden_layers=13 if is_adapted else 1)
    return {
        "model.kind": "pretrained",
        "model.name": str(scratch / "base"),
        "model.lora_rank": 4 * is_adapted,
        "data.path": str(data),
        "data.max_length": 4,
    }


def train(fields: dict[str, Any], mesh: Mesh, folder: RunFolder) -> tuple[np.ndarray, int]:
    """The losses, and the bytes of weights and moments on the first device."""
    run = carry_out(Plan.of(changed(load_config("scenes"), _FIELDS | fields), mesh), folder)
    held = sum(leaf.addressable_shards[0].data.nbytes for leaf in jax.tree.leaves(run.state))
    return np.array([line["loss"] for line in read_metrics(folder.path)]), held


def score(folder: RunFolder, mesh: Mesh) -> dict[str, float]:
    evaluator = Evaluator.open(folder, "test")
    runner = dataclasses.replace(evaluator.runner, mesh=mesh)
    found = evaluate(dataclasses.replace(evaluator, runner=runner), 20).scores
    # The perplexity is exp(nll), which is compared already, and magnifies its rounding.
    return {key: x for key, x in found.items() if isinstance(x, float) and key != "perplexity"}


def gap(found: dict[str, float], expected: dict[str, float]) -> float:
    return np.abs([found[key] - x for key, x in expected.items()]).max()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kinds", default="lstm,transformer,pretrained,adapted")
    parser.add_argument("--feeds", default="teacher_forcing,coin_flip,soft_mix")
    parser.add_argument("--fsdp", default="1,2,4")
    options = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 4)
    runtime.set_up()
    one, agree = sharding.make_mesh(1, jax.devices()[:1]), True
    for kind, feed in itertools.product(options.kinds.split(","), options.feeds.split(",")):
        with tempfile.TemporaryDirectory() as scratch:
            field = "method.kind" if feed == "self_critical" else "method.feed"
            fields = fields_of(kind, pathlib.Path(scratch)) | {field: feed}
            alone = RunFolder(pathlib.Path(scratch, "0"))
            losses_alone, held_alone = train(fields, one, alone)
            expected, limits = score(alone, one), {}
            if (kind, feed) == _SENSITIVE:
                expected = {"nll": expected["nll"]}
                limits["score_difference"] = _SENSITIVE_TOLERANCE
            for fsdp in map(int, options.fsdp.split(",")):
                mesh, folder = sharding.make_mesh(fsdp), RunFolder(pathlib.Path(scratch, str(fsdp)))
                losses, held = train(fields, mesh, folder)
                scores = score(folder, mesh)
                gaps = {
                    "loss_difference": np.abs(losses - losses_alone).max(),
                    "score_difference": gap(scores, expected),
                    "evaluation_difference": gap(scores, score(folder, one)),
                }
                agree &= all(x < limits.get(name, _TOLERANCE) for name, x in gaps.items())
                row = {"kind": kind, "feed": feed, "mesh": f"{4 // fsdp}x{fsdp}", **gaps}
                row["largest_loss"] = np.abs(losses_alone).max()
                row["bytes_share"] = held / held_alone
                print(json.dumps(row), flush=True)
    sys.exit(0 if agree else 1)


if __name__ == "__main__":
    main()
