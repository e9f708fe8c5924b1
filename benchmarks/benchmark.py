"""Times ssjax's train step and beam search beside PyTorch's, in turn, in one run.

Both sides start from the same weights and take the same batches, and must first agree on the loss.
ssjax is timed through the trainer's own loop, input pipeline included. It needs the `benchmark`
extra. With no --data, the shape is a vocabulary of 9,488 and batches of 64 random captions.
The last line is JSON, with each step's share of the best rate of a large product in this run.

  python benchmarks/benchmark.py [--data=PREPARED_FLICKR8K] [--cases=coin,forcing]
"""

import argparse
import contextlib
import ctypes
import functools
import itertools
import json
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import benchmark_torch as theirs
import jax
import jax.numpy as jnp
import numpy as np
import torch

from ssjax._src import sharding
from ssjax._src.data.catalogue import open_corpus
from ssjax._src.data.corpus import Corpus, Split, describe_data
from ssjax._src.data.rows import Rows
from ssjax._src.data.vocabulary import Vocabulary
from ssjax._src.inference.decoding import Decoding, decode
from ssjax._src.inference.runner import Runner, Trained
from ssjax._src.models.catalogue import open_model
from ssjax._src.runs.folder import RunFolder
from ssjax._src.settings.fields import build
from ssjax._src.training import loop, runtime
from ssjax._src.training.plan import Plan
from ssjax._src.training.trainer import Trainer
from ssjax.config import Data

# Both sides gain from the allocator's settings, which must come before JAX looks for devices.
runtime.set_up()
ON_GPU = jax.default_backend() == "gpu"
DEVICE = "cuda" if ON_GPU else "cpu"
EPSILON, STEPS, BEAMS, ITEMS = 0.75, 50 if ON_GPU else 4, 3, 1000
_LSTM = {"model.width": 512, "method.schedule.epsilon": EPSILON}
_CASES: dict[str, dict[str, Any]] = {
    "forcing": _LSTM,
    "coin": _LSTM | {"method.feed": "coin_flip"},
    "soft_mix": _LSTM | {"method.feed": "soft_mix"},
    "transformer": _LSTM
    | {"model.kind": "transformer", "model.width": 256, "model.layers": 3}
    | {"method.feed": "coin_flip", "method.passes": 1},
}
# A name to a function that does one round of work, and returns the seconds that a unit took.
Contestants = dict[str, Callable[[], float]]


def random_corpus(vocabulary: int = 9488, length: int = 20) -> Corpus:
    """Captions of 3 to `length` tokens. In 20 positions, a batch of 64 has 736 on average."""
    random, count = np.random.RandomState(0), 4096
    lengths = random.randint(3, length + 1, (count, 1))
    tokens = random.randint(3, vocabulary, (count, length)).astype(np.int32)
    tokens = np.select([np.arange(length) < lengths - 1, np.arange(length) < lengths], [tokens, 2])
    ids, features = [""] * count, random.randn(count, 5, 384).astype(np.float16)
    split = Split(
        ids=ids,
        result_ids=ids,
        captions=[[""]] * count,
        encoded=Rows.unpadded(tokens, 0),
        arrays=features.__getitem__,
    )
    return Corpus(
        vocabulary=Vocabulary([str(word) for word in range(vocabulary - 3)]),
        source_kind="features",
        source_shape=(5, 384),
        length=length,
        fingerprint="",
        exact=False,
        loaders={"train": lambda: split},
    )


def open_run(corpus: Corpus, fields: dict[str, Any], stack: contextlib.ExitStack) -> Trainer:
    cadence = {"train.steps": 10**6, "train.checkpoint_every": 10**6, "train.eval_every": 0}
    config = build({"train.log_every": STEPS, "optimizer.warmup_steps": 0} | cadence | fields)
    architecture = open_model(config, describe_data(corpus))
    plan = Plan(config, corpus, architecture, sharding.make_mesh(1, jax.devices()[:1]))
    return Trainer(plan, RunFolder(stack.enter_context(tempfile.TemporaryDirectory())), stack)


