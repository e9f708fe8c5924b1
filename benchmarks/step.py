"""Times ssjax's train step and beam search beside PyTorch's, in turn, in one run.

Both sides start from the same weights and take the same batches, and must first agree on the loss.
ssjax is timed through the trainer's own loop, input pipeline included. Unless it is --alone, it
needs the `benchmark` extra. With no --data, a batch is 64 random captions over 9,488 words.
The last line is JSON, with each step's share of the best rate of a large product in this run.

  python benchmarks/step.py [--data=PREPARED_FLICKR8K] [--cases=coin,forcing] [--alone]
"""

import contextlib
import ctypes
import functools
import importlib
import itertools
import json
import resource
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import internals
import jax
import jax.numpy as jnp
import numpy as np
import timing
from internals import Run
from timing import Sides, timed

internals.set_up()
ON_GPU = jax.default_backend() == "gpu"
DEVICE = "cuda" if ON_GPU else "cpu"
EPSILON, STEPS, BEAMS, ITEMS = 0.75, 50 if ON_GPU else 4, 3, 1000
_LSTM = {"model.width": 512, "method.schedule.epsilon": EPSILON, "train.log_every": STEPS}
_CASES: dict[str, dict[str, Any]] = {
    "forcing": _LSTM,
    "coin": _LSTM | {"method.feed": "coin_flip"},
    "soft_mix": _LSTM | {"method.feed": "soft_mix"},
    "transformer": _LSTM
    | {"model.kind": "transformer", "model.width": 256, "model.layers": 3}
    | {"method.feed": "coin_flip", "method.passes": 1},
}


def their_rounds(theirs: Any, run: Run, model: Any, loss: Callable) -> Callable[[], float]:
    step, numbers = theirs.stepper(model, loss), itertools.count()
    step(run.batch(0).source, run.batch(0).reference)  # This allocates Adam's moments.

    def one_round() -> float:
        ready = [run.batch(next(numbers)) for _ in range(STEPS)]
        return timed(lambda: [step(x.source, x.reference) for x in ready][-1].item())[0] / STEPS

    return one_round


def their_training(theirs: Any, case: str, run: Run) -> Sides:
    """The two sides draw other coins, so a coin is compared where it always keeps the reference."""
    weights, batch = run.weights(), run.batch(0)
    is_recurrent = case != "transformer"
    model = theirs.Recurrent(weights) if is_recurrent else theirs.Transformer(weights, 3, 4)
    method = {"forcing": "teacher_forcing", "coin": "coin_flip", "transformer": "two_passes"}
    loss = getattr(model.to(DEVICE), method.get(case, case))
    epsilon = EPSILON if case == "soft_mix" else 1.0
    source, reference = (theirs.on_device(model, x) for x in (batch.source, batch.reference))
    ours, other = (
        run.loss(epsilon),
        loss(source, reference.long(), *[epsilon] * (case != "forcing")),
    )
    print(f"{case}: loss {ours:.5f} in ssjax and {other.item():.5f} in PyTorch", flush=True)
    if abs(ours - other.item()) > 1e-3:
        sys.exit("the two sides do not compute the same loss")
    if case != "forcing":
        sampled = functools.partial(loss, epsilon=EPSILON)
        return {f"torch {case}": their_rounds(theirs, run, model, sampled)}
    twin = theirs.Recurrent(weights).to(DEVICE)
    packed = functools.partial(twin.teacher_forcing, pack=True)
    return {
        "torch forcing": their_rounds(theirs, run, model, loss),
        "torch forcing, packed LSTM": their_rounds(theirs, run, twin, packed),
    }


def training(theirs: Any, case: str, run: Run) -> Sides:
    others = their_training(theirs, case, run) if theirs else {}
    whole, first = timed(run.round)
    print(f"{case}: compiled in {whole - first.seconds:.1f} s", flush=True)
    return {f"ssjax {case}": lambda: run.round().a_step, **others}


def searching(theirs: Any, run: Run) -> Sides:
    """With untrained weights no beam ends, so both sides take every step."""
    corpus, size, items = run.plan.corpus, run.plan.config.eval.batch_size, np.arange(ITEMS)
    ours, _ = run.decoder(split := corpus.split("train"), BEAMS)
    sides: Sides = {"ssjax beams": lambda: timed(ours, items)[0]}
    if not theirs:
        return sides
    model = theirs.Recurrent(run.weights()).to(DEVICE)

    def other(items: np.ndarray) -> np.ndarray:
        parts = theirs.on_device(model, split.sources(items)).split(size)
        found = [model.beam_search(part, BEAMS, corpus.length) for part in parts]
        return theirs.torch.cat(found).cpu().numpy()

    same = (ours(items[:size]) == other(items[:size])).all(1).mean()
    print(f"beams: {same:.1%} of outputs are the same on both sides", flush=True)
    if same < 0.9:
        sys.exit("the two sides do not find the same outputs")
    return sides | {"torch beams": lambda: timed(other, items)[0]}


