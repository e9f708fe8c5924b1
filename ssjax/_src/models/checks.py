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

from ssjax._src.core.decoder import causal_pass, first_inputs
from ssjax._src.core.fast.packing import Packing
from ssjax._src.data.corpus import Corpus
from ssjax._src.errors import UserError
from ssjax._src.models.architecture import Architecture
from ssjax._src.models.flax_modules import compiled_once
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
    """What `check_decoder` would find, and more, in three small programs and not a hundred."""
    # A weight that starts at zero would hide the faults of all that lies behind it.
    random = np.random.RandomState(0)
    parameters = {
        name: x if x.any() else random.uniform(0, 0.1, x.shape).astype(x.dtype)
        for name, x in model.initial_parameters(0).items()
    }
    tokens = random.randint(model.vocabulary, size=(_STEPS, _ROWS))
    run = functools.partial(compiled_once(_logits, static_argnums=0), model, parameters)

    def require_same(found: Any, expected: Any, complaint: str) -> None:
        if not np.allclose(found, expected, rtol=1e-3, atol=1e-3):
            raise UserError(complaint)

    # Which rows share a batch, and how far it is padded, differ between meshes and commands.
    others = np.array([2, 0, 0])
    for keys, when in ((None, ""), (_keys(), "with dropout keys, ")):
        stepped, whole, (first, previous, last) = jax.device_get(run(source, keys, tokens))
        # Past the end of a table, JAX gives NaN or the last row.
        if np.isnan(last).any() or ((last == previous).all() and (last != first).any()):
            raise UserError(f"`embed` must take all {model.vocabulary} ids, context.vocabulary")
        if np.isnan(stepped).any():
            raise UserError(f"{when}the logits hold NaN")
        require_same(
            run(source[others], None if keys is None else keys[others], tokens[:, others])[0],
            stepped[:, others],
            f"{when}a row's logits depend on the other rows of its batch; the encoder, `embed`, "
            "`step` and `readout` must each take rows one by one",
        )
        require_same(whole, stepped, f"{when}`sequence` must give the features that `step` gives")
    padded, cause = source, "`length`"
    if model.source_kind == "source":
        padded = np.pad(source, [(0, 0), (0, 2)], constant_values=model.source_pad)
        cause += ", or on the padding of their source (context.source_pad)"
    require_same(
        run(padded, None, np.concatenate([tokens, tokens]))[0][:_STEPS],
        run(source, None, tokens)[0],
        f"the first steps' logits depend on {cause}, or on a draw that is not from `dropout_keys`",
    )


def _logits(
    model: Architecture, parameters: Parameters, source: Array, keys: Array | None, tokens: Array
) -> tuple[Array, Array, Array]:
    """The logits on `tokens` by steps, and by training's pass, and the outermost embeddings."""
    decoder = model.decoder(parameters, source, length=len(tokens), dropout_keys=keys)

    def advance(state: Any, now: tuple[Array, Array]) -> tuple[Any, Array]:
        state, features = decoder.step(state, decoder.embed(now[0]), now[1])
        return state, decoder.readout(features)

    stepped = jax.lax.scan(advance, decoder.state, (tokens, jnp.arange(len(tokens))))[1]
    packing = Packing.of(jnp.ones(tokens.shape, bool))
    features = causal_pass(decoder, decoder.embed(packing.pack(tokens)), packing)
    outermost = decoder.embed(jnp.array([0, model.vocabulary - 2, model.vocabulary - 1]))
    return stepped, packing.unpack(decoder.readout(features)), outermost
