"""Runs a small program over many rows of a split, in batches of a few shapes, on any mesh."""

import dataclasses
import functools
import math
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from ssjax._src import sharding
from ssjax._src.core.decoder import Specials, TokenRules, retold
from ssjax._src.core.fast.products import BEST
from ssjax._src.core.randomness import stream_keys
from ssjax._src.data.corpus import Split
from ssjax._src.data.rows import Rows
from ssjax._src.errors import UserError
from ssjax._src.models.architecture import Architecture, Parameters
from ssjax._src.sharding import quick_options
from ssjax._src.tasks.oracle import oracle

# Weights. For such a model, filling a batch with copies costs more than compiling for its size.
_LARGE_MODEL = 2**26
_TINY_MODEL = 2**20
_TOKENS_A_COMPILATION = 4096


@dataclasses.dataclass(frozen=True)
class Trained:
    """A model whose parameters are on the mesh."""

    architecture: Architecture
    parameters: Parameters


@dataclasses.dataclass(frozen=True)
class Oracle:
    """Stands for the split's true distribution, wherever a model could."""

    vocabulary: int


ModelOrOracle = Trained | Oracle


@dataclasses.dataclass(frozen=True, kw_only=True)
class Runner:
    """A row's key comes from its number, so results do not depend on the batch size or the mesh.

    A program is a pure function `(keys, *decoders, *inputs, **options)`, with one decoder for each
    model. Its inputs and results have one row for each of `items`, which name the rows' contexts.
    Products take the highest precision, unless JAX's `jax_default_matmul_precision` is set.
    `on_batch` is told how many of a call's rows have been sent off, and how many there are.
    """

    mesh: Mesh
    split: Split
    seed: int
    batch_size: int
    on_batch: Callable[[int, int], object] | None = None

    def __call__(
        self,
        program: Callable[..., Any],
        models: Sequence[ModelOrOracle],
        items: np.ndarray,
        *inputs: np.ndarray,
        numbers: np.ndarray | None = None,
        **options: Any,
    ) -> Any:
        """Decoders hold `options["length"]` steps, or as many as the first input has columns."""
        steps = np.full(len(items), options.get("length") or inputs[0].shape[1])
        needed = steps if "length" in options else (inputs[0] != self.split.specials.pad).sum(1)
        self.require_room(models, items, needed)
        parts, order = [], []
        for rows, _, width, sent in self._groups(models, items, steps, fixed=True):
            own = rows if numbers is None else numbers[rows]
            given = [x[rows] for x in inputs]
            parts.append(self._run(program, models, items[rows], own, width, given, options, sent))
            order.append(rows)
        return jax.tree.map(lambda *x: np.concatenate(x)[np.argsort(np.concatenate(order))], *parts)

    def along(
        self,
        program: Callable[..., Any],
        models: Sequence[ModelOrOracle],
        items: np.ndarray,
        tokens: np.ndarray | Rows,
        **options: Any,
    ) -> Any:
        """The same, for results with a value for each token, sparing short rows most padding.

        They have the shape of an array of tokens, with zeros on padding. For `Rows`, they are laid
        out as `tokens.tokens()` is.
        """
        if isinstance(tokens, np.ndarray):
            ragged = Rows.unpadded(tokens, self.split.specials.pad)
            found = self._along(program, models, items, ragged, tokens.shape[1], options)
            real = np.arange(tokens.shape[1]) < ragged.lengths[:, None]
            return jax.tree.map(functools.partial(_scattered, real), found)
        return self._along(program, models, items, tokens, tokens.width, options)

    def _along(
        self,
        program: Callable[..., Any],
        models: Sequence[ModelOrOracle],
        items: np.ndarray,
        tokens: Rows,
        widest: int,
        options: dict[str, Any],
    ) -> Any:
        self.require_room(models, items, tokens.lengths)
        places = Rows.end_to_end(np.arange(tokens.lengths.sum()), tokens.lengths, 0)
        parts, order = [], []
        for rows, length, width, sent in self._groups(models, items, tokens.lengths, widest=widest):
            given = [tokens[rows].padded(length)]
            found = self._run(program, models, items[rows], rows, width, given, options, sent)
            real = np.arange(length) < tokens.lengths[rows, None]
            parts.append(jax.tree.map(operator.itemgetter(real), found))
            order.append(places[rows].tokens())
        return jax.tree.map(lambda *x: np.concatenate(x)[np.argsort(np.concatenate(order))], *parts)

    def generate(
        self,
        program: Callable[..., Any],
        model: ModelOrOracle,
        items: np.ndarray,
        limits: np.ndarray,
        *inputs: np.ndarray,
        numbers: np.ndarray | None = None,
        searches: bool = False,
        **options: Any,
    ) -> Rows:
        """The tokens that a program makes, up to each row's limit or the model's last position.

        It is given a `length`. A row is cut afterwards, unless it `searches` among whole outputs.
        """
        fitted = np.minimum(limits, np.maximum(self.rooms([model], items), 1))
        parts, order = [], []
        steps = fitted if searches else np.minimum(limits, fitted.max())
        for rows, length, width, sent in self._groups([model], items, steps, fixed=True):
            own, given = rows if numbers is None else numbers[rows], [x[rows] for x in inputs]
            sized = options | {"length": length}
            found = self._run(program, [model], items[rows], own, width, given, sized, sent)
            parts.append(Rows.unpadded(found, self.split.specials.pad).cut(fitted[rows]))
            order.append(rows)
        ids, lengths = map(
            np.concatenate, zip(*((x.tokens(), x.lengths) for x in parts), strict=True)
        )
        return Rows.end_to_end(ids, lengths, parts[0].pad)[np.argsort(np.concatenate(order))]

    def rooms(self, models: Sequence[ModelOrOracle], items: np.ndarray) -> np.ndarray:
        """The most steps that all of these models can take after each item's source."""
        distinct, places = np.unique(self._source_lengths(items), return_inverse=True)
        kinds = [each.architecture for each in models if isinstance(each, Trained)]
        rooms = [[kind.steps_after(x) for kind in kinds] for x in distinct.tolist()]
        return np.array([min(each, default=sys.maxsize) for each in rooms])[places]

    def require_room(
        self, models: Sequence[ModelOrOracle], items: np.ndarray, steps: np.ndarray
    ) -> None:
        rooms = self.rooms(models, items)
        for row in np.flatnonzero(steps > rooms)[:1]:
            raise UserError(
                f"{steps[row]:,.0f} tokens do not fit after a prompt of "
                f"{self._source_lengths(items)[row]:,}, where the model, its judge or its teacher "
                f"has positions for {max(rooms[row], 0):,}; shorten the prompt or the text"
            )

    def _source_lengths(self, items: np.ndarray) -> np.ndarray:
        prompts = self.split.prompts
        return np.ones(len(items), int) if prompts is None else prompts.lengths[items]

    def _groups(
        self,
        models: Sequence[ModelOrOracle],
        items: np.ndarray,
        steps: np.ndarray,
        *,
        fixed: bool = False,
        widest: int = 0,
    ) -> Iterator[tuple[np.ndarray, int, int, tuple[int, int]]]:
        """Rows that share a program, its steps and its width of prompts, and how far the call is.

        A row gets just its `steps` if those are `fixed`, and otherwise up to `widest`.
        """
        sources, prompts, large = self._source_lengths(items), self.split.prompts, _is_large(models)
        widths = _on_ladder(sources, 128, 2, 1 if prompts is None else prompts.width)
        if large and not fixed:
            widest = min(widest, max(steps.max(), 1) + -steps.max() % 16)
        shapes = np.stack([steps if fixed else _on_ladder(steps, 16, 3, widest), widths], 1)
        shapes = _fewer_shapes(shapes, fixed=fixed) if large else shapes
        done = 0
        for length, width in np.unique(shapes, axis=0).tolist():
            (rows,) = np.nonzero((shapes == (length, width)).all(1))
            # A batch's rows then end together: sources of one length tend to have like outputs.
            by = steps if not fixed else sources if large else np.zeros_like(steps)
            if large:  # Attention to a long row costs more than a program of its own.
                width = min(width, _rounded(sources[rows].max()))
                length = length if fixed else min(length, _rounded(steps[rows].max()))
            yield rows[np.argsort(by[rows], kind="stable")], length, width, (done, len(items))
            done += len(rows)

    def _run(
        self,
        program: Callable[..., Any],
        models: Sequence[ModelOrOracle],
        items: np.ndarray,
        numbers: np.ndarray,
        width: int,
        inputs: Sequence[np.ndarray],
        options: dict[str, Any],
        sent: tuple[int, int],
    ) -> Any:
        length = options.get("length") or inputs[0].shape[1]
        size = self.rows_at_once(models, len(items), max(length, width // 2))
        weights = [p.parameters if isinstance(p, Trained) else None for p in models]
        local = sharding.local_rows(self.mesh, size)
        truth = self.split.truth if any(isinstance(p, Oracle) for p in models) else None
        run = self.jitted(program, models, **options)
        seed = sharding.place_local(sharding.replicated(self.mesh), np.uint32(self.seed))
        results = []
        for first in range(0, len(items), size):
            rows = np.minimum(first + local, len(items) - 1)
            source, arcs = (
                self.split.sources(items[rows], width),
                truth and truth.arcs_of(items[rows]),
            )
            batch = (numbers[rows], source, arcs, [x[rows] for x in inputs])
            batch = sharding.place_local(sharding.by_rows(self.mesh), batch)
            results.append(run((weights, seed), batch))
            jax.block_until_ready(results[-3:-2])  # A large split must not queue up in memory.
            if self.on_batch:
                self.on_batch(sent[0] + min(first + size, len(items)), sent[1])
        return jax.tree.map(lambda *x: np.concatenate(x)[: len(items)], *sharding.to_host(results))

    def rows_at_once(self, models: Sequence[ModelOrOracle], rows: int, length: int) -> int:
        # Long rows go in smaller batches, so that one very long reference cannot fill the memory.
        size = max(self.batch_size * 64 // max(length, 64), 1)
        if _is_large(models):
            size -= size % BEST if size > BEST else 0
            size = min(size, _even_batch(rows, size))
        return size + -size % self.mesh.size

    def jitted(
        self, program: Callable[..., Any], models: Sequence[ModelOrOracle], **options: Any
    ) -> Any:
        """A function of `(weights, seed)`, and of a batch's `(numbers, sources, arcs, inputs)`."""
        kinds = tuple(p.architecture if isinstance(p, Trained) else p for p in models)
        specials, rules = self.split.specials, self.split.rules
        return _compiled(program, kinds, specials, rules, self.mesh, tuple(sorted(options.items())))


def _scattered(real: np.ndarray, values: np.ndarray) -> np.ndarray:
    spread = np.zeros(real.shape, values.dtype)
    spread[real] = values
    return spread


def _is_large(models: Sequence[ModelOrOracle]) -> bool:
    return _count([x.parameters for x in models if isinstance(x, Trained)]) >= _LARGE_MODEL


def _count(weights: list[Parameters]) -> int:
    return sum(x.size for x in jax.tree.leaves(weights))


def _on_ladder(lengths: np.ndarray, lowest: int, factor: int, top: int) -> np.ndarray:
    """Each length, rounded up to `lowest` times a power of `factor`, or to `top`."""
    ladder = np.minimum(lowest * factor ** np.arange(20), top)
    return ladder[np.searchsorted(ladder, lengths)]


def _rounded(length: int) -> int:
    """Up to the next multiple of 128, but never so low as to give short rows further programs."""
    return max(int(length + -length % 128), 256)


def _fewer_shapes(shapes: np.ndarray, *, fixed: bool) -> np.ndarray:
    """Joins groups of rows for as long as their padding costs less than a compilation."""
    while True:
        distinct, owners, counts = np.unique(
            shapes, axis=0, return_inverse=True, return_counts=True
        )
        joined = np.maximum(distinct[:, None], distinct)
        added = counts[:, None] * (_work(joined) - _work(distinct[:, None]))
        is_barred = np.eye(len(counts), dtype=bool) | fixed & (distinct[:, :1] != distinct[:, 0])
        costs = np.where(is_barred, np.inf, added + added.T)
        if costs.min() >= _TOKENS_A_COMPILATION:
            return shapes
        pair = np.unravel_index(costs.argmin(), costs.shape)
        shapes = np.where(np.isin(owners, pair).reshape(-1, 1), joined[pair], shapes)


def _work(shapes: np.ndarray) -> np.ndarray:
    """That of a row, in tokens. A prompt's padding is skipped in all but its attention."""
    return shapes @ [1, 0.25] + shapes.sum(-1) ** 2 / 2048


def _even_batch(rows: int, most: int) -> int:
    """The size of the fewest equal batches. It is rounded up, so that calls share programs."""
    size = math.ceil(rows / math.ceil(rows / most))
    return 2 ** (size - 1).bit_length() if size < BEST else size + -size % BEST


@functools.lru_cache(maxsize=128)
def _compiled(
    program: Callable[..., Any],
    kinds: tuple[Architecture | Oracle, ...],
    specials: Specials,
    rules: TokenRules,
    mesh: Mesh,
    options: tuple[tuple[str, Any], ...],
) -> Callable[..., Any]:
    def run(shared: tuple[list[Parameters], jax.Array], batch: Any) -> Any:
        # An accelerator would round single-precision factors, and so change some outputs.
        asked = jax.config.values["jax_default_matmul_precision"]
        with jax.default_matmul_precision(asked or "highest"):
            return run_program(shared, batch)

    def run_program(shared: tuple[list[Parameters], jax.Array], batch: Any) -> Any:
        (weights, seed), (numbers, source, arcs, inputs) = shared, batch
        length = dict(options).get("length") or inputs[0].shape[1]
        decoders = [
            oracle(arcs, kind.vocabulary, **specials._asdict())
            if isinstance(kind, Oracle)
            else retold(kind.decoder(parameters, source, length=length), specials, rules)
            for kind, parameters in zip(kinds, weights, strict=True)
        ]
        for decoder in decoders:
            specials.require_in(decoder, "the model")
        keys = stream_keys(seed, "eval", 0, numbers)
        result = program(keys, *decoders, *inputs, **dict(options))
        for shape in map(np.shape, jax.tree.leaves(result)):
            if shape[:1] != numbers.shape:  # Batches are joined along that axis.
                raise UserError(
                    f"a function of the model was given {len(numbers)} rows, and returned an array "
                    f"of the shape {shape}; keep the rows as its first axis"
                )
        return result

    split = any(getattr(kind, "stays_split", False) for kind in kinds)
    # The quick compiler's `tanh` and `exp` are slow, which a large model feels.
    count = _count([kind.shapes() for kind in kinds if hasattr(kind, "shapes")])
    quick = {} if count >= _LARGE_MODEL else quick_options(mesh, tiny=count < _TINY_MODEL)
    return jax.jit(sharding.on_rows(run, mesh, split=split), compiler_options=quick)
