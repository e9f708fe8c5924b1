"""A run's folder: what it says about the run, and the models that it holds."""

import contextlib
import functools
import importlib.metadata
import os
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from etils import epath
from jax.sharding import Mesh

from ssjax._src import files
from ssjax._src.data.corpus import Corpus, describe_data, other_tokens
from ssjax._src.errors import UserError, refuse_if
from ssjax._src.inference.runner import Trained
from ssjax._src.inference.wrappers import Erasing
from ssjax._src.measures.validation import logged_standings
from ssjax._src.methods.building import OpenMethod, as_decoded, open_method
from ssjax._src.models.architecture import Architecture, Parameters
from ssjax._src.models.catalogue import open_model
from ssjax._src.runs import base, code, identity, migrate
from ssjax._src.runs.checkpoints import Checkpoints, Damaged, Progress, checksum, require_usable
from ssjax._src.runs.logs import EVENTS, read_metrics
from ssjax._src.runs.manifest import describe_method, fault_in, may_wrap, method_shapes
from ssjax._src.settings import user_code
from ssjax._src.settings.fields import DEFAULTS, build, changed, flatten
from ssjax.config import Config

EVALUATIONS = "evaluations"
SEEN = "seen.npy"
TEACHER = "teacher.safetensors"
_MANIFEST = "run.json"
_STATUS = "status.json"
_STATUSES = ("running", "finished", "failed", "stopped")
_LIBRARIES = ("ssjax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")


class Busy(UserError):
    """A run folder that another process is training in."""


class Origin(NamedTuple):
    """The checksum of a run's first weights, and the steps that it counts before its own."""

    checksum: int
    earlier_steps: int


