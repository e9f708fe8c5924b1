"""The compiled train step. Seeds and schedules are its arguments, so they never recompile it."""

import ctypes
import dataclasses
import functools
import math
import platform
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh

from ssjax._src import sharding
from ssjax._src.compiling import quick_options
from ssjax._src.core.loss import Loss
from ssjax._src.data.batches import Batch
from ssjax._src.models.architecture import Architecture, Parameters
from ssjax._src.training.objective import Numbers, Objective
from ssjax.config import Optimizer


class State(NamedTuple):
    """Only the weights that train have moments."""

    parameters: Parameters
    moments: optax.ScaleByAdamState

    @classmethod
    def initial(cls, model: Architecture, parameters: Parameters) -> "State":
        zero = np.zeros((), np.float32)  # Broadcast, it takes no memory until it is placed.
        zeros = {
            n: np.broadcast_to(zero, x.shape) for n, x in parameters.items() if model.trains(n)
        }
        count: Any = np.zeros((), np.int32)
        return cls(parameters, optax.ScaleByAdamState(count, zeros, zeros))

    @classmethod
    def shapes(cls, model: Architecture) -> "State":
        shapes = model.shapes()
        trained = {name: shape for name, shape in shapes.items() if model.trains(name)}
        count: Any = jax.ShapeDtypeStruct((), np.int32)
        return cls(shapes, optax.ScaleByAdamState(count, trained, trained))

    @classmethod
    def of(cls, items: dict[str, Any]) -> "State":
        return cls(items["parameters"], optax.ScaleByAdamState(**items["moments"]))

    def items(self) -> dict[str, Any]:
        """As a checkpoint holds it."""
        return {"parameters": self.parameters, "moments": self.moments._asdict()}


