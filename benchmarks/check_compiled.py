"""Compiles real programs for accelerators, with none present. It needs the `cuda` or `tpu` extra.

python benchmarks/check_compiled.py every [--topology=a100] [--cases=gkd,qwen3]
python benchmarks/check_compiled.py kinds [--topology=h100:4]
python benchmarks/check_compiled.py llama [--topology=h100:8] [--rows=8] [--tokens=4096]
"""

import argparse
import collections
import contextlib
import functools
import itertools
import json
import math
import pathlib
import re
import sys
import tempfile
from typing import Any

import internals
import jax
import timing

from ssjax._src.methods.catalogue import KINDS
from ssjax._src.training import fit, topologies

# A prime, so that only an array with two axes of positions has a size that its square divides.
_TOKENS = 3001
_COIN = {"method.feed": "coin_flip"}
_METHODS: dict[str, internals.Fields] = {kind: {"method.kind": kind} for kind in KINDS} | {
    "grpo": {
        "method.kind": "grpo",
        "method.options.num_iterations": 2,
        "method.options.beta": 0.04,
    },
    "self_distillation": {
        "method.kind": "self_distillation",
        "method.options.teacher_prompt": "1 {prompt}",
    },
    "coin_scan": _COIN,
    "coin_pass": _COIN | {"method.passes": 1},
    "belief": _COIN | {"method.pick": "belief"},
    "soft_pass": {"method.feed": "soft_mix", "method.passes": 1},
}
# Besides Llama, which takes every method.
_FAMILIES = ("gemma3_text", "gpt2", "gpt_neox", "mistral", "olmo2", "qwen2", "qwen3", "smollm3")
_OWN_MODELS = ("lstm", "attention_lstm", "transformer")
# These pack drawn text into parts, and ask once for each part whether it holds any.
_IN_PARTS = ("gkd", "self_distillation", "retry", "self_critical", "grpo", "backspace")
# What a device sends in a ring of many, as a multiple of the whole array.
_SENT = {"all-reduce": 2, "all-gather": 1, "all-to-all": 1, "reduce-scatter": 1}
_COLLECTIVE = re.compile(rf" = (.*?) ({'|'.join(_SENT)}|collective-permute)(?:-done)?\(")
_ANY_COLLECTIVE = re.compile(rf" ({'|'.join(_SENT)}|collective-\w+)[(-]")
_COMPUTATION = re.compile(r"^(?:ENTRY )?%([\w.-]+) [^\n]*\{\n(.*?)^\}", re.M | re.S)
_ARRAY = re.compile(r"\b(?:pred|[a-z]+(\d+))\[([\d,]*)\]")


def in_loops(hlo: str, pattern: re.Pattern[str], depth: int = 1) -> int:
    """How often a pattern comes in what so many loops or more lie around."""
    computations = dict(_COMPUTATION.findall(hlo))

    @functools.cache
    def count(name: str, around: int) -> int:
        text = computations[name]
        inner = computations.keys() & set(re.findall(r"%([\w.-]+)", text))
        own = len(pattern.findall(text)) * (around >= depth)
        return own + sum(count(x, around + (f"body=%{x}," in text)) for x in inner)

    return count(_entry(hlo), 0)


def _entry(hlo: str) -> str:
    return re.findall(r"^ENTRY %([\w.-]+)", hlo, re.M)[0]


def _size(shape: str) -> int:
    return math.prod(map(int, filter(None, shape.split(","))))


def squares(hlo: str, tokens: int) -> list[str]:
    """The shapes of the arrays that have two axes of so many positions."""
    return sorted({shape for _, shape in _ARRAY.findall(hlo) if _size(shape) % tokens**2 == 0})


def traffic(hlo: str, devices: int) -> tuple[dict[str, int], int]:
    """The bytes that a device sends in a step, and the loops counted once for want of a length.

    Every branch of a condition is counted.
    """
    computations = dict(_COMPUTATION.findall(hlo))
    sent, unknown = collections.Counter[str](), set[str]()

    def visit(name: str, times: int, guessed: tuple[str, ...]) -> None:
        for line in computations[name].splitlines():
            if found := _COLLECTIVE.search(line):
                share = _SENT[found[2]] * (1 - 1 / devices) if found[2] in _SENT else 1
                share *= devices if found[2] == "reduce-scatter" else 1
                for bits, shape in _ARRAY.findall(found[1]):
                    sent[found[2]] += round(times * share * _size(shape) * int(bits or 8) / 8)
                unknown.update(guessed)
            count = re.search(r'known_trip_count":\{"n":"(\d+)"', line)
            for inner in computations.keys() & set(re.findall(r"%([\w.-]+)", line)):
                doubt = (inner,) * (f"body=%{inner}" in line and not count)
                visit(inner, times * (int(count[1]) if count else 1), guessed + doubt)

    visit(_entry(hlo), 1, ())
    return dict(sent), len(unknown)


def _plan(fields: internals.Fields, topology: str, shipped: str = "") -> Any:
    return fit.plan_for_topology(internals.config_of(fields, shipped), topology)


