"""Two steps of arithmetic as questions and answers, and a reward that sees a row's columns.

  python examples/arithmetic.py > arithmetic.jsonl
  ssjax sweep --config=arithmetic_study --pairs=arithmetic.jsonl --workdir=runs/arithmetic

The answer works the product out first. No question comes twice:

  What is 7 * 18 + 45?  ->  126 + 45 = 171
"""

import itertools
import json
import random

SIZES = {"train": 4_000, "val": 96, "test": 160}


def both_steps(output: str, product: int, result: int) -> float:
    """Half for the product, and half for the sum."""
    words = output.split()
    return (words[:1] == [str(product)]) / 2 + (words[-1:] == [str(result)]) / 2


if __name__ == "__main__":
    every = list(itertools.product(range(2, 10), range(2, 20), range(10, 100)))
    random.Random(0).shuffle(every)
    splits = (split for split, size in SIZES.items() for _ in range(size))
    for split, (a, b, c) in zip(splits, every, strict=False):
        question, answer = f"What is {a} * {b} + {c}?", f"{a * b} + {c} = {a * b + c}"
        row = {"question": question, "answer": answer, "product": a * b, "result": a * b + c}
        print(json.dumps(row | {"split": split}))
