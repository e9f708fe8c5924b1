"""Compiles each kind of train step for a TPU and lowers it for CUDA, with neither present.

It also checks that on a data-parallel mesh no loop holds a collective. It needs the `tpu` extra.

  python benchmarks/check_accelerators.py --topology=v5e:2x2
"""

import argparse
import itertools
import json
import re
import sys

import jax

from ssjax._src.settings.fields import changed, load_config
from ssjax._src.training.fit import plan_for_topology, trace_largest
from ssjax._src.training.plan import Plan

_COLLECTIVE = re.compile(r" (all-reduce|all-gather|all-to-all|reduce-scatter|collective-\w+)[(-]")


def collectives(hlo: str) -> tuple[int, int, int]:
    """The number of loops, of collectives, and of collectives that some loop reaches."""
    computations = dict(re.findall(r"^(?:ENTRY )?%([\w.-]+) [^\n]*\{\n(.*?)^\}", hlo, re.M | re.S))
    bodies = re.findall(r"(?:body|condition)=%([\w.-]+)", hlo)
    reached, waiting = set[str](), list(bodies)
    while waiting:
        name = waiting.pop()
        if name not in reached:
            reached.add(name)
            waiting += set(re.findall(r"%([\w.-]+)", computations[name])) & computations.keys()
    inside = sum(len(_COLLECTIVE.findall(computations[name])) for name in reached)
    return len(bodies) // 2, len(_COLLECTIVE.findall(hlo)), inside


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--topology", default="v5e:2x2")
    topology = parser.parse_args().topology
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 4)
    sound = True
    kinds, feeds = ("lstm", "attention_lstm", "transformer"), ("coin_flip", "soft_mix")
    for kind, feed in itertools.product(kinds, feeds):
        fields = {"model.kind": kind, "method.feed": feed, "model.dropout": 0.1}
        config = changed(load_config("scenes"), fields | {"data.train_size": 64})
        program = trace_largest(plan_for_topology(config, topology)).lower().compile()
        loops, in_all, in_loops = collectives(program.as_text() or "")
        trace_largest(Plan.of(config)).lower(lowering_platforms=("cuda",))
        # The scan and the gradient's sum must both be found, or the search proves nothing.
        sound &= loops > 0 and in_all > 0 and in_loops == 0
        row = {"loops": loops, "collectives": in_all, "collectives_in_loops": in_loops}
        print(json.dumps({"kind": kind, "feed": feed, **row}), flush=True)
    sys.exit(0 if sound else 1)


if __name__ == "__main__":
    main()
