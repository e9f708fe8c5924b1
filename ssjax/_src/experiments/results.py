"""Reads a sweep's folder, and refuses files that a report could draw a wrong number from."""

import dataclasses
import json
import re
import textwrap
from typing import Any

from etils import epath

from ssjax._src.errors import UserError
from ssjax._src.experiments.measures import CORRUPTIONS, SCORES, Run
from ssjax._src.experiments.shapes import conform, printable

FORMAT = 1

_ARM = {
    **dict.fromkeys(("name!", "folder!", "method!", "description", "baseline", "oracle"), str),
    "varied": {str: object},
    "seeds!": [int],
}
_SWEEP = {
    "name!": str,
    "split!": str,
    "primary": {"method!": str, "measure!": str},
    "arms!": [_ARM],
}
_BY_DISTANCE = {kind: [float] for kind in CORRUPTIONS}
_RUN = {
    "seed!": int,
    "steps": float,
    "train_seconds": float,
    "dose": {str: float},
    "training": [dict.fromkeys(("step", "loss", "epsilon", "reference_share"), float)],
    "validation": [dict.fromkeys(("step", *(measure.key for measure in SCORES)), float)],
    "scores!": {
        **{measure.key: float for measure in SCORES},
        "step": float,
        "split": str,
        "beams": int,
        "sacrebleu_signature": str,
        "loss_by_position": {str: [float]},
        "regret_by_position": {str: [float]},
        "recovery_by_distance": _BY_DISTANCE,
        "corruption_loss_by_distance": _BY_DISTANCE,
        "estimates": {str: {"method!": str, "standard_error": float}},
    },
    "items": {
        **{key: [float] for key in ("cider", "rouge_l", "nll_sum", "nll_tokens")},
        "bleu_statistics": [[float]],
    },
    "audit": {
        "judge": str,
        **dict.fromkeys(("contradictory", "base_rate", "epsilon"), float),
        "by_position": [float],
        "worst": [{"prefix": str, "reference": str, "target": str, "probability": float}],
    },
    "samples": [{"id!": object, "output": str, "references": [str], "source": str, "valid": bool}],
}


@dataclasses.dataclass(frozen=True)
class Arm:
    """One setting of a sweep. `runs` holds its finished seeds, and `failures` the causes."""

    name: str
    method: str
    description: str
    varied: dict[str, str]
    baseline: str | None
    oracle: str | None
    seeds: list[int]
    runs: dict[int, Run]
    failures: dict[int, str]

    @property
    def is_done(self) -> bool:
        return len(self.runs) == len(self.seeds)


@dataclasses.dataclass(frozen=True)
class Sweep:
    """A sweep's plan and results. Its text is printable, and its numbers are finite or None."""

    name: str
    split: str
    primary: dict[str, str] | None
    arms: list[Arm]
    pictures: dict[str, str]

    @property
    def runs(self) -> list[Run]:
        return [run for arm in self.arms for run in arm.runs.values()]


def _load(path: epath.Path, shape: dict[Any, Any], *, versioned: bool = True) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
        if not isinstance(content, dict):
            raise ValueError("it is not a JSON object")
        version = content.get("format") if versioned else FORMAT
        if version == FORMAT:
            return conform(content, shape, "")
        if not isinstance(version, int) or version < FORMAT:
            raise ValueError("it has no format number")
    except (ValueError, IsADirectoryError) as error:
        raise UserError(
            f"{path} is damaged: {printable(str(error))}; delete it and run the sweep again"
        ) from None
    raise UserError(f"{path} has format {version}, newer than format {FORMAT}; upgrade ssjax")


def _read_run(path: epath.Path, seed: int, split: str) -> Run:
    run = _load(path, _RUN)
    if run["seed"] != seed:
        raise UserError(f"{path} holds seed {run['seed']}; delete it and run the sweep again")
    if run["scores"].get("split", split) != split:
        raise UserError(
            f"{path} was scored on {run['scores']['split']}, but the sweep reports {split}; "
            "delete it and run the sweep again"
        )
    return run


