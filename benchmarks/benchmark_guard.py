"""Times decoding of E2E prompts on distilgpt2 with a guard and without, in turn, in one run.

  python benchmarks/benchmark_guard.py --data=PREPARED_E2E [--cases=guard,firing,channel]

A greedy search takes likely tokens, so the usual guard checks each and replaces none. `firing`
replaces every token, which is the most that a guard can cost. Times are for each step taken.
"""

import argparse
import functools
import json
import pathlib
import statistics
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import ssjax
from ssjax import pretrained

NAME = "distilbert/distilgpt2"
CASES: dict[str, Callable[[ssjax.Decoder], ssjax.Decoder]] = {
    "plain": lambda decoder: decoder,
    "guard": ssjax.guard,
    "firing": functools.partial(ssjax.guard, threshold=1e6),
    "channel": ssjax.noisy_channel,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--data", type=pathlib.Path, required=True)
    parser.add_argument("--cases", default="guard,firing")
    for name, default in {"rows": 16, "length": 32, "beams": 1, "rounds": 5}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    flags = parser.parse_args()

    model = pretrained.load(NAME, prompt="{source}\n")
    sources = json.loads((flags.data / "texts-val.json").read_text())["sources"]
    prompts = model.prompts(sources[:: len(sources) // flags.rows][: flags.rows])

    @functools.partial(jax.jit, static_argnums=0)
    def decode(case: str, trained: Any, frozen: Any, ids: jax.Array) -> jax.Array:
        decoder = CASES[case](model.decoder(trained, frozen, ids, length=flags.length))
        if flags.beams == 1:
            return ssjax.greedy_decode(decoder, length=flags.length).tokens
        return ssjax.beam_search(decoder, length=flags.length, beams=flags.beams).tokens

    pad = model.completions(["", "a"])[0, -1]
    cases = ["plain", *flags.cases.split(",")]
    times: dict[str, list[float]] = {case: [] for case in cases}
    outputs = {}
    for _ in range(1 + flags.rounds):  # The first round compiles.
        for case in cases:
            began = time.perf_counter()
            outputs[case] = np.asarray(decode(case, model.trained, model.frozen, prompts))
            times[case].append((time.perf_counter() - began) / (outputs[case] != pad).sum(1).max())
    for case in cases:
        ratio = statistics.median(np.divide(times[case], times["plain"])[1:])
        same = (outputs[case] == outputs["plain"]).all(1).sum()
        print(
            f"{case}: {1000 * statistics.median(times[case][1:]):.0f} ms a step, {ratio:.2f} times "
            f"plain; {same} of {flags.rows} outputs are the same"
        )


if __name__ == "__main__":
    main()
