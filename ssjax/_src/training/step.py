"""The compiled train step. Seeds and schedules are its arguments, so they never recompile it."""

import dataclasses
import functools
import hashlib
import math
from collections.abc import Callable, Iterable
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
from ssjax._src.tasks.oracle import oracle
from ssjax.config import Optimizer

_SLOTS = 25
OF_START = "start:"  # Among the frozen weights, this begins the names of the start's.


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
    gathers_layers: bool = False

    @property
    def stays_split(self) -> bool:
        is_large = self.architecture.stays_split or bool(self.teacher and self.teacher.stays_split)
        return is_large and not self.gathers_layers

    def shapes(self) -> State:
        return State.shapes(self.architecture, self.method.shapes())

    def __call__(
        self, parameters: Parameters, frozen: Parameters, now: Numbers, batch: Batch
    ) -> Loss:
        """`parameters` are the model's and the method's, and `frozen` the others'."""
        own = {
            n: sharding.gathered(parameters[n], x.shape) for n, x in self.method.shapes().items()
        }
        return self.method.loss(*self._given(parameters, frozen, now, batch), own)

    def samples(
        self, parameters: Parameters, frozen: Parameters, now: Numbers, batch: Batch
    ) -> tuple[jax.Array, jax.Array | None]:
        return self.method.samples(*self._given(parameters, frozen, now, batch), parameters)

    def _given(
        self, parameters: Parameters, frozen: Parameters, now: Numbers, batch: Batch
    ) -> tuple[jax.Array, Decoders, Batch, dict[str, Any]]:
        length = batch.reference.shape[1] * self.method.stretch
        sizes: dict[str, Any] = {"length": length, "source_capacity": batch.source_capacity}
        sizes |= {"shared_sources": batch.shares_prompts}
        dropout_keys = stream_keys(now.seed, "dropout", now.step, batch.rows)
        model = self.architecture.decoder(
            parameters, batch.source, dropout_keys=dropout_keys, remat=self.remat, **sizes
        )
        teacher = truth = start = None
        source = batch.source
        if batch.teacher_source is not None:
            source, sizes["source_capacity"] = batch.teacher_source, batch.teacher_capacity
        if self.teacher:
            teacher = self.teacher.decoder(frozen, source, **sizes)
            teacher = retold(teacher, Specials.of(model), model.rules)
        if "start" in self.method.needs:
            weights = {name: frozen.get(OF_START + name, x) for name, x in parameters.items()}
            start = self.architecture.decoder(weights, source, **sizes)
        if batch.arcs:
            truth = oracle(batch.arcs, self.architecture.vocabulary, **Specials.of(model)._asdict())
        # A stored sequence is keyed by its number alone, so its draws are the same at every replay.
        keys = stream_keys(now.seed, "feed", 0 if self.method.store else now.step, batch.rows)
        decoders = Decoders(model=model, teacher=teacher, oracle=truth, start=start)
        return keys, decoders, batch, now.knobs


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
    is_small: bool = False

    @property
    def slots(self) -> int:
        """The most updates that one dispatch takes."""
        method = self.objective.method
        return _SLOTS if self.is_small and not (method.draw_samples or method.start_rate) else 1

    def update(
        self, state: State, teacher: Parameters, now: Numbers, batch: Batch
    ) -> tuple[State, Loss]:
        """One AdamW update on the batch's mean loss a token. Only matrices decay."""
        trained = {name: x for name, x in state.parameters.items() if name in state.moments.mu}
        fixed = {name: x for name, x in state.parameters.items() if name not in trained}
        if self.objective.gathers_layers:
            of_batch = sharding.on_shards(self._gradient, self.mesh)
        else:
            split = self.objective.stays_split
            of_batch = sharding.on_rows(self._gradient, self.mesh, split=split, summed=True)
        gradient, loss = of_batch((trained, fixed, teacher, now), batch)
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
        parts = self._parts(batch)
        first = jax.tree.map(lambda x: x[0], parts)
        sums, _ = jax.lax.scan(
            lambda s, part: (optax.tree.add(s, of_part(part)), None),
            optax.tree.zeros_like(jax.eval_shape(of_part, first)),
            parts,
        )
        return sums

    def _parts(self, batch: Batch) -> Batch:
        size = len(batch.rows) // self.accumulate
        return jax.tree.map(lambda x: x.reshape(self.accumulate, size, *x.shape[1:]), batch)

    def _draw(self, parameters: Parameters, teacher: Parameters, now: Numbers, batch: Batch) -> Any:
        def of_rows(shared: tuple, batch: Batch) -> Any:
            of_part = functools.partial(self.objective.samples, *shared)
            drawn = jax.lax.map(of_part, self._parts(batch))
            return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), drawn)

        on_rows = sharding.on_rows(of_rows, self.mesh, split=self.objective.stays_split)
        return on_rows((parameters, teacher, now), batch)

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
        (state, teacher), whole = self._weights(), sharding.replicated(self.mesh)
        front = batches.rows.shape[:2]
        numbers = Numbers.zeros(front, self.objective.method.knobs(0))
        states, teachers = [state] * front[1], [teacher] * front[1]
        jitted = jax.jit(
            functools.partial(Step._advance, self),
            out_shardings=(jax.tree.map(lambda x: x.sharding, states), whole),
            donate_argnums=0,
        )
        rows = _lying(batches, sharding.by_rows(self.mesh, 2))
        return jitted.trace(states, teachers, *_lying((np.int32(0), numbers), whole), rows)

    def trace_draw(self, batch: Batch) -> jax.stages.Traced:
        """The same of `_draw`, which takes one run's batch."""
        (state, teacher), rows = self._weights(), sharding.by_rows(self.mesh)
        now = _lying(
            Numbers.zeros((), self.objective.method.knobs(0)), sharding.replicated(self.mesh)
        )
        jitted = jax.jit(functools.partial(Step._draw, self), out_shardings=rows)
        return jitted.trace(state.parameters, teacher, now, _lying(batch, rows))

    def _weights(self) -> tuple[State, Parameters]:
        teacher = self.objective.teacher.shapes() if self.objective.teacher else {}
        state = self.objective.shapes()
        if "start" in self.objective.method.needs:
            teacher |= {OF_START + name: x for name, x in state.moments.mu.items()}
        return sharding.parameter_shapes(self.mesh, (state, teacher))

    def programs(self, batch: Batch, runs: int = 1) -> list[tuple[Callable, Batch]]:
        """What traces each program of an update, and its shapes, from those of one run's batch.

        The gradient's is last.
        """
        found: list[tuple[Callable, Batch]] = []
        if (method := self.objective.method).draw_samples:
            found.append((Step.trace_draw, batch))
            drawn, log_probs = _drawn(self, batch)
            rewards = method.reward_samples and jax.ShapeDtypeStruct(drawn.shape[:2], np.float32)
            batch = dataclasses.replace(
                batch, samples=drawn, sample_log_probs=log_probs, rewards=rewards
            )
        stacked = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct((self.slots, runs, *x.shape), x.dtype), batch
        )
        return [*found, (Step.trace, stacked)]


def _lying(tree: Any, way: Any) -> Any:
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=way), tree)


@functools.lru_cache(maxsize=32)
def _drawn(step: Step, batch: Batch) -> Any:
    return _lying(step.trace_draw(batch).out_info, None)


@functools.lru_cache(maxsize=32)
def digest(trace: Callable, step: Step, batches: Batch) -> bytes | None:
    """Of a program. None if it calls the host, where it may read anything."""
    text = trace(step, batches).lower().as_text()
    return None if "callback" in text else hashlib.sha256(text.encode()).digest()
