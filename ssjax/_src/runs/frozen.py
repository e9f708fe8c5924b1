"""Opens a teacher or a judge: another run, or a pretrained model as it was published."""

import re
from collections.abc import Mapping
from typing import Any

from etils import epath

from ssjax._src import files
from ssjax._src.data.corpus import describe_data
from ssjax._src.errors import UserError
from ssjax._src.models.pretrained.files import resolve
from ssjax._src.runs import base
from ssjax._src.runs.folder import RunFolder
from ssjax._src.settings.fields import build, flatten
from ssjax.config import Config

_OUTPUT_LENGTH = 256  # Tokens, where no data says how long an output should be.


def open_frozen(named: str, config: Config, role: str, trust_code: bool = False) -> RunFolder:
    """`named` is a path or a pinned name, and `config` is the student's, or the judged run's."""
    folder, on_hub = RunFolder(named, trust_code), base.hub_name(named)
    if folder.exists():
        stored = folder.manifest["config"]
        if base.names_base(stored):
            place = base.located(stored, flatten(config))["model.name"]
            folder.base = None if place == stored["model.name"] else place
        return folder
    if not ((on_hub and on_hub[1]) or files.size(folder.path / "config.json") is not None):
        return folder
    # It is given its peer's ids, so it must refuse no text and no conversation.
    fields = {name: x for name, x in flatten(config).items() if name.startswith("data.")}
    fields |= {"data.special_tokens": "text", "data.chat_template": "plain"}
    fields["train.precision"] = config.train.precision
    return Untuned(named if on_hub and on_hub[1] else str(folder.path), fields, role)


class Untuned(RunFolder):
    """A run of no steps, which has no folder. `named` is a folder, or OWNER/NAME[@REVISION].

    `fields` are its settings. With a `kind` of source it has no data, and can only generate.
    """

    def __init__(self, named: str, fields: Mapping[str, Any], role: str, kind: str = "") -> None:
        name, revision = base.hub_name(named) or (named, "")
        super().__init__(name)
        try:
            fields = dict(fields) | {
                "data.tokeniser": name,
                "model.kind": "pretrained",
                "model.name": name,
                "model.revision": resolve(name, revision).revision,
                # An adapter starts with no effect, and lets the weights stay as they came.
                "model.lora_rank": 1,
                "train.steps": 0,
            }
            config = build(fields)
            corpus = base.without_data(config, kind) if kind else base.corpus_of(config)
        except UserError as error:
            cause = re.sub(r"^model\.name(: |=)", "", str(error))
            raise UserError(f"{role}: {cause}") from None
        self.path, self.manifest = (
            epath.Path(name),
            {
                "config": fields,
                "data": describe_data(corpus),
                "teacher": None,
                "output_length": _OUTPUT_LENGTH,
            },
        )

    def exists(self) -> bool:
        return True
