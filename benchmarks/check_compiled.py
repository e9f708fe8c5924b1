"""Compiles train steps for accelerators, with none present. A TPU topology needs the `tpu` extra.

python benchmarks/check_compiled.py kinds [--topology=v5e:2x2]
python benchmarks/check_compiled.py llama [--topology=v5e:4x4]
"""

import argparse
import collections
import itertools
import json
import math
import pathlib
import re
import sys
import tempfile

import internals
import jax
import timing

from ssjax._src.training.fit import bytes_of, plan_for_topology, plan_on, trace_largest

_DEVICES = 16
_FIELDS = internals.LARGE_MODEL | {
    "data.max_length": 511,
    "mesh.fsdp": _DEVICES,
    "train.batch_size": 16,
    "train.eval_every": 0,
}
# What a device sends in a ring of many, as a multiple of the result that it is left with.
_SENT = {"all-reduce": 2, "all-gather": 1, "all-to-all": 1, "collective-permute": 1}
_SENT["reduce-scatter"] = _DEVICES
_COLLECTIVE = re.compile(rf" = (.*?) ({'|'.join(_SENT)})(?:-done)?\(")
_ANY_COLLECTIVE = re.compile(rf" ({'|'.join(_SENT)}|collective-\w+)[(-]")
_COMPUTATION = re.compile(r"^(?:ENTRY )?%([\w.-]+) [^\n]*\{\n(.*?)^\}", re.M | re.S)
_ARRAY = re.compile(r"\b(?:pred|[a-z]+(\d+))\[([\d,]*)\]")


def collectives(hlo: str) -> tuple[int, int, int]:
    """The number of loops, of collectives, and of collectives that some loop reaches."""
    computations = dict(_COMPUTATION.findall(hlo))
    bodies = re.findall(r"(?:body|condition)=%([\w.-]+)", hlo)
    reached, waiting = set[str](), list(bodies)
    while waiting:
        name = waiting.pop()
        if name not in reached:
            reached.add(name)
            waiting += set(re.findall(r"%([\w.-]+)", computations[name])) & computations.keys()
    inside = sum(len(_ANY_COLLECTIVE.findall(computations[name])) for name in reached)
    return len(bodies) // 2, len(_ANY_COLLECTIVE.findall(hlo)), inside


def traffic(hlo: str) -> tuple[dict[str, int], int]:
    """The bytes that a device sends in a step, and the loops counted once for want of a length.

    Every branch of a condition is counted.
    """
    computations = dict(_COMPUTATION.findall(hlo))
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


def kinds(options: argparse.Namespace) -> bool:
    """Each kind of model and feed, compiled for a TPU and lowered for CUDA.

    On a data-parallel mesh, no loop may hold a collective.
    """
    jax.config.update("jax_num_cpu_devices", 4)
    sound = True
    models, feeds = ("lstm", "attention_lstm", "transformer"), ("coin_flip", "soft_mix")
    for kind, feed in itertools.product(models, feeds):
        fields = {"model.kind": kind, "method.feed": feed, "model.dropout": 0.1}
        config = internals.config_of(fields | {"data.train_size": 64}, "scenes")
        program = trace_largest(plan_for_topology(config, options.topology)).lower().compile()
        loops, in_all, in_loops = collectives(program.as_text() or "")
        trace_largest(plan_on(config, jax.devices())).lower(lowering_platforms=("cuda",))
        # The scan and the gradient's sum must both be found, or the search proves nothing.
        sound &= loops > 0 and in_all > 0 and in_loops == 0
        row = {"loops": loops, "collectives": in_all, "collectives_in_loops": in_loops}
        print(json.dumps({"kind": kind, "feed": feed, **row}), flush=True)
    return sound


def llama(options: argparse.Namespace) -> bool:
    """Each device's memory and traffic, for a Llama of 8 billion weights on 16 devices.

    A batch is 16 rows of 512 tokens, in bfloat16, with `mesh.fsdp=16` and `train.remat`. No case
    may need more than --gigabytes. `--topology=cpu` takes simulated devices, whose compiler divides
    the work by the same rules but widens bfloat16 and lays memory out in its own way.
    """
    jax.config.update("jax_num_cpu_devices", _DEVICES)
    fits = True
    with tempfile.TemporaryDirectory() as scratch:
        base = internals.write_llama(pathlib.Path(scratch, "base"), "8b", weights=False)
        for case in options.cases:
            config = internals.config_of(
                _FIELDS | internals.LLAMA_CASES[case] | {"model.name": str(base)}
            )
            if options.topology == "cpu":
                plan = plan_on(config, jax.devices())
            else:
                plan = plan_for_topology(config, options.topology)
            program = trace_largest(plan).lower().compile()
            parts, (sent, unknown) = bytes_of(program), traffic(program.as_text() or "")
            fits &= sum(parts.values()) < options.gigabytes * 1e9
            row = {"case": case, "bytes_per_device": sum(parts.values()), **parts}
            print(json.dumps(row | {"sent": sent, "loops_counted_once": unknown}), flush=True)
    return fits


def main() -> None:
    parser, small, large = timing.subcommands(__doc__, kinds, llama)
    small.add_argument("--topology", default="v5e:2x2")
    large.add_argument("--topology", default="v5e:4x4")
    timing.add_choices(large, "--cases", internals.LLAMA_CASES)
    large.add_argument("--gigabytes", type=float, default=16)
    options = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    sys.exit(0 if options.run(options) else 1)


if __name__ == "__main__":
    main()
