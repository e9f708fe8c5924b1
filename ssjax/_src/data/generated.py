"""Corpora that are drawn from exact tasks, and need no files."""

import functools
import hashlib
from collections.abc import Callable, Sequence

import numpy as np

from ssjax._src.core.randomness import host_random
from ssjax._src.data.corpus import Corpus, Split, Truth
from ssjax._src.data.rows import Rows
from ssjax._src.data.vocabulary import Vocabulary
from ssjax._src.tasks import scenes
from ssjax._src.tasks.automaton import Automaton, Sentence
from ssjax._src.tasks.catalogue import find_task
from ssjax._src.tasks.oracle import tabulate

_SPLITS = ("train", "val", "test")
_CAPTIONS_A_SCENE = 5

# A split's name, its size and a generator, to its automata, sentences by item, and sources.
_Draw = Callable[
    [str, int, np.random.RandomState],
    tuple[Sequence[Automaton], list[list[Sentence]], np.ndarray],
]


def generated_corpus(task: str, *, train_size: int, eval_size: int, seed: int) -> Corpus:
    draw: _Draw
    if task == "scenes":
        example = _grammar(scenes.scenes_of("train")[0])
        words, draw = scenes.WORDS, _draw_scenes
    else:
        example = Automaton(find_task(task))
        words, draw = example.words, functools.partial(_draw_sentences, example)
    vocabulary, longest = Vocabulary(words), example.longest

    @functools.cache
    def load(name: str) -> Split:
        size = train_size if name == "train" else eval_size
        automata, sentences, sources = draw(
            name, size, host_random(seed, "data", _SPLITS.index(name))
        )
        ids = [f"{name}-{index}" for index in range(size)]
        tokens = vocabulary.encode([s for item in sentences for s in item], words=longest)
        return Split(
            ids=ids,
            result_ids=ids,
            captions=[[" ".join(sentence) for sentence in item] for item in sentences],
            encoded=Rows.unpadded(tokens, vocabulary.pad),
            arrays=sources.__getitem__,
            truth=Truth(automata=automata, arcs=tabulate(automata, vocabulary.numbers)),
        )

    # The rules and a few draws stand for the data: every split follows from them and the sizes.
    _, sentences, sources = draw("train", 8, host_random(seed, "data", 0))
    identity = (example.moves, sentences, sources.tobytes(), train_size, eval_size, seed)
    return Corpus(
        vocabulary=vocabulary,
        source_kind="image" if task == "scenes" else "none",
        source_shape=sources.shape[1:],
        length=longest + 1,
        fingerprint=hashlib.sha256(repr(identity).encode()).hexdigest(),
        exact=True,
        loaders={name: functools.partial(load, name) for name in _SPLITS},
    )


@functools.cache
def _grammar(scene: scenes.Scene) -> Automaton:
    return Automaton(scenes.grammar(scene))


def _draw_scenes(
    name: str, size: int, random: np.random.RandomState
) -> tuple[list[Automaton], list[list[Sentence]], np.ndarray]:
    pool = scenes.scenes_of(name)
    chosen = [pool[index % len(pool)] for index in range(size)]
    automata = [_grammar(scene) for scene in chosen]
    sentences = [[each.sample(random) for _ in range(_CAPTIONS_A_SCENE)] for each in automata]
    return automata, sentences, scenes.paint(chosen, random)


def _draw_sentences(
    automaton: Automaton, name: str, size: int, random: np.random.RandomState
) -> tuple[list[Automaton], list[list[Sentence]], np.ndarray]:
    return [automaton], [[automaton.sample(random)] for _ in range(size)], np.zeros(size, np.int32)
