"""One run in training: its state, its next inputs, and what it logs, validates and saves."""

import contextlib
import dataclasses
import logging
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from ssjax._src import cluster, sharding
from ssjax._src.core.loss import Loss
from ssjax._src.data.batches import Batch
from ssjax._src.data.corpus import Split
from ssjax._src.errors import RunError, UserError
from ssjax._src.measures import programs
from ssjax._src.measures.runner import Oracle, Runner, Trained
from ssjax._src.measures.validation import merit, validate
from ssjax._src.methods import method
from ssjax._src.methods.dagger import Store
from ssjax._src.methods.method import needs_checkpoint
from ssjax._src.runs.checkpoints import Damaged, checksum
from ssjax._src.runs.folder import RunFolder, placed
from ssjax._src.runs.logs import Line, Logs, read_metrics
from ssjax._src.runs.teacher import Teacher
from ssjax._src.training.objective import Knobs
from ssjax._src.training.plan import Plan
from ssjax._src.training.step import State

_logger = logging.getLogger("ssjax")


class Trainer:
    """Opens a run folder and resumes from it. `stack` releases the folder when it closes."""

    def __init__(self, plan: Plan, folder: RunFolder, stack: contextlib.ExitStack) -> None:
        self.plan, self.folder, self.config = plan, folder, plan.config
        folder.check(plan.config, plan.corpus)
        teacher = self._find_teacher()
        self.teacher = placed(teacher, plan.mesh) if teacher else None
        if self.teacher:
            # The step is built for this model, whatever has become of the folder that it is from.
            self.plan = dataclasses.replace(plan)
            vars(self.plan)["teacher"] = self.teacher
        if cluster.is_primary():
            stack.enter_context(folder.locked())
        cluster.wait_for_all("locked")

        split = self._training_split()
        self._epsilon = method.epsilon_schedule(self.config, len(split.tokens))
        self._temperature = method.temperature_schedule(self.config, len(split.tokens))
        batches = plan.batches(split)
        is_dagger = self.config.method.sequences == "dagger"
        self._store = Store.empty(self.config.method.dagger, batches) if is_dagger else None
        damaged = self._resume()
        self.resumed_from = self._saved = self.progress.step
        span = (self.progress.step, self.config.train.steps)
        self.batches: Iterator[tuple[Batch, int]] = (
            map(self._store.batch, range(*span)) if self._store else batches.between(*span)
        )
        self._logs: Logs | None = None
        # Up to here the folder is as it was found, so a refusal or an error has cost nothing.
        logged = [line for line in read_metrics(folder.path) if line["step"] == self._saved]
        if cluster.is_primary():
            self._open_for_writing(teacher, damaged, stack)
        if self._saved == self.config.train.steps:
            self._end_at_saved_step(logged)

    def _find_teacher(self) -> Teacher | None:
        if not needs_checkpoint(self.config.method):
            return None
        if not self.folder.exists():
            assert self.plan.teacher
            return self.plan.teacher.as_teacher(self.plan.teacher.find_step("best"), self.folder)
        teacher = self.folder.kept_teacher(self.config.method.checkpoint)
        self.folder.require_same_teacher(teacher, RunFolder(self.config.method.checkpoint))
        return teacher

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
        folder.write(self.config, self.plan.corpus, expected)
        if is_new:
            folder.mark("running")
        if teacher and not Teacher.read(folder.path, folder.manifest["teacher"]):
            teacher.write(folder.path)
        for damaged_step, error in damaged.items():
            folder.checkpoints.set_aside(damaged_step, error)
        self._logs = Logs(folder.path, step, keeps)
        stack.callback(self._logs.close)

    def _end_at_saved_step(self, logged: list[Line]) -> None:
        """Logs and validates a last step that was saved on the way to a later one."""
        every, validated = self.config.train.eval_every, any("nll" in line for line in logged)
        if not any("loss" in line for line in logged):
            self._log_update()
        if every and self._saved % every and not validated:
            scores = self._validate()
            if self._logs:
                self.folder.checkpoints.amend(self.progress)
                self._logs.write("val", self._saved, scores)
        if self._logs:
            self._logs.flush()

    def _training_split(self) -> Split:
        split = self.plan.corpus.split("train")
        if self.config.method.sequences != "samples":
            return split
        assert self.teacher is not None
        length = self.plan.corpus.length
        tokens = self._runner("train")(programs.sample, [self.teacher], split.items, length=length)
        return dataclasses.replace(split, tokens=tokens)

    def _resume(self) -> dict[int, Damaged]:
        """Takes up the newest whole step, and returns the damaged ones after it."""
        state = State.initial(self.plan.architecture.initial_parameters(self.config.seed))
        checkpoints = self.folder.checkpoints
        self.progress, items, damaged = checkpoints.newest_whole(self._items(state))
        if self.progress.step > self.config.train.steps:
            raise UserError(
                f"train.steps={self.config.train.steps}, but {self.folder.path} is already at step "
                f"{self.progress.step}"
            )
        if items:
            state = State(items["parameters"], items["moments"])
            if self._store:
                self._store.arrays = jax.tree.map(np.array, items["store"])
        progress = self.progress
        self.folder.complete(progress)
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
        return damaged

    def _items(self, state: State) -> dict[str, Any]:
        return state._asdict() | ({"store": self._store.arrays} if self._store else {})

    def _runner(self, split: str) -> Runner:
        return Runner(
            mesh=self.plan.mesh,
            split=self.plan.corpus.split(split),
            seed=self.config.seed,
            batch_size=self.config.eval.batch_size,
        )

    @property
    def _model(self) -> Trained:
        return Trained(self.plan.architecture, self.state.parameters)

    def knobs(self, step: int) -> Knobs:
        """The numbers of the update that follows `step` finished ones."""
        chooses = self.config.method.feed != "teacher_forcing"
        return Knobs(
            seed=self.config.seed,
            step=step,
            epsilon=self._epsilon(step),
            position_rate=self.config.method.schedule.position_rate if chooses else 1.0,
            temperature=self._temperature(step),
            learning_rate=method.learning_rate(self.config.optimizer, step),
        )

    def next_stop(self) -> int:
        """The next step at which the host needs the model."""
        train, step = self.config.train, self.progress.step
        periods = [train.checkpoint_every, train.eval_every, max(train.log_every, self.plan.slots)]
        periods += [self._store.settings.every] if self._store else []
        return min(train.steps, *((step // every + 1) * every for every in periods if every))

    def begin_stretch(self) -> None:
        step = self.progress.step
        if self._store and step % self._store.settings.every == 0:
            expert = self.teacher or Oracle(self.plan.architecture.vocabulary)
            self._store.collect(step, self._runner("train"), expert, self._model)

    def end_stretch(self, losses: Loss, seconds: float, *, must_save: bool) -> None:
        """Takes in the losses of the updates just done, one each, and does what is then due."""
        train, progress = self.config.train, self.progress
        progress.seconds += seconds
        columns = (losses.total, losses.tokens, losses.kept, losses.choices)
        for total, tokens, kept, choices in np.transpose(columns).tolist():
            if not np.isfinite(total):
                raise self._diverged(f"the loss of step {progress.step + 1} is {total}")
            progress.step += 1
            progress.kept += kept
            progress.choices += choices
            progress.loss = total / tokens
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
        if must_save or is_last or step % train.checkpoint_every == 0 or progress.best_step == step:
            items = sharding.to_host(self._items(self.state))
            if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(items)):
                raise self._diverged(f"the weights of step {step} are not finite")
            if self._logs:
                self._logs.flush()
            self.folder.checkpoints.save(progress, items)
            self._saved = step

    def _log_update(self) -> None:
        if not self._logs or self.progress.loss is None:
            return
        knobs = self.knobs(self.progress.step - 1)
        values = {
            "loss": self.progress.loss,
            "epsilon": knobs.epsilon,
            "reference_share": self.progress.reference_share,
            "replaced_tokens": self.progress.dose()["replaced_tokens"],
            "learning_rate": knobs.learning_rate,
        }
        self._logs.write("train", self.progress.step, values)

    def _validate(self) -> dict[str, float]:
        """Scores the model as it stands, and notes if it is the best."""
        scores = validate(self._runner("val"), self._model, self.plan.corpus, self.config)
        if not np.isfinite(scores["nll"]):
            raise self._diverged(f"the validation loss of step {self.progress.step} is not finite")
        progress, train = self.progress, self.config.train
        score = merit(scores, self.config, self.plan.corpus.source_kind)
        progress.best_step, progress.best_score = progress.regular_step, progress.regular_score
        if progress.best_score is None or score > progress.best_score:
            progress.best_step, progress.best_score = progress.step, score
        if progress.step % train.eval_every == 0:
            progress.regular_step, progress.regular_score = progress.best_step, progress.best_score
        return scores

    def _diverged(self, cause: str) -> RunError:
        kept = (
            f"the checkpoint of step {self._saved} is kept" if self._saved else "nothing was saved"
        )
        return RunError(f"training diverged: {cause}; {kept}. Try a lower optimizer.learning_rate")
