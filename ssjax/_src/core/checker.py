"""Tells users whether their own decoder keeps the contract. The lab checks a model here too."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ssjax._src.core.decoder import (
    Decoder,
    batch_size,
    causal_pass,
    first_inputs,
    step_real_rows,
)
from ssjax._src.core.packing import Packing
from ssjax._src.core.search import beam_search
from ssjax._src.core.soundness import require_count
from ssjax._src.errors import UserError


def check_decoder(decoder: Decoder, *, length: int = 4, tolerance: float = 1e-3) -> None:
    """Runs `length` steps, and raises a `ValueError` that names the first rule broken.

    Call it outside `jit`, on a batch of at least two rows. Products are taken at the highest
    precision, whatever the device's default. Half-precision arrays need a wider `tolerance`.
    """
    require_count("length", length, 1)
    vocabulary = check_shapes(decoder)
    _require(batch_size(decoder) >= 2, "the check needs a batch of at least two rows")
    tokens = np.random.RandomState(0).randint(vocabulary, size=(length, batch_size(decoder)))
    with jax.default_matmul_precision("highest"):
        check_numbers(functools.partial(try_out, decoder), tokens, tolerance)


def check_shapes(decoder: Decoder) -> int:
    """Checks what needs no numbers, and gives the size of the vocabulary."""
    leading = {jnp.shape(leaf)[:1] for leaf in jax.tree.leaves(decoder.state)}
    _require(
        len(leading) == 1 and leading != {()},
        "state must hold at least one array, and each must have the batch axis first",
    )

    position = jnp.int32(0)  # Made outside the trace. Whether it may be traced is a later rule.

    def first_step() -> tuple[Any, Array, Array]:
        state, features = decoder.step(decoder.state, first_inputs(decoder), position)
        return state, features, decoder.readout(features)

    with _rule("embed, step and readout must fit together"):
        state, features, logits = jax.eval_shape(first_step)
    before, after = (
        jax.tree.map(lambda x: f"{jnp.result_type(x)}{list(jnp.shape(x))}", each)
        for each in (decoder.state, state)
    )
    _require(before == after, f"step must keep the state's layout: {before} became {after}")
    _require(
        features.ndim == logits.ndim == 2 and len(features) == len(logits) == batch_size(decoder),
        f"features and logits must be [batch, n], got {features.shape} and {logits.shape}",
    )
    _require(
        all(0 <= token < logits.shape[1] for token in (decoder.start, decoder.end)),
        f"start and end must be among the {logits.shape[1]} tokens",
    )
    return logits.shape[1]


class Tryout(NamedTuple):
    """Logits on some tokens, the first and the last two embeddings, and pairs that must agree."""

    logits: Float[Array, "time batch vocab"]
    outermost: Array
    pairs: list[tuple[Array, Array]]


def try_out(decoder: Decoder, tokens: Int[Array, "time batch"]) -> Tryout:
    """Feeds the tokens in each way that the library does. It can be compiled as one program."""

    def advance(state: Any, now: tuple[Array, Array]) -> tuple[Any, Array]:
        return decoder.step(state, decoder.embed(now[0]), now[1])

    tokens, real = jnp.asarray(tokens), np.ones(tokens.shape, bool)
    real[1:, 0] = False  # So that a packed pass has padding to leave out.
    packing, rest = Packing.of(jnp.asarray(real), int(real.sum())), jnp.arange(real.shape[1]) > 0
    with _rule("step must run under scan, with a traced position"):
        stepped = jax.lax.scan(advance, decoder.state, (tokens, jnp.arange(len(tokens))))[1]
    with _rule("readout must take any number of rows, one by one"):
        logits = decoder.readout(stepped.reshape(tokens.size, -1)).reshape(*tokens.shape, -1)
        alone = decoder.readout(stepped[-1, 1:2])
    with _rule("embed must take any number of tokens, one by one"):
        table, first = decoder.embed(jnp.arange(logits.shape[-1])), decoder.embed(tokens[0])
    with _rule("step must run under vmap, and packed and sequence on a batch"):
        jax.eval_shape(lambda: beam_search(decoder, length=len(tokens), beams=2))
        some = step_real_rows(decoder, decoder.state, first, jnp.int32(0), rest)[1]
        passed = causal_pass(decoder, decoder.embed(packing.pack(tokens)), packing)
    pairs = [
        (table[tokens[0]], first),
        (alone, logits[-1, 1:2]),
        (some[1:], stepped[0, 1:]),
        (passed, stepped[real]),
    ]
    return Tryout(logits, table[np.array([0, -2, -1])], pairs)


def check_numbers(run: Callable[[Any], Tryout], tokens: np.ndarray, tolerance: float) -> Array:
    """`run` is `try_out` on some decoder. It gives the logits on `tokens`, if all is in order."""
    logits, _, (embedded, read_out, skipping, passed) = run(tokens)
    _require(not np.isnan(np.float32(logits)).any(), "the logits hold NaN")
    changed = np.column_stack([(tokens[:, 0] + 1) % logits.shape[-1], tokens[:, 1:]])
    for pair, complaint in (
        (embedded, "embed mixes its tokens"),
        (read_out, "readout mixes its rows"),
        (
            (run(tokens).logits, logits),
            "step must be pure, but two runs differ; derive dropout from a key and the position",
        ),
        ((run(changed).logits[:, 1:], logits[:, 1:]), "step lets one row's input reach other rows"),
        (skipping, "step must give the rows in `real` the same features as with no `real`"),
        (passed, "packed and sequence must give the features that step gives, causally"),
    ):
        _require(agree(*pair, tolerance), complaint)
    return logits


def agree(a: Any, b: Any, tolerance: float) -> bool:
    return a.shape == b.shape and np.allclose(np.float32(a), np.float32(b), tolerance, tolerance)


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
