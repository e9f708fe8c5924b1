"""The lab from Python: what the commands do, and the seams through which your own code enters.

Nothing here changes a setting of the process, so compiled programs are not kept between processes
unless you set `JAX_COMPILATION_CACHE_DIR`.
"""

from ssjax._src.data.tokenisers import Tokeniser
from ssjax._src.evaluation.loaded import Run, load
from ssjax._src.measures.seam import Measure
from ssjax._src.measures.subject import Subject
from ssjax._src.methods.forced import forced_features
from ssjax._src.methods.seam import Method, MethodContext
from ssjax._src.models.seam import Model, ModelContext
from ssjax._src.sweeps.sweep import sweep
from ssjax._src.training.loop import train

__all__ = [
    "Measure",
    "Method",
    "MethodContext",
    "Model",
    "ModelContext",
    "Run",
    "Subject",
    "Tokeniser",
    "forced_features",
    "load",
    "sweep",
    "train",
]