def our_round(run: Trainer) -> float:
    (losses,), seconds, _ = loop.stretch([run], lambda step: False)
    run.end_stretch(losses, seconds, must_save=False)
    return seconds / len(losses.total)


def their_rounds(run: Trainer, model: torch.nn.Module, loss: Callable) -> Callable[[], float]:
    step, batches = theirs.stepper(model, loss), run.plan.batches(run.plan.corpus.split("train"))
    step(batches[0][0].source, batches[0][0].reference)  # This allocates Adam's moments.
    numbers = itertools.count()

    def one_round() -> float:
        ready = [batches[next(numbers)][0] for _ in range(STEPS)]
        began = time.perf_counter()
        [step(batch.source, batch.reference) for batch in ready][-1].item()
        return (time.perf_counter() - began) / STEPS

    return one_round


def require_same_loss(case: str, run: Trainer, model: torch.nn.Module, loss: Callable) -> None:
    """The two sides draw other coins, so a coin is compared where it always keeps the reference."""
    batch, capacity = run.plan.batches(run.plan.corpus.split("train"))[0]
    epsilon = EPSILON if case == "soft_mix" else 1.0
    now, objective = run.numbers(0), run.step.objective
    now.knobs["epsilon"] = epsilon
    with jax.default_matmul_precision("highest"):
        ours = jax.jit(objective, static_argnums=4)(run.state.parameters, {}, now, batch, capacity)
    arrays = (
        theirs.on_device(model, batch.source),
        theirs.on_device(model, batch.reference).long(),
    )
    other = loss(*arrays, *[epsilon] * (case != "forcing")).item()
    print(f"{case}: loss {ours.mean:.5f} in ssjax and {other:.5f} in PyTorch", flush=True)
    if abs(ours.mean - other) > 1e-3:
        sys.exit("the two sides do not compute the same loss")


def training(case: str, corpus: Corpus, stack: contextlib.ExitStack) -> Contestants:
    run = open_run(corpus, _CASES[case], stack)
    weights = sharding.to_host(run.state.parameters)
    model: Any = (
        theirs.Transformer(weights, 3, 4) if case == "transformer" else theirs.Recurrent(weights)
    ).to(DEVICE)
    method = {"forcing": "teacher_forcing", "coin": "coin_flip", "transformer": "two_passes"}
    loss = getattr(model, method.get(case, case))
    require_same_loss(case, run, model, loss)
    began = time.perf_counter()
    seconds = our_round(run) * STEPS
    print(f"{case}: compiled in {time.perf_counter() - began - seconds:.1f} s", flush=True)
    found = {f"ssjax {case}": functools.partial(our_round, run)}
    if case != "forcing":
        return found | {
            f"torch {case}": their_rounds(run, model, functools.partial(loss, epsilon=EPSILON))
        }
    other = theirs.Recurrent(weights).to(DEVICE)
    return found | {
        "torch forcing": their_rounds(run, model, loss),
        "torch forcing, packed LSTM": their_rounds(
            run, other, functools.partial(other.teacher_forcing, pack=True)
        ),
    }


def searching(corpus: Corpus, stack: contextlib.ExitStack) -> Contestants:
    """With untrained weights no beam ends, so both sides take every step."""
    run, split = open_run(corpus, _LSTM, stack), corpus.split("train")
    model = theirs.Recurrent(sharding.to_host(run.state.parameters)).to(DEVICE)
    size, items = run.config.eval.batch_size, np.arange(ITEMS)
    runner = Runner(mesh=run.plan.mesh, split=split, seed=0, batch_size=size)
    search: dict[str, Any] = {"length": corpus.length, "decoding": Decoding(beams=BEAMS)}

    def ours(items: np.ndarray) -> np.ndarray:
        return runner(
            decode, [Trained(run.plan.architecture, run.state.parameters)], items, **search
        )

    def other(items: np.ndarray) -> np.ndarray:
        parts = theirs.on_device(model, split.sources(items)).split(size)
        return torch.cat([model.beam_search(x, BEAMS, corpus.length) for x in parts]).cpu().numpy()

    same = (ours(items[:size]) == other(items[:size])).all(1).mean()
    print(f"beams: {same:.1%} of outputs are the same on both sides", flush=True)
    if same < 0.9:
        sys.exit("the two sides do not find the same outputs")
    return {"ssjax beams": lambda: timed(ours, items), "torch beams": lambda: timed(other, items)}


