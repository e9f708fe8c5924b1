"""One run in training: its state, its next inputs, and what it logs, validates and saves."""

import contextlib
import logging
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from ssjax._src import cluster, sharding
from ssjax._src.core.loss import Loss
from ssjax._src.data.batches import Batch
from ssjax._src.data.corpus import Split
from ssjax._src.errors import DIVERGED, RunError, UserError
from ssjax._src.inference.runner import Runner, Trained
from ssjax._src.measures.validation import Standing, has_had, merit, selected, validate
from ssjax._src.methods import collapse
from ssjax._src.methods.seam import Sampler, Store
from ssjax._src.models.architecture import Parameters
from ssjax._src.runs import base, leaks
from ssjax._src.runs.checkpoints import Damaged
from ssjax._src.runs.checksums import checksum
from ssjax._src.runs.folder import SEEN, Origin, RunFolder
from ssjax._src.runs.lineage import Teacher, as_teacher, resumed_teacher
from ssjax._src.runs.logs import Line, Logs, OnLog, read_metrics
from ssjax._src.settings import user_code
from ssjax._src.settings.fields import changed
from ssjax._src.training import compiling, copies
from ssjax._src.training.copies import DRAWER, START
from ssjax._src.training.limits import check_positions
from ssjax._src.training.plan import Plan
from ssjax._src.training.step import OF_START, Numbers, State, Step, learning_rate

_logger = logging.getLogger("ssjax")
_FORESEEN = 2000  # Steps.


