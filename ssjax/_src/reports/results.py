"""Reads a sweep's folder or archive, and refuses files that could give a report a wrong number."""

import contextlib
import json
import tempfile
import textwrap
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any, TypeVar

import msgspec
from etils import epath

from ssjax._src.errors import DIVERGED, UserError, refuse_if
from ssjax._src.reports.quantities import Quantity, Result, main_measures
from ssjax._src.reports.schema import conform, conform_run, printable
from ssjax._src.runs import identity, migrate

_MOST_BYTES, _MOST_FILES = 2 * 10**9, 50_000  # In an archive.
_UNREADABLE = ValueError, msgspec.ValidationError, OverflowError, RecursionError, IsADirectoryError
_T = TypeVar("_T")
# Neither can lead out of the sweep's folder.
_FolderName = Annotated[str, msgspec.Meta(pattern=r"^(?!\.{0,2}$)[^/]+$")]
_FileName = Annotated[str, msgspec.Meta(pattern="^[^/]*$")]
_Pictures = dict[str, Annotated[str, msgspec.Meta(pattern="^[A-Za-z0-9+/= ]+$")]]

_Format: Any = msgspec.defstruct("Format", [("format", Annotated[int, msgspec.Meta(ge=1)])])
_CaseNames = msgspec.defstruct("CaseNames", [("cases", list[_FolderName])])


class _Size(msgspec.Struct):
    items: int
    texts: int


class _Data(msgspec.Struct):
    name: str = ""
    sizes: dict[str, _Size] = {}


class _Primary(msgspec.Struct):
    method: str
    measure: str


class ArmResults(msgspec.Struct):
    """One setting of a sweep: its entry in `sweep.json`, and what has become of its seeds.

    Attributes:
        wanted: The identity of every result in `runs`.
        select: Its `train.select`, even with validation off.
        runs: The results that stand, by seed.
        failures: The causes of failed runs.
        stale: Why a result that is there does not stand.
        stale_audits: Why the audit of a result in `runs` was left out.
    """

    name: str
    folder: _FolderName
    method: str
    seeds: list[int]
    wanted: identity.Identity = identity.Identity()
    description: str = ""
    varied: dict[str, Any] = {}
    baseline: str | None = None
    oracle: str | None = None
    data: _Data = msgspec.field(default_factory=_Data)
    warnings: list[str] = []
    select: str = ""
    runs: dict[int, Result] = {}
    failures: dict[int, str] = {}
    stale: dict[int, str] = {}
    stale_audits: dict[int, str] = {}

    @property
    def diverged(self) -> list[int]:
        return [seed for seed, cause in self.failures.items() if cause.startswith(DIVERGED)]

    def values(self, measure: Quantity) -> list[float]:
        return measure.values(self.runs.values())

    def lost(self, measure: Quantity) -> int:
        """How many seeds count against the arm: they diverged, or this score is not finite."""
        return len(self.diverged) + sum(map(measure.is_broken, self.runs.values()))


class SweepResults(msgspec.Struct):
    """A `sweep.json` and its results. Its text is printable, and its numbers are finite or None.

    `pictures` names the file that `pictures_by_id` are read from, as base64.
    """

    name: str
    split: str
    arms: list[ArmResults]
    primary: _Primary | None = None
    pretrain_steps: int = 0
    pictures: _FileName = ""
    pictures_by_id: _Pictures = {}

    @property
    def runs(self) -> list[Result]:
        return [run for arm in self.arms for run in arm.runs.values()]

    @property
    def main_measures(self) -> list[Quantity]:
        first = self.primary.measure if self.primary else ""
        return main_measures(self.runs, first, [arm.select for arm in self.arms])

    def rename(self, names: Mapping[str, str]) -> None:
        for arm in self.arms:
            arm.name = names.get(arm.name, arm.name)
            arm.baseline, arm.oracle = (x and names.get(x, x) for x in (arm.baseline, arm.oracle))

    def arm(self, name: str) -> ArmResults:
        return next(arm for arm in self.arms if arm.name == name)

    def baseline_of(self, arm: ArmResults) -> ArmResults:
        """The arm itself, if it has no other."""
        return self.arm(arm.baseline or arm.name)

    @property
    def pairs(self) -> list[tuple[ArmResults, ArmResults]]:
        """Each arm that has another as its baseline, with that one."""
        return [(arm, other) for arm in self.arms if (other := self.baseline_of(arm)) is not arm]

    @property
    def why_empty(self) -> str:
        """Why no result stands, if there is more to say than that none was run."""
        if causes := [cause for arm in self.arms for cause in arm.failures.values()]:
            return f"{len(causes)} failed, the first with: {causes[0]}"
        if causes := [cause for arm in self.arms for cause in arm.stale.values()]:
            return f"{len(causes)} must be redone by the sweep, the first since {causes[0]}"
        return ""


# A sweep's cases by name. A sweep without cases is the case "".
Cases = Mapping[str, SweepResults]


class DamagedFile(UserError):
    """A sweep's file that is not what ssjax writes under that name."""


def _damaged(path: epath.Path, cause: str) -> DamagedFile:
    return DamagedFile(f"{path} is damaged: {cause}; delete it and run the sweep again")