def _faults(plan: Any, traced: jax.stages.Traced, depth: int) -> dict[str, Any]:
    program, model = fit.compile_for(plan, traced), plan.architecture
    hlo, scratch = program.as_text() or "", fit.bytes_of(program)["temporary_bytes"]
    weights = sum(x.size * x.dtype.itemsize for x in model.shapes().values())
    found = {
        "copies_weights": model.has_base and scratch > 0.75 * weights,
        "score_matrices": squares(hlo, _TOKENS),
        "conditionals_in_loops": in_loops(hlo, re.compile(r" conditional\("), depth),
    }
    return {"scratch_bytes": scratch, "faults": {name: x for name, x in found.items() if x}}


def every(options: argparse.Namespace) -> bool:
    """Each method and each family of models, on one row of 3,001 tokens after a prompt.

    Pretrained models have 8 billion weights, in bfloat16 and with an adapter. A program fails if
    its scratch memory could hold the layers' weights, if it has a whole matrix of scores, or if a
    loop over tokens or chunks holds a conditional. Families are compiled for evaluation too.
    """
    sound = True
    with tempfile.TemporaryDirectory() as folder:
        scratch = pathlib.Path(folder)
        data: internals.Fields = {"data.path": str(internals.write_pairs(scratch, _TOKENS))}
        data |= {"train.batch_size": 1, "train.eval_every": 0, "eval.batch_size": 1}
        for case in options.cases:
            fields: internals.Fields = data | {"model.kind": case, "data.min_count": 1}
            if case == "backspace":  # It needs a spare token.
                fields |= {"model.kind": "transformer", **_METHODS[case]}
            elif case not in _OWN_MODELS:
                family = case if case in _FAMILIES else "llama"
                base = str(internals.write_model(scratch / case, "8b", family))
                fields = data | internals.LARGE_MODEL | _METHODS.get(case, {})
                fields |= {"model.name": base, "method.checkpoint": base}
            plan = _plan(fields, options.topology)
            traced = fit.trace_training(plan)
            programs = dict(zip(("sampling", "step")[-len(traced) :], traced, strict=True))
            if case == "standard" or case not in _METHODS:
                programs |= fit.trace_evaluation(plan)
            for name, each in programs.items():
                found = _faults(plan, each, 1 + (name == "step" and case in _IN_PARTS))
                sound &= not found["faults"]
                print(json.dumps({"case": case, "program": name, **found}), flush=True)
    return sound


def kinds(options: argparse.Namespace) -> bool:
    """Each built-in model with a coin and with soft-mix. No loop may hold a collective."""
    sound = True
    for kind, feed in itertools.product(_OWN_MODELS, ("coin_flip", "soft_mix")):
        fields = {"model.kind": kind, "method.feed": feed, "model.dropout": 0.1}
        plan = _plan(fields | {"data.train_size": 64}, options.topology, "scenes")
        hlo = fit.compile_for(plan, fit.trace_training(plan)[-1]).as_text() or ""
        in_all, inside = (in_loops(hlo, _ANY_COLLECTIVE, depth) for depth in (0, 1))
        # The scan and the gradient's sum must both be found, or the search proves nothing.
        sound &= " while(" in hlo and in_all > 0 and inside == 0
        row = {"collectives": in_all, "collectives_in_loops": inside}
        print(json.dumps({"kind": kind, "feed": feed, **row}), flush=True)
    return sound


def llama(options: argparse.Namespace) -> bool:
    """Each device's memory and traffic, for a Llama of 8 billion weights that all devices share.

    It trains in bfloat16, with `train.remat`. No case may need more than --gigabytes.
    """
    fits, devices = True, len(topologies.devices_of(options.topology))
    with tempfile.TemporaryDirectory() as scratch:
        fields = internals.LARGE_MODEL | {
            "model.name": str(internals.write_model(pathlib.Path(scratch, "base"), "8b")),
            "data.max_length": options.tokens - 1,
            "mesh.fsdp": devices,
            "train.batch_size": options.rows or devices,
            "train.eval_every": 0,
        }
        for case in options.cases:
            plan = _plan(fields | internals.LLAMA_CASES[case], options.topology)
            with internals.always_split() if options.split else contextlib.nullcontext():
                program = fit.compile_for(plan, fit.trace_training(plan)[-1])
            parts, (sent, unknown) = (
                fit.bytes_of(program),
                traffic(program.as_text() or "", devices),
            )
            fits &= sum(parts.values()) < options.gigabytes * 1e9
            row = {"case": case, "bytes_per_device": sum(parts.values()), **parts}
            print(json.dumps(row | {"sent": sent, "loops_counted_once": unknown}), flush=True)
    return fits


def main() -> None:
    parser, each, small, large = timing.subcommands(__doc__, every, kinds, llama)
    for command, topology in ((each, "a100"), (small, "h100:4"), (large, "h100:8")):
        command.add_argument("--topology", default=topology, help="as for `ssjax fit`")
    timing.add_choices(each, "--cases", [*_METHODS, *_FAMILIES, *_OWN_MODELS])
    timing.add_choices(large, "--cases", internals.LLAMA_CASES)
    large.add_argument("--rows", type=int, default=0, help="by default one a device")
    large.add_argument("--tokens", type=int, default=4096)
    large.add_argument("--gigabytes", type=float, default=80)
    large.add_argument("--split", action="store_true", help="never gather a layer at a time")
    options = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    sys.exit(0 if options.run(options) else 1)


if __name__ == "__main__":
    main()
