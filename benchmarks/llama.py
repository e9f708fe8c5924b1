"""Times the training and the sampling of a random Llama in bfloat16, as JSON, with no download.

The share of peak counts only the gradient pass's products, against the best rate of one large
product. It exits with 1 unless each case's loss falls on a batch that it sees again, and attention
by cuDNN's kernel, where that is used, agrees with attention in blocks.

  python benchmarks/llama.py [--size=1b] [--rows=8] [--tokens=1536] [--cases=lora]
"""

import contextlib
import itertools
import json
import pathlib
import sys
import tempfile
from typing import Any

import internals
import jax
import jax.numpy as jnp
import timing
from internals import Fields, Run
from timing import timed


def peak_rate(side: int) -> float:
    """Operations a second, on all devices together."""
    square = jax.random.normal(jax.random.key(0), (side, side), jnp.bfloat16)
    product = jax.jit(jnp.matmul)
    seconds = min(timed(lambda: product(square, square).block_until_ready())[0] for _ in range(10))
    return 2 * side**3 / seconds * jax.device_count()


def sampling_rate(run: Run) -> dict[str, float]:
    """Of 8 samples of 64 tokens for each of 16 rows. The first call compiles."""
    split, length = run.plan.corpus.split("train").thinned(16), min(run.plan.corpus.length, 64)
    seconds, drawn = [timed(lambda: run.several(split, 0, samples=8, length=length)) for _ in "12"][
        1
    ]
    return {"sampled_tokens_a_second": (drawn != run.plan.architecture.pad).sum() / seconds}


def llama_case(fields: Fields, peak: float) -> dict[str, Any]:
    with contextlib.ExitStack() as stack:
        loading, run = timed(Run, fields, stack)
        run.feed(itertools.repeat(run.batch(0)))
        (whole, first), last = timed(run.round), run.round()
        sampling = sampling_rate(run) if fields["model.lora_rank"] else {}
    model, rate = run.plan.architecture, float(last.tokens.sum()) / last.seconds
    operations = sum(
        (6 if model.trains(name) else 4) * x.size
        for name, x in model.shapes().items()
        if x.ndim == 2 and not name.startswith("embed/")
    )
    losses = [float(first.losses[0]), float(last.losses[-1])]
    return {
        "passed": losses[1] < losses[0],
        "first_and_last_loss": losses,
        "seconds_to_load_and_compile": loading + whole - first.seconds,
        "seconds_a_step": last.a_step,
        "tokens_a_second": rate,
        "share_of_peak": operations * rate / peak,
        **sampling,
    }


def main() -> None:
    parser = timing.parser_of(__doc__)
    timing.add_choices(parser, "--cases", internals.LLAMA_CASES, "forcing,lora")
    parser.add_argument("--size", default="1b", choices=internals.LLAMAS)
    parser.add_argument("--rows", type=int, default=8)
    parser.add_argument("--tokens", type=int, default=1536)
    options = parser.parse_args()
    internals.set_up()
    with tempfile.TemporaryDirectory() as folder:
        scratch, size = pathlib.Path(folder), options.size
        fields = internals.LARGE_MODEL | {
            "data.path": str(internals.write_numbers(scratch, size, options.rows, options.tokens)),
            "data.max_length": options.tokens - 1,
            "model.name": str(internals.write_model(scratch / "base", size, weights=True)),
            "mesh.fsdp": jax.device_count(),
            "optimizer.learning_rate": 1e-4,
            "train.batch_size": options.rows,
            "train.log_every": 3,
        }
        peak = peak_rate(4 * internals.LLAMAS[size][1])
        found = {x: llama_case(fields | internals.LLAMA_CASES[x], peak) for x in options.cases}
    if (gap := internals.kernel_error()) is not None:
        found["cudnn"] = {"passed": gap < 0.05, "largest_relative_difference": gap}
    held = (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use")
    print(json.dumps({"peak_tflops": peak / 1e12, "peak_bytes_on_a_device": held, **found}))
    sys.exit(0 if all(each["passed"] for each in found.values()) else 1)


if __name__ == "__main__":
    main()