def _load(path: epath.Path, check: Callable[[Any], _T], upgrade: Callable[[Any], Any] | None) -> _T:
    """A file with no `upgrade` has no format number."""
    try:
        content = json.loads(path.read_bytes())
        version = msgspec.convert(content, _Format).format if upgrade else 0
        if version <= migrate.FORMAT:
            try:
                content = upgrade(content) if upgrade else content
            except migrate.MISSHAPEN as error:
                check(content)  # It says more exactly what is wrong, if it can.
                raise ValueError(f"it cannot be upgraded ({error})") from error
            return check(content)
    except _UNREADABLE as error:
        raise _damaged(path, printable(str(error))) from None
    raise UserError(
        f"{path} has format {version}, newer than format {migrate.FORMAT}; upgrade ssjax"
    )


def _conform_plan(content: dict[str, Any]) -> SweepResults:
    plan: SweepResults = conform(content, SweepResults)
    names, folders = {arm.name for arm in plan.arms}, {arm.folder for arm in plan.arms}
    refuse_if(min(len(names), len(folders)) < len(plan.arms), "two arms have one name or folder")
    for arm, raw in zip(plan.arms, content["arms"], strict=True):
        for other in (arm.baseline, arm.oracle):
            refuse_if(other not in {None, *names}, f"{other!r} is not an arm")
        # The config stays as it was written, since it is compared with a run's own.
        arm.wanted = arm.wanted.but(config=(raw.get("wanted") or {}).get("config") or {})
        arm.varied = {field: printable(value) for field, value in arm.varied.items()}
        arm.seeds = sorted(set(arm.seeds))
    return plan


def read_plan(path: epath.Path) -> SweepResults:
    """The content of a `sweep.json`, with no runs yet."""
    return _load(path, _conform_plan, lambda content: migrate.plan(content, path.parent))


def read_case_names(path: epath.Path) -> list[str]:
    """The content of a `cases.json`."""
    return _load(path, lambda content: conform(content, _CaseNames), dict).cases


def _load_result(path: epath.Path) -> Result:
    return _load(path, conform_run, lambda content: migrate.result(content, path))


def samples_file(workdir: epath.Path, folder: str) -> epath.Path:
    """`folder` is an arm's."""
    return workdir / "samples" / f"{folder}.json"


def read_result(workdir: epath.Path, folder: str, seed: int) -> Result | None:
    """A run's result, whether it stands or not. `folder` is its arm's."""
    path = workdir / "results" / folder / f"seed{seed}.json"
    if not path.exists():
        return None
    run = _load_result(path)
    if run["seed"] != seed:
        raise _damaged(path, f"it holds seed {run['seed']}")
    return run


def _read_seed(workdir: epath.Path, arm: ArmResults, seed: int, paired: Result | None) -> None:
    """Notes in `arm` what has become of a seed. `paired` is the baseline's result under it."""
    run = read_result(workdir, arm.folder, seed)
    if run and (found := identity.in_sweep(run, arm.wanted, paired)):
        arm.stale[seed] = printable("; ".join(each.words for each in found))
    elif run:
        if fault := identity.audit_fault(run, arm.wanted, paired):
            arm.stale_audits[seed] = fault
            del run["audit"]
        arm.runs[seed] = run
        return
    with contextlib.suppress(FileNotFoundError):
        path = workdir / "results" / arm.folder / f"seed{seed}.failed.txt"
        cause = printable(path.read_bytes().decode(errors="replace"))
        arm.failures[seed] = textwrap.shorten(cause, 400) or "no cause recorded"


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
    refuse_if(not workdir.is_dir(), f"{workdir}: no such folder")
    if not (workdir / "sweep.json").exists():
        advice = "give the --workdir of an `ssjax sweep`"
        if holds_runs(workdir):
            advice = "run the sweep again, which restores it and keeps the results"
        elif any(workdir.glob("*/sweep.json")):
            advice += "; if this is a sweep with cases, run it again to restore cases.json"
        raise UserError(f"{workdir} has no sweep.json; {advice}")
    sweep = read_plan(workdir / "sweep.json")
    for arm in sorted(sweep.arms, key=lambda arm: arm.baseline is not None):
        paired = sweep.baseline_of(arm).runs
        for seed in arm.seeds:
            _read_seed(workdir, arm, seed, paired.get(seed))
    if sweep.pictures and (path := workdir / sweep.pictures).exists():
        sweep.pictures_by_id = _load(path, lambda content: conform(content, _Pictures), None)
    return sweep


def read_cases(workdir: epath.Path) -> dict[str, SweepResults | None]:
    """Each case's sweep, or None until it has begun. A sweep without cases is the case ""."""
    path, cases = workdir / "cases.json", dict[str, SweepResults | None]()
    for name in read_case_names(path) if workdir.is_dir() and path.exists() else [""]:
        begun = not name or (workdir / name / "sweep.json").exists() or holds_runs(workdir / name)
        cases[name] = read_sweep(workdir / name) if begun else None
    if not any(sweep and sweep.runs for sweep in cases.values()):
        causes = [sweep.why_empty for sweep in cases.values() if sweep and sweep.why_empty]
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
