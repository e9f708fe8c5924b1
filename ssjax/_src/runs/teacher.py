"""The copy of its teacher that a student's run folder holds: one safetensors file."""

import dataclasses
import json
import zlib
from typing import Any

import numpy as np
import safetensors.numpy
from etils import epath

from ssjax._src import files
from ssjax._src.models.architecture import Parameters
from ssjax._src.runs.checkpoints import checksum

TEACHER = "teacher.safetensors"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Teacher:
    """A step of another run.

    `manifest` is that run's `run.json`, and `place` the way to its folder from the student's.
    """

    parameters: Parameters
    manifest: dict[str, Any]
    step: int
    place: str

    def write(self, folder: epath.Path) -> None:
        origin = json.dumps({"manifest": self.manifest, "step": self.step, "place": self.place})
        arrays: Parameters = {
            "origin": np.frombuffer(origin.encode(), np.uint8),
            "origin_checksum": np.array([zlib.crc32(origin.encode())], np.uint32),
        }
        files.write_bytes(folder / TEACHER, safetensors.numpy.save(self.parameters | arrays))

    @classmethod
    def read(cls, folder: epath.Path, expected: int) -> "Teacher | None":
        """None unless the copy is there and whole, with weights of the `expected` checksum."""
        try:
            arrays = safetensors.numpy.load((folder / TEACHER).read_bytes())
            origin, (stored,) = arrays.pop("origin").tobytes(), arrays.pop("origin_checksum")
        except (FileNotFoundError, safetensors.SafetensorError, KeyError):
            return None
        if zlib.crc32(origin) != stored or checksum(arrays) != expected:
            return None
        return cls(parameters=arrays, **json.loads(origin))
