"""The differentiable scan of a soft feed, with its two large weight gradients taken after it.

Differentiating the plain scan adds a vocabulary-sized product to the readout's gradient, and
another to the embedding's, at every step. Here the scan treats those weights as constants, and
keeps the cotangents of what they gave. Each gradient is then one product over real tokens.

Logits that are few are kept for the backward pass. Otherwise features are, and are read out again.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ssjax._src.core import loops
from ssjax._src.core.choices import Toss, pack_tosses
from ssjax._src.core.choose_first import next_inputs
from ssjax._src.core.decoder import (
    Decoder,
    features_after,
    first_inputs,
    read_logits,
    vocabulary_size,
)
from ssjax._src.core.fast import chunks
from ssjax._src.core.fast.closures import hoist, tap, with_frozen_closure
from ssjax._src.core.fast.products import times
from ssjax._src.core.fast.selective import on_real_rows
from ssjax._src.core.packing import Packing
from ssjax._src.core.rollout import parallel_passes, scan


def keeps_logits(positions: int, vocabulary: int) -> bool:
    return vocabulary < chunks.LARGE_VOCABULARY and positions * vocabulary <= chunks.CHUNK


def blended_losses(
    decoder: Decoder, choose: Callable, weigh_and_score: Callable, tosses: Toss, packing: Packing
) -> Float[Array, "time batch"]:
    """Each step's loss, by a scan that keeps its logits. `packing` holds the scored positions.

    `weigh_and_score(toss, logits)` gives the weights that `choose` would blend, and the losses.
    """
    # A second call of `embed` would hold a second gradient of the table's size.
    table = decoder.embed(jnp.arange(vocabulary_size(decoder)))
    first = jnp.broadcast_to(table[decoder.start], (tosses.keep.shape[1], table.shape[1]))
    start, features = _typed(decoder, choose, tosses, first)
    logits = jax.eval_shape(lambda x: read_logits(decoder, x), features)
    read = _frozen_on_real_rows(lambda x: read_logits(decoder, x), features, table.size)
    mix = times(table)
    blend = _frozen_on_real_rows(lambda x: mix(x.astype(table.dtype)), logits, table.size)

    def advance(carry: Any, now: Any) -> tuple[Any, Any]:
        ((state, inputs), packed), (toss, position, slots, (logit_tap, input_tap)) = carry, now
        real = toss.reference != decoder.pad
        state, found = decoder.step(state, inputs, position)
        found = loops.varying_like(found, features)
        logits = tap(read(real, found), logit_tap)
        # The backward pass needs several arrays of the logits' size. It is given only the logits.
        weights, losses = jax.checkpoint(weigh_and_score, prevent_cse=False)(toss, logits)
        inputs = tap(blend(real, weights.astype(logits.dtype)), input_tap)
        # Packed as they come, the blends' weights take no memory for padding.
        weights = jax.lax.stop_gradient(weights).astype(table.dtype)
        packed = packed.at[slots].set(weights, mode="drop")
        return ((state, inputs), packed), (jnp.where(real, losses, 0), found)

    def run(taps: Any) -> Any:
        steps = (tosses, jnp.arange(len(tosses.keep)), packing.slots, taps)
        empty = loops.varying_like(
            jnp.zeros((len(packing.origin), len(table)), table.dtype), logits
        )
        (_, weights), (losses, features) = jax.lax.scan(advance, (start, empty), steps)
        return losses, (packing.pack(features), weights)

    def linear_parts(seen: Any) -> Any:
        features, weights = seen
        return jax.tree.map(packing.unpack, (read_logits(decoder, features), weights @ table))

    return _defer(run, linear_parts, (logits, start[1]), len(tosses.keep))


def blended_features(
    decoder: Decoder, choose: Callable, tosses: Toss, passes: int, packing: Packing, remat: bool
) -> Float[Array, "slots f"]:
    """The features of the scan, or of the pass after `passes` parallel ones. It keeps no logits."""
    inputs_for = functools.partial(next_inputs, decoder, choose)
    if passes:
        _, chosen = parallel_passes(
            decoder, lambda *now: (None, inputs_for(*now)), tosses, passes, packing
        )
        return features_after(decoder, chosen, packing)
    (_, first), features = _typed(decoder, choose, tosses, first_inputs(decoder))
    frozen = with_frozen_closure(
        lambda toss, features: choose(toss, read_logits(decoder, features))[1],
        jax.tree.map(lambda x: x[0], tosses),
        features,
    )

    def respond(now: tuple[Toss, Array], found: Array) -> tuple[Array, Array]:
        found = loops.varying_like(found, features)
        return found, tap(jax.checkpoint(frozen, prevent_cse=False)(now[0], found), now[1])

    def run(taps: Array) -> tuple[Array, Array]:
        return (packing.pack(scan(decoder, respond, (tosses, taps), remat=remat)),) * 2

    def inputs_from(features: Array) -> Array:
        inputs = inputs_for(pack_tosses(tosses, packing), features)
        return loops.varying_like(packing.unpack(inputs), first)

    return _defer(run, inputs_from, first, len(tosses.keep))


def _typed(decoder: Decoder, choose: Callable, tosses: Toss, first: Array) -> tuple[Any, Any]:
    """The scan's first carry and the shape of its features, as they vary under `shard_map`."""

    def once(carry: Any) -> Any:
        state, features = decoder.step(carry[0], carry[1], jnp.int32(0))
        toss = jax.tree.map(lambda x: x[0], tosses)
        inputs = choose(toss, read_logits(decoder, features))[1]
        return (state, inputs), loops.varying_like(features, inputs)

    start = loops.settle(lambda carry: once(carry)[0], (decoder.state, first))
    return start, jax.eval_shape(once, start)[1]


