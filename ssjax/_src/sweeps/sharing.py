"""The training that a sweep's arms have in common: a seed's start, and whole runs."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from etils import epath

from ssjax._src import files
from ssjax._src.errors import UserError
from ssjax._src.runs.identity import effective
from ssjax._src.settings.fields import changed, flatten
from ssjax._src.sweeps.grid import Arm, folder_of, name_of, with_method
from ssjax.config import Config


class Shared(NamedTuple):
    """A config to train, and the folder that holds its runs, one for each seed."""

    config: Config
    folder: epath.Path


def runs_of(workdir: epath.Path, arms: Sequence[Arm]) -> dict[str, Shared]:
    """Each arm's runs, by its name. Arms that differ only under `eval` share the first one's.

    Such runs are validated as if those fields were not varied, so they are the runs of the sweep
    without them. An arm that was once trained on its own stays so.
    """
    first: dict[tuple, Shared] = {}
    found = {}
    for arm in arms:
        trained = tuple((n, x) for n, x in effective(arm.config).items() if n[:5] != "eval.")
        varied = {name: x for name, x in arm.varied.items() if not name.startswith("eval.")}
        plain = Shared(arm.unvaried, workdir / "runs" / folder_of(name_of(arm.method, varied)))
        shared = first.setdefault(trained, plain)
        own = Shared(arm.config, workdir / "runs" / arm.folder)
        is_apart = shared.folder != own.folder and _was_trained_apart(workdir, arm)
        found[arm.name] = own if is_apart else shared
    return found


def _was_trained_apart(workdir: epath.Path, arm: Arm) -> bool:
    if (workdir / "runs" / arm.folder).exists():
        return True
    for path in (workdir / "results" / arm.folder).glob("seed*.json"):
        try:
            return files.read_json(path).get("run", arm.folder) == arm.folder
        except (UserError, AttributeError):  # Reading the result will say what is wrong with it.
            continue
    return False


def start_of(workdir: epath.Path, base: Config, arm: Arm) -> Shared | None:
    """The teacher-forced runs that an arm goes on from, if the sweep has `pretrain_steps`.

    They have the sweep's own settings. Only another model or other data needs another start.
    """
    if not base.sweep.pretrain_steps:
        return None
    usual = flatten(base)
    own = {
        name: value
        for name, value in flatten(arm.config).items()
        if name.startswith(("model.", "data.")) and name != "model.dropout"
        if value != usual.get(name)
    }
    length = {"train.steps": base.sweep.pretrain_steps, "train.eval_every": 0}
    config = changed(with_method(base, "teacher_forcing"), own | length)
    differing = sorted((name, value) for name, value in effective(config).items() if name in own)
    tag = "-" + hashlib.sha256(repr(differing).encode()).hexdigest()[:12] if differing else ""
    return Shared(config, workdir / "starts" / f"teacher_forcing{tag}")
