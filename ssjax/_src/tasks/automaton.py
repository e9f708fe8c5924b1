"""A task as a probabilistic automaton: its definition, its samples and its whole support."""

import dataclasses
import functools
import graphlib
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from numbers import Real
from typing import Any

import numpy as np

from ssjax._src.errors import UserError, refuse_if
from ssjax._src.settings import user_code

Move = tuple[str | None, float, Hashable]
Sentence = tuple[str, ...]

MAX_STATES = 20_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class Task:
    """A distribution over sentences whose next-word probabilities are known exactly.

    Attributes:
        start: The first state, which may be any hashable value.
        moves: A state to its moves, `(word, probability, next state)`. The word None ends the
            sentence, and so does a state with no moves. Two moves may share a word. No state may
            lead back to itself: put a counter in the state to bound the length.
        prompts: For a task with prompts, in place of `start`: from a NumPy `RandomState` to a
            prompt's words, and the first state of the sentences that answer it.
        words: With `prompts`, every word that a prompt or a sentence can hold.
        longest: With `prompts`, the most words that a sentence can hold.
    """

    start: Hashable = None
    moves: Callable[[Any], Iterable[Move]]
    prompts: Callable[[np.random.RandomState], tuple[Sequence[str], Hashable]] | None = None
    words: Sequence[str] = ()
    longest: int = 0

    def __post_init__(self) -> None:
        refuse_if(
            self.prompts and not (len(self.words) and self.longest > 0),
            "a task with `prompts` must also state its `words`, and the `longest` that a sentence "
            "can be, since no number of draws is sure to show them",
        )
        for word in self.words:
            refuse_if(not _is_word(word), f"the task's word {word!r} must be a text with no spaces")


def draw_prompt(task: Task, random: np.random.RandomState) -> tuple[Sentence, Hashable]:
    assert task.prompts
    drawn = _called(task.prompts, random, "prompts")
    try:
        prompt, start = drawn
        hash(start)
        return tuple(prompt.split() if isinstance(prompt, str) else prompt), start
    except (TypeError, ValueError):
        raise UserError(
            f"the task's prompts gave {drawn!r:.200}; expected (words, hashable first state)"
        ) from None


def draw_answer(task: Task, start: Hashable, random: np.random.RandomState) -> Sentence:
    """It visits only the states on its way, where an `Automaton` would find them all."""
    sentence = _walk(functools.partial(_checked_moves, task), start, random, task.longest + 1)
    require_short(task, len(sentence))
    return sentence


def allows(moves: Callable[[Any], Iterable[Move]], start: Any, sentence: Sequence[str]) -> bool:
    """Whether a task's `moves`, or an automaton's, can give this sentence and then end."""
    states = {start}
    for said in (*sentence, None):
        found = (move for state in states for move in [*(moves(state) or ())] or [(None, 1, None)])
        states = {after for word, chance, after in found if word == said and chance > 0}
    return bool(states)


def require_short(task: Task, words: int) -> None:
    refuse_if(
        words > task.longest,
        f"the task has a sentence of more than {task.longest} words, which it states as `longest`",
    )


def _walk(
    moves: Callable[[Any], Sequence[Move]], state: Any, random: np.random.RandomState, most: int
) -> Sentence:
    sentence: list[str] = []
    while len(sentence) < most:
        left = random.random_sample()
        for word, chance, after in moves(state):  # noqa: B007
            left -= chance
            if left < 0:
                break
        if word is None:
            break
        sentence.append(word)
        state = after
    return tuple(sentence)


class Automaton:
    """A task with its states found, checked and numbered. State 0 is the start."""

    def __init__(self, task: Task, start: Hashable = None) -> None:
        """`start` is a prompt's."""
        states = [start if task.prompts else task.start]
        try:
            numbers = {states[0]: 0}
        except TypeError:
            raise UserError(f"the task's start must be hashable, got {task.start!r}") from None
        # An ending move has the word None, and its next state means nothing.
        self.moves: list[list[tuple[str | None, float, int]]] = []
        for state in states:
            found = []
            for word, chance, after in _checked_moves(task, state):
                if word is not None and after not in numbers:
                    numbers[after] = len(states)
                    states.append(after)
                found.append((word, chance, 0 if word is None else numbers[after]))
            self.moves.append(found)
            if len(states) > MAX_STATES:
                raise UserError(f"the task has more than {MAX_STATES} states; bound its length")

    @functools.cached_property
    def words(self) -> list[str]:
        return sorted({word for moves in self.moves for word, _, _ in moves if word is not None})

    @functools.cached_property
    def longest(self) -> int:
        """The number of words in the longest sentence."""
        following = {
            state: [after for word, _, after in moves if word is not None]
            for state, moves in enumerate(self.moves)
        }
        remaining: dict[int, int] = {}
        try:
            for state in graphlib.TopologicalSorter(following).static_order():
                remaining[state] = max((1 + remaining[s] for s in following[state]), default=0)
        except graphlib.CycleError:
            raise UserError("the task has a loop; put a counter in its state") from None
        return remaining[0]

    def sample(self, random: np.random.RandomState) -> Sentence:
        return _walk(self.moves.__getitem__, 0, random, MAX_STATES)

    def support(self, limit: int) -> dict[Sentence, float] | None:
        """Every sentence with its probability, or None if there are more than `limit` paths."""
        sentences: dict[Sentence, float] = {}
        unfinished: list[tuple[int, Sentence, float]] = [(0, (), 1.0)]
        while unfinished and limit >= 0:
            state, prefix, so_far = unfinished.pop()
            for word, chance, after in self.moves[state]:
                if word is None:
                    sentences[prefix] = sentences.get(prefix, 0.0) + so_far * chance
                    limit -= 1
                else:
                    unfinished.append((after, (*prefix, word), so_far * chance))
        return sentences if limit >= 0 else None


def _called(function: Callable[[Any], Any], given: Any, name: str) -> Any:
    try:
        return list(function(given) or ())
    except Exception as error:
        file = getattr(getattr(function, "__code__", None), "co_filename", "")
        place = user_code.blame(error, file)
        cause = f"at {place}" if place else f"with {error!r}"
        when = f" in state {given!r}" if name == "moves" else ""
        raise UserError(f"the task's {name} failed{when} {cause}") from error


def _checked_moves(task: Task, state: Hashable) -> list[Move]:
    moves = _called(task.moves, state, "moves") or [(None, 1.0, None)]
    for move in moves:
        if not _is_move(move):
            raise UserError(
                f"the task's state {state!r} has the move {move!r}; expected (word, probability, "
                "hashable next state), with a word that has no spaces, or None to end"
            )
    chances = [chance for _, chance, _ in moves]
    if min(chances) < 0 or not math.isclose(sum(chances), 1, abs_tol=1e-6):
        raise UserError(
            f"the task's state {state!r} has probabilities {chances}; they must sum to 1"
        )
    return [move for move in moves if move[1] > 0]


def _is_move(move: Any) -> bool:
    try:
        word, chance, after = move
        hash(after)
        return isinstance(chance, Real) and (word is None or _is_word(word))
    except (TypeError, ValueError):
        return False


def _is_word(word: Any) -> bool:
    return isinstance(word, str) and word.split() == [word]