def _frozen_on_real_rows(function: Callable, example: Any, weights: int) -> Callable:
    """`on_real_rows` as a function of `(real, x)`, with a gradient for `x` and for nothing else."""

    def pull_back(x: Array, cotangent: Array) -> Array:
        return jax.vjp(function, x)[1](cotangent)[0]

    real = loops.varying_like(jnp.zeros(example.shape[0], bool), example)
    rows = functools.partial(on_real_rows, weights=weights)
    forward, one, result = hoist(functools.partial(rows, function), real, example)
    backward, other, _ = hoist(functools.partial(rows, pull_back), real, example, result)

    @jax.custom_vjp
    def apply(closures: tuple, real: Array, x: Array) -> Array:
        return forward(closures[0], real, x)

    apply.defvjp(
        lambda *arguments: (apply(*arguments), arguments),
        lambda saved, cotangent: (None, None, backward(saved[0][1], *saved[1:], cotangent)),
    )
    frozen = jax.lax.stop_gradient((one, other))
    return lambda real, x: apply(frozen, loops.varying_like(real, x), x)


def _defer(run: Callable, parts: Callable, like: Any, steps: int) -> Array:
    """`run(taps)` is `(result, seen)`, and taps the values of `parts(seen)` with those zeros.

    `like` has the shapes of those values at one step.
    """
    taps = jax.tree.map(
        lambda x: loops.varying_like(jnp.zeros((steps, *x.shape), x.dtype), x), like
    )
    run, run_closure, (_, seen) = hoist(run, taps)
    parts, parts_closure, _ = hoist(parts, seen)

    @jax.custom_vjp
    def deferred(taps: Any, run_closure: list, parts_closure: list) -> Array:
        return run(run_closure, taps)[0]

    def forward(taps: Any, run_closure: list, parts_closure: list) -> tuple[Array, Any]:
        result, run_back, seen = jax.vjp(run, run_closure, taps, has_aux=True)
        # Nothing reads the values of `parts`, so the compiler drops them.
        return result, (run_back, jax.vjp(lambda closure: parts(closure, seen), parts_closure)[1])

    def backward(saved: Any, cotangent: Array) -> tuple[None, list, list]:
        d_run, d_taps = saved[0](cotangent)
        return None, d_run, saved[1](d_taps)[0]

    deferred.defvjp(forward, backward)
    return deferred(taps, run_closure, parts_closure)
