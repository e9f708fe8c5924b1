"""The compiled train step. Seeds and schedules are its arguments, so they never recompile it."""

import ctypes
import dataclasses
import functools
import hashlib
import math
import platform
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh

from ssjax._src import sharding
from ssjax._src.core.decoder import Specials, retold
from ssjax._src.core.loss import Loss
from ssjax._src.core.randomness import stream_keys
from ssjax._src.data.batches import Batch
from ssjax._src.methods.building import OpenMethod
from ssjax._src.methods.seam import Decoders
from ssjax._src.models.architecture import Architecture, Parameters
from ssjax._src.sharding import quick_options
from ssjax._src.tasks.oracle import oracle
from ssjax.config import Optimizer


class State(NamedTuple):
    """The model's weights and the method's. Only those that train have moments."""

    parameters: Parameters
    moments: optax.ScaleByAdamState

    @classmethod
    def shapes(cls, model: Architecture, of_method: Parameters | None = None) -> "State":
        shapes, of_method = model.shapes(), of_method or {}
        trained = {name: x for name, x in shapes.items() if model.trains(name)} | of_method
        count: Any = jax.ShapeDtypeStruct((), np.int32)
        return cls(shapes | of_method, optax.ScaleByAdamState(count, trained, trained))

    def filled(self, parameters: Parameters, moments: dict[str, Any]) -> "State":
        """A state of these shapes. The moments that are not given are zero."""
        # Broadcast, zeros take no memory until they are placed.
        zeros = jax.tree.map(
            lambda x: np.broadcast_to(np.zeros((), x.dtype), x.shape), self.moments
        )
        mu, nu = (getattr(zeros, name) | moments.get(name, {}) for name in ("mu", "nu"))
        return State(parameters, optax.ScaleByAdamState(moments.get("count", zeros.count), mu, nu))

    def items(self) -> dict[str, Any]:
        """As a checkpoint holds it."""
        return {"parameters": self.parameters, "moments": self.moments._asdict()}


class Numbers(NamedTuple):
    """What changes from step to step, or from run to run. `knobs` are the method's."""

    seed: Any
    step: Any
    learning_rate: Any
    knobs: dict[str, Any]

    @classmethod
    def zeros(cls, shape: tuple[int, ...], knobs: Iterable[str]) -> "Numbers":
        seed, step = np.zeros((2, *shape), np.uint32)
        by_name = {name: np.zeros(shape, np.float32) for name in knobs}
        return cls(seed, step, np.zeros(shape, np.float32), by_name)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Objective:
    """A method's loss on a batch, given the decoders and the keys that it needs."""

    architecture: Architecture
    method: OpenMethod
    teacher: Architecture | None
    remat: bool = False

    @property
    def stays_split(self) -> bool:
        return self.architecture.stays_split or bool(self.teacher and self.teacher.stays_split)

    def shapes(self) -> State:
        return State.shapes(self.architecture, self.method.shapes())

    def __call__(
        self, parameters: Parameters, frozen: Parameters, now: Numbers, batch: Batch
    ) -> Loss:
        """`parameters` are the model's and the method's, and `frozen` the teacher's."""
        length = batch.reference.shape[1] * self.method.stretch
        sizes: dict[str, Any] = {"length": length, "source_capacity": batch.source_capacity}
        sizes |= {"shared_sources": batch.shares_prompts}
        dropout_keys = stream_keys(now.seed, "dropout", now.step, batch.rows)
        model = self.architecture.decoder(
            parameters, batch.source, dropout_keys=dropout_keys, remat=self.remat, **sizes
        )
        teacher = truth = None
        if self.teacher:
            teacher = self.teacher.decoder(frozen, batch.source, **sizes)
            teacher = retold(teacher, Specials.of(model), model.rules)
        if batch.arcs:
            truth = oracle(batch.arcs, self.architecture.vocabulary, **Specials.of(model)._asdict())
        # A stored sequence is keyed by its number alone, so its draws are the same at every replay.
        keys = stream_keys(now.seed, "feed", 0 if self.method.store else now.step, batch.rows)
        decoders = Decoders(model=model, teacher=teacher, oracle=truth)
        return self.method.loss(keys, decoders, batch, now.knobs, parameters)


