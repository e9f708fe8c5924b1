"""Begins or reopens a sweep's folder, and writes what the sweep wants into it."""

import contextlib
import fcntl
import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

from etils import epath

from ssjax._src import files
from ssjax._src.errors import UserError, refuse_if
from ssjax._src.evaluation import samples
from ssjax._src.measures.catalogue import available, further_measures
from ssjax._src.reports import ownership, results
from ssjax._src.reports.quantities import COMPARED
from ssjax._src.runs import migrate
from ssjax._src.sweeps.grid import Arm
from ssjax._src.sweeps.jobs import Job
from ssjax._src.training.plan import Plan
from ssjax.config import Config, Sweep

_PICTURES = "pictures.json"


def check_folder(workdir: epath.Path, config: Config) -> None:
    """Refuses a folder of something else. A sweep's own list is restored if it is lost."""
    has_cases = bool(config.sweep.cases)
    own, other = ("cases.json", "sweep.json") if has_cases else ("sweep.json", "cases.json")
    if workdir.is_dir() and (workdir / own).exists():
        try:
            (results.read_case_names if has_cases else results.read_plan)(workdir / own)
            return
        except results.DamagedFile:
            if not _has_worked(workdir, config) or (workdir / own).is_dir():
                raise UserError(
                    f"--workdir: {workdir / own} is damaged, or is not ssjax's; "
                    "move it away, or name another folder"
                ) from None
    elif not _has_worked(workdir, config) or (workdir / other).exists():
        files.require_empty(workdir, "many-case sweep" if has_cases else "one-case sweep")


def _has_worked(workdir: epath.Path, config: Config) -> bool:
    return any(results.holds_runs(workdir / case) for case in config.sweep.cases or [""])


def write_cases(workdir: epath.Path, name: str, config: Config) -> None:
    if config.sweep.cases:
        content = {"format": migrate.FORMAT, "name": name, "cases": list(config.sweep.cases)}
        files.write_json(workdir / "cases.json", content)


@contextlib.contextmanager
def in_use(workdir: epath.Path, description: dict[str, Any]) -> Iterator[None]:
    """Admits only jobs that want the same results, as shards do, to a folder at one time."""
    if not files.is_local(workdir):  # A bucket has no locks.
        yield
        return
    arms = [[arm[key] for key in ("name", "seeds", "wanted")] for arm in description["arms"]]
    purpose = hashlib.sha256(files.to_json([arms, description["primary"]]).encode()).hexdigest()
    workdir.mkdir(parents=True, exist_ok=True)
    with open(workdir / ".sweep.lock", "a+") as file:
        try:
            # Whoever finds the lock free writes its purpose into it.
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                file.truncate(0)
                print(purpose, end="", file=file, flush=True)
            fcntl.flock(file, fcntl.LOCK_SH)
            file.seek(0)
            refuse_if(
                file.read() != purpose,
                f"a sweep with other arms, seeds, settings or tokens is running in {workdir}; wait "
                "for it to end, or use a new --workdir. Give all shards the same settings",
            )
        except OSError as error:
            if error.errno not in files.NO_LOCKS:  # Of that, each run warns.
                raise
        yield


def write_plan(job: Job, description: dict[str, Any], images: str | None) -> None:
    """Writes `sweep.json` and the pictures, into the folder of the sweep that `job` is part of."""
    migrate.upgrade_results(job.workdir)
    names = [_PICTURES, ownership.beside(_PICTURES)]
    corpus = job.run.plan.corpus
    if pictures := samples.pictures_of(
        corpus.split(description["split"]), corpus.source_kind, images
    ):
        content = (files.to_json(pictures, indent=1) + "\n").encode()
        names = list(ownership.write_own(job.workdir, {_PICTURES: content}).values())
    # With no --images this time, those of last time are still shown.
    own = next((name for name in names if ownership.is_own(job.workdir, name)), "")
    files.write_json(job.workdir / "sweep.json", description | {"pictures": own})


def describe_sweep(name: str, arms: Sequence[Arm], jobs: Sequence[Job]) -> dict[str, Any]:
    """The content of `sweep.json`. `name` is the config's, and the case's."""
    settings, by_arm = arms[0].config.sweep, {job.arm.name: job for job in jobs}
    data = list(dict.fromkeys(data_name(arm.config) for arm in arms))
    if not set(data) <= set(name.split()):
        name = f"{' and '.join(data)} (config {name})"
    return {
        "format": migrate.FORMAT,
        "name": name,
        "split": settings.split,
        "pretrain_steps": settings.pretrain_steps,
        "primary": _primary(settings, arms),
        "arms": [
            {
                "name": arm.name,
                "folder": arm.folder,
                "method": arm.method,
                "varied": arm.varied,
                "description": by_arm[arm.name].run.plan.method.label,
                "baseline": arm.baseline and arm.baseline.name,
                "oracle": arm.oracle and arm.oracle.name,
                "seeds": list(arm.seeds),
                "wanted": by_arm[arm.name].wanted.record(),
                "select": arm.config.train.select,
                "data": _describe_data(by_arm[arm.name].run.plan),
                "warnings": by_arm[arm.name].warnings(),
            }
            for arm in arms
        ],
    }


def data_name(config: Config) -> str:
    return files.absolute(config.data.path or config.data.task).name


def _describe_data(plan: Plan) -> dict[str, Any]:
    used = ["train", *["val"] * bool(plan.config.train.eval_every), plan.config.sweep.split]
    splits = {name: plan.corpus.split(name) for name in used}
    sizes = {name: {"items": len(s.ids), "texts": len(s.encoded)} for name, s in splits.items()}
    return {"name": data_name(plan.config), "sizes": sizes}


def _primary(settings: Sweep, arms: Sequence[Arm]) -> dict[str, str] | None:
    if not settings.primary:
        return None
    method, _, measure = settings.primary.partition(":")
    own = available(further_measures(arms[0].config.eval.measures))
    keys = list(dict.fromkeys([*(known.key for known in COMPARED), *own]))
    if measure not in keys:
        raise UserError(f"sweep.primary must be METHOD:MEASURE, with one of {', '.join(keys)}")
    if sum(arm.method == method and arm.baseline is not None for arm in arms) != 1:
        raise UserError(
            f"sweep.primary: {method!r} must name one arm that has a baseline. To run without "
            "that method, give --config.sweep.primary= with no value"
        )
    return {"method": method, "measure": measure}
