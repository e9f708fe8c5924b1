"""Opens a teacher or a judge: another run, or a pretrained model as it was published."""

from etils import epath

from ssjax._src import files
from ssjax._src.data.corpus import describe_data
from ssjax._src.data.pretrained import KIND
from ssjax._src.errors import UserError
from ssjax._src.models.pretrained.files import resolve
from ssjax._src.runs import base
from ssjax._src.runs.folder import RunFolder
from ssjax._src.settings.fields import build, flatten
from ssjax.config import Config


def open_frozen(named: str, config: Config, role: str, trust_code: bool = False) -> RunFolder:
    """`named` is a path or a pinned name, and `config` is the student's, or the judged run's."""
    folder, on_hub = RunFolder(named, trust_code), base.hub_name(named)
    if folder.exists():
        stored = folder.manifest["config"]
        if stored["model.kind"] == KIND:
            place = base.located(stored, flatten(config))["model.name"]
            folder.base = None if place == stored["model.name"] else place
        return folder
    try:
        if on_hub and on_hub[1]:
            return Untuned(*on_hub, config)
        if files.size(folder.path / "config.json") is not None:
            return Untuned(str(folder.path), "", config)
    except UserError as error:
        raise UserError(f"{role}: {str(error).removeprefix('model.name: ')}") from None
    return folder


class Untuned(RunFolder):
    """A run of no steps on the data of `peer`, which has no folder."""

    def __init__(self, name: str, revision: str, peer: Config) -> None:
        super().__init__(name)
        data = {n: x for n, x in flatten(peer).items() if n.startswith("data.")}
        fields = data | {
            "data.tokeniser": name,
            "data.special_tokens": "text",  # It is given its peer's ids, so it refuses no text.
            "model.kind": KIND,
            "model.name": name,
            "model.revision": resolve(name, revision).revision,
            # An adapter starts with no effect, and lets the weights stay as narrow as they came.
            "model.lora_rank": 1,
            "train.steps": 0,
            "train.precision": peer.train.precision,
        }
        self.path, described = epath.Path(name), describe_data(base.corpus_of(build(fields)))
        self.manifest = {"config": fields, "data": described, "teacher": None}

    def exists(self) -> bool:
        return True
