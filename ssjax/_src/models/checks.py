"""Tries a model out before a run begins. A broken decoder would give wrong numbers in silence."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from ssjax._src.core.checker import Tryout, agree, check_numbers, check_shapes, try_out
from ssjax._src.core.decoder import batch_size
from ssjax._src.data.corpus import Corpus
from ssjax._src.errors import UserError, refuse_if
from ssjax._src.models.architecture import Architecture
from ssjax._src.models.flax_modules import compiled_once
from ssjax._src.models.seam import Parameters, blank_source
from ssjax._src.settings import user_code

_ROWS, _STEPS, _TOLERANCE = 3, 3, 1e-3
_passed: set[tuple[Architecture, str]] = set()


def check_model(model: Architecture, corpus: Corpus) -> None:
    """Traces any model on shapes alone, and runs a user's for a few steps on a few sources."""
    if (model, corpus.fingerprint) in _passed:
        return
    with blamed(model.kind):
        trace = functools.partial(_check_shapes, model, corpus.length)
        jax.eval_shape(trace, model.shapes(), blank_source(model, _ROWS), _keys())
        if not any(map(model.trains, model.shapes())):
            raise UserError("`trains` is false for every weight, so there is nothing to train")
        if not isinstance(model.kind, str):
            train = corpus.split("train")
            source = train.sources(np.arange(_ROWS) % len(train.ids))
            with jax.default_matmul_precision("highest"):
                _check_numbers(dataclasses.replace(model, precision="float32"), source)
    _passed.add((model, corpus.fingerprint))


@contextlib.contextmanager
def blamed(kind: Any) -> Iterator[None]:
    """Gives an error in a user's model its file and line, or else the model's name."""
    try:
        yield
    except Exception as error:
        if isinstance(kind, str):
            raise
        cause = user_code.blame(error) or user_code.blame(error.__cause__ or error)
        if not (cause or isinstance(error, UserError | TypeError)):
            raise
        raise cause or UserError(f"the model {kind.__name__}: {error}") from error


def _keys() -> Array:
    return jax.random.split(jax.random.key(0), _ROWS)


def _check_shapes(
    model: Architecture, length: int, parameters: Parameters, source: Array, keys: Array
) -> None:
    decoder = model.decoder(parameters, source, length=length, dropout_keys=keys)
    size, rows = check_shapes(decoder), batch_size(decoder)
    refuse_if(
        (rows, size) != (_ROWS, model.vocabulary),
        f"`readout` gives logits of shape {rows, size} for {_ROWS} rows, and there are "
        f"{model.vocabulary} tokens; take that number from context.vocabulary",
    )


def _check_numbers(model: Architecture, source: Any) -> None:
    """What `check_decoder` would find, and how a decoder must depend on its source and `length`."""
    # A weight that starts at zero would hide the faults of all that lies behind it.
    random = np.random.RandomState(0)
    parameters = {
        name: x if x.any() else random.uniform(0, 0.1, x.shape).astype(x.dtype)
        for name, x in model.initial_parameters(0).items()
    }
    tokens = random.randint(model.vocabulary, size=(_STEPS, _ROWS))
    compiled = compiled_once(_try_out, static_argnums=0)

    def run(source: Any, keys: Array | None, tokens: np.ndarray) -> Tryout:
        return jax.device_get(compiled(model, parameters, source, keys, tokens))

    # Past the end of a table, JAX gives NaN or the last row.
    first, previous, last = run(source, None, tokens).outermost
    if np.isnan(last).any() or ((last == previous).all() and (last != first).any()):
        raise UserError(f"`embed` must take all {model.vocabulary} ids, context.vocabulary")
    # Which rows share a batch, and how far it is padded, differ between meshes and commands.
    others = np.array([2, 0, 0])
    for keys, when in ((None, ""), (_keys(), "with dropout keys, ")):
        try:
            logits = check_numbers(functools.partial(run, source, keys), tokens, _TOLERANCE)
        except UserError as error:
            raise UserError(f"{when}{error}") from error.__cause__
        moved = run(source[others], None if keys is None else keys[others], tokens[:, others])
        refuse_if(
            not agree(moved.logits, logits[:, others], _TOLERANCE),
            f"{when}a row's logits depend on the other rows of its batch; the encoder, `embed`, "
            "`step` and `readout` must each take rows one by one",
        )
    padded, cause = source, "`length`"
    if model.source_kind == "source":
        padded = np.pad(source, [(0, 0), (0, 2)], constant_values=model.source_pad)
        cause += ", or on the padding of their source (context.source_pad)"
    longer = run(padded, None, np.concatenate([tokens, tokens])).logits
    refuse_if(
        not agree(longer[:_STEPS], run(source, None, tokens).logits, _TOLERANCE),
        f"the first steps' logits depend on {cause}, or on a draw that is not from `dropout_keys`",
    )


def _try_out(
    model: Architecture, parameters: Parameters, source: Array, keys: Array | None, tokens: Array
) -> Tryout:
    return try_out(model.decoder(parameters, source, length=len(tokens), dropout_keys=keys), tokens)
