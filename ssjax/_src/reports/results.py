"""Reads a sweep's folder, and refuses files that a report could draw a wrong number from."""

import contextlib
import dataclasses
import json
import re
import textwrap
from collections.abc import Callable, Mapping
from typing import Any

from etils import epath

from ssjax._src.errors import DIVERGED, UserError
from ssjax._src.measures.pooled import POOLED
from ssjax._src.reports.measures import CORRUPTIONS, DAMAGE, SCORES, Measure, Result
from ssjax._src.reports.schema import conform, printable
from ssjax._src.runs import identity, migrate
from ssjax._src.runs.identity import Identity

_IDENTITY = {
    **{field.name: str for field in dataclasses.fields(Identity)},
    "config": {str: object},
    "steps": float,
}
_ARM = {
    **dict.fromkeys(("name!", "folder!", "method!", "description", "baseline", "oracle"), str),
    "varied": {str: object},
    "seeds!": [int],
    "wanted": _IDENTITY,
    "select": str,
    "data": {"name!": str, "sizes!": {str: {"items!": int, "texts!": int}}},
    "warnings": [str],
}
_SWEEP = {
    "name!": str,
    "split!": str,
    "pretrain_steps": int,
    "primary": {"method!": str, "measure!": str},
    "arms!": [_ARM],
    "pictures": str,
}
_CASES = {"cases!": [str]}
_DEPENDS_ON = {
    **dict.fromkeys(("tokens", "vocabulary", "judge", "references", "samples"), object),
    **dict.fromkeys(("max_length", "below_references", "lowercase", "tokenize"), object),
    "measures": {str: object},
}
_BY_DISTANCE = {kind: [float] for kind in CORRUPTIONS}
_RUN: dict[str, Any] = {
    "seed!": int,
    **_IDENTITY,
    "model": str,
    "primary": {str: str},
    "stopped_at": float,
    "train_seconds": float,
    "measures": {str: {"label": str, "better": str, "note": str, "decimals": int}},
    "dose": {str: float},
    "training": [dict.fromkeys(("step", "loss", "epsilon", "reference_share"), float)],
    "validation": [dict.fromkeys(("step", *(measure.key for measure in SCORES)), float)],
    "scores!": {
        **{measure.key: float for measure in SCORES},
        "step": float,
        "lost_text": float,
        "split": str,
        "beams": int,
        "decoding": str,
        "sacrebleu_signature": str,
        "chrf_signature": str,
        "caveats": {str: str},
        "depends_on": _DEPENDS_ON,
        "loss_by_position": {str: [float]},
        "regret_by_position": {str: [float]},
        "recovery_by_distance": _BY_DISTANCE,
        "corruption_loss_by_distance": _BY_DISTANCE,
        "recovery_kl_by_distance": {kind: [float] for kind in DAMAGE},
        "recovery_kl_counts": {kind: [float] for kind in DAMAGE},
        "estimates": {str: {"method!": str, "standard_error": float}},
    },
    "items": {
        **{key: [float] for key in ("cider", "rouge_l")},
        **{
            key: [float] if len(pooled.counts) > 1 else [[float]]
            for pooled in POOLED.values()
            for key in pooled.counts
        },
    },
    "audit": {
        "judge": str,
        "auditor": str,
        **dict.fromkeys(("contradictory", "base_rate", "epsilon"), float),
        "by_position": [float],
        "worst": [{"prefix": str, "reference": str, "target": str, "probability": float}],
    },
    "fed": [{"reference!": [str], "fed!": [str], "kept!": [float]}],
    "samples": [{"id!": object, "output": str, "references": [str], "source": str, "valid": bool}],
}


@dataclasses.dataclass(frozen=True)
class ArmResults:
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
    method: str
    description: str
    varied: dict[str, str]
    baseline: str | None
    oracle: str | None
    seeds: list[int]
    runs: dict[int, Result]
    failures: dict[int, str]
    stale: dict[int, str] = dataclasses.field(default_factory=dict)
    stale_audits: dict[int, str] = dataclasses.field(default_factory=dict)
    wanted: Identity = dataclasses.field(default_factory=Identity)
    data: dict[str, Any] = dataclasses.field(default_factory=dict)
    warnings: list[str] = dataclasses.field(default_factory=list)
    select: str = ""

    @property
    def diverged(self) -> list[int]:
        return [seed for seed, cause in self.failures.items() if cause.startswith(DIVERGED)]

    def lost(self, measure: Measure) -> list[int]:
        """The seeds that count against the arm: they diverged, or this score is not finite."""
        broken = [seed for seed, run in self.runs.items() if measure.is_broken(run)]
        return sorted([*self.diverged, *broken])

    @property
    def is_done(self) -> bool:
        return len(self.runs) == len(self.seeds)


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


# A sweep's cases by name. A sweep without cases is the case "".
Cases = Mapping[str, SweepResults]


def arm_names(cases: Cases) -> list[str]:
    return list(dict.fromkeys(arm.name for sweep in cases.values() for arm in sweep.arms))


