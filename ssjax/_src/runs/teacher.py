"""The copy of its teacher that a student's run folder holds: one safetensors file."""

import dataclasses
import json
import zlib
from typing import Any

import numpy as np
from etils import epath
from jax.sharding import Mesh

from ssjax._src import files
from ssjax._src.inference.runner import Trained
from ssjax._src.models.architecture import Parameters
from ssjax._src.models.catalogue import open_model
from ssjax._src.runs import base, code
from ssjax._src.runs.pieces import checksum
from ssjax._src.settings.fields import build

TEACHER = "teacher.safetensors"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Teacher:
    """A step of another run.

    `parameters` are those of its checkpoint, so a pretrained model's frozen ones are left out.
    `manifest` is that run's `run.json`, and `place` the way to its folder from the student's.
    `folder` holds the copy of its model's file, if that is a user's.
    """

    parameters: Parameters
    manifest: dict[str, Any]
    step: int
    place: str
    folder: epath.Path
    trust_code: bool

    def on(self, mesh: Mesh) -> Trained:
        config = build(self._fields_of_model())
        if base.is_pretrained(config):
            where = "method.checkpoint, or in model.name of the teacher's own `ssjax train`"
            base.require_base(config.model.name, config.model.revision, where)
        model = open_model(config, self.manifest["data"])
        return Trained(model, base.whole(model, self.parameters, mesh=mesh))

    def located(self, *others: base.Fields) -> "Teacher":
        """With its base where runs of these fields have it, if they have the same one."""
        fields = base.located(self.manifest["config"], *others)
        return dataclasses.replace(self, manifest=self.manifest | {"config": fields})

    def _fields_of_model(self) -> dict[str, Any]:
        """Its method's file is not needed."""
        wanted = ("model.", "data.", "train.precision")
        stored = {n: x for n, x in self.manifest["config"].items() if n.startswith(wanted)}
        return code.opened(stored, self.folder, trust=self.trust_code)

    def write(self, folder: epath.Path) -> None:
        import safetensors.numpy

        code.keep(self._fields_of_model(), folder)
        origin = json.dumps({"manifest": self.manifest, "step": self.step, "place": self.place})
        arrays: Parameters = {
            "origin": np.frombuffer(origin.encode(), np.uint8),
            "origin_checksum": np.array([zlib.crc32(origin.encode())], np.uint32),
        }
        files.write_bytes(folder / TEACHER, safetensors.numpy.save(self.parameters | arrays))

    @classmethod
    def read(
        cls, folder: epath.Path, expected: int, *, trust_code: bool = False
    ) -> "Teacher | None":
        """None unless the copy is there and whole, with weights of the `expected` checksum."""
        import safetensors.numpy

        try:
            arrays = safetensors.numpy.load((folder / TEACHER).read_bytes())
            origin, (stored,) = arrays.pop("origin").tobytes(), arrays.pop("origin_checksum")
        except (FileNotFoundError, safetensors.SafetensorError, KeyError):
            return None
        if zlib.crc32(origin) != stored or checksum(arrays) != expected:
            return None
        return cls(parameters=arrays, folder=folder, trust_code=trust_code, **json.loads(origin))
