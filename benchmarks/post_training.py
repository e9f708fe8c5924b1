"""Times a step of on-policy distillation and of GRPO beside TRL's trainers, with their memory.

The sides take turns, each in its own process, on the same prompts, with LoRA of rank 8. TRL runs
with its default recomputation of layers and without. The first step warms up, and compilation is
not timed. Memory is the peak resident size, or on a GPU the most that arrays held. With no --data,
the model has the sizes of Qwen3-0.6B and random weights, and the prompts are random too.

  python benchmarks/post_training.py --data=PREPARED_GSM8K [--cases=grpo] [--length=48]
  python benchmarks/post_training.py --precision=bfloat16 --samples=64 --length=256
"""

import argparse
import contextlib
import json
import pathlib
import tempfile
from typing import Any

import internals
import jax
import numpy as np
import timing

_GROUP, _RATE = 8, 1e-6
_REWARD = "def varied(output):\n    return sum(output.encode()) % 7\n"


def ours(fields: dict[str, Any], steps: int) -> None:
    """A `timing.Side`."""
    internals.set_up()
    with contextlib.ExitStack() as stack:
        run = internals.Run(fields, stack)
        words = run.plan.corpus.tokeniser.own
        prompts = [words.decode(x) for k in range(steps) for x in run.unpadded(run.batch(k).source)]
        for _ in range(steps):
            done = run.round()
            held = (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use")
            found = {"seconds": done.seconds, "tokens": int(done.tokens[0]), "prompts": prompts}
            timing.reply(**found, bytes=held or timing.own_peak_bytes())


def race(case: str, fields: dict[str, Any], options: argparse.Namespace) -> dict[str, Any]:
    name, rows, steps = fields["model.name"], options.samples, options.steps + 1
    job = {"name": name, "precision": options.precision, "learning_rate": _RATE, "max_steps": steps}
    job |= {"max_completion_length": options.length, "per_device_train_batch_size": rows}
    if case == "grpo":
        job["num_generations"] = _GROUP
        fields = fields | {"method.kind": "grpo", "train.batch_size": rows // _GROUP}
    else:
        fields = fields | {
            "method.kind": "gkd",
            "method.checkpoint": name,
            "train.batch_size": rows,
        }
        fields |= {"method.options.lmbda": 1.0, "method.options.beta": 1.0}
    theirs = [str(pathlib.Path(__file__).with_name("post_training_torch.py"))]
    with contextlib.ExitStack() as stack:
        sides = {"ssjax": timing.Side([__file__, "--ours"], [fields, steps], stack)}
        job["prompts"] = sides["ssjax"].first["prompts"]
        for side in () if options.alone else ("TRL", "TRL, no recomputation"):
            sides[side] = timing.Side(theirs, job | {"recomputes": side == "TRL"}, stack)
        rounds = [{side: x.ask() for side, x in sides.items()} for _ in range(options.steps)]
    found: dict[str, Any] = {
        side: {key: np.mean([x[side][key] for x in rounds]) for key in ("seconds", "tokens")}
        | {"bytes": rounds[-1][side]["bytes"], "steps": [x[side]["seconds"] for x in rounds]}
        for side in sides
    }
    for side, each in found.items():
        speed, memory = (each[key] / found["ssjax"][key] for key in ("seconds", "bytes"))
        print(
            f"{case}, {side}: {each['seconds']:.2f} s for {each['tokens']:.0f} tokens, in "
            f"{each['bytes'] / 1e9:.2f} GB"
            + f". ssjax is {speed:.2f} times as fast, at {1 / memory:.2f} times the memory"
            * (side != "ssjax"),
            flush=True,
        )
    return found


def main() -> None:
    parser = timing.parser_of(__doc__)
    timing.add_choices(parser, "--cases", ("distillation", "grpo"))
    parser.add_argument("--data", help="a prepared dataset of pairs, for --model")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--precision", default="float32", choices=("float32", "bfloat16"))
    parser.add_argument("--samples", type=int, default=8, help=f"a step, in groups of {_GROUP}")
    parser.add_argument("--length", type=int, default=48, help="the most tokens in a sample")
    parser.add_argument("--steps", type=int, default=2, help="to time on each side")
    parser.add_argument("--alone", action="store_true", help=timing.ALONE)
    parser.add_argument("--ours", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.ours:
        ours(*json.loads(input()))
        return
    with tempfile.TemporaryDirectory() as folder:
        (reward := (scratch := pathlib.Path(folder)) / "reward.py").write_text(_REWARD)
        fields = {"data.path": options.data, "model.name": options.model, "data.as_chat": True}
        if not options.data:
            model = internals.write_model(scratch / "base", "0.6b", "qwen3", weights=True)
            data = internals.write_pairs(scratch, options.length, 2000, 100_000, range(40, 120))
            fields = {"data.path": str(data), "model.name": str(model)}
        fields |= {"model.kind": "pretrained", "train.precision": options.precision}
        fields |= {"data.max_length": options.length - 1, "optimizer.learning_rate": _RATE}
        fields |= {"train.log_every": 1, "method.options.reward": f"{reward}:varied"}
        print(json.dumps({case: race(case, fields, options) for case in options.cases}))


if __name__ == "__main__":
    main()
