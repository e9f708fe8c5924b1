"""Runs a small program over many rows of a split, in batches of one shape, on any mesh."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from ssjax._src import sharding
from ssjax._src.compiling import quick_options
from ssjax._src.core.decoder import Specials, TokenRules, retold
from ssjax._src.core.fast.products import BEST
from ssjax._src.core.randomness import stream_keys
from ssjax._src.data.corpus import Split
from ssjax._src.errors import UserError
from ssjax._src.models.architecture import Architecture, Parameters
from ssjax._src.tasks.oracle import oracle

# Weights. For such a model, filling a batch with copies costs more than compiling for its size.
_LARGE_MODEL = 2**26
_FEW_ROWS = 128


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
    model. Its inputs and results have one row for each of `items`, which name the rows' sources.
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
        numbers = np.arange(len(items)) if numbers is None else numbers
        length = options.get("length") or inputs[0].shape[1]
        size = self.rows_at_once(models, len(items), length)
        weights = [p.parameters if isinstance(p, Trained) else None for p in models]
        local = sharding.local_rows(self.mesh, size)
        truth = self.split.truth if any(isinstance(p, Oracle) for p in models) else None
        run = self.jitted(program, models, **options)
        seed = sharding.place_local(sharding.replicated(self.mesh), np.uint32(self.seed))
        results, order = [], np.arange(len(items))
        if not inputs and _is_large(models) and self.split.source_lengths is not None:
            # Sources of one length tend to have outputs of one length, which then end together.
            order = np.argsort(self.split.source_lengths[items], kind="stable")
        for first in range(0, len(items), size):
            rows = order[np.minimum(first + local, len(items) - 1)]
            arcs = truth and truth.arcs_of(items[rows])
            batch = (
                numbers[rows],
                self.split.sources(items[rows]),
                arcs,
                [x[rows] for x in inputs],
            )
            batch = sharding.place_local(sharding.by_rows(self.mesh), batch)
            results.append(run((weights, seed), batch))
            jax.block_until_ready(results[-3:-2])  # A large split must not queue up in memory.
            if self.on_batch:
                self.on_batch(min(first + size, len(items)), len(items))
        places = np.argsort(order)
        return jax.tree.map(lambda *x: np.concatenate(x)[places], *sharding.to_host(results))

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

    def along(
        self,
        program: Callable[..., Any],
        models: Sequence[ModelOrOracle],
        items: np.ndarray,
        tokens: np.ndarray,
        *inputs: np.ndarray,
        **options: Any,
    ) -> Any:
        """The same, for results of the shape of `tokens`, sparing short rows most padding.

        A result at a padded position is arbitrary.
        """
        widest = tokens.shape[1]
        ladder = np.array([*(width for width in (16, 48, 144) if width < widest), widest])
        lengths = (tokens != self.split.specials.pad).sum(1)
        widths = ladder[np.searchsorted(ladder, lengths)]
        if _is_large(models):
            widths = _fewer_widths(widths, lengths)
        parts, order = [], []
        for width in np.unique(widths):
            (rows,) = np.nonzero(widths == width)
            rows = rows[np.argsort(lengths[rows], kind="stable")]  # A batch's rows end together.
            chosen = (items[rows], tokens[rows, :width], *(x[rows] for x in inputs))
            part = self(program, models, *chosen, numbers=rows, **options)
            pad = functools.partial(np.pad, pad_width=[(0, 0), (0, widest - width)])
            parts.append(jax.tree.map(pad, part))
            order.append(rows)
        return jax.tree.map(lambda *x: np.concatenate(x)[np.argsort(np.concatenate(order))], *parts)


def _is_large(models: Sequence[ModelOrOracle]) -> bool:
    return _count([x.parameters for x in models if isinstance(x, Trained)]) >= _LARGE_MODEL


def _count(weights: list[Parameters]) -> int:
    return sum(x.size for x in jax.tree.leaves(weights))


def _fewer_widths(widths: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Trims the widest to its rows, and moves rows too few to repay a compilation to the next."""
    longest = max(lengths.max(), 1)
    widths = np.minimum(widths, longest + -longest % 16)
    for width, wider in itertools.pairwise(np.unique(widths)):
        if (widths == width).sum() < _FEW_ROWS:
            widths[widths == width] = wider
    return widths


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
    shapes = [kind.shapes() for kind in kinds if hasattr(kind, "shapes")]
    quick = {} if _count(shapes) >= _LARGE_MODEL else quick_options(mesh)
    return jax.jit(sharding.on_rows(run, mesh, split=split), compiler_options=quick)
