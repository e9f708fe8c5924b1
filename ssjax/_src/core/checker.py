"""Tells users whether their own decoder keeps the contract."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ssjax._src.core.decoder import Decoder, batch_size, causal_pass, first_inputs
from ssjax._src.core.fast.packing import Packing
from ssjax._src.core.search import beam_search
from ssjax._src.core.soundness import require_count
from ssjax._src.errors import UserError


def check_decoder(decoder: Decoder, *, length: int = 4, tolerance: float = 1e-3) -> None:
    """Runs `length` steps, and raises a `ValueError` that names the first rule broken.

    Call it outside `jit`, on a batch of at least two rows. Products are taken at the highest
    precision, whatever the device's default. Half-precision arrays need a wider `tolerance`.
    """
    require_count("length", length, 1)
    with jax.default_matmul_precision("highest"):
        _check(decoder, length, tolerance)


def _check(decoder: Decoder, length: int, tolerance: float) -> None:
    def same(a: Array, b: Array) -> bool:
        return a.shape == b.shape and np.allclose(
            *jax.tree.map(np.float32, (a, b)), *[tolerance] * 2
        )

    leading = {jnp.shape(leaf)[:1] for leaf in jax.tree.leaves(decoder.state)}
    _require(
        len(leading) == 1 and leading != {()},
        "state must hold at least one array, and each must have the batch axis first",
    )
    batch = batch_size(decoder)
    _require(batch >= 2, "the check needs a batch of at least two rows")

    with _rule("embed, step and readout must fit together"):
        state, features = decoder.step(decoder.state, first_inputs(decoder), jnp.int32(0))
        logits = decoder.readout(features)
    _require(
        _layout(state) == _layout(decoder.state),
        f"step must keep the state's layout: {_layout(decoder.state)} became {_layout(state)}",
    )
    _require(
        features.ndim == logits.ndim == 2 and len(features) == len(logits) == batch,
        f"features and logits must be [batch, n], got {features.shape} and {logits.shape}",
    )
    _require(not np.isnan(np.float32(logits)).any(), "the logits hold NaN")
    vocabulary = logits.shape[1]
    _require(
        all(0 <= token < vocabulary for token in (decoder.start, decoder.end)),
        f"start and end must be among the {vocabulary} tokens",
    )

    tokens = jax.random.randint(jax.random.key(0), (length, batch), 0, vocabulary)
    with _rule("embed must take any number of tokens, one by one"):
        table = decoder.embed(jnp.arange(vocabulary))
        _require(same(table[tokens[0]], decoder.embed(tokens[0])), "embed mixes its tokens")
    stepped = _step_through(decoder, tokens)
    _require(
        same(stepped, _step_through(decoder, tokens)),
        "step must be pure, but two runs differ; derive dropout from a key and the position",
    )
    changed = _step_through(decoder, tokens.at[:, 0].set((tokens[:, 0] + 1) % vocabulary))
    _require(same(stepped[:, 1:], changed[:, 1:]), "step lets one row's input reach other rows")
    with _rule("readout must take any number of rows, one by one"):
        alone, together = decoder.readout(stepped[-1, 1:2]), decoder.readout(stepped[-1])
        _require(same(alone, together[1:2]), "readout mixes its rows")

    packing = Packing.of(jnp.ones(tokens.shape, bool))
    with _rule("step must run under scan and vmap with a traced position, and sequence on a batch"):
        jax.eval_shape(lambda: beam_search(decoder, length=length, beams=2))
        whole = packing.unpack(causal_pass(decoder, decoder.embed(packing.pack(tokens)), packing))
    _require(same(whole, stepped), "sequence must give the features that step gives, causally")


def _step_through(decoder: Decoder, tokens: Array) -> Array:
    state, features = decoder.state, []
    for position, token in enumerate(tokens):
        state, now = decoder.step(state, decoder.embed(token), jnp.int32(position))
        features.append(now)
    return jnp.stack(features)


def _layout(state: Any) -> Any:
    return jax.tree.map(lambda x: f"{jnp.result_type(x)}{list(jnp.shape(x))}", state)


def _require(holds: bool, complaint: str) -> None:
    if not holds:
        raise UserError(f"the decoder breaks the contract: {complaint}")


@contextmanager
def _rule(rule: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except (TypeError, ValueError, IndexError) as error:
        raise UserError(f"the decoder breaks the contract: {rule} ({error})") from error