class Trainer:
    """Opens a run folder and resumes from it. `stack` releases the folder when it closes."""

    def __init__(
        self, plan: Plan, folder: RunFolder, stack: contextlib.ExitStack, on_log: OnLog = None
    ) -> None:
        self.plan, self.folder, self.config = plan, folder, plan.config
        self.method, self._on_log = plan.method, on_log
        folder.check(plan.config, plan.corpus)
        teacher = self._find_teacher()
        self.teacher = teacher.on(plan.mesh) if teacher else None
        self.plan = plan = plan.taught_by(teacher.manifest) if teacher else plan
        reader = self.teacher.architecture if self.teacher else plan.architecture
        check_positions(reader, plan.split, plan.corpus.length, self.method)
        self.step = plan.step(self.teacher.architecture if self.teacher else None)
        if plan.start and not folder.checkpoints.steps():
            plan.start.require_fit(self.config, plan.corpus)
        if cluster.is_primary():
            stack.enter_context(folder.locked())
        cluster.wait_for_all("locked")

        self._store: Store | None = (
            self.method.store(self._sampler()) if self.method.store else None
        )
        damaged = self._resume()
        self.resumed_from = self._saved = self.progress.step
        self.batches = self._batches()
        if not self.step.is_small and jax.process_count() == 1:
            self._compile_ahead(stack)
        self._rate: dict[str, float] = {}
        self._scored, self._drawn = "", list[Batch]()
        self._signal = collapse.SignalWatch(f"{self.method.label}, seed {self.config.seed}")
        self._logs: Logs | None = None
        self.last_program: jax.stages.Compiled | None = None
        # Up to here the folder is as it was found, so a refusal or an error has cost nothing.
        logged = [line for line in read_metrics(folder.path) if line["step"] == self._saved]
        if cluster.is_primary():
            self._open_for_writing(teacher, damaged, stack)
        if self._saved == self.config.train.steps:
            self._end_at_saved_step(logged)

    def _find_teacher(self) -> Teacher | None:
        if "teacher" in self.method.needs and self.folder.exists():
            return resumed_teacher(self.folder, self.config)
        named = self.plan.teacher
        return as_teacher(named, named.find_step("best"), self.folder) if named else None

    def _open_for_writing(
        self, teacher: Teacher | None, damaged: dict[int, Damaged], stack: contextlib.ExitStack
    ) -> None:
        folder, train, step = self.folder, self.config.train, self._saved
        is_new = not folder.exists()
        log_every = (self.config if is_new else folder.config).train.log_every

        def keeps(line: Line) -> bool:
            """False for a line that was written only because a shorter run ended there."""
            if line["step"] == train.steps:
                return True
            if "loss" in line:
                return line["step"] < step or step % log_every == 0
            return not train.eval_every or line["step"] % train.eval_every == 0

        # `run.json` makes the folder a run's, and must never ask for more than `finished` has.
        if not is_new:
            folder.mark("running")
        expected = checksum(teacher.parameters) if teacher else None
        folder.write(
            self.config, self.plan.corpus, expected, self._origin, self.plan.implied, self.method
        )
        if is_new:
            folder.mark("running")
        has_list = (folder.path / SEEN).exists()
        if not (step and has_list):
            sources = [folder] * has_list + ([self.plan.start.folder] if self.plan.start else [])
            sources += [RunFolder(self.config.method.checkpoint)] if teacher else []
            leaks.record(folder, self.plan.corpus, sources)
        if teacher:
            teacher.keep_in(folder)
        for damaged_step, error in damaged.items():
            folder.checkpoints.set_aside(damaged_step, error)
        self._logs = Logs(folder.path, step, keeps, self._on_log)
        stack.callback(self._logs.close)

    def _end_at_saved_step(self, logged: list[Line]) -> None:
        """Logs and validates a last step that was saved on the way to a later one."""
        every, validated = self.config.train.eval_every, any("loss" not in x for x in logged)
        if not any("loss" in line for line in logged):
            self._log_update()
        if every and self._saved % every and not validated:
            scores = self._validate()
            if self._logs:
                self.folder.checkpoints.amend(self.progress)
                self._logs.write("val", self._saved, scores)
        if self._logs:
            self._logs.flush()

    def _sampler(self) -> Sampler:
        corpus = self.plan.corpus
        return Sampler(
            self._runner(corpus.split("train")),
            lambda: Trained(self.plan.architecture, self.state.parameters),
            self.method.others(self.teacher, corpus),
            corpus.length,
        )

    def _batches(self) -> Iterator[Batch]:
        """Those of the steps that are left."""
        split, store = self.plan.split, self._store
        if self.method.sequences and not store:
            split = split.with_rows(self.method.sequences(self._sampler(), split.items, 0))
        batches = self.plan.batches(split, self.step.objective.teacher)
        first, last = self.progress.step, self.config.train.steps
        if store:
            return (batches.of_sequences(*store.draw(k, batches.size)) for k in range(first, last))
        return batches.between(self._batch_number(first), self._batch_number(last - 1) + 1)

    def _batch_number(self, step: int) -> int:
        return self.earlier_steps + step // self.method.reuse

    def _compile_ahead(self, stack: contextlib.ExitStack) -> None:
        """Begins the programs that the coming steps need, in the order of their first use."""
        if self.method.sequences or self._store:  # Their batches have shapes of their own.
            return
        batches = self.plan.batches(self.plan.split, self.step.objective.teacher)
        steps = range(self.progress.step, self.config.train.steps)[:_FORESEEN]
        for bounds in dict.fromkeys(batches.shape_at(self._batch_number(k)) for k in steps):
            for trace, shapes in self.plan.programs(self.step, bounds):
                stack.callback(compiling.begin(trace, self.step, shapes).cancel)

    def next_batch(self, step: int) -> tuple[Batch, float]:
        """With the method's samples, if it draws any; and the seconds that compiling took."""
        is_new = step % self.method.reuse == 0
        if self._drawn and not is_new:
            return self._drawn[0], 0.0
        batch, mesh = next(self.batches), self.plan.mesh
        if not self.method.draw_samples:
            return batch, 0.0
        if is_new and DRAWER in self._copies:
            self._copies[DRAWER] = copies.copy_of(self.state.parameters, self._copies[DRAWER])
        given = self.numbers(step - step % self.method.reuse)
        now = jax.tree.map(np.full_like, Numbers.zeros((), given.knobs), given)
        rows = sharding.place_local(sharding.by_rows(mesh), batch)
        draw, waited = compiling.ready(Step.trace_draw, self.step, rows)
        weights = self.state.parameters | self._copies.get(DRAWER, {}), self.frozen
        drawn = draw(*weights, sharding.place_local(sharding.replicated(mesh), now), rows)
        samples = jax.tree.map(sharding.local_part, drawn)
        try:
            self._drawn = [self.method.rewarded(batch, *samples)]
        except Exception as error:
            if not isinstance(cause := user_code.explained(error), UserError):
                raise
            raise RunError(f"the reward failed in step {step + 1}: {cause}; {self._kept}") from None
        return self._drawn[0], waited

    @property
    def frozen(self) -> Parameters:
        """The weights that the step takes besides the state."""
        start = {OF_START + name: x for name, x in self._copies.get(START, {}).items()}
        return (self.teacher.parameters if self.teacher else {}) | start

    def advance_to(self, state: State) -> None:
        self.state, rate = state, self.method.start_rate
        if rate and START in self._copies:
            self._copies[START] = copies.moved(self._copies[START], state.parameters, rate)

    def _resume(self) -> dict[int, Damaged]:
        """Takes up the newest whole step, and returns the damaged ones after it."""
        checkpoints, like = self.folder.checkpoints, self.plan.shapes
        self._copies = copies.shapes_of(self.method, like.moments.mu)
        self.progress, items, damaged = checkpoints.newest_whole(self._items(like), self.plan.mesh)
        if self.progress.step > self.config.train.steps:
            raise UserError(
                f"train.steps={self.config.train.steps}, but {self.folder.path} is already at step "
                f"{self.progress.step}"
            )
        if items:
            state, self._origin = self._state_of(items), self.folder.origin
            if self.plan.start:
                self.plan.start.require_same(self.folder)
            if self._store:
                self._store.arrays = jax.tree.map(np.array, items["store"])
            self.folder.complete(self.progress)
        else:
            state, self._origin = self._first_state()
        progress = self.progress
        if progress.step < self.config.train.steps:
            progress.best_step, progress.best_score = progress.regular_step, progress.regular_score
            # After damage that is usual: it gave way to a step that is about to be trained again.
            if not damaged and progress.best_step not in (None, *checkpoints.steps()):
                _logger.warning(
                    "the best checkpoint so far, of step %d, is gone; unless a later step beats "
                    "it, the run will end with no best",
                    progress.best_step,
                )
        self.state = sharding.place_parameters(self.plan.mesh, state)
        self._copies = {
            name: items.get(name) or copies.copy_of(self.state.parameters, shapes)
            for name, shapes in self._copies.items()
        }
        self._copies = sharding.place_parameters(self.plan.mesh, self._copies)
        return damaged

    def _first_state(self) -> tuple[State, Origin | None]:
        model, start = self.plan.architecture, self.plan.start
        if not start:
            return self._state_of({"parameters": {}}), None
        like = self.plan.items(State.shapes(model))
        items = start.restore(like, self.method.shapes(), self.config, self.plan.mesh)
        return self._state_of(items), start.origin

    def _state_of(self, items: dict[str, Any]) -> State:
        """From a checkpoint's items. What they lack is as it begins."""
        plan, seed, kept = self.plan, self.config.seed, items["parameters"]
        drawn = {n: self.method.initial(seed, n) for n in self.method.shapes() if n not in kept}
        parameters = base.whole(plan.architecture, kept | drawn, seed, plan.mesh)
        return plan.shapes.filled(parameters, items.get("moments", {}))

    @property
    def earlier_steps(self) -> int:
        return self._origin.earlier_steps if self._origin else 0

    def _items(self, state: State) -> dict[str, Any]:
        store = {"store": self._store.arrays} if self._store else {}
        return self.plan.items(state) | self._copies | store

    def _runner(self, split: Split) -> Runner:
        return Runner(
            mesh=self.plan.mesh,
            split=split,
            seed=self.config.seed,
            batch_size=self.config.eval.batch_size,
        )

    def numbers(self, step: int) -> Numbers:
        """Those of the update that follows `step` finished ones of this run."""
        rate = learning_rate(self.config.optimizer, self.earlier_steps + step)
        knobs = dict(self.method.knobs(step))
        return Numbers(self.config.seed, self._batch_number(step), rate, knobs)

    @property
    def is_out_of_patience(self) -> bool:
        train, progress = self.config.train, self.progress
        if not (train.patience and train.eval_every and progress.regular_step):
            return False
        is_due = progress.step >= progress.regular_step + train.patience * train.eval_every
        return is_due and has_had(self._epsilon(progress.regular_step), self._epsilon(train.steps))

    def _epsilon(self, step: int) -> float:
        """Its mean over the updates between two validations that end at this step."""
        first = max(step - self.config.train.eval_every, 0)
        updates = np.unique(np.linspace(first, step - 1, 32).round().astype(int)).tolist()
        return float(np.mean([self.method.knobs(k).get("epsilon", 1.0) for k in updates]))

    @property
    def is_done(self) -> bool:
        return self.progress.step == self.config.train.steps or self.is_out_of_patience

    def describe(self) -> str:
        """For a progress bar: the newest loss, epsilon and validation score."""
        epsilon = self.method.knobs(self.progress.step - 1).get("epsilon")
        parts = [f"loss={self.progress.loss:.3f}", "" if epsilon is None else f"ε={epsilon:.3f}"]
        return ", ".join(filter(None, [*parts, self._scored]))

    def next_stop(self) -> int:
        """The next step at which the host needs the model."""
        train, step = self.config.train, self.progress.step
        periods = [train.checkpoint_every, train.eval_every, max(train.log_every, self.step.slots)]
        periods += [self._store.every] if self._store else []
        return min(train.steps, *((step // every + 1) * every for every in periods if every))

    def begin_stretch(self) -> None:
        step = self.progress.step
        if self._store and step % self._store.every == 0:
            self._store.collect(step)

    def end_stretch(self, losses: Loss, seconds: float, runs: int, *, must_save: bool) -> None:
        """Takes in the losses of the updates just done, one each, and does what is then due."""
        train, progress = self.config.train, self.progress
        progress.add_time(seconds, runs)
        self._rate = {"tokens_per_second": round(float(np.sum(losses.tokens)) / seconds, 1)}
        columns = np.transpose(np.array([losses.total, losses.tokens, losses.kept, losses.choices]))
        for slot, (total, tokens, kept, choices) in enumerate(columns.tolist()):
            if not np.isfinite(total):
                raise self._diverged(f"the loss of step {progress.step + 1} is {total}")
            progress.step += 1
            progress.kept += kept
            progress.choices += choices
            if not tokens:
                raise UserError(f"the method scored no token in step {progress.step}")
            progress.loss = total / tokens
            progress.extras = {name: _mean(x, slot, tokens) for name, x in losses.extras.items()}
            if self._logs:
                self._signal.note(progress.step, progress.extras)
            progress.reference_share = kept / choices if choices else 1.0
            if progress.step % train.log_every == 0 or progress.step == train.steps:
                self._log_update()

        step, is_last = progress.step, progress.step == train.steps
        if step == self._saved:
            return
        if train.eval_every and (step % train.eval_every == 0 or is_last):
            scores = self._validate()
            if self._logs:
                self._logs.write("val", step, scores)
            if self.is_out_of_patience and not is_last:
                _logger.info("stopping at step %d: the best is step %d", step, progress.best_step)
        if (
            must_save
            or self.is_done
            or step % train.checkpoint_every == 0
            or progress.best_step == step
        ):
            items = self._items(self.state)
            if self.plan.mesh.shape["fsdp"] == 1:  # What fits on a device fits on its host.
                items = sharding.to_host(items)
            if not all(map(_is_finite, jax.tree.leaves(items))):
                raise self._diverged(f"the weights of step {step} are not finite")
            if self._logs:
                self._logs.flush()
            self.folder.checkpoints.save(progress, items)
            self._saved = step

    def _log_update(self) -> None:
        if not self._logs or self.progress.loss is None:
            return
        progress, now = self.progress, self.numbers(self.progress.step - 1)
        values = {"loss": self.progress.loss}
        if "epsilon" in now.knobs:
            values["epsilon"] = now.knobs["epsilon"]
        if progress.choices:
            values |= progress.dose() | {"reference_share": progress.reference_share}
        values |= {"learning_rate": now.learning_rate, **self._rate, **progress.extras}
        self._logs.write("train", self.progress.step, values)

    def _validate(self) -> dict[str, float]:
        """Scores the model as it stands, and notes if it is the best."""
        corpus, most = self.plan.corpus, self.config.train.eval_items
        runner = self._runner(corpus.split("val").thinned(most))
        config = changed(self.config, {"eval.references": most})
        # A run that keeps an earlier default length keeps it here, so that its steps compare.
        limit = corpus.length if self.plan.implied else 0
        model = Trained(self.plan.decoded, self.state.parameters)
        scores = validate(runner, model, corpus, config, limit)
        if not np.isfinite(next(iter(scores.values()))):
            raise self._diverged(f"the validation loss of step {self.progress.step} is not finite")
        progress, train = self.progress, self.config.train
        score = merit(scores, self.config, self.plan.corpus.source_kind)
        name = selected(self.config, self.plan.corpus.source_kind, "nll" not in scores)
        self._scored = f"val {name}={scores[name]:.3f}"
        progress.best_step, progress.best_score = progress.regular_step, progress.regular_score
        now = Standing(score, self._epsilon(progress.step))
        if (
            progress.best_step is None
            or progress.best_score is None
            or now.replaces(Standing(progress.best_score, self._epsilon(progress.best_step)))
        ):
            progress.best_step, progress.best_score = progress.step, score
        if progress.step % train.eval_every == 0:
            progress.regular_step, progress.regular_score = progress.best_step, progress.best_score
        return scores | ({"epsilon": now.epsilon} if now.epsilon < 1 else {})

    def _diverged(self, cause: str) -> RunError:
        return RunError(f"{DIVERGED}: {cause}; {self._kept}. Try a lower optimizer.learning_rate")

    @property
    def _kept(self) -> str:
        step = self._saved
        return f"the checkpoint of step {step} is kept" if step else "nothing was saved"


def _is_finite(array: np.ndarray | jax.Array) -> bool:
    """It is worked out where the array is."""
    return bool(array.__array_namespace__().isfinite(array).all())


def _mean(extra: Any, slot: int, tokens: float) -> float:
    """An extra is a sum over the tokens, or a pair of a sum and what it is to be divided by."""
    total, count = (x[slot] for x in extra) if isinstance(extra, tuple) else (extra[slot], tokens)
    return float(total) / float(count) if count else 0.0
