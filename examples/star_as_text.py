"""Path-star written as text, for a pretrained model, and the measure that checks a path.

  python examples/star_as_text.py > star.jsonl
  ssjax prepare --pairs=star.jsonl --out=data/star_text

A source lists the edges of a star in a random order, then its goal and its centre. The target is
the one path from the centre to the goal. Only its first letter needs foresight:

  q w, c m, m d, c q, w k, d t; k from c  ->  q w k
"""

import json
import random
import string
from itertools import pairwise

from ssjax import lab

ARMS, DEPTH = 3, 3
SIZES = {"train": 20_000, "val": 200, "test": 400}


def star(draws: random.Random) -> dict[str, str]:
    centre, *others = draws.sample(string.ascii_lowercase, 1 + ARMS * DEPTH)
    arms = [others[first::ARMS] for first in range(ARMS)]
    edges = [" ".join(edge) for arm in arms for edge in pairwise([centre, *arm])]
    draws.shuffle(edges)
    source = f"{', '.join(edges)}; {arms[0][-1]} from {centre}"
    return {"source": source, "target": " ".join(arms[0])}


def _is_right(subject: lab.Subject) -> list[bool]:
    pairs = zip(subject.outputs, subject.references, strict=True)
    return [output.split() == path.split() for output, (path,) in pairs]


RIGHT = lab.Measure("right_paths", "right paths", "higher", _is_right)

if __name__ == "__main__":
    draws = random.Random(0)
    for split, size in SIZES.items():
        for _ in range(size):
            print(json.dumps(star(draws) | {"split": split}))
