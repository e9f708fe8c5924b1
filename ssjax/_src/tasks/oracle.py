"""The true next-token distribution of a task on any prefix, as a decoder.

The state is a belief over the automaton's states. An impossible token is a slip: it hides a word
drawn from the true distribution without the end token, and later tokens narrow that belief. Where
only the end was valid, the end stays the target. After a valid end token, only the end is valid.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ssjax._src.core.decoder import END, PAD, START, Decoder
from ssjax._src.tasks.automaton import Automaton


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Arcs:
    """The moves of one automaton a row, as `[rows, arcs]` arrays padded with zero chances.

    They are `shared` if every row has the same automaton.
    """

    before: Any
    token: Any
    chance: Any
    after: Any
    shared: bool = dataclasses.field(default=False, metadata={"static": True})


def tabulate(automata: Sequence[Automaton], numbers: Mapping[str, int], *, end: int = END) -> Arcs:
    """Lays automata out as arrays, with words numbered by `numbers`."""
    tables = []
    for automaton in automata:
        ended = len(automaton.moves)
        table = [
            (state, end, chance, ended) if word is None else (state, numbers[word], chance, after)
            for state, moves in enumerate(automaton.moves)
            for word, chance, after in moves
        ]
        tables.append([*table, (ended, end, 1.0, ended)])
    padded = np.zeros((4, len(tables), max(map(len, tables))))
    for row, table in enumerate(tables):
        padded[:, row, : len(table)] = np.transpose(table)
    before, token, _, after = padded.astype(np.int32)
    return Arcs(before, token, padded[2].astype(np.float32), after, shared=len(tables) == 1)


def oracle(
    arcs: Arcs, vocabulary_size: int, *, pad: int = PAD, start: int = START, end: int = END
) -> Decoder:
    # Every state has an arc, so the number of arcs bounds the number of states.
    batch, states = arcs.before.shape

    def advance(arcs: Arcs, belief: Array, token: Array, position: Array) -> tuple[Array, Array]:
        """Under one automaton. `token` may have an axis of rows, which `belief` then has last."""
        chance, said = (x.reshape(-1, *[1] * token.ndim) for x in (arcs.chance, arcs.token))
        flow = belief[arcs.before] * chance
        seen, hidden = jnp.where(said == token, flow, 0), jnp.where(said != end, flow, 0)
        taken = jnp.where(seen.sum(0) > 0, seen, hidden)
        moved = jax.ops.segment_sum(taken, arcs.after, states) / taken.sum(0)
        belief = jnp.where((position > 0) & (taken.sum(0) > 0), moved, belief)
        flow = belief[arcs.before] * chance
        return belief, jax.ops.segment_sum(flow, arcs.token, vocabulary_size)

    def step(belief: Array, tokens: Array, position: Array) -> tuple[Array, Array]:
        if not arcs.shared:
            return jax.vmap(advance, (0, 0, 0, None))(arcs, belief, tokens, position)
        # Each arc then moves all rows at once, which is several times as fast.
        belief, chances = advance(jax.tree.map(lambda x: x[0], arcs), belief.T, tokens, position)
        return belief.T, chances.T

    return Decoder(
        state=jnp.zeros((batch, states), jnp.float32).at[:, 0].set(1),
        embed=lambda tokens: tokens,
        step=step,
        readout=jnp.log,
        pad=pad,
        start=start,
        end=end,
    )
