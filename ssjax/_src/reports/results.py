"""Reads a sweep's folder or archive, and refuses files that could give a report a wrong number."""

import contextlib
import dataclasses
import json
import re
import tempfile
import textwrap
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import msgspec
from etils import epath

from ssjax._src.errors import DIVERGED, UserError
from ssjax._src.reports import schema
from ssjax._src.reports.quantities import Quantity, Result
from ssjax._src.reports.schema import conform, printable
from ssjax._src.runs import identity, migrate
from ssjax._src.runs.identity import Identity

_MOST_BYTES, _MOST_FILES = 2 * 10**9, 50_000  # In an archive.
_UNREADABLE = ValueError, msgspec.ValidationError, OverflowError, RecursionError, IsADirectoryError
_Json = dict[str, Any]


class ArmResults(msgspec.Struct, frozen=True):
    """One setting of a sweep.

    Attributes:
        runs: The results that stand, by seed.
        failures: The causes of failed runs.
        stale: Why a result that is there does not stand.
        stale_audits: Why the audit of a result in `runs` was left out.
        wanted: The identity of every result in `runs`.
        data: The dataset's name and sizes, if the sweep recorded them.
        select: Its `train.select`, even with validation off.
    """

    name: str
    folder: str
    method: str
    seeds: list[int]
    wanted: Identity
    description: str = ""
    varied: dict[str, str] = {}
    baseline: str | None = None
    oracle: str | None = None
    data: dict[str, Any] = {}
    warnings: list[str] = []
    select: str = ""
    runs: dict[int, Result] = {}
    failures: dict[int, str] = {}
    stale: dict[int, str] = {}
    stale_audits: dict[int, str] = {}

    @property
    def diverged(self) -> list[int]:
        return [seed for seed, cause in self.failures.items() if cause.startswith(DIVERGED)]

    def lost(self, measure: Quantity) -> list[int]:
        """The seeds that count against the arm: they diverged, or this score is not finite."""
        broken = [seed for seed, run in self.runs.items() if measure.is_broken(run)]
        return sorted([*self.diverged, *broken])


@dataclasses.dataclass(frozen=True)
class SweepResults:
    """A sweep's plan and results. Its text is printable, and its numbers are finite or None."""

    name: str
    split: str
    primary: dict[str, str] | None
    arms: list[ArmResults]
    pictures: dict[str, str]
    pretrain_steps: int = 0

    @property
    def runs(self) -> list[Result]:
        return [run for arm in self.arms for run in arm.runs.values()]

    def arm(self, name: str) -> ArmResults:
        return next(arm for arm in self.arms if arm.name == name)

    @property
    def pairs(self) -> list[tuple[ArmResults, ArmResults]]:
        """Each arm that has another as its baseline, with that one."""
        return [(x, self.arm(x.baseline)) for x in self.arms if x.baseline and x.baseline != x.name]


# A sweep's cases by name. A sweep without cases is the case "".
Cases = Mapping[str, SweepResults]


def arm_names(cases: Cases) -> list[str]:
    return list(dict.fromkeys(arm.name for sweep in cases.values() for arm in sweep.arms))


class DamagedFile(UserError):
    """A sweep's file that is not what ssjax writes under that name."""


def _damaged(path: epath.Path, cause: str) -> DamagedFile:
    return DamagedFile(f"{path} is damaged: {cause}; delete it and run the sweep again")


def _identity(checked: _Json, raw: _Json) -> Identity:
    """With the config as it was written, since it is compared with a run's own."""
    return Identity.read(checked | {"config": raw.get("config")})


def conform_run(content: _Json) -> Result:
    """A result's shape depends on the measures that it says it has."""
    said = conform({key: content.get(key) for key in ("measures", "scores")}, schema.MEASURED)
    users = tuple(identity.users_measures(said.get("scores", {})))
    run = conform(content, schema.result(tuple(said.get("measures", ())), users))
    return run | {
        "identity": _identity(run, content),
        "trained_steps": run.get("stopped_at", run.get("steps")),
        "users": users,
        "not_finite": [key for key in content["scores"] if key not in run["scores"]],
    }