def _read_arm(folder: epath.Path, plan: dict[str, Any], split: str) -> Arm:
    seeds, runs, failures = sorted(set(plan["seeds"])), {}, {}
    for seed in seeds:
        if (result := folder / f"seed{seed}.json").exists():
            runs[seed] = _read_run(result, seed, split)
            continue
        try:
            cause = (folder / f"seed{seed}.failed.txt").read_bytes().decode(errors="replace")
        except FileNotFoundError:
            continue
        failures[seed] = textwrap.shorten(printable(cause), 400) or "no cause recorded"
    if len({run["scores"].get("beams") for run in runs.values()}) > 1:
        raise UserError(
            f"the runs in {folder} were decoded with different numbers of beams; "
            "delete the odd ones and run the sweep again"
        )
    return Arm(
        name=plan["name"],
        method=plan["method"],
        description=plan.get("description", ""),
        varied=plan.get("varied", {}),
        baseline=plan.get("baseline"),
        oracle=plan.get("oracle"),
        seeds=seeds,
        runs=runs,
        failures=failures,
    )


def _check_plan(path: epath.Path, arms: list[dict[str, Any]]) -> None:
    for field in ("name", "folder"):
        if len({arm[field] for arm in arms}) < len(arms):
            raise UserError(f"{path} is damaged: two arms have the same {field}")
    for arm in arms:
        _check_folder_name(path, arm["folder"])
        for role in ("baseline", "oracle"):
            if role in arm and all(other["name"] != arm[role] for other in arms):
                raise UserError(f"{path} is damaged: the {role} {arm[role]!r} is not an arm")


def _check_folder_name(path: epath.Path, name: str) -> None:
    if "/" in name or name in ("", ".", ".."):
        raise UserError(f"{path} is damaged: {name!r} is not a folder's name")


def _read_pictures(path: epath.Path) -> dict[str, str]:
    pictures = _load(path, {str: str}, versioned=False) if path.exists() else {}
    for name, picture in pictures.items():
        if not re.fullmatch(r"[A-Za-z0-9+/= ]+", picture):
            raise UserError(f"{path} is damaged: the picture {name!r} is not base64; delete it")
    return pictures


def read_sweep(workdir: epath.Path) -> Sweep:
    """Reads `sweep.json`, the results of the runs that it plans, and `pictures.json`."""
    if not workdir.is_dir():
        raise UserError(f"{workdir}: no such folder")
    path = workdir / "sweep.json"
    if not path.exists():
        raise UserError(f"{workdir} has no sweep.json; give the --workdir of an `ssjax sweep`")
    plan = _load(path, _SWEEP)
    _check_plan(path, plan["arms"])
    arms = [_read_arm(workdir / "results" / a["folder"], a, plan["split"]) for a in plan["arms"]]
    if not any(arm.runs for arm in arms):
        causes = [cause for arm in arms for cause in arm.failures.values()]
        detail = f"{len(causes)} failed, the first with: {causes[0]}" if causes else "run the sweep"
        raise UserError(f"{workdir} has no finished run; {detail}")
    pictures = _read_pictures(workdir / "pictures.json")
    return Sweep(plan["name"], plan["split"], plan.get("primary"), arms, pictures)


def read_cases(workdir: epath.Path) -> dict[str, Sweep | None]:
    """Each case's sweep, or None until it has a result. A sweep without cases is the case ""."""
    path = workdir / "cases.json"
    if not workdir.is_dir() or not path.exists():
        return {"": read_sweep(workdir)}
    cases = {}
    for name in _load(path, {"cases!": [str]})["cases"]:
        _check_folder_name(path, name)
        has_results = any((workdir / name).glob("results/*/seed*.json"))
        cases[name] = read_sweep(workdir / name) if has_results else None
    if not any(cases.values()):
        raise UserError(f"{workdir} has no finished run; run the sweep")
    return cases
