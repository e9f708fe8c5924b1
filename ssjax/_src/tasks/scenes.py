"""Scenes of two coloured shapes: the grammar that describes them, and their pictures.

    caption  = opening phrase(one) link phrase(other)     either object first, equally often
    phrase   = "a" [size] colour shape
    link     = where the first object is, or "next to"

Naming one object settles the rest of the caption, so a target from the other order is wrong.
"""

import dataclasses
import functools
import itertools
from collections.abc import Sequence

import numpy as np

from ssjax._src.tasks.automaton import Move, Task

SIZES = ("small", "large")
COLOURS = ("red", "green", "blue", "yellow", "purple", "white")
SHAPES = ("square", "circle", "triangle", "cross")
# What the first object is to the second, and the second to the first.
RELATIONS = {"row": ("left of", "right of"), "column": ("above", "below")}

OPENINGS = {"": 0.7, "there is": 0.3}
SIZE_CHANCE = 0.6
VAGUE_LINK, VAGUE_CHANCE = "next to", 0.2

_PHRASES = (*OPENINGS, "a", *SIZES, *COLOURS, *SHAPES, VAGUE_LINK, *sum(RELATIONS.values(), ()))
WORDS = sorted(set(" ".join(_PHRASES).split()))

_SHARES = {"train": (0.0, 0.8), "val": (0.8, 0.9), "test": (0.9, 1.0)}


@dataclasses.dataclass(frozen=True)
class Thing:
    size: str
    colour: str
    shape: str


@dataclasses.dataclass(frozen=True)
class Scene:
    """`first` is on the left of a row, or at the top of a column."""

    first: Thing
    second: Thing
    layout: str


@functools.cache
def scenes_of(split: str) -> list[Scene]:
    """A split's scenes. No scene is in two splits, so held-out pictures are new combinations."""
    things = [Thing(*parts) for parts in itertools.product(SIZES, COLOURS, SHAPES)]
    scenes = [Scene(*pair, way) for pair in itertools.permutations(things, 2) for way in RELATIONS]
    order = np.random.RandomState(0).permutation(len(scenes))
    begin, end = (round(share * len(scenes)) for share in _SHARES[split])
    return [scenes[index] for index in order[begin:end]]


def grammar(scene: Scene) -> Task:
    """The captions of one scene. A state is (order, slot, the words left in that slot)."""

    def phrase(thing: Thing) -> list[dict[str, float]]:
        article = {f"a {thing.size}": SIZE_CHANCE, "a": 1 - SIZE_CHANCE}
        return [article, {f"{thing.colour} {thing.shape}": 1.0}]

    things = (scene.first, scene.second)
    orders = [
        [
            OPENINGS,
            *phrase(things[order]),
            {RELATIONS[scene.layout][order]: 1 - VAGUE_CHANCE, VAGUE_LINK: VAGUE_CHANCE},
            *phrase(things[1 - order]),
        ]
        for order in (0, 1)
    ]

    def say(order: int, slot: int, words: tuple[str, ...], chance: float) -> list[Move]:
        if words:
            return [(words[0], chance, (order, slot, words[1:]))]
        options = orders[order][slot] if slot < len(orders[order]) else {}
        return [
            move
            for text, share in options.items()
            for move in say(order, slot + 1, tuple(text.split()), chance * share)
        ]

    def moves(state: tuple[int, int, tuple[str, ...]] | None) -> list[Move]:
        return say(0, 0, (), 0.5) + say(1, 0, (), 0.5) if state is None else say(*state, 1.0)

    return Task(start=None, moves=moves)


SIDE = 24

_RADII = {"small": 3.2, "large": 5.2}
_RGB = {
    "red": (1.0, 0.15, 0.15),
    "green": (0.15, 0.85, 0.2),
    "blue": (0.2, 0.35, 1.0),
    "yellow": (1.0, 0.9, 0.1),
    "purple": (0.75, 0.2, 0.9),
    "white": (1.0, 1.0, 1.0),
}
# How far the point (x, y) lies outside a shape of radius r. It is negative inside.
_OUTSIDE = {
    "square": lambda x, y, r: np.maximum(abs(x), abs(y)) - 0.9 * r,
    "circle": lambda x, y, r: abs(np.hypot(x, y) - 0.8 * r) - 0.22 * r,
    "triangle": lambda x, y, r: np.maximum(y - r, 0.9 * abs(x) - 0.45 * (y + r)),
    "cross": lambda x, y, r: np.maximum(
        np.maximum(abs(x), abs(y)) - r, np.minimum(abs(x), abs(y)) - 0.25 * r
    ),
}


def paint(scenes: Sequence[Scene], random: np.random.RandomState) -> np.ndarray:
    """One `[SIDE, SIDE, 3]` picture of bytes for each scene."""
    pictures = np.empty((len(scenes), SIDE, SIDE, 3), np.uint8)
    grid = np.arange(SIDE) + 0.5
    for picture, scene in zip(pictures, scenes, strict=True):
        canvas = 0.15 * random.random_sample(picture.shape)
        for thing, place in ((scene.first, 0.25), (scene.second, 0.75)):
            along = place * SIDE + random.uniform(-0.8, 0.8)
            across = 0.5 * SIDE + random.uniform(-2, 2)
            x, y = (along, across) if scene.layout == "row" else (across, along)
            outside = _OUTSIDE[thing.shape](grid - x, grid[:, None] - y, _RADII[thing.size])
            cover = np.clip(0.5 - outside, 0, 1)[..., None]
            canvas += cover * (random.uniform(0.8, 1) * np.array(_RGB[thing.colour]) - canvas)
        picture[:] = 255 * canvas
    return pictures