def _conform_plan(content: _Json) -> _Json:
    plan = conform(content, schema.PLAN)
    for arm, raw in zip(plan["arms"], content["arms"], strict=True):
        arm["wanted"] = _identity(arm.get("wanted", {}), raw.get("wanted") or {})
        arm["varied"] = {field: printable(x) for field, x in arm.get("varied", {}).items()}
        arm["seeds"] = sorted(set(arm["seeds"]))
    return plan


def _load(
    path: epath.Path, check: Callable[[_Json], _Json], upgrade: Callable[[_Json], _Json] | None
) -> _Json:
    """A file with no `upgrade` has no format number."""
    try:
        content = json.loads(path.read_bytes())
        if not isinstance(content, dict):
            raise ValueError("it is not a JSON object")
        if not upgrade:
            return check(content)
        version = content.get("format")
        if not isinstance(version, int) or version < 1:
            raise ValueError("it has no format number")
        if version <= migrate.FORMAT:
            try:
                content = upgrade(content)
            except migrate.MISSHAPEN as error:
                check(content)  # It says more exactly what is wrong, if it can.
                raise ValueError(f"it cannot be upgraded ({error})") from error
            return check(content)
    except _UNREADABLE as error:
        raise _damaged(path, printable(str(error))) from None
    raise UserError(
        f"{path} has format {version}, newer than format {migrate.FORMAT}; upgrade ssjax"
    )


def _load_result(path: epath.Path) -> Result:
    return _load(path, conform_run, lambda content: migrate.result(content, path))


def read_result(workdir: epath.Path, folder: str, seed: int) -> Result | None:
    """A run's result, whether it stands or not. `folder` is its arm's."""
    path = workdir / "results" / folder / f"seed{seed}.json"
    if not path.exists():
        return None
    run = _load_result(path)
    if run["seed"] != seed:
        raise _damaged(path, f"it holds seed {run['seed']}")
    return run


def _read_arm(workdir: epath.Path, plan: dict[str, Any], baseline: ArmResults | None) -> ArmResults:
    arm = ArmResults(**plan)
    for seed in arm.seeds:
        run = read_result(workdir, arm.folder, seed)
        paired = baseline.runs.get(seed) if baseline else None
        if run and (found := identity.in_sweep(run, arm.wanted, paired)):
            arm.stale[seed] = printable("; ".join(each.words for each in found))
        elif run:
            if fault := identity.audit_fault(run, arm.wanted, paired):
                arm.stale_audits[seed] = fault
                del run["audit"]
            arm.runs[seed] = run
            continue
        with contextlib.suppress(FileNotFoundError):
            path = workdir / "results" / arm.folder / f"seed{seed}.failed.txt"
            cause = printable(path.read_bytes().decode(errors="replace"))
            arm.failures[seed] = textwrap.shorten(cause, 400) or "no cause recorded"
    return arm


def read_plan(path: epath.Path) -> dict[str, Any]:
    """The content of a `sweep.json`."""
    plan = _load(path, _conform_plan, lambda content: migrate.plan(content, path.parent))
    arms = plan["arms"]
    for field in ("name", "folder"):
        if len({arm[field] for arm in arms}) < len(arms):
            raise _damaged(path, f"two arms have the same {field}")
    for arm in arms:
        _check_folder_name(path, arm["folder"])
        for role in ("baseline", "oracle"):
            if role in arm and all(other["name"] != arm[role] for other in arms):
                raise _damaged(path, f"the {role} {arm[role]!r} is not an arm")
    if "/" in plan.get("pictures", ""):
        raise _damaged(path, f"{plan['pictures']!r} is not a file's name")
    return plan


def read_case_names(path: epath.Path) -> list[str]:
    """The content of a `cases.json`."""
    names = _load(path, lambda content: conform(content, schema.CASES), dict)["cases"]
    for name in names:
        _check_folder_name(path, name)
    return names


def _check_folder_name(path: epath.Path, name: str) -> None:
    if "/" in name or name in ("", ".", ".."):
        raise _damaged(path, f"{name!r} is not a folder's name")


def _read_pictures(path: epath.Path) -> dict[str, str]:
    if not path.exists():
        return {}
    pictures = _load(path, lambda content: conform(content, dict[str, str]), None)
    for name, picture in pictures.items():
        if not re.fullmatch(r"[A-Za-z0-9+/= ]+", picture):
            raise _damaged(path, f"the picture {name!r} is not base64")
    return pictures