def multiplications(corpus: Any) -> dict[str, float]:
    """Those of each case's gradient pass, on real tokens. Choosing inputs is not counted."""
    tokens, vocabulary = 64 * corpus.split("train").rows.lengths.mean(), len(corpus.vocabulary)
    lstm = 512 * (8 * 512 + vocabulary)
    weights = {"forcing": lstm, "coin": lstm, "soft_mix": lstm + 512 * vocabulary}
    weights["transformer"] = 256 * (3 * 14 * 256 + vocabulary)
    return {case: 3 * tokens * count for case, count in weights.items()}


def floor(theirs: Any, needed: float) -> Sides:
    """The time of `needed` multiplications, at the faster side's rate in one large product."""
    side = 8192 if ON_GPU else 2048
    square = np.random.RandomState(0).randn(side, side).astype(np.float32)
    ours, product = jnp.asarray(square), jax.jit(jnp.matmul)
    ways = [lambda: product(ours, ours).block_until_ready()]
    if theirs:
        other = theirs.torch.tensor(square).to(DEVICE)
        ways.append(lambda: (other @ other)[0, 0].item())
    return {"floor": lambda: min(timed(way)[0] for way in ways * 2) * needed / side**3}


class _Heap(ctypes.Structure):
    """glibc's `mallinfo2`."""

    _fields_ = tuple((f"field{index}", ctypes.c_size_t) for index in range(10))


def peak_memory(one_round: Callable[[], float], rounds: int) -> str:
    """The most host memory that a round holds beyond its weights and moments, by sampling.

    XLA frees a step's scratch memory just after its results are ready, so now and then the next
    step has taken its own by then. Hence the median round, and the range.
    """
    read = getattr(ctypes.CDLL(None), "mallinfo2", None)
    if read is None or ON_GPU:
        one_round()  # It is also the warm-up.
        return ""
    read.restype = _Heap
    peaks = []
    for _ in range(rounds):
        time.sleep(0.05)  # The last round's memory must be freed first.
        before = peak = read().field7  # The bytes in use.
        with ThreadPoolExecutor(1) as pool:
            work = pool.submit(one_round)
            while not wait([work], timeout=0.001).done:
                peak = max(peak, read().field7)
            work.result()
        peaks.append((peak - before) / 1e6)
    return f", peak {statistics.median(peaks):.0f} MB ({min(peaks):.0f} to {max(peaks):.0f})"


def race(sides: Sides, rounds: int) -> dict[str, float]:
    """Each side's median, in milliseconds."""
    peaks, medians = {name: peak_memory(work, rounds) for name, work in sides.items()}, {}
    for name, found in timing.in_turn(sides, rounds).items():
        medians[name] = 1000 * statistics.median(found)
        spread = f"({1000 * min(found):.2f} to {1000 * max(found):.2f})"
        print(f"{name:<28} {medians[name]:8.2f} ms  {spread}{peaks[name]}")
    return medians


def main() -> None:
    parser = timing.parser_of(__doc__)
    parser.add_argument("--data", help="a prepared dataset of features")
    timing.add_choices(parser, "--cases", [*_CASES, "beams"])
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--alone", action="store_true", help=timing.ALONE)
    options = parser.parse_args()
    jax.config.update("jax_enable_compilation_cache", False)  # Compilation is timed too.
    cases, data = options.cases, options.data
    theirs = None if options.alone else importlib.import_module("step_torch")
    corpus = internals.prepared_captions(data) if data else internals.random_captions()
    print(f"{jax.devices()[0].device_kind}; vocabulary {len(corpus.vocabulary)}")
    needed = multiplications(corpus)
    with contextlib.ExitStack() as stack:
        sides = floor(theirs, needed["forcing"])
        for case in (case for case in cases if case != "beams"):
            sides |= training(theirs, case, Run(_CASES[case], stack, corpus))
        medians = race(sides, options.rounds)
        if "beams" in cases:
            medians |= race(searching(theirs, Run(_LSTM, stack, corpus)), min(options.rounds, 3))
    for case in cases if theirs else ():
        best = min(ms for name, ms in medians.items() if name.startswith(f"torch {case}"))
        print(f"{case}: {best / medians[f'ssjax {case}']:.2f} times as fast as PyTorch")
    for name in {"ssjax forcing", "floor"} & medians.keys() if "coin" in cases else ():
        print(f"coin: {medians['ssjax coin'] / medians[name]:.2f} times the time of {name}")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(f"peak memory of the process: {peak / 1e6:.1f} GB")
    rate = needed["forcing"] / medians["floor"]
    shares = {c: needed[c] / rate / medians[f"ssjax {c}"] for c in cases if c in needed}
    print(json.dumps({"ms": medians, "peak_tflops": 2e-9 * rate, "share_of_peak": shares}))


if __name__ == "__main__":
    main()
