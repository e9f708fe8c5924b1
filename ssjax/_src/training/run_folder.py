"""A run's folder: what it says about the run, and the models that it holds."""

import contextlib
import dataclasses
import functools
import importlib.metadata
from collections.abc import Iterator
from typing import Any

import filelock
from etils import epath
from jax.sharding import Mesh

from ssjax._src import files, sharding
from ssjax._src.data.catalogue import open_corpus
from ssjax._src.data.corpus import Corpus
from ssjax._src.errors import UserError
from ssjax._src.metrics.runner import Trained
from ssjax._src.models.architecture import Architecture, Parameters
from ssjax._src.training.checkpoints import Checkpoints
from ssjax._src.training.effects import effective
from ssjax._src.training.fields import build, changed, flatten
from ssjax.config import Config

FORMAT_VERSION = 1
_MANIFEST = "run.json"
_LIBRARIES = ("ssjax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")
# These change where and how a run is computed or watched, not what it learns.
FREE_FIELDS = (
    "train.steps",
    "train.log_every",
    "train.checkpoint_every",
    "train.accumulate",
    "train.remat",
    "mesh.fsdp",
    "data.memory_gb",
    "eval.batch_size",
    # Checked by what they hold, so that they can move.
    "data.path",
    "method.checkpoint",
)


class Busy(UserError):
    """A run folder that another process is training in."""


def architecture_of(config: Config, data: dict[str, Any]) -> Architecture:
    """`data` is a result of `describe_data`."""
    return Architecture(
        **dataclasses.asdict(config.model),
        vocabulary=len(data["vocabulary"]) + 3,
        source_kind=data["source_kind"],
        source_shape=tuple(data["source_shape"]),
        precision=config.train.precision,
    )


def describe_data(corpus: Corpus) -> dict[str, Any]:
    """What a run must remember of its data, to know it again and to decode without it."""
    return {
        "fingerprint": corpus.fingerprint,
        "source_kind": corpus.source_kind,
        "source_shape": list(corpus.source_shape),
        "length": corpus.length,
        "backbone": corpus.backbone,
        "vocabulary": corpus.vocabulary.words,
        "source_vocabulary": corpus.source_vocabulary and corpus.source_vocabulary.words,
    }


def refuse_changes(before: dict[str, Any], now: dict[str, Any], where: epath.Path) -> None:
    """Both are results of `effective`."""
    names = [n for n in before if n in now and n not in FREE_FIELDS and before[n] != now[n]]
    if names:
        listing = ", ".join(
            f"{name} was {before[name]!r} and is now {now[name]!r}" for name in names
        )
        raise UserError(
            f"{where} holds a different run: {listing}; undo that, or use a new --workdir"
        )