def learning_rate(optimizer: Optimizer, step: int) -> float:
    """A linear warm-up, then a cosine down to `final_fraction` at `decay_steps`.

    The host works it out, where one of optax's schedules would wait for the device at every step.
    """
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
        self, state: State, teacher: Parameters, now: Numbers, batch: Batch
    ) -> tuple[State, Loss]:
        """One AdamW update on the batch's mean loss a token. Only matrices decay."""
        trained = {name: x for name, x in state.parameters.items() if name in state.moments.mu}
        fixed = {name: x for name, x in state.parameters.items() if name not in trained}
        gradient, loss = sharding.on_rows(
            self._gradient, self.mesh, split=self.objective.stays_split, summed=True
        )((trained, fixed, teacher, now), batch)
        scale = 1 / loss.tokens
        if self.clip_norm:  # Within the scale, clipping costs no further pass over the gradient.
            scale = jnp.minimum(scale, self.clip_norm / optax.tree.norm(gradient))
        decays = {name: x.ndim > 1 for name, x in trained.items()}
        adamw = optax.adamw(
            now.learning_rate, *self.betas, weight_decay=self.weight_decay, mask=decays
        )
        before = optax.tree.set(adamw.init(trained), ScaleByAdamState=state.moments)
        changes, after = adamw.update(optax.tree.scale(scale, gradient), before, trained)
        updated: Any = optax.apply_updates(trained, changes)
        return State(fixed | updated, optax.tree.get(after, "ScaleByAdamState")), loss

    def _gradient(self, shared: tuple, batch: Batch) -> tuple[Parameters, Loss]:
        trained, fixed, teacher, now = shared

        def total(trained: Parameters, part: Batch) -> tuple[jax.Array, Loss]:
            loss = self.objective(fixed | trained, teacher, now, part)
            return loss.total, loss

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
        states: list[State],
        teachers: list[Parameters],
        count: jax.Array,
        numbers: Numbers,
        batches: Batch,
    ) -> tuple[list[State], Loss]:
        """`count` updates of each run. Inputs and losses have `[slots, runs]` in front."""
        slots, runs = batches.rows.shape[:2]
        update = self.update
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

    def trace(self, batches: Batch) -> jax.stages.Traced:
        """Traces `_advance` for batches of these global shapes. It needs no memory on a device."""
        mesh, whole = self.mesh, sharding.replicated(self.mesh)

        def sharded(tree: Any, way: Any) -> Any:
            return jax.tree.map(
                lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=way), tree
            )

        state, teacher = self.objective.shapes(), self.objective.teacher
        front = batches.rows.shape[:2]
        states, teachers = sharding.parameter_shapes(
            mesh, ([state] * front[1], [teacher.shapes() if teacher else {}] * front[1])
        )
        numbers = Numbers.zeros(front, self.objective.method.knobs(0))
        count, numbers = sharded((np.int32(0), numbers), whole)
        jitted = jax.jit(
            functools.partial(Step._advance, self),
            out_shardings=(jax.tree.map(lambda x: x.sharding, states), whole),
            donate_argnums=0,
        )
        rows = sharded(batches, sharding.by_rows(mesh, 2))
        return jitted.trace(states, teachers, count, numbers, rows)


@functools.lru_cache(maxsize=32)
def compiled(step: Step, batches: Batch) -> jax.stages.Compiled:
    """`batches` holds shapes only. Only a small model has several slots."""
    is_small = batches.rows.shape[0] > 1
    lowered = step.trace(batches).lower()
    if is_small:
        return lowered.compile(quick_options(step.mesh))
    # The commands keep freed memory. Another shape's scratch, and then the compiler's own, would
    # each add to the run's peak.
    _release_freed_memory()
    program = lowered.compile()
    _release_freed_memory()
    return program


@functools.lru_cache(maxsize=32)
def digest(step: Step, batches: Batch) -> bytes | None:
    """Of the step's program. None if it calls the host, where it may read anything."""
    text = step.trace(batches).lower().as_text()
    return None if "callback" in text else hashlib.sha256(text.encode()).digest()


def _release_freed_memory() -> None:
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
