"""One run in training: its state, its next inputs, and what it logs, validates and saves."""

import contextlib
import dataclasses
import logging
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from ssjax._src import sharding
from ssjax._src.core.loss import Loss
from ssjax._src.data.batches import Batch
from ssjax._src.data.corpus import Split
from ssjax._src.errors import RunError, UserError
from ssjax._src.metrics import programs
from ssjax._src.metrics.runner import Oracle, Runner, Trained
from ssjax._src.training import cluster, method
from ssjax._src.training.checkpoints import Progress, checksum
from ssjax._src.training.dagger import Store
from ssjax._src.training.logs import Logs
from ssjax._src.training.objective import Knobs
from ssjax._src.training.plan import Plan
from ssjax._src.training.run_folder import RunFolder
from ssjax._src.training.step import State
from ssjax._src.training.validation import merit, validate

_logger = logging.getLogger("ssjax")


class Run:
    """Opens a run folder and resumes from it. `stack` releases the folder when it closes."""

    def __init__(self, plan: Plan, folder: RunFolder, stack: contextlib.ExitStack) -> None:
        self.plan, self.folder, self.config = plan, folder, plan.config
        folder.check(plan.config, plan.corpus)
        self.teacher, teacher_checksum = self._load_teacher()
        if cluster.is_primary():
            stack.enter_context(folder.locked())
        cluster.wait_for_all("locked")

        split = self._training_split()
        self._epsilon = method.epsilon_schedule(self.config, len(split.tokens))
        self._temperature = method.temperature_schedule(self.config, len(split.tokens))
        batches = plan.batches(split)
        is_dagger = self.config.method.sequences == "dagger"
        self._store = Store.empty(self.config.method.dagger, batches) if is_dagger else None
        self._resume()
        self.resumed_from = self._saved = self.progress.step
        span = (self.progress.step, self.config.train.steps)
        self.batches: Iterator[tuple[Batch, int]] = (
            map(self._store.batch, range(*span)) if self._store else batches.between(*span)
        )
        self._logs = None
        if cluster.is_primary():
            folder.write(self.config, plan.corpus, teacher_checksum)
            folder.mark("running")
            self._logs = Logs(folder.path, self.progress.step)
            stack.callback(self._logs.close)

    def _load_teacher(self) -> tuple[Trained | None, int | None]:
        source = self.plan.teacher
        if source is None:
            return None, None
        parameters = source.parameters(source.find_step("best"))
        if self.folder.exists() and self.folder.manifest["teacher"] != checksum(parameters):
            raise UserError(
                f"method.checkpoint: the best model in {source.path} is not the one that "
                f"{self.folder.path} began with"
            )
        placed = sharding.place_parameters(self.plan.mesh, parameters)
        return Trained(source.architecture, placed), checksum(parameters)

    def _training_split(self) -> Split:
        split = self.plan.corpus.split("train")
        if self.config.method.sequences != "samples":
            return split
        assert self.teacher is not None
        length = self.plan.corpus.length
        tokens = self._runner("train")(programs.sample, [self.teacher], split.items, length=length)
        return dataclasses.replace(split, tokens=tokens)

    def _resume(self) -> None:
        state = State.initial(self.plan.architecture.initial_parameters(self.config.seed))
        checkpoints = self.folder.checkpoints
        self.progress, items = checkpoints.resume(self._items(state)) or (Progress(), None)
        if self.progress.step > self.config.train.steps:
            raise UserError(
                f"train.steps={self.config.train.steps}, but {self.folder.path} is already at step "
                f"{self.progress.step}"
            )
        if items:
            state = State(items["parameters"], items["moments"])
            if self._store:
                self._store.arrays = jax.tree.map(np.array, items["store"])
        if self.progress.best_step not in (None, *checkpoints.steps()):
            _logger.warning("the best checkpoint, of step %d, is gone", self.progress.best_step)
            self.progress.best_step = self.progress.best_score = None
        self.state = sharding.place_parameters(self.plan.mesh, state)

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
            if progress.step % train.log_every == 0 or progress.step == train.steps:
                self._log_update(total / tokens, kept / choices if choices else 1.0)

        step, is_last = progress.step, progress.step == train.steps
        if step == self._saved:
            return
        if train.eval_every and (step % train.eval_every == 0 or is_last):
            self._validate()
        if must_save or is_last or step % train.checkpoint_every == 0 or progress.best_step == step:
            items = sharding.to_host(self._items(self.state))
            if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(items)):
                raise self._diverged(f"the weights of step {step} are not finite")
            self.folder.checkpoints.save(progress, items)
            self._saved = step

    def _log_update(self, loss: float, reference_share: float) -> None:
        knobs = self.knobs(self.progress.step - 1)
        values = {
            "loss": loss,
            "epsilon": knobs.epsilon,
            "reference_share": reference_share,
            "replaced_tokens": self.progress.dose()["replaced_tokens"],
            "learning_rate": knobs.learning_rate,
        }
        if self._logs:
            self._logs.write("train", self.progress.step, values)

    def _validate(self) -> None:
        scores = validate(self._runner("val"), self._model, self.plan.corpus, self.config.eval)
        if not np.isfinite(scores["nll"]):
            raise self._diverged(f"the validation loss of step {self.progress.step} is not finite")
        if self._logs:
            self._logs.write("val", self.progress.step, scores)
        score = merit(scores, self.plan.corpus, self.config.train.select)
        if self.progress.best_score is None or score > self.progress.best_score:
            self.progress.best_step, self.progress.best_score = self.progress.step, score

    def _diverged(self, cause: str) -> RunError:
        kept = (
            f"the checkpoint of step {self._saved} is kept" if self._saved else "nothing was saved"
        )
        return RunError(f"training diverged: {cause}; {kept}. Try a lower optimizer.learning_rate")