class RunFolder:
    def __init__(self, path: epath.PathLike) -> None:
        self.path = files.absolute(path)
        self.checkpoints = Checkpoints(self.path / "checkpoints")

    def exists(self) -> bool:
        return (self.path / _MANIFEST).exists()

    @functools.cached_property
    def manifest(self) -> dict[str, Any]:
        if not self.exists():
            hint = ""
            if (self.path / "sweep.json").exists():
                hint = f"; it is a sweep, whose runs are in {self.path / 'runs'}/ARM/seedN"
            elif (self.path / "cases.json").exists():
                hint = f"; it is a sweep, whose runs are in {self.path}/CASE/runs/ARM/seedN"
            raise UserError(f"{self.path} is not a run folder: it has no {_MANIFEST}{hint}")
        manifest = files.read_json(self.path / _MANIFEST)
        version = manifest.get("format_version") if isinstance(manifest, dict) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise UserError(
                f"{self.path} has format version {version}, and this ssjax reads up to "
                f"{FORMAT_VERSION}; upgrade ssjax"
            )
        if version is None or not {"config", "data", "teacher"} <= manifest.keys():
            raise UserError(f"{self.path / _MANIFEST} is damaged: some of its keys are missing")
        return manifest

    @property
    def config(self) -> Config:
        return build(self.manifest["config"])

    @property
    def architecture(self) -> Architecture:
        return architecture_of(self.config, self.manifest["data"])

    def check(self, config: Config, corpus: Corpus) -> None:
        """Refuses to begin in a foreign folder, or to go on with other settings or data."""
        if not self.exists():
            files.require_empty(self.path, "run")
            return
        refuse_changes(effective(self.config), effective(config), self.path)
        self._require_data(config, corpus)

    def write(self, config: Config, corpus: Corpus, teacher: int | None) -> None:
        """`teacher` is the checksum of the frozen model that the method uses, if any."""
        manifest = {
            "format_version": FORMAT_VERSION,
            "versions": {name: importlib.metadata.version(name) for name in _LIBRARIES},
            "config": {n: v for n, v in flatten(config).items() if not n.startswith("sweep.")},
            "teacher": teacher,
            "data": describe_data(corpus),
        }
        files.write_json(self.path / _MANIFEST, manifest)
        self.manifest = manifest

    def corpus(self, moved_to: str | None = None) -> Corpus:
        """The data that the run was trained on."""
        config = changed(self.config, {"data.path": moved_to} if moved_to else {})
        if config.data.path and not moved_to and not epath.Path(config.data.path).exists():
            raise UserError(
                f"the run's dataset {config.data.path} is gone; give its place in --data"
            )
        corpus = open_corpus(config.data)
        self._require_data(config, corpus)
        return corpus

    def _require_data(self, config: Config, corpus: Corpus) -> None:
        if describe_data(corpus) != self.manifest["data"]:
            name = (
                f"data.path={config.data.path}"
                if config.data.path
                else f"data.task={config.data.task}"
            )
            raise UserError(f"{name} is not the dataset that {self.path} was trained on")

    def find_step(self, wanted: str) -> int:
        """`wanted` is best, latest or a number. With no validation, the best is the latest."""
        steps = self.checkpoints.steps() if self.manifest else []
        if not steps:
            raise UserError(f"{self.path} has no checkpoint yet")
        if wanted == "best":
            step = self.checkpoints.progress(steps[-1]).best_step or steps[-1]
        else:
            step = steps[-1] if wanted == "latest" else int(wanted)
        if step not in steps:
            kept = ", ".join(map(str, steps))
            raise UserError(f"{self.path} has no checkpoint of step {step}, only of {kept}")
        return step

    def parameters(self, step: int) -> Parameters:
        like = {"parameters": self.architecture.shapes()}
        return self.checkpoints.restore(step, like)["parameters"]

    def model(self, step: int, mesh: Mesh) -> Trained:
        return Trained(self.architecture, sharding.place_parameters(mesh, self.parameters(step)))

    def require_peer(self, corpus: Corpus, role: str) -> None:
        """Refuses to teach or judge a model that has other tokens or another kind of source."""
        theirs = describe_data(corpus)
        for key in ("vocabulary", "source_vocabulary", "source_kind", "source_shape", "backbone"):
            if self.manifest["data"][key] != theirs[key]:
                raise UserError(
                    f"{role}: {self.path} was trained with another {key.replace('_', ' ')}"
                )

    @property
    def status(self) -> str:
        """running, finished, failed or stopped. A killed run stays `running`."""
        path = self.path / "status.json"
        return files.read_json(path)["status"] if path.exists() else "running"

    def mark(self, status: str) -> None:
        files.write_json(self.path / "status.json", {"status": status})

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other trainers out. The system frees the lock when its process dies."""
        self.path.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as stack:
            if files.is_local(self.path):
                try:
                    stack.enter_context(filelock.FileLock(self.path / ".lock", timeout=0))
                except filelock.Timeout:
                    raise Busy(f"another process is training in {self.path}") from None
            yield
