"""Checks that meshes of four simulated devices train and evaluate as one device does.

The built-in kinds train on `scenes`. The kind `pretrained` is a tiny random Llama, tuned in full,
whose weights stay split, and `adapted` is a deep one with LoRA. `--feeds` also takes
`self_critical`, whose reward is a call to the host.

python scripts/check_meshes.py --kinds=lstm,pretrained --feeds=coin_flip,soft_mix --fsdp=1,2,4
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

from ssjax._src import sharding
from ssjax._src.evaluation.evaluator import Evaluator, evaluate
from ssjax._src.measures.runner import Runner
from ssjax._src.runs.folder import RunFolder
from ssjax._src.runs.logs import read_metrics
from ssjax._src.settings.fields import changed, load_config
from ssjax._src.training import runtime
from ssjax._src.training.loop import carry_out
from ssjax._src.training.plan import Plan

_TINY = runpy.run_path(str(pathlib.Path(__file__).parents[1] / "tests/models/tiny.py"))
_TOLERANCE = 1e-4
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
    command = [sys.executable, "-m", "ssjax", "prepare", *splits, f"--out={data}"]
    subprocess.run(command, check=True, capture_output=True)
    _TINY["write_tiny"](scratch / "base", "llama", num_hidden_layers=13 if is_adapted else 1)
    return {
        "model.kind": "pretrained",
        "model.name": str(scratch / "base"),
        "model.lora_rank": 4 * is_adapted,
        "data.path": str(data),
        "data.max_length": 4,
    }


def measure(fields: dict[str, Any], mesh: jax.sharding.Mesh, workdir: pathlib.Path) -> tuple:
    """The losses, the scores, and the bytes of weights and moments on the first device."""
    plan, folder = (
        Plan.of(changed(load_config("scenes"), _FIELDS | fields), mesh),
        RunFolder(workdir),
    )
    run = carry_out(plan, folder)
    held = sum(leaf.addressable_shards[0].data.nbytes for leaf in jax.tree.leaves(run.state))
    runner = Runner(mesh=mesh, split=plan.corpus.split("test"), seed=0, batch_size=30)
    evaluator = dataclasses.replace(Evaluator.open(folder, "test"), runner=runner)
    found = evaluate(evaluator, 20).scores
    # The perplexity is exp(nll), which is compared already, and magnifies its rounding.
    scores = [x for key, x in found.items() if isinstance(x, float) and key != "perplexity"]
    return np.array([line["loss"] for line in read_metrics(folder.path)]), np.array(scores), held


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kinds", default="lstm,transformer,pretrained,adapted")
    parser.add_argument("--feeds", default="coin_flip,soft_mix")
    parser.add_argument("--fsdp", default="1,2,4")
    options = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 4)
    runtime.set_up()
    agree = True
    for kind, feed in itertools.product(options.kinds.split(","), options.feeds.split(",")):
        with tempfile.TemporaryDirectory() as scratch:
            field = "method.kind" if feed == "self_critical" else "method.feed"
            fields = fields_of(kind, pathlib.Path(scratch)) | {field: feed}
            alone = measure(
                fields, sharding.make_mesh(1, jax.devices()[:1]), pathlib.Path(scratch, "0")
            )
            for fsdp in map(int, options.fsdp.split(",")):
                shared = measure(fields, sharding.make_mesh(fsdp), pathlib.Path(scratch, str(fsdp)))
                gaps = {
                    "loss_difference": np.abs(shared[0] - alone[0]).max(),
                    "score_difference": np.abs(shared[1] - alone[1]).max(),
                }
                agree &= all(gap < _TOLERANCE for gap in gaps.values())
                row = {"kind": kind, "feed": feed, "mesh": f"{4 // fsdp}x{fsdp}", **gaps}
                row |= {"largest_loss": np.abs(alone[0]).max(), "bytes_share": shared[2] / alone[2]}
                print(json.dumps(row), flush=True)
    sys.exit(0 if agree else 1)


if __name__ == "__main__":
    main()