def holds_runs(workdir: epath.Path) -> bool:
    """Whether a sweep has worked in this folder, whatever has become of its `sweep.json`."""
    if not workdir.is_dir():
        return False
    for path in workdir.glob("results/*/seed*.json"):
        with contextlib.suppress(DamagedFile):
            return bool(_load_result(path))
    return any(workdir.glob("results/*/seed*.failed.txt"))


def read_sweep(workdir: epath.Path) -> SweepResults:
    """Reads `sweep.json`, the results of the runs that it plans, and the pictures."""
    if not workdir.is_dir():
        raise UserError(f"{workdir}: no such folder")
    if not (workdir / "sweep.json").exists():
        advice = "give the --workdir of an `ssjax sweep`"
        if holds_runs(workdir):
            advice = "run the sweep again, which restores it and keeps the results"
        elif any(workdir.glob("*/sweep.json")):
            advice += "; if this is a sweep with cases, run it again to restore cases.json"
        raise UserError(f"{workdir} has no sweep.json; {advice}")
    plan, arms = read_plan(workdir / "sweep.json"), dict[str, ArmResults]()
    for each in sorted(plan["arms"], key=lambda each: "baseline" in each):
        arms[each["name"]] = _read_arm(workdir, each, arms.get(each.get("baseline")))
    ordered, name = [arms[each["name"]] for each in plan["arms"]], plan.get("pictures")
    pictures = _read_pictures(workdir / name) if name else {}
    primary, pretrain_steps = plan.get("primary"), plan.get("pretrain_steps", 0)
    return SweepResults(plan["name"], plan["split"], primary, ordered, pictures, pretrain_steps)


def why_empty(sweep: SweepResults) -> str:
    """Why a sweep has no result that stands, if there is more to say than that none was run."""
    if causes := [cause for arm in sweep.arms for cause in arm.failures.values()]:
        return f"{len(causes)} failed, the first with: {causes[0]}"
    if causes := [cause for arm in sweep.arms for cause in arm.stale.values()]:
        return f"{len(causes)} must be redone by the sweep, the first since {causes[0]}"
    return ""


def read_cases(workdir: epath.Path) -> dict[str, SweepResults | None]:
    """Each case's sweep, or None until it has begun. A sweep without cases is the case ""."""
    path, cases = workdir / "cases.json", dict[str, SweepResults | None]()
    for name in read_case_names(path) if workdir.is_dir() and path.exists() else [""]:
        begun = not name or (workdir / name / "sweep.json").exists() or holds_runs(workdir / name)
        cases[name] = read_sweep(workdir / name) if begun else None
    if not any(sweep and sweep.runs for sweep in cases.values()):
        causes = [why for sweep in cases.values() if sweep and (why := why_empty(sweep))]
        raise UserError(f"{workdir} has no finished run; {[*causes, 'run the sweep'][0]}")
    return cases


@contextlib.contextmanager
def opened(path: epath.Path) -> Iterator[tuple[epath.Path, epath.Path]]:
    """The folder to read a sweep from, and the one for its report: NAME-report for NAME.zip."""
    if path.suffix.lower() != ".zip" or path.is_dir() or not path.exists():
        yield path, path
        return
    with tempfile.TemporaryDirectory() as scratch:
        _unpack(path, scratch)
        # An archive that was made of a folder holds that folder.
        root = epath.Path(scratch)
        plans = [*root.glob("*/cases.json"), *root.glob("*/sweep.json")]
        is_inside = len(plans) == 1 and not any(root.glob("*.json"))
        source = plans[0].parent if is_inside else root
        try:
            yield source, path.parent / f"{path.stem}-report"
        except UserError as error:
            raise UserError(str(error).replace(scratch, str(path))) from None


def _unpack(path: epath.Path, folder: str) -> None:
    try:
        with path.open("rb") as file, zipfile.ZipFile(file) as archive:
            members = [x for x in archive.infolist() if x.filename.endswith((".json", ".txt"))]
            if len(members) > _MOST_FILES or sum(x.file_size for x in members) > _MOST_BYTES:
                raise UserError(
                    f"{path} holds over {_MOST_FILES:,} files or {_MOST_BYTES // 10**9} GB of "
                    "results; unpack it, and give its folder"
                )
            archive.extractall(folder, members)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise UserError(f"{path} cannot be read as a zip file ({error})") from None
