"""Warm starts: a run whose first weights are another run's."""

import dataclasses
import logging
from typing import Any

from jax.sharding import Mesh

from ssjax._src.data.corpus import Corpus
from ssjax._src.errors import UserError
from ssjax._src.runs import code, identity, leaks
from ssjax._src.runs.folder import Origin, RunFolder
from ssjax._src.runs.peers import require_peer
from ssjax.config import Config


@dataclasses.dataclass(frozen=True)
class Start:
    """The run that `train.init_from` names, or with `continues`, `train.continue_from`."""

    folder: RunFolder
    continues: bool

    @classmethod
    def of(cls, config: Config) -> "Start | None":
        path = config.train.continue_from or config.train.init_from
        return cls(RunFolder(path), bool(config.train.continue_from)) if path else None

    @property
    def field(self) -> str:
        return "train.continue_from" if self.continues else "train.init_from"

    @property
    def step(self) -> int:
        return self.folder.find_step("latest" if self.continues else "best")

    @property
    def origin(self) -> Origin:
        before = self.folder.origin.earlier_steps if self.folder.origin else 0
        return Origin(self.folder.model_checksum(self.step), (before + self.step) * self.continues)

    def require_fit(self, config: Config, corpus: Corpus) -> None:
        """Refuses another vocabulary or architecture. Dropout and a base's place are neither."""
        if not self.folder.exists():
            raise UserError(f"{self.field}: {self.folder.path} is not a run folder")
        require_peer(self.folder, corpus, self.field)
        if not self.folder.config.train.steps:
            raise UserError(f"{self.field}: {self.folder.path} is untuned; leave {self.field} out")
        theirs = code.identities(self.folder.manifest["config"])
        ours = {n: x for n, x in identity.effective(config).items() if n.startswith("model.")}
        ours.pop("model.dropout", None)
        was, now = identity.Identity(config=theirs), identity.Identity(config=ours)
        for name, _, _ in identity.differences(was, now):
            if name.startswith("model."):
                raise UserError(
                    f"{self.field}: {self.folder.path} has another architecture, with "
                    f"{name}={theirs.get(name)} where this run has {ours.get(name)}"
                )
        leaks.require_unseen(self.folder, corpus, config, self.field)

    def restore(self, like: dict[str, Any], mesh: Mesh) -> dict[str, Any]:
        """The parameters, and if the run continues, the moments."""
        names = ("parameters", "moments") if self.continues else ("parameters",)
        return self.folder.restore(self.step, {name: like[name] for name in names}, mesh)

    def require_same(self, begun: RunFolder) -> None:
        """For a run that has begun. Its start may since have trained on, moved or gone."""
        earlier = Start.of(begun.config)
        if not self.folder.checkpoints.steps() or self.origin == begun.origin:
            return
        if not earlier or earlier.folder.path != self.folder.path:
            raise UserError(
                f"{self.field}: the model in {self.folder.path} is not the one that {begun.path} "
                "began from; name that one, or use a new --workdir"
            )
        logging.getLogger("ssjax").warning(
            "%s has changed since %s began from it. The run goes on from its own checkpoint; "
            "to begin from the new model, use a new --workdir",
            *(self.folder.path, begun.path),
        )
