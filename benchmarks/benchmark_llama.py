"""Times the train step of a random Llama in bfloat16, and prints JSON. It needs no download.

The share of peak counts only the products of the gradient pass, against the best rate of one large
product in this run. It exits with 1 unless each case's loss falls on a batch that it sees again.

  python benchmarks/benchmark_llama.py [--size=1b] [--rows=16] [--tokens=512]
"""

import argparse
import contextlib
import itertools
import json
import pathlib
import subprocess
import sys
import tempfile
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import random_llama
from check_large import CASES

from ssjax._src.runs.folder import RunFolder
from ssjax._src.settings.fields import build
from ssjax._src.training import loop, runtime
from ssjax._src.training.plan import Plan
from ssjax._src.training.trainer import Trainer

_STEPS = 3
_FIELDS = {
    "model.kind": "pretrained",
    "optimizer.learning_rate": 1e-4,
    "optimizer.warmup_steps": 0,
    "train.precision": "bfloat16",
    "train.remat": True,
    "train.steps": 10**6,
    "train.checkpoint_every": 10**6,
    "train.eval_every": 0,
    "train.log_every": _STEPS,
}


def write_data(scratch: pathlib.Path, vocabulary: int, rows: int, tokens: int) -> pathlib.Path:
    words = np.random.default_rng(0).integers(1, vocabulary, (max(rows, 32), tokens - 1))
    np.savetxt(scratch / "text.txt", words, "%d")
    flags = (f"--text={scratch / 'text.txt'}", f"--out={scratch / 'data'}")
    subprocess.run(
        [sys.executable, "-m", "ssjax", "prepare", *flags], check=True, stdout=sys.stderr
    )
    return scratch / "data"


def peak_rate(side: int) -> float:
    """Operations a second, on all devices together."""
    square = jax.random.normal(jax.random.key(0), (side, side), jnp.bfloat16)
    product, seconds = jax.jit(jnp.matmul), []
    for _ in range(10):
        began = time.perf_counter()
        product(square, square).block_until_ready()
        seconds.append(time.perf_counter() - began)
    return 2 * side**3 / min(seconds) * jax.device_count()


def measure(fields: dict[str, Any], workdir: pathlib.Path, peak: float) -> dict[str, Any]:
    with contextlib.ExitStack() as stack:
        began = time.perf_counter()
        run = Trainer(Plan.of(build(fields)), RunFolder(workdir), stack)
        run.batches = itertools.repeat(next(run.batches))
        (first,), seconds, _ = loop.stretch([run], lambda step: False)
        start = time.perf_counter() - began - seconds
        run.end_stretch(first, seconds, must_save=False)
        (last,), seconds, _ = loop.stretch([run], lambda step: False)
    model, rate = run.plan.architecture, float(last.tokens.sum()) / seconds
    operations = sum(
        (6 if model.trains(name) else 4) * x.size
        for name, x in model.shapes().items()
        if x.ndim == 2 and not name.startswith("embed/")
    )
    losses = [float(x.total[i] / x.tokens[i]) for x, i in ((first, 0), (last, -1))]
    return {
        "passed": losses[1] < losses[0],
        "first_and_last_loss": losses,
        "seconds_to_load_and_compile": start,
        "seconds_a_step": seconds / _STEPS,
        "tokens_a_second": rate,
        "share_of_peak": operations * rate / peak,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", default="1b", choices=random_llama.SIZES)
    parser.add_argument("--rows", type=int, default=16)
    parser.add_argument("--tokens", type=int, default=512)
    parser.add_argument("--cases", default=",".join(CASES))
    options = parser.parse_args()
    runtime.set_up()
    with tempfile.TemporaryDirectory() as folder:
        scratch, (vocabulary, width, *_) = pathlib.Path(folder), random_llama.SIZES[options.size]
        fields = _FIELDS | {
            "data.path": str(write_data(scratch, vocabulary, options.rows, options.tokens)),
            "data.max_length": options.tokens - 1,
            "model.name": str(
                random_llama.write_llama(scratch / "base", options.size, weights=True)
            ),
            "mesh.fsdp": jax.device_count(),
            "train.batch_size": options.rows,
        }
        peak, cases = peak_rate(4 * width), options.cases.split(",")
        found = {case: measure(fields | CASES[case], scratch / case, peak) for case in cases}
    held = (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use")
    print(json.dumps({"peak_tflops": peak / 1e12, "peak_bytes_on_a_device": held, **found}))
    sys.exit(0 if all(each["passed"] for each in found.values()) else 1)


if __name__ == "__main__":
    main()
