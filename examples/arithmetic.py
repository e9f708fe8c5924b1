"""Two steps of arithmetic as questions and answers, and a reward that sees a row's columns.

  python examples/arithmetic.py > arithmetic.jsonl
  ssjax prepare --pairs=arithmetic.jsonl --out=data/arithmetic

The answer works the product out first. No question comes twice:

  What is 7 * 8 + 15?  ->  56 + 15 = 71
"""

import itertools
import json
import random

SIZES = {"train": 1_500, "val": 96, "test": 96}


def both_steps(output: str, product: int, result: int) -> float:
    """Half for the product, and half for the sum."""
    words = output.split()
    return (words[:1] == [str(product)]) / 2 + (words[-1:] == [str(result)]) / 2


if __name__ == "__main__":
    every = list(itertools.product(range(2, 10), range(2, 10), range(2, 30)))
    random.Random(0).shuffle(every)
    splits = (split for split, size in SIZES.items() for _ in range(size))
    for split, (a, b, c) in zip(splits, every, strict=False):
        question, answer = f"What is {a} * {b} + {c}?", f"{a * b} + {c} = {a * b + c}"
        row = {"question": question, "answer": answer, "product": a * b, "result": a * b + c}
        print(json.dumps(row | {"split": split}))
