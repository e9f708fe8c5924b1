"""Compiles the train step of a Llama of 8 billion weights for 16 devices, with none present.

A batch is 16 rows of 512 tokens, in bfloat16, with `mesh.fsdp=16` and `train.remat`. It prints each
device's memory and traffic, and exits with 1 if a case needs more than --gigabytes. A TPU topology
needs the `tpu` extra. `--topology=cpu` takes 16 simulated devices, whose compiler divides the work
by the same rules but widens bfloat16 and lays memory out in its own way.

  python benchmarks/check_large.py --topology=v5e:4x4
"""

import argparse
import collections
import json
import math
import pathlib
import re
import sys
import tempfile
from typing import Any

import jax
import random_llama

from ssjax._src.settings.fields import build
from ssjax._src.training.fit import bytes_of, plan_for_topology, plan_on, trace_largest

_DEVICES = 16
_FIELDS = {
    "model.kind": "pretrained",
    "data.max_length": 511,
    "mesh.fsdp": _DEVICES,
    "train.batch_size": 16,
    "train.precision": "bfloat16",
    "train.remat": True,
    "train.eval_every": 0,
}
CASES: dict[str, dict[str, Any]] = {
    "forcing": {"model.lora_rank": 0},
    "pass": {"model.lora_rank": 0, "method.feed": "coin_flip", "method.passes": 1},
    "lora_scan": {"model.lora_rank": 8, "method.feed": "coin_flip"},
}
# What a device sends in a ring of many, as a multiple of the result that it is left with.
_SENT = {"all-reduce": 2, "all-gather": 1, "all-to-all": 1, "collective-permute": 1}
_SENT["reduce-scatter"] = _DEVICES
_COLLECTIVE = re.compile(rf" = (.*?) ({'|'.join(_SENT)})(?:-done)?\(")
_ARRAY = re.compile(r"\b(?:pred|[a-z]+(\d+))\[([\d,]*)\]")


def traffic(hlo: str) -> tuple[dict[str, int], int]:
    """The bytes that a device sends in a step, and the loops counted once for want of a length.

    Every branch of a condition is counted.
    """
    computations = dict(re.findall(r"^(?:ENTRY )?%([\w.-]+) [^\n]*\{\n(.*?)^\}", hlo, re.M | re.S))
    sent, unknown = collections.Counter[str](), set[str]()

    def visit(name: str, times: int, guessed: tuple[str, ...]) -> None:
        for line in computations[name].splitlines():
            if found := _COLLECTIVE.search(line):
                for bits, shape in _ARRAY.findall(found[1]):
                    size = math.prod(map(int, filter(None, shape.split(","))))
                    sent[found[2]] += times * _SENT[found[2]] * size * int(bits or 8) // 8
                unknown.update(guessed)
            count = re.search(r'known_trip_count":\{"n":"(\d+)"', line)
            for inner in computations.keys() & set(re.findall(r"%([\w.-]+)", line)):
                doubt = (inner,) * (f"body=%{inner}" in line and not count)
                visit(inner, times * (int(count[1]) if count else 1), guessed + doubt)

    visit(re.findall(r"^ENTRY %([\w.-]+)", hlo, re.M)[0], 1, ())
    return dict(sent), len(unknown)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--topology", default="v5e:4x4")
    parser.add_argument("--cases", default=",".join(CASES))
    parser.add_argument("--gigabytes", type=float, default=16)
    options = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", _DEVICES)
    fits = True
    with tempfile.TemporaryDirectory() as scratch:
        base = random_llama.write_llama(pathlib.Path(scratch, "base"), "8b", weights=False)
        for case in options.cases.split(","):
            config = build(_FIELDS | CASES[case] | {"model.name": str(base)})
            if options.topology == "cpu":
                plan = plan_on(config, jax.devices())
            else:
                plan = plan_for_topology(config, options.topology)
            program = trace_largest(plan).lower().compile()
            parts, (sent, unknown) = bytes_of(program), traffic(program.as_text() or "")
            fits &= sum(parts.values()) < options.gigabytes * 1e9
            row = {"case": case, "bytes_per_device": sum(parts.values()), **parts}
            print(json.dumps(row | {"sent": sent, "loops_counted_once": unknown}), flush=True)
    sys.exit(0 if fits else 1)


if __name__ == "__main__":
    main()
