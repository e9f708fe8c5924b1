"""Training batches. A batch is a function of the seed and the step, so no reader has a state."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from ssjax._src.core.randomness import host_random
from ssjax._src.data.corpus import Split
from ssjax._src.data.rows import Rows
from ssjax._src.tasks.oracle import Arcs

# Bounds are sized to hold this share of batches, dimension by dimension. A last one holds any.
_COVERAGE = (0.8, 0.995)
# A pretrained model pays for each slot, and little for positions. These follow `Bounds`'s order.
_PROMPTED_COVERAGE = ((0.97, 0.75, 1, 0.75, 1, 0.9), (1, 0.998, 1, 0.998, 1, 0.998))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Batch:
    """Arrays, on the host or traced, and bounds that stay known where the arrays are traced.

    Attributes:
        rows: Numbers the rows in the global batch, to key draws.
        items: The rows' items in the training split.
        samples: `[batch, draws, time]`, from a method's `draw_samples`.
        sample_log_probs: Those of their tokens when they were drawn, if it gave them.
        rewards: `[batch, draws]`, from its `reward_samples`.
        teacher_source: The teacher's prompts, if it has its own. `teacher_capacity` bounds them.
        capacity: Bounds the real tokens in each group of rows, which is what a method sees.
        source_capacity: Bounds those of each group's prompts, for a model that packs them.
        shares_prompts: That bound counts once what begins the prompts of neighbouring rows.
    """

    reference: Any
    source: Any
    rows: Any
    arcs: Arcs | None = None
    items: Any = None
    samples: Any = None
    sample_log_probs: Any = None
    rewards: Any = None
    teacher_source: Any = None
    capacity: int | None = dataclasses.field(default=None, metadata={"static": True})
    source_capacity: int | None = dataclasses.field(default=None, metadata={"static": True})
    teacher_capacity: int | None = dataclasses.field(default=None, metadata={"static": True})
    shares_prompts: bool = dataclasses.field(default=False, metadata={"static": True})


class Bounds(NamedTuple):
    """Positions, and real tokens in the fullest group of rows; and the same of the prompts."""

    length: int
    capacity: int
    source_length: int = 0
    source_capacity: int = 0
    teacher_length: int = 0
    teacher_capacity: int = 0


@dataclasses.dataclass(frozen=True, kw_only=True)
class Batches:
    """Epoch after epoch of shuffled rows, cut into batches with none left out.

    Attributes:
        rows: The rows of the global batch that this process loads.
        length: The positions of the widest shape, by default those of the longest row.
        groups: The number of equal parts that devices and accumulation cut a batch into.
        tight: Use a few shapes that fit most batches closely, at one compilation each.
        prompted: Do so for text sources, and bound their tokens too, for a model that packs them.
        shares_prompts: In that bound, count once what begins all prompts, or neighbouring turns'.
        with_arcs: Load each row's oracle too.
    """

    split: Split
    seed: int
    size: int
    rows: np.ndarray
    length: int = 0
    groups: int = 1
    tight: bool = False
    prompted: bool = False
    shares_prompts: bool = False
    with_arcs: bool = False

    def rows_at(self, step: int) -> np.ndarray:
        """The split's rows in a step's global batch."""
        count = len(self.split.rows)
        first, last = step * self.size, (step + 1) * self.size
        epochs = range(first // count, (last - 1) // count + 1)
        parts = [self._order(e)[max(first - e * count, 0) : last - e * count] for e in epochs]
        return np.concatenate(parts)

    def __getitem__(self, step: int) -> Batch:
        """This process's share of a step's batch."""
        return self.of_rows(self.rows_at(step)[self.rows], self.shape_at(step))

    def shape_at(self, step: int) -> Bounds:
        """Every process sees all lengths, so they agree on it without talking."""
        if len(self.shapes) == 1:
            return self.shapes[0]
        need = self._need(self.rows_at(step))
        return next(shape for shape in self.shapes if np.all(np.less_equal(need, shape)))

    def of_rows(self, rows: np.ndarray, shape: Bounds) -> Batch:
        split = self.split
        reference = split.rows[rows].padded(shape.length)
        source = split.sources(split.contexts[rows], shape.source_length)
        batch = self._assemble(reference, source, split.items[rows], shape)
        if split.teacher_prompts is None:
            return batch
        own = split.teacher_prompts[rows].padded(shape.teacher_length)
        capacity = shape.teacher_capacity or None
        return dataclasses.replace(batch, teacher_source=own, teacher_capacity=capacity)

    def of_sequences(self, tokens: np.ndarray, items: np.ndarray, numbers: np.ndarray) -> Batch:
        """From those that a method has collected, with a number for each that keys its draws."""
        tokens, items = tokens[self.rows], items[self.rows]
        shape = self.shapes[-1]._replace(source_capacity=0)
        batch = self._assemble(tokens, self.split.sources(items), items, shape)
        return dataclasses.replace(batch, rows=numbers[self.rows])

    def _assemble(
        self, reference: np.ndarray, source: Any, items: np.ndarray, shape: Bounds
    ) -> Batch:
        truth = self.split.truth
        return Batch(
            reference,
            source,
            self.rows,
            arcs=truth.arcs_of(items) if truth and self.with_arcs else None,
            items=items.astype(np.int32),
            capacity=shape.capacity,
            source_capacity=shape.source_capacity or None,
            shares_prompts=self.shares_prompts and bool(shape.source_capacity),
        )

    def between(self, first: int, last: int) -> Iterator[Batch]:
        """The batches of steps `first` up to `last`. Grain reads ahead when they are on disk."""
        if not self.split.streamed or first >= last:
            return map(self.__getitem__, range(first, last))
        import grain

        options = grain.ReadOptions(num_threads=4, prefetch_buffer_size=8)
        steps = grain.MapDataset.range(first, last)
        return iter(steps.map(self.__getitem__).to_iter_dataset(options))

    @functools.cached_property
    def shapes(self) -> list[Bounds]:
        length, rows = self.length or self.split.rows.width, self.size // self.groups
        widths = [x.width for x in (self.split.prompts, self.split.teacher_prompts) if x]
        largest = Bounds(
            length, length * rows, *(n for x in widths for n in (x, x * rows * self.prompted))
        )
        if not (self.tight or largest.source_capacity):
            return [largest]
        needs = np.sort([self._need(rows) for rows in self._trials()], axis=0)
        shapes = []
        for shares in _PROMPTED_COVERAGE if self.prompted else _COVERAGE:
            ranks = np.ceil(np.multiply(shares, len(needs) - 1)).astype(int)
            shape = Bounds(*needs[ranks, np.arange(len(largest))].tolist())
            shapes.append(shape if self.tight else Bounds(*largest[:2], *shape[2:]))
        if self.prompted:  # A rare batch that is a little fuller must not set the run's memory.
            shapes.append(Bounds(*np.minimum(np.multiply(shapes[-1], 9) // 8, largest).tolist()))
        return [*shapes, largest]

    def _need(self, rows: np.ndarray) -> Bounds:
        split, lengths = self.split, self.split.rows.lengths[rows].reshape(self.groups, -1)
        rows, of_prompts = rows.reshape(self.groups, -1), []
        if split.prompts is not None:
            of_prompts += self._of_prompts(split.prompts, split.items[rows])
        if split.teacher_prompts is not None:
            of_prompts += self._of_prompts(split.teacher_prompts, rows)
        return Bounds(lengths.max(), lengths.sum(1).max(), *of_prompts)

    def _of_prompts(self, every: Rows, groups: np.ndarray) -> list[int]:
        prompts = every[groups]
        total = prompts.lengths.sum(1)
        if self.shares_prompts:
            shorter = np.minimum(prompts.lengths[:, 1:], prompts.lengths[:, :-1]) - 1
            is_nested = prompts.starts[:, 1:] == prompts.starts[:, :-1]
            total -= np.where(is_nested, shorter, np.minimum(shorter, every.common)).sum(1)
        return [prompts.width, total.max() * self.prompted]

    def _trials(self) -> Iterator[np.ndarray]:
        """Batches like those of training, which are the same under every seed."""
        count, random = len(self.split.rows), np.random.RandomState(0)
        if self.split.groups is None:
            return iter(random.randint(count, size=(1000, self.size)))
        order = self._shuffled(random)
        return (order[(x + np.arange(self.size)) % count] for x in random.randint(count, size=1000))

    @functools.cached_property
    def _order(self) -> Callable[[int], np.ndarray]:
        # The second number keeps these draws apart from those that generate a task's splits.
        return functools.lru_cache(2)(
            lambda e: self._shuffled(host_random(self.seed, "data", e, 1))
        )

    def _shuffled(self, random: np.random.RandomState) -> np.ndarray:
        """A conversation's turns stay together, since their prompts begin alike."""
        if (groups := self.split.groups) is None:
            return random.permutation(len(self.split.rows))
        return np.argsort(random.permutation(groups.max() + 1)[groups], kind="stable")
