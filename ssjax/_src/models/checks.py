"""Tries a model out before a run begins. A broken decoder would give wrong numbers in silence."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ssjax._src.core.checker import check_decoder
from ssjax._src.core.decoder import Decoder, first_inputs, read_logits
from ssjax._src.data.corpus import Corpus
from ssjax._src.errors import UserError
from ssjax._src.models.architecture import Architecture
from ssjax._src.models.seam import Parameters, blank_source
from ssjax._src.settings import user_code

_ROWS, _STEPS = 3, 3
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
    leaves = jax.tree.leaves(decoder.state)
    if not leaves or any(jnp.shape(leaf)[:1] != (_ROWS,) for leaf in leaves):
        raise UserError("`state` must hold at least one array, each with the batch axis first")
    state, features = decoder.step(decoder.state, first_inputs(decoder), jnp.int32(0))
    before, after = (
        jax.tree.map(lambda x: f"{jnp.result_type(x)}{list(jnp.shape(x))}", each)
        for each in (decoder.state, state)
    )
    if before != after:
        raise UserError(f"`step` must keep the state's layout, but {before} became {after}")
    if (shape := decoder.readout(features).shape) != (_ROWS, model.vocabulary):
        raise UserError(
            f"`readout` gives logits of shape {shape} for {_ROWS} rows, and there are "
            f"{model.vocabulary} tokens; take that number from context.vocabulary"
        )


def _check_numbers(model: Architecture, source: Any) -> None:
    # A weight that starts at zero would hide the faults of all that lies behind it.
    random = np.random.RandomState(0)
    parameters = {
        name: x if x.any() else random.uniform(0, 0.1, x.shape).astype(x.dtype)
        for name, x in model.initial_parameters(0).items()
    }
    for keys in (None, _keys()):
        decoder = model.decoder(parameters, source, length=_STEPS, dropout_keys=keys)
        if not np.isfinite(decoder.embed(jnp.arange(model.vocabulary))).all():
            raise UserError(f"`embed` must take all {model.vocabulary} ids, context.vocabulary")
        check_decoder(decoder, length=_STEPS)

        # Which rows share a batch, and how far it is padded, differ between meshes and commands.
        rows = np.array([2, 0, 0])
        others = {"the other rows of its batch": (source[rows], _STEPS, rows)}
        others["`length`"] = (source, _STEPS + 1, np.arange(_ROWS))
        if model.source_kind == "source":
            padded = np.pad(source, [(0, 0), (0, 2)], constant_values=model.source_pad)
            others["the padding of its source, context.source_pad"] = padded, _STEPS, np.arange(3)
        expected = _log_probs(decoder)
        for cause, (given, length, order) in others.items():
            own = None if keys is None else keys[order]
            found = _log_probs(model.decoder(parameters, given, length=length, dropout_keys=own))
            if not np.allclose(found, expected[order], rtol=1e-3, atol=1e-3):
                when = "" if keys is None else "with dropout keys, "
                raise UserError(f"{when}a row's logits must not depend on {cause}")


def _log_probs(decoder: Decoder) -> np.ndarray:
    """At each of a few steps, all of which are fed the start token."""
    state, inputs, found = decoder.state, first_inputs(decoder), []
    for position in range(_STEPS):
        state, features = decoder.step(state, inputs, jnp.int32(position))
        found.append(jax.nn.log_softmax(read_logits(decoder, features)))
    return np.stack(found, axis=1)
