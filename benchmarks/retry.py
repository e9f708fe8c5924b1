"""Times `retry` against teacher forcing, in turn: a train step, and drawing outputs.

Teacher forcing first trains for a while, and `retry` goes on from there for as long. The captioner
is an LSTM of 512 on prepared features, and `lora` tunes DistilGPT-2 on prepared pairs.

  python benchmarks/retry.py star [--block=2]
  python benchmarks/retry.py captioner --data=PREPARED_FLICKR8K
  python benchmarks/retry.py lora --data=PREPARED_E2E
"""

import contextlib
import functools
import statistics
from collections.abc import Callable
from typing import Any

import internals
import numpy as np
import timing
from internals import Run

internals.set_up()
_SMALL = {"model.kind": "transformer", "model.width": 64, "model.layers": 2}
_LORA = {"model.kind": "pretrained", "model.name": "distilbert/distilgpt2", "train.batch_size": 8}
# A case's fields, the steps in a round, the rounds before the timing, and the outputs to draw.
_CASES: dict[str, tuple[dict[str, Any], int, int, int]] = {
    "star": (_SMALL | {"data.task": "star"}, 25, 4, 2_048),
    "captioner": ({"model.width": 512, "optimizer.learning_rate": 0.002}, 5, 10, 512),
    "lora": (_LORA | {"eval.batch_size": 16, "optimizer.learning_rate": 0.002}, 3, 5, 16),
}


def _stepper(run: Run) -> Callable[[], float]:
    return lambda: run.round().a_step


def ratio(sides: timing.Sides, rounds: int) -> tuple[float, float]:
    """The first side's median seconds, and the median of the second's over the first's."""
    first, second = timing.in_turn(sides, rounds).values()
    return statistics.median(first), statistics.median(np.divide(second, first))


def compare(case: str, options: Any, stack: contextlib.ExitStack) -> None:
    fields, steps, warm_up, count = _CASES[case]
    fields = fields | {"train.log_every": steps, "data.path": options.data}
    own = {"method.kind": "retry", "method.options.block": options.block}
    runs = {"forcing": Run(fields, stack), "retry": Run(fields | own, stack)}
    stepping = {name: _stepper(run) for name, run in runs.items()}
    for name, step in stepping.items():
        if name == "retry" and not options.from_nothing:
            runs["retry"].go_on_from(runs["forcing"])
        timing.in_turn({name: step}, warm_up)
    seconds, times = ratio(stepping, options.rounds)
    print(f"{case}: a step takes {times:.2f} times teacher forcing's {1e3 * seconds:.0f} ms")

    # Both draw from the same weights, so their attempts are equally long.
    items, size = np.arange(count), runs["retry"].plan.config.eval.batch_size
    plain, retried = (functools.partial(runs["retry"].sampler(x), items) for x in (False, True))
    lengths, attempts = map(len, runs["retry"].unpadded(plain().tokens)), retried().attempts
    usual = runs["retry"].plan.corpus.split("train").rows.lengths.mean()
    print(
        f"{case}: an attempt has {statistics.mean(lengths):.1f} tokens, and a reference {usual:.1f}"
    )
    sides = {"plain": lambda: timing.timed(plain)[0], "retry": lambda: timing.timed(retried)[0]}
    seconds, times = ratio(sides, options.rounds)
    print(
        f"{case}: drawing takes {times:.2f} times the plain model's {seconds:.2f} s, at a mean of "
        f"{attempts.mean():.2f} attempts; a batch's slowest row takes "
        f"{attempts.reshape(-1, size).max(1).mean():.1f}",
        flush=True,
    )


def main() -> None:
    parser = timing.parser_of(__doc__)
    parser.add_argument("case", choices=_CASES)
    parser.add_argument("--data", default="", help="a prepared dataset, for all but star")
    parser.add_argument("--block", type=int, default=0, help="the tokens in a block")
    parser.add_argument("--from_nothing", action="store_true", help="give retry no start")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        compare(options.case, options, stack)


if __name__ == "__main__":
    main()
