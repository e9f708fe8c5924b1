"""Tasks with prompts, in which a word can be wrong long before anything shows it.

Each is easier to check than to foresee. A function's parameters are its task's `data.options`.
An edge from 3 to 7 is written `3> 7`.
"""

import functools
import itertools
from collections.abc import Sequence

import numpy as np

from ssjax._src.errors import UserError, refuse_if
from ssjax._src.tasks.automaton import Move, Sentence, Task

_MOST_PLACES = 1_000
_MOST_COLOURINGS = 2**20
_COLOURS = ("red", "green", "blue", "yellow", "purple", "white")
_TRIES = 1_000

# The words that must come next, and then the ways through each fork that is still ahead.
_Route = tuple[Sentence, tuple[tuple[Sentence, ...], ...]]


def star(arms: int = 4, depth: int = 4) -> Task:
    """Path-star (Bachmann and Nagarajan 2024): the path from the centre to the tip of one arm.

    Only the first move can be hard, and a wrong one shows at the tip, `depth - 1` words later.
    """
    _require_at_least(arms=(arms, 2), depth=(depth, 1))
    names = _places(1 + arms * depth)

    def prompts(random: np.random.RandomState) -> tuple[list[str], _Route]:
        centre, *rest = (names[i] for i in random.permutation(len(names)).tolist())
        paths = [(centre, *rest[i : i + depth]) for i in range(0, len(rest), depth)]
        return _prompt(paths, centre, paths[0][-1], random), (paths[0], ())

    return Task(prompts=prompts, moves=_follow, words=_words(names), longest=depth + 1)


def maze(forks: int = 2, ways: int = 3, dead_ends: int = 1, delay: int = 2) -> Task:
    """A chain of forks. All ways through are equally likely.

    From each fork lead `ways` corridors of `delay` places. `dead_ends` of them stop there, so that
    `delay` words after a wrong turn no word is possible. The others go on to the next fork.
    """
    _require_at_least(forks=(forks, 1), ways=(ways, 2), dead_ends=(dead_ends, 0), delay=(delay, 1))
    refuse_if(dead_ends >= ways, f"data.options.dead_ends must be below ways={ways}")
    names = _places(1 + forks * (1 + ways * delay))

    def prompts(random: np.random.RandomState) -> tuple[list[str], _Route]:
        shuffled = (names[i] for i in random.permutation(len(names)).tolist())
        chain, paths, ahead = [*itertools.islice(shuffled, forks + 1)], [], []
        for fork, after in itertools.pairwise(chain):
            corridors = [tuple(itertools.islice(shuffled, delay)) for _ in range(ways)]
            ahead.append(tuple((*corridor, after) for corridor in corridors[dead_ends:]))
            paths += [(fork, *way) for way in (*corridors[:dead_ends], *ahead[-1])]
        return _prompt(paths, chain[0], chain[-1], random), ((chain[0],), tuple(ahead))

    return Task(
        prompts=prompts, moves=_follow, words=_words(names), longest=1 + forks * (delay + 1)
    )


def _places(count: int) -> list[str]:
    refuse_if(
        count > _MOST_PLACES,
        f"data.options: that makes {count:,} places, and the limit is {_MOST_PLACES:,}",
    )
    return list(map(str, range(count)))


def _words(places: Sequence[str]) -> list[str]:
    return [*places, *(f"{place}>" for place in places), "from", "to"]


def _prompt(
    paths: Sequence[Sentence], start: str, goal: str, random: np.random.RandomState
) -> list[str]:
    edges = [(f"{a}>", b) for path in paths for a, b in itertools.pairwise(path)]
    order = random.permutation(len(edges)).tolist()
    return [*(word for i in order for word in edges[i]), "from", start, "to", goal]


def _follow(route: _Route) -> list[Move]:
    words, ahead = route
    if words:
        return [(words[0], 1.0, (words[1:], ahead))]
    ways = ahead[0] if ahead else ()
    return [(way[0], 1 / len(ways), (way[1:], ahead[1:])) for way in ways]


def colouring(nodes: int = 8, edges: int = 10, colours: int = 3) -> Task:
    """A colour for each node of a random graph, in turn. All proper colourings are equally likely.

    The prompt names each node and then its neighbours before it, as in `0: 1: 0 2: 0 1`. A colour
    that suits those can still leave a later node with none.
    """
    _require_at_least(nodes=(nodes, 2), edges=(edges, 0), colours=(colours, 2))
    refuse_if(
        colours > len(_COLOURS) or colours ** min(nodes, 64) > _MOST_COLOURINGS,
        f"data.options: colours can be at most {len(_COLOURS)}, and colours**nodes at most "
        f"{_MOST_COLOURINGS:,}, since every colouring is counted",
    )
    pairs = [(node, other) for node in range(nodes) for other in range(node)]
    refuse_if(edges > len(pairs), f"data.options.edges: {nodes} nodes have {len(pairs)} at most")

    # A set of colourings is a number, with a bit for each. A state is the set for the nodes left.
    @functools.cache
    def proper_on(node: int, other: int) -> int:
        grid = np.indices((colours,) * nodes, np.int8, sparse=True)
        differ = np.broadcast_to(grid[node] != grid[other], (colours,) * nodes)
        return int.from_bytes(np.packbits(differ, None, "little").tobytes(), "little")

    def prompts(random: np.random.RandomState) -> tuple[list[str], tuple[int, int]]:
        for _ in range(_TRIES):
            graph = [pairs[i] for i in sorted(random.permutation(len(pairs))[:edges].tolist())]
            proper = (1 << colours**nodes) - 1
            for pair in graph:
                proper &= proper_on(*pair)
            if proper:
                lists = ([f"{n}:", *(str(b) for a, b in graph if a == n)] for n in range(nodes))
                return [*itertools.chain(*lists)], (nodes, proper)
        raise UserError("hardly any such graph can be coloured; lower data.options.edges")

    def moves(state: tuple[int, int]) -> list[Move]:
        left, proper = state
        if not left:
            return []
        size = colours ** (left - 1)
        rests = (proper >> size * colour & (1 << size) - 1 for colour in range(colours))
        return [
            (name, rest.bit_count() / proper.bit_count(), (left - 1, rest))
            for name, rest in zip(_COLOURS, rests, strict=False)
            if rest
        ]

    words = [*_COLOURS[:colours], *map(str, range(nodes)), *(f"{n}:" for n in range(nodes))]
    return Task(prompts=prompts, moves=moves, words=words, longest=nodes)


def _require_at_least(**options: tuple[int, int]) -> None:
    for name, (value, least) in options.items():
        refuse_if(value < least, f"data.options.{name} must be at least {least}, got {value}")