class DamagedFile(UserError):
    """A sweep's file that is not what ssjax writes under that name."""


def _damaged(path: epath.Path, cause: str) -> DamagedFile:
    return DamagedFile(f"{path} is damaged: {cause}; delete it and run the sweep again")


def _identity(record: dict[str, Any]) -> Identity:
    """With the config's values as they are, and not as text."""
    return Identity.read(conform(record, _IDENTITY, "") | {"config": record.get("config")})


def conform_run(content: dict[str, Any]) -> Result:
    """A result's shape depends on the measures that it says it has."""
    said = conform(
        content, {"measures": _RUN["measures"], "scores": {"depends_on": _DEPENDS_ON}}, ""
    )
    named, users = said.get("measures", {}), identity.users_measures(said.get("scores", {}))
    numbers, own = dict.fromkeys(named, float), tuple(f"{key}_" for key in users)
    shape = _RUN | {
        "scores!": {k: x for k, x in _RUN["scores!"].items() if not k.startswith(own)} | numbers,
        "validation": [numbers | _RUN["validation"][0]],
        "items": {key: [float] for key in named} | _RUN["items"],
    }
    run = conform(content, shape, "")
    return run | {
        "identity": _identity(content),
        "trained_steps": run.get("stopped_at", run.get("steps")),
        "users": list(users),
        "not_finite": [key for key in content["scores"] if run["scores"].get(key) is None],
    }


def _conform_plan(content: dict[str, Any]) -> dict[str, Any]:
    plan = conform(content, _SWEEP, "")
    for arm, raw in zip(plan["arms"], content["arms"], strict=True):
        arm["wanted"] = _identity(raw.get("wanted") or {})
    return plan


_Json = dict[str, Any]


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
    except (ValueError, OverflowError, RecursionError, IsADirectoryError) as error:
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


def _read_failure(path: epath.Path) -> str | None:
    try:
        cause = path.read_bytes().decode(errors="replace")
    except FileNotFoundError:
        return None
    return textwrap.shorten(printable(cause), 400) or "no cause recorded"


def _read_arm(workdir: epath.Path, plan: dict[str, Any], baseline: ArmResults | None) -> ArmResults:
    arm = ArmResults(
        name=plan["name"],
        method=plan["method"],
        description=plan.get("description", ""),
        varied=plan.get("varied", {}),
        baseline=plan.get("baseline"),
        oracle=plan.get("oracle"),
        seeds=sorted(set(plan["seeds"])),
        runs={},
        failures={},
        wanted=plan["wanted"],
        data=plan.get("data", {}),
        warnings=plan.get("warnings", []),
        select=plan.get("select", ""),
    )
    for seed in arm.seeds:
        run = read_result(workdir, plan["folder"], seed)
        paired = baseline.runs.get(seed) if baseline else None
        if run and (found := identity.in_sweep(run, arm.wanted, paired)):
            arm.stale[seed] = printable("; ".join(each.words for each in found))
        elif run:
            if fault := identity.audit_fault(run, arm.wanted, paired):
                arm.stale_audits[seed] = fault
                del run["audit"]
            arm.runs[seed] = run
            continue
        if cause := _read_failure(workdir / "results" / plan["folder"] / f"seed{seed}.failed.txt"):
            arm.failures[seed] = cause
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
    names = _load(path, lambda content: conform(content, _CASES, ""), dict)["cases"]
    for name in names:
        _check_folder_name(path, name)
    return names


def _check_folder_name(path: epath.Path, name: str) -> None:
    if "/" in name or name in ("", ".", ".."):
        raise _damaged(path, f"{name!r} is not a folder's name")


def _read_pictures(path: epath.Path) -> dict[str, str]:
    if not path.exists():
        return {}
    pictures = _load(path, lambda content: conform(content, {str: str}, ""), None)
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


def _read_sweep(workdir: epath.Path) -> SweepResults:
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


def read_sweep(workdir: epath.Path) -> SweepResults:
    """Reads `sweep.json`, the results of the runs that it plans, and the pictures."""
    sweep = _read_sweep(workdir)
    if not sweep.runs:
        raise UserError(f"{workdir} has no finished run; {why_empty(sweep) or 'run the sweep'}")
    return sweep


def read_cases(workdir: epath.Path) -> dict[str, SweepResults | None]:
    """Each case's sweep, or None until it has begun. A sweep without cases is the case ""."""
    path = workdir / "cases.json"
    if not workdir.is_dir() or not path.exists():
        return {"": read_sweep(workdir)}
    cases = {}
    for name in read_case_names(path):
        begun = (workdir / name / "sweep.json").exists() or holds_runs(workdir / name)
        cases[name] = _read_sweep(workdir / name) if begun else None
    if not any(sweep and sweep.runs for sweep in cases.values()):
        causes = [why for sweep in cases.values() if sweep and (why := why_empty(sweep))]
        raise UserError(f"{workdir} has no finished run; {[*causes, 'run the sweep'][0]}")
    return cases
