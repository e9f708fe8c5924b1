"""From a config to what will be run. It makes every check, and compiles and writes nothing."""

import dataclasses
import functools
import math

from jax.sharding import Mesh

from ssjax._src import sharding
from ssjax._src.data.batches import Batches
from ssjax._src.data.catalogue import open_corpus
from ssjax._src.data.corpus import Corpus, Split, describe_data
from ssjax._src.errors import UserError
from ssjax._src.methods import method
from ssjax._src.methods.method import needs_checkpoint
from ssjax._src.models.architecture import Architecture
from ssjax._src.models.catalogue import open_model
from ssjax._src.runs.effective import horizon_warnings, resolved
from ssjax._src.runs.folder import RunFolder
from ssjax._src.settings.checks import check_fields
from ssjax._src.training.checks import check_config
from ssjax._src.training.limits import check_sizes
from ssjax._src.training.objective import Objective
from ssjax._src.training.step import Step
from ssjax.config import Config

# Parameters times rows. Below it a step takes milliseconds, and a dispatch or a compilation costs
# more than padding does.
_SMALL = 32_000_000
_SLOTS = 25


@dataclasses.dataclass(frozen=True)
class Plan:
    config: Config
    corpus: Corpus
    architecture: Architecture
    mesh: Mesh

    @classmethod
    def of(cls, config: Config, mesh: Mesh | None = None, *, compile_only: bool = False) -> "Plan":
        """`compile_only` allows a run that is too large to take place on this host."""
        check_fields(config)
        config = resolved(config)
        mesh = mesh or sharding.make_mesh(config.mesh.fsdp)
        corpus = open_corpus(config.data)
        check_config(config, corpus, mesh.size)
        check_sizes(config, corpus, mesh, compile_only=compile_only)
        if config.eval.judge and not corpus.exact:
            RunFolder(config.eval.judge).require_peer(corpus, "eval.judge")
        return cls(config, corpus, open_model(config, describe_data(corpus)), mesh)

    def warnings(self) -> list[str]:
        """What is allowed, but probably not what was meant."""
        found = horizon_warnings(self.config, len(self.corpus.split("train").tokens))
        if self.config.data.path:
            from ssjax._src.data.stored import encoding_warnings

            found += encoding_warnings(self.corpus)
        return found

    @functools.cached_property
    def teacher(self) -> RunFolder | None:
        """The frozen model that labels or generates the training data, if the method has one."""
        if not needs_checkpoint(self.config.method):
            return None
        folder = RunFolder(self.config.method.checkpoint)
        if not folder.exists():
            raise UserError(f"method.checkpoint: {folder.path} is not a run folder")
        folder.require_peer(self.corpus, "method.checkpoint")
        return folder

    @functools.cached_property
    def is_small(self) -> bool:
        parameters = sum(math.prod(x.shape) for x in self.architecture.shapes().values())
        return parameters * self.config.train.batch_size < _SMALL

    @property
    def slots(self) -> int:
        """The most updates that one dispatch takes."""
        return _SLOTS if self.is_small and self.mesh.size == 1 else 1

    @functools.cached_property
    def step(self) -> Step:
        settings, optimizer, train = self.config.method, self.config.optimizer, self.config.train
        labels = self.teacher if settings.target == "checkpoint" else None
        objective = Objective(
            architecture=self.architecture,
            feed=method.feed_of(settings),
            passes=settings.passes,
            target=settings.target,
            teacher=labels.architecture if labels else None,
            draw_labels=settings.draw_labels,
            replayed=settings.sequences == "dagger",
            remat=train.remat,
        )
        return Step(
            objective=objective,
            mesh=self.mesh,
            accumulate=train.accumulate,
            clip_norm=optimizer.clip_norm,
            weight_decay=optimizer.weight_decay,
            betas=(optimizer.beta1, optimizer.beta2),
        )

    def batches(self, split: Split) -> Batches:
        config, size = self.config, self.config.train.batch_size
        return Batches(
            split=split,
            seed=config.seed,
            size=size,
            rows=sharding.local_rows(self.mesh, size).astype("int32"),
            groups=self.mesh.size * config.train.accumulate,
            # Under any other target a row can run on past its reference.
            tight=not self.is_small and config.method.target == "reference",
            with_arcs=config.method.target == "oracle",
        )