def multiplications(corpus: Corpus) -> dict[str, float]:
    """Those of each case's gradient pass, on real tokens. Choosing inputs is not counted."""
    tokens, vocabulary = 64 * corpus.split("train").rows.lengths.mean(), len(corpus.vocabulary)
    lstm = 512 * (8 * 512 + vocabulary)
    weights = {"forcing": lstm, "coin": lstm, "soft_mix": lstm + 512 * vocabulary}
    weights["transformer"] = 256 * (3 * 14 * 256 + vocabulary)
    return {case: 3 * tokens * count for case, count in weights.items()}


def floor(corpus: Corpus) -> Contestants:
    """The LSTM's and the readout's products on real tokens, at the faster side's matmul rate."""
    needed = multiplications(corpus)["forcing"]
    side = 8192 if ON_GPU else 2048
    square = np.random.RandomState(0).randn(side, side).astype(np.float32)
    ours, other, product = jnp.asarray(square), torch.tensor(square).to(DEVICE), jax.jit(jnp.matmul)
    ways = (lambda: product(ours, ours).block_until_ready(), lambda: (other @ other)[0, 0].item())
    return {"floor": lambda: min(timed(way) for way in ways * 2) * needed / side**3}


def timed(function: Callable, *arguments: Any) -> float:
    began = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - began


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


def race(contestants: Contestants, rounds: int) -> dict[str, float]:
    """Takes turns, so that a drift in the machine's speed falls on all alike."""
    times: dict[str, list[float]] = {name: [] for name in contestants}
    peaks = {name: peak_memory(work, rounds) for name, work in contestants.items()}
    for _ in range(rounds):
        for name, one_round in contestants.items():
            time.sleep(0.05)  # PyTorch's threads spin for a moment after their work.
            times[name].append(1000 * one_round())
    for name, found in times.items():
        spread = f"({min(found):.2f} to {max(found):.2f})"
        print(f"{name:<28} {statistics.median(found):8.2f} ms  {spread}{peaks[name]}")
    return {name: statistics.median(found) for name, found in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="a prepared dataset of features")
    parser.add_argument("--cases", default=",".join([*_CASES, "beams"]))
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    jax.config.update("jax_enable_compilation_cache", False)  # Compilation is timed too.
    cases = options.cases.split(",")
    torch.backends.cuda.matmul.allow_tf32 = True  # As JAX does by default.
    corpus = (
        open_corpus(Data(path=options.data, min_count=1, max_length=19))
        if options.data
        else random_corpus()
    )
    print(f"{jax.devices()[0].device_kind}; vocabulary {len(corpus.vocabulary)}")
    with contextlib.ExitStack() as stack:
        contestants = floor(corpus)
        for case in (case for case in cases if case != "beams"):
            contestants |= training(case, corpus, stack)
        medians = race(contestants, options.rounds)
        if "beams" in cases:
            medians |= race(searching(corpus, stack), min(options.rounds, 3))
    for case in cases:
        best = min(ms for name, ms in medians.items() if name.startswith(f"torch {case}"))
        print(f"{case}: {best / medians[f'ssjax {case}']:.2f} times as fast as PyTorch")
    for name in {"ssjax forcing", "floor"} & medians.keys() if "coin" in cases else ():
        print(f"coin: {medians['ssjax coin'] / medians[name]:.2f} times the time of {name}")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(f"peak memory of the process: {peak / 1e6:.1f} GB")
    needed = multiplications(corpus)
    rate = needed["forcing"] / medians["floor"]
    shares = {c: needed[c] / rate / medians[f"ssjax {c}"] for c in cases if c in needed}
    print(json.dumps({"ms": medians, "peak_tflops": 2e-9 * rate, "share_of_peak": shares}))


if __name__ == "__main__":
    main()