class RunFolder:
    """`trust_code` lets the folder's copies of a user's files run.

    `base` is where the pretrained model that the run tunes is now, if that has moved.
    """

    def __init__(
        self, path: epath.PathLike, trust_code: bool = False, base: str | None = None
    ) -> None:
        self.path, self.trust_code, self.base = files.absolute(path), trust_code, base
        self.checkpoints = Checkpoints(self.path / "checkpoints")

    def exists(self) -> bool:
        return files.size(self.path / _MANIFEST) is not None

    @functools.cached_property
    def manifest(self) -> dict[str, Any]:
        if not self.exists():
            hint = ""
            if (self.path / "sweep.json").exists():
                hint = f"; it is a sweep, whose runs are in {self.path / 'runs'}/ARM/seedN"
            elif (self.path / "cases.json").exists():
                hint = f"; it is a sweep, whose runs are in {self.path}/CASE/runs/ARM/seedN"
            raise UserError(f"{self.path} is not a run folder: it has no {_MANIFEST}{hint}")
        advice = f"restore it from a copy, or move {self.path} away and train again"
        try:
            manifest = files.read_json(self.path / _MANIFEST)
        except UserError as error:
            raise UserError(f"{error}; {advice}") from None
        version = manifest.get("format_version") if isinstance(manifest, dict) else None
        if isinstance(version, int) and version > migrate.FORMAT:
            raise UserError(
                f"{self.path} has format version {version}, and this ssjax reads up to "
                f"{migrate.FORMAT}; upgrade ssjax"
            )
        with contextlib.suppress(*migrate.MISSHAPEN):
            manifest = migrate.manifest(manifest)
        if fault := fault_in(manifest):
            raise UserError(f"{self.path / _MANIFEST} is damaged: {fault}; {advice}")
        return manifest

    @property
    def config(self) -> Config:
        config = build(code.opened(self.manifest["config"], self.path, trust=self.trust_code))
        if self.base:
            if not base.is_pretrained(config):
                raise UserError(f"--base: {self.path} does not tune a pretrained model")
            is_name = base.hub_name(self.base) and not os.path.isabs(config.model.name)
            config.model.name = self.base if is_name else str(files.absolute(self.base))
        return config

    @property
    def architecture(self) -> Architecture:
        return self.reading(self.manifest["data"])

    def reading(self, data: dict[str, Any]) -> Architecture:
        """The model alone, for the data with this description."""
        config = self.config
        if base.is_pretrained(config):
            where = f"--base, or for good in model.name of the `ssjax train` for {self.path}"
            base.require_base(config.model.name, config.model.revision, where)
        return open_model(config, data)

    @property
    def _has_step_zero(self) -> bool:
        """Whether the run began from a pretrained model as it was published."""
        return base.is_pretrained(self.config) and not self.origin

    def check(self, config: Config, corpus: Corpus) -> None:
        """Refuses to begin in a foreign folder, or to go on with other settings or data."""
        require_usable(self.path)
        if not self.exists():
            files.require_empty(self.path, "run")
            for name in (_STATUS, TEACHER, SEEN, EVENTS, EVALUATIONS):
                path = self.path / name
                if any(path.iterdir()) if path.is_dir() else path.exists():
                    raise UserError(
                        f"--workdir: {self.path} has {name} but is not a run folder; "
                        "name another folder"
                    )
            return
        found = self._differences(config, corpus)
        for name in identity.STARTS:
            was, now = self.manifest["config"].get(name, ""), flatten(config)[name]
            if bool(was) != bool(now):
                words = f"{name} was {was!r} and is now {now!r}"
                found.append(identity.Difference(name, identity.Remedy.REFUSE, words))
        identity.refuse(found, self.path)
        self._require_data(config, corpus)

    def _differences(self, config: Config, corpus: Corpus) -> list[identity.Difference]:
        stored, asked = flatten(self.config), flatten(config)
        # The folder's copies of a user's files are not run. Equal files take their place.
        names = {*user_code.code_fields(stored), *user_code.code_fields(asked)} - {"eval.measures"}
        read = identity.of_settings(config, corpus)
        was = identity.Identity(config=code.identities(self.manifest["config"]))
        builders = {name: read.config[name] for name in names if name in read.config}
        found = identity.differences(was, identity.Identity(config=builders))
        if found := [each for each in found if each.name in builders]:
            return found
        kept = build(stored | {name: asked[name] for name in builders})
        before = identity.of_settings(kept, corpus)
        before = before.but(
            config={**before.config, "eval.measures": was.config.get("eval.measures", "")}
        )
        chose = identity.choosing(config, corpus.source_kind) if self._has_chosen() else ()
        return identity.differences(before, read, chose)

    def _has_chosen(self) -> bool:
        try:
            return any(self.progress(step).best_step for step in self.checkpoints.steps())
        except Damaged:
            return True

    def write(
        self,
        config: Config,
        corpus: Corpus,
        teacher: int | None,
        start: Origin | None,
        implied: Mapping[str, int] | None = None,
        method: OpenMethod | None = None,
    ) -> None:
        """`teacher` is the checksum of the frozen model that the method uses, if any.

        `implied` has the values that stand for defaults which have changed since the run began.
        """
        fields = {n: v for n, v in flatten(config).items() if not n.startswith("sweep.")}
        manifest = {
            "format_version": migrate.FORMAT,
            "versions": {name: importlib.metadata.version(name) for name in _LIBRARIES},
            "config": code.keep(fields, self.path),
            "teacher": teacher,
            "start": start and start._asdict(),
            "data": describe_data(corpus),
            "implied": dict(implied or {}),
            "output_length": max(corpus.output_length(corpus.split(n)) for n in corpus.loaders),
        }
        manifest |= {"method": describe_method(method)} if method else {}
        files.write_json(self.path / _MANIFEST, manifest)
        self.manifest = manifest

    @property
    def origin(self) -> Origin | None:
        """The weights that the run began from, unless they were drawn."""
        match self.manifest.get("start"):
            case None:
                return None
            case {"checksum": int(checksum), "earlier_steps": int(steps)}:
                return Origin(checksum, steps)
        raise UserError(f"{self.path / _MANIFEST} has a damaged 'start'; restore it from a copy")

    def corpus(self, moved_to: str | None = None) -> Corpus:
        """The data that the run was trained on."""
        config = changed(self.config, {"data.path": moved_to} if moved_to else {})
        if config.data.path and not moved_to and not files.absolute(config.data.path).exists():
            raise UserError(
                f"the run's dataset {config.data.path} is gone; give its place in --data"
            )
        corpus = base.corpus_of(config, self.manifest["data"])
        self._require_data(config, corpus)
        return corpus

    def any_corpus(self, path: str) -> Corpus:
        """The run's own dataset, or any other that its model can read."""
        from ssjax._src.data.prepared import open_prepared
        from ssjax._src.data.stored import opened_for

        kept, prepared = self.manifest["data"], open_prepared(path)
        has_own_columns = kept.get("columns") in (None, prepared.columns_fingerprint)
        if has_own_columns and prepared.fingerprint == kept["fingerprint"]:
            return self.corpus(path)
        refuse_if(not self.config.data.path, f"{self.path} knows only the words of its exact task")
        config = changed(self.config, {"data.path": path})
        corpus = opened_for(config, kept, has_base=base.is_pretrained(config))
        if base.is_pretrained(config):
            unused = {"data.prompt": DEFAULTS["data.prompt"]} if prepared.has_conversations else {}
            return corpus or base.corpus_of(changed(config, unused))
        other = other_tokens(kept, describe_data(corpus)) if corpus else "kind of example"
        if other or not corpus:
            raise UserError(f"{self.path} was trained with another {other} than this data has")
        return corpus

    def _require_data(self, config: Config, corpus: Corpus) -> None:
        was, now = map(identity.of_data, (self.manifest["data"], describe_data(corpus)))
        if identity.differences(was, now):
            name = (
                f"data.path={config.data.path}"
                if config.data.path
                else f"data.task={config.data.task}"
            )
            raise UserError(f"{name} is not the dataset that {self.path} was trained on")

    def find_step(self, wanted: str) -> int:
        """`wanted` is best, latest or a number. With no validation, the best is the latest.

        The best is the one of an unbroken run. If that is gone or unknown, it raises `Damaged`.
        Step 0 is a pretrained model before any tuning, which needs no checkpoint.
        """
        steps = self.checkpoints.steps() if self.manifest else []
        asked = int(wanted) if wanted.isdecimal() else self.manifest["config"]["train.steps"]
        if not asked and self._has_step_zero:
            return 0
        if not steps:
            raise UserError(f"{self.path} has no checkpoint yet")
        if wanted == "best":
            return self._best(steps)
        step = steps[-1] if wanted == "latest" else int(wanted)
        if step not in steps:
            kept = ", ".join(map(str, steps))
            raise UserError(f"{self.path} has no checkpoint of step {step}, only of {kept}")
        return step

    def require_best(self) -> int:
        """The best step, once its parameters have been read whole. Otherwise raises `Damaged`."""
        step = self.find_step("best")
        if step:
            with self._advising(step):
                self.checkpoints.verify(step, self._stored_shapes)
        return step

    def _best(self, steps: list[int]) -> int:
        train, newest = self.config.train, steps[-1]
        with contextlib.suppress(UserError):
            if self.status == "finished":
                stopped_at = files.read_json(self.path / _STATUS).get("stopped_at")
                newest = max(newest, stopped_at if type(stopped_at) is int else train.steps)
        best = newest
        if train.eval_every:
            logged = functools.partial(self._best_in_log, newest, is_last=newest == train.steps)
            try:
                best = self.checkpoints.progress(newest).best_step or newest
            except Damaged as error:
                best = logged()[0] or 0
                if not best:
                    raise self._with_advice(error, newest) from error
            if best % train.eval_every and best != newest:
                best = migrate.best_of_extended(self.path, best, logged()[0], steps)
        if best not in steps:
            gone = Damaged(f"the best checkpoint in {self.path}, of step {best}, is gone")
            raise self._with_advice(gone, best)
        return best

    def _best_in_log(self, step: int, *, is_last: bool) -> tuple[int | None, float | None]:
        """The best step up to `step`, and its merit, if the log has every validation."""
        train = self.config.train
        source_kind = self.manifest["data"]["source_kind"]
        merits = logged_standings(read_metrics(self.path), self.config, source_kind)
        regular = range(train.eval_every, step + 1, train.eval_every)
        if not all(due in merits for due in regular) or (is_last and step not in merits):
            return None, None
        best = None
        for due in [*regular, *[step] * is_last]:
            best = due if best is None or merits[due].replaces(merits[best]) else best
        return best, merits[best].merit if best else None

    def complete(self, progress: Progress) -> None:
        """Fills in what a checkpoint of an earlier format did not record."""
        in_log = functools.partial(self._best_in_log, is_last=False)
        migrate.add_regular_best(progress, self.config.train.eval_every, in_log)

    @contextlib.contextmanager
    def _advising(self, step: int) -> Iterator[None]:
        try:
            yield
        except Damaged as error:
            raise self._with_advice(error, step) from error

    def _with_advice(self, error: Damaged, step: int) -> Damaged:
        # Training goes on from the newest whole step, so it comes by no earlier one again.
        is_newest = step >= max(self.checkpoints.steps(), default=0)
        first = "" if is_newest else f"move {self.checkpoints.folder} away and "
        return Damaged(f"{error}. To train it again, {first}run the command that trained it")

    def model_checksum(self, step: int) -> int:
        """The stored checksum of a step's parameters, which are not read."""
        if not step:
            return checksum(self.stored_parameters(0))
        with self._advising(step):
            return self.checkpoints.checksums(step)["parameters"]

    def parameters(self, step: int, mesh: Mesh | None = None) -> Parameters:
        kept = self.stored_parameters(step, mesh)
        return base.whole(self.architecture, kept, self.config.seed, mesh)

    def stored_parameters(self, step: int, mesh: Mesh | None = None) -> Parameters:
        """Without a pretrained model's frozen weights."""
        if not step:
            return base.stamp(self.config.model.revision)
        return self.restore(step, self._stored_shapes, mesh)["parameters"]

    @property
    def _stored_shapes(self) -> dict[str, Parameters]:
        model = self.architecture
        return {"parameters": base.stored(model, model.shapes() | method_shapes(self.manifest))}

    def progress(self, step: int) -> Progress:
        return self.checkpoints.progress(step) if step else Progress()

    def restore(self, step: int, like: dict[str, Any], mesh: Mesh | None = None) -> dict[str, Any]:
        with self._advising(step):
            return self.checkpoints.restore(step, like, mesh)

    def model(self, step: int, mesh: Mesh, corpus: Corpus | None = None) -> Trained:
        return Trained(self.decoded(corpus), self.parameters(step, mesh))

    def decoded(self, corpus: Corpus | None = None) -> Architecture:
        """The model, with whatever its method puts around it at inference.

        A pretrained one can read a `corpus` of another kind than it was tuned on.
        """
        model = self.reading(describe_data(corpus) if corpus else self.manifest["data"])
        return as_decoded(self.config, model) if may_wrap(self.manifest) else model

    @property
    def erasing(self) -> Erasing:
        return open_method(self.config).erasing if may_wrap(self.manifest) else ""

    @property
    def status(self) -> str:
        """running, finished, failed or stopped. A killed run stays `running`."""
        path = self.path / _STATUS
        if not self.exists() or files.size(path) is None:
            return "running"
        with contextlib.suppress(UserError, KeyError, TypeError):
            if (status := files.read_json(path)["status"]) in _STATUSES:
                return status
        raise UserError(f"{path} is damaged; run the command that trained it, which writes it anew")

    def mark(self, status: str, stopped_at: int | None = None) -> None:
        """`stopped_at` is the step at which `train.patience` ended the run."""
        early = {"stopped_at": stopped_at} if stopped_at else {}
        files.write_json(self.path / _STATUS, {"status": status, **early})

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other trainers out, where the file system has locks. A bucket has none."""
        with contextlib.ExitStack() as stack:
            if files.is_local(self.path):
                self.path.mkdir(parents=True, exist_ok=True)
                try:
                    stack.enter_context(files.locked(self.path / ".lock"))
                except BlockingIOError:
                    raise Busy(f"another process is training in {self.path}") from None
            yield