def learning_rate(optimizer: Optimizer, step: int) -> float:
    """A linear warm-up, then a cosine down to `final_fraction` at `decay_steps`."""
    warmup, floor = optimizer.warmup_steps, optimizer.final_fraction
    if step < warmup:
        return optimizer.learning_rate * (step + 1) / warmup
    if not optimizer.decay_steps:
        return optimizer.learning_rate
    done = min((step - warmup) / max(optimizer.decay_steps - warmup, 1), 1)
    return optimizer.learning_rate * (floor + (1 - floor) * (1 + math.cos(math.pi * done)) / 2)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Step:
    """Everything that is compiled in. Runs with equal steps share one program."""

    objective: Objective
    mesh: Mesh
    accumulate: int
    clip_norm: float
    weight_decay: float
    betas: tuple[float, float]

    def update(
        self, capacity: int, state: State, teacher: Parameters, now: Numbers, batch: Batch
    ) -> tuple[State, Loss]:
        """One AdamW update on the batch's mean loss a token."""
        gradient, loss = sharding.on_rows(
            functools.partial(self._gradient, capacity),
            self.mesh,
            split=self.objective.stays_split,
            summed=True,
        )((state.parameters, teacher, now), batch)
        scale = 1 / loss.tokens
        if self.clip_norm:
            scale = jnp.minimum(scale, self.clip_norm / optax.tree.norm(gradient))
        adam = optax.scale_by_adam(*self.betas)
        directions: Any
        directions, moments = adam.update(optax.tree.scale(scale, gradient), state.moments)
        parameters = dict(state.parameters)
        for name, direction in directions.items():
            if direction.ndim > 1:
                direction += self.weight_decay * parameters[name]
            parameters[name] += -now.learning_rate * direction
        return State(parameters, moments), loss

    def _gradient(
        self, capacity: int, shared: tuple[Parameters, Parameters, Numbers], batch: Batch
    ) -> tuple[Parameters, Loss]:
        parameters, teacher, now = shared

        def total(trained: Parameters, part: Batch) -> tuple[jax.Array, Loss]:
            loss = self.objective(parameters | trained, teacher, now, part, capacity)
            return loss.total, loss

        trained = {n: x for n, x in parameters.items() if self.objective.architecture.trains(n)}
        # Jitted, so that finding its shapes costs no second trace.
        of_part = functools.partial(jax.jit(jax.grad(total, has_aux=True), inline=True), trained)
        if self.accumulate == 1:
            return of_part(batch)
        size = len(batch.rows) // self.accumulate
        parts = jax.tree.map(lambda x: x.reshape(self.accumulate, size, *x.shape[1:]), batch)
        first = jax.tree.map(lambda x: x[0], parts)
        sums, _ = jax.lax.scan(
            lambda s, part: (optax.tree.add(s, of_part(part)), None),
            optax.tree.zeros_like(jax.eval_shape(of_part, first)),
            parts,
        )
        return sums

    def _advance(
        self,
        capacity: int,
        states: list[State],
        teachers: list[Parameters],
        count: jax.Array,
        numbers: Numbers,
        batches: Batch,
    ) -> tuple[list[State], Loss]:
        """`count` updates of each run. Inputs and losses have `[slots, runs]` in front."""
        slots, runs = batches.rows.shape[:2]
        update = functools.partial(self.update, capacity)
        if runs == 1:
            state, teacher = states[0], teachers[0]
            numbers, batches = jax.tree.map(lambda x: x[:, 0], (numbers, batches))
        else:
            state, teacher = (jax.tree.map(lambda *x: jnp.stack(x), *t) for t in (states, teachers))
            update = jax.vmap(update)

        @functools.partial(jax.jit, inline=True)
        def update_at(slot: Any, state: State) -> tuple[State, Loss]:
            return update(state, teacher, *jax.tree.map(lambda x: x[slot], (numbers, batches)))

        def advance(slot: Any, carry: tuple[State, Loss]) -> tuple[State, Loss]:
            state, loss = update_at(slot, carry[0])
            return state, jax.tree.map(lambda x, new: x.at[slot].set(new), carry[1], loss)

        first = jnp.int32(0)
        shapes = jax.eval_shape(update_at, first, state)[1]
        start = (state, jax.tree.map(lambda _: jnp.zeros((slots, runs)), shapes))
        # `count` is traced, so that where a run stops has no effect on its arithmetic.
        state, losses = (
            advance(first, start) if slots == 1 else jax.lax.fori_loop(first, count, advance, start)
        )
        if runs == 1:
            return [state], losses
        return [jax.tree.map(lambda x, i=i: x[i], state) for i in range(runs)], losses

    def trace(self, capacity: int, batches: Batch) -> jax.stages.Traced:
        """Traces `_advance` for batches of these global shapes. It needs no memory on a device."""
        mesh, whole = self.mesh, sharding.replicated(self.mesh)

        def sharded(tree: Any, way: Any) -> Any:
            return jax.tree.map(
                lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=way), tree
            )

        state, teacher = State.shapes(self.objective.architecture), self.objective.teacher
        front = batches.rows.shape[:2]
        states, teachers = sharding.parameter_shapes(
            mesh, ([state] * front[1], [teacher.shapes() if teacher else {}] * front[1])
        )
        numbers = Numbers.zeros(front, self.objective.method.knobs(0))
        count, numbers = sharded((np.int32(0), numbers), whole)
        jitted = jax.jit(
            functools.partial(self._advance, capacity),
            out_shardings=(jax.tree.map(lambda x: x.sharding, states), whole),
            donate_argnums=0,
        )
        rows = sharded(batches, sharding.by_rows(mesh, 2))
        return jitted.trace(states, teachers, count, numbers, rows)


@functools.lru_cache(maxsize=32)
def compiled(step: Step, capacity: int, batches: Batch) -> jax.stages.Compiled:
    """`batches` holds shapes only. Only a small model has several slots."""
    is_small = batches.rows.shape[0] > 1
    lowered = step.trace(capacity, batches).lower()
    if is_small:
        return lowered.compile(quick_options(step.mesh))
    # The commands keep freed memory. Another shape's scratch, and then the compiler's own, would
    # each add to the run's peak.
    _release_freed_memory()
    program = lowered.compile()
    _release_freed_memory()
    return program


def _release_freed_memory() -> None:
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
