"""Corpora that are drawn from exact tasks, and need no files."""

import functools
import hashlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ssjax._src.core.randomness import host_random
from ssjax._src.data.corpus import Corpus, Split, Truth
from ssjax._src.data.rows import Rows
from ssjax._src.data.tokenisers import task_tokeniser
from ssjax._src.data.vocabulary import Vocabulary
from ssjax._src.errors import UserError
from ssjax._src.tasks import scenes
from ssjax._src.tasks.automaton import (
    Automaton,
    Sentence,
    Task,
    draw_answer,
    draw_prompt,
    require_short,
)
from ssjax._src.tasks.catalogue import find_task

_SPLITS = ("train", "val", "test")
_CAPTIONS_A_SCENE = 5


class _Items(NamedTuple):
    """What finds their automata, their sentences, and their sources: an array, or prompts.

    `rules` is as in `Truth`.
    """

    automata: Callable[[], Sequence[Automaton]]
    sentences: list[list[Sentence]]
    sources: Any
    rules: Any = None


def generated_corpus(
    name: str, options: tuple = (), *, train_size: int, eval_size: int, seed: int
) -> Corpus:
    """`options` are the task's, as pairs of a name and a value."""
    draw: Callable[[str, int, np.random.RandomState], _Items]
    if name == "scenes":
        example = _grammar(scenes.scenes_of("train")[0])
        kind, words, longest, draw = "image", scenes.WORDS, example.longest, _draw_scenes
    elif (task := find_task(name, dict(options))).prompts:
        kind, words, longest = "source", sorted(set(task.words)), task.longest
        draw = functools.partial(_draw_answers, task, frozenset(words))
    else:
        example = Automaton(task)
        kind, words, longest = "none", example.words, example.longest
        draw = functools.partial(_draw_sentences, example)
    vocabulary = Vocabulary(words)

    @functools.cache
    def load(split: str) -> Split:
        size = train_size if split == "train" else eval_size
        items = draw(split, size, host_random(seed, "data", _SPLITS.index(split)))
        ids = [f"{split}-{index}" for index in range(size)]
        tokens = vocabulary.encode([s for item in items.sentences for s in item], words=longest)
        sources: dict[str, Any] = {"arrays": items.sources.__getitem__}
        if kind == "source":
            prompts = Rows.unpadded(vocabulary.encode(items.sources), vocabulary.pad)
            sources = {"prompts": prompts, "source_texts": [*map(" ".join, items.sources)]}
        return Split(
            ids=ids,
            result_ids=ids,
            captions=[[" ".join(sentence) for sentence in item] for item in items.sentences],
            encoded=Rows.unpadded(tokens, vocabulary.pad),
            truth=Truth(items.automata, vocabulary, items.rules),
            **sources,
        )

    # The rules and a few draws stand for the data: every split follows from them and the sizes.
    first = draw("train", 8, host_random(seed, "data", 0))
    rules: Any
    if kind == "source":
        rules, shown, shape = [x.moves for x in first.automata()], first.sources, (vocabulary.size,)
    else:
        rules, shown, shape = example.moves, first.sources.tobytes(), first.sources.shape[1:]
    identity = (rules, first.sentences, shown, train_size, eval_size, seed)
    return Corpus(
        vocabulary=vocabulary,
        source_kind=kind,
        source_shape=shape,
        source_tokeniser=task_tokeniser(vocabulary) if kind == "source" else None,
        length=longest + 1,
        fingerprint=hashlib.sha256(repr(identity).encode()).hexdigest(),
        exact=True,
        loaders={split: functools.partial(load, split) for split in _SPLITS},
    )


@functools.cache
def _grammar(scene: scenes.Scene) -> Automaton:
    return Automaton(scenes.grammar(scene))


def _draw_scenes(split: str, size: int, random: np.random.RandomState) -> _Items:
    pool = scenes.scenes_of(split)
    chosen = [pool[index % len(pool)] for index in range(size)]
    automata = [_grammar(scene) for scene in chosen]
    sentences = [[each.sample(random) for _ in range(_CAPTIONS_A_SCENE)] for each in automata]
    return _Items(lambda: automata, sentences, scenes.paint(chosen, random))


def _draw_sentences(
    automaton: Automaton, split: str, size: int, random: np.random.RandomState
) -> _Items:
    sentences = [[automaton.sample(random)] for _ in range(size)]
    return _Items(lambda: [automaton], sentences, np.zeros(size, np.int32))


def _draw_answers(
    task: Task, known: frozenset[str], split: str, size: int, random: np.random.RandomState
) -> _Items:
    """Prompts are drawn afresh for each split, so a task with few of them repeats some."""

    def require_known(words: Iterable[str]) -> None:
        if not known.issuperset(words):
            stray = next(word for word in words if word not in known)
            raise UserError(f"the task gave the word {stray!r}, which is not among its `words`")

    def automata() -> list[Automaton]:
        found = {start: Automaton(task, start) for start in set(starts)}
        for each in found.values():
            require_known(each.words)
            require_short(task, each.longest)
        return [found[start] for start in starts]

    prompts, starts = zip(*(draw_prompt(task, random) for _ in range(size)), strict=True)
    answers = [draw_answer(task, start, random) for start in starts]
    for words in (*prompts, *answers):
        require_known(words)
    return _Items(
        automata, [[answer] for answer in answers], prompts, lambda item: (task.moves, starts[item])
    )
