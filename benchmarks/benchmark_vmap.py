"""Times a sweep of 16 seeds of `walk` under `vmap` against one run alone, and prints JSON.

It exits with 1 unless that run begins with the same losses in both.

  python benchmarks/benchmark_vmap.py [--steps=1000]
"""

import argparse
import json
import pathlib
import sys
import tempfile
import time
from unittest import mock

from ssjax import lab
from ssjax._src.runs.folder import RunFolder
from ssjax._src.runs.logs import read_metrics
from ssjax._src.settings.fields import changed, load_config
from ssjax._src.training import loop, runtime

_RUNS, _METHOD = 16, "scheduled_sampling"
_TOLERANCE = 5e-3  # Nats a token, over the first 25 steps. Later, a flipped draw parts the runs.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000)
    fields = {"train.steps": parser.parse_args().steps, "train.log_every": 25}
    sizes = {"data.train_size": 2000, "eval.enumerate_limit": 0, "eval.samples": 64}
    config = changed(load_config("walk"), fields | sizes | {"eval.batch_size": 256})
    runtime.set_up()
    # A CPU would take threads in its place.
    with tempfile.TemporaryDirectory() as scratch, mock.patch.object(loop, "_vmap_pays"):
        began, sweep = time.perf_counter(), pathlib.Path(scratch, "sweep")
        lab.sweep(config, sweep, methods=[_METHOD], seeds=_RUNS)
        whole = time.perf_counter() - began
        lab.train(config, pathlib.Path(scratch, "alone"))
        folders = [RunFolder(sweep / "runs" / _METHOD / f"seed{seed}") for seed in range(_RUNS)]
        folders.append(RunFolder(pathlib.Path(scratch, "alone")))
        *shares, alone = (run.progress(run.find_step("latest")).seconds for run in folders)
        first, again = (read_metrics(folders[i].path)[0]["loss"] for i in (0, -1))
    seconds = {"sweep": whole, "training_together": sum(shares), "training_one_alone": alone}
    gains = {"speed_up": _RUNS * alone / sum(shares), "loss_difference": abs(first - again)}
    print(json.dumps({"seconds": seconds, **gains}))
    sys.exit(0 if abs(first - again) < _TOLERANCE else 1)


if __name__ == "__main__":
    main()
