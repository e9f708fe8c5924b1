"""Upgrades what a release wrote, as it is read. All other code knows only the present format.

Format 1 had two writers. The first recorded no models' names in a sweep's results, and nothing of
what an arm wants. Datasets and exports are still of format 1.
"""

import contextlib
import functools
import json
import logging
import pathlib
import re
from collections.abc import Callable, Mapping
from typing import Any

from etils import epath

from ssjax._src import files
from ssjax._src.runs.identity import BASELINE, Identity, model_name, vocabulary_digest

FORMAT = 2
# Stands for the model of a result whose run folder is gone.
_UNRECORDED = "unrecorded"
# What `gkd` did, in the options that it did not have.
_GKD: dict[str, Any] = {"teacher": "checkpoint", "teacher_prompt": "", "teacher_update_rate": 0.0}
_GKD |= {"estimator": "full", "top_k": 100, "add_tail": True}
_Json = dict[str, Any]
# What a file of another shape makes these functions raise. Its reader can say what is wrong.
MISSHAPEN = (AttributeError, LookupError, TypeError, ValueError)


def manifest(content: _Json) -> _Json:
    """A `run.json`."""
    if content.get("format_version") != 1:
        return content
    config, data = dict(content["config"]), dict(content["data"])
    if config.get("eval.tokenize") == "13a":  # It was the default.
        config["eval.tokenize"] = "auto"
    implied = {}
    if config.get("data.path"):
        implied = {"data.max_length": config["data.max_length"]}
        data["cuts_texts"] = True
    further = {"implied": implied, "output_length": data["length"]}
    return content | further | {"format_version": FORMAT, "config": config, "data": data}


def progress(record: Mapping[str, Any]) -> _Json:
    """The fields of a checkpoint's `Progress`, which format 1 kept in two places."""
    return record["progress"] | record.get("more", {})


def add_regular_best(done: Any, every: int, in_log: Callable[[int], tuple[Any, Any]]) -> None:
    """The first writer kept only the best step. `in_log` finds the regular best up to a step."""
    if done.best_step is None or done.regular_step is not None:
        return
    done.regular_step, done.regular_score = done.best_step, done.best_score
    if done.best_step % every:
        step, score = in_log(done.step)
        if step or done.step < every:
            done.regular_step, done.regular_score = step, score


def best_of_extended(folder: object, recorded: int, right: int | None, steps: list[int]) -> int:
    """The first writer let a run's old last step stay the best when the run was extended."""
    if right is not None and right in steps:
        return right
    logging.getLogger("ssjax").warning(
        "%s was extended from step %d, which stands as its best. An unbroken run would have "
        "chosen another, which was not kept",
        *(folder, recorded),
    )
    return recorded


def result(content: _Json, path: epath.Path) -> _Json:
    """The sweep's result at `path`. What it leaves unsaid is read from the files around it."""
    if content.get("format") != 1:
        return content
    sweep, scores = _read(path.parents[2] / "sweep.json"), content["scores"]
    arms = sweep.get("arms", [])
    named = next((arm.get("baseline") for arm in arms if arm["folder"] == path.parent.name), None)
    baseline = next((arm["folder"] for arm in arms if arm["name"] == named), None)
    new: _Json = {"start": "", "run": path.parent.name} | _present(content)
    new |= _of_run_folder(content, path, baseline)
    config = new["config"] = _fields(new.get("config", {}), scores.get("beams"))
    new["model"] = new.get("model") or new.pop("model_in_folder", "") or _UNRECORDED
    new |= _peers(new, path, baseline)
    new["implied"] = {name: config[name] for name in ("data.max_length",) if name in config}
    new["scores"] = scores | {"depends_on": _depends_on(new, path)}
    new["outdated"] = _outdated(content, new)
    new["split"] = scores.get("split")
    # When the plan's primary comparison was named is not on record.
    primary = sweep.get("primary") if sweep.get("format") == 1 else None
    planned = "{method}:{measure}".format(**primary) if primary else ""
    new["primary"] = {new["split"] or sweep.get("split", ""): planned}
    return new | {"format": FORMAT}


def _present(content: _Json) -> _Json:
    return {key: value for key, value in content.items() if value is not None}


def _read(path: epath.Path) -> _Json:
    """Nothing, if the file is gone or damaged. Do not change what it returns."""
    try:
        return _parsed(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError, RecursionError):
        return {}


@functools.lru_cache(maxsize=4)
def _parsed(text: bytes) -> _Json:
    content = json.loads(text)
    return content if isinstance(content, dict) else {}


def _fields(config: _Json, beams: int | None = None) -> _Json:
    """Outputs had the limit of training targets, and there was one default scoring tokeniser."""
    fields = {name: x for name, x in config.items() if name not in ("seed", "scoring")}
    if "data.max_length" in config:
        fields["eval.max_length"] = config["data.max_length"] + 1
    fields |= {"eval.beams": beams} if beams else {}
    if config.get("method.kind") == "gkd":
        fields |= {f"method.options.{name}": x for name, x in _GKD.items()}
    return fields | {"eval.tokenize": fields.get("eval.tokenize", "13a")} if fields else {}


def _run_folder(content: _Json, path: epath.Path) -> epath.Path:
    return path.parents[2] / "runs" / content.get("run", path.parent.name) / path.stem


def _of_run_folder(content: _Json, path: epath.Path, baseline: str | None) -> _Json:
    """The models of a result of the first writer, as far as its run's folder still tells."""
    folder = _run_folder(content, path)
    if "teacher" in content or "config" not in (run := _read(folder / "run.json")):
        return {}
    step, config = content["scores"].get("step"), run["config"]
    record = _read(folder / "checkpoints" / str(step) / "progress" / "metadata")
    is_taught = run["teacher"] is not None
    return {
        "model_in_folder": model_name(record.get("checksums", {}).get("parameters")),
        "teacher": model_name(run["teacher"]),
        "teacher_is_baseline": is_taught
        and config["method.checkpoint"].endswith(f"/runs/{baseline}/{path.stem}"),
        "judge": _UNRECORDED if config["eval.judge"] and config["data.path"] else "",
    }


def _peers(new: _Json, path: epath.Path, baseline: str | None) -> _Json:
    """Takes the baseline of the first writer for the teacher and the judge that are not named."""
    config, audit, found = new["config"], new.get("audit"), dict[str, Any]()
    is_student = "checkpoint" in config.values() or config.get("method.sequences") == "samples"
    is_student = new.get("teacher_is_baseline", is_student)
    is_unnamed = audit is not None and "auditor" not in audit
    if not (is_student or is_unnamed):
        return found
    place = path.parents[1] / str(baseline) / path.name
    theirs, model = _read(place), _UNRECORDED
    is_first = theirs.get("format") == 1 and "model" not in theirs
    if is_first:
        model = (theirs | _of_run_folder(theirs, place, None)).get("model_in_folder") or model
    if is_student and ("teacher" not in new or (is_first and model == _UNRECORDED)):
        found |= {"teacher": model, "teacher_is_baseline": True}
    if audit is not None and is_unnamed:
        is_judged = baseline and audit.get("judge") != "oracle"
        found["audit"] = audit | {"auditor": new.get("judge") or (model if is_judged else "")}
    return found


def _depends_on(new: _Json, path: epath.Path) -> _Json:
    config, known = new["config"], dict(new["scores"].get("depends_on", {}))
    known.setdefault("samples", config.get("eval.samples"))
    known["tokens"] = new.get("tokens")
    if data := _read(_run_folder(new, path) / "run.json").get("data"):
        known["vocabulary"] = vocabulary_digest(data)
    if "data.max_length" in config:
        known |= {"max_length": config["eval.max_length"], "below_references": True}
    return known


def _outdated(old: _Json, new: _Json) -> str:
    config, scores = new["config"], new["scores"]
    is_first = "scoring" not in (old.get("config") or {}) and "fingerprint" in old
    faults = {
        "could lose a beam that had ended": is_first and config.get("eval.beams", 1) > 1,
        "counted <unk> as three tokens in sacreBLEU": is_first and "sacrebleu" in scores,
        "rounded logits to bfloat16": config.get("train.precision") == "bfloat16",
        "gave a likelihood that leaves out much of the text": scores.get("lost_text", 0) > 1 / 3,
    }
    found = " and ".join(fault for fault, holds in faults.items() if holds)
    return found and f"it was scored by version 0.1.0, which {found}"


def plan(content: _Json, workdir: epath.Path) -> _Json:
    """A `sweep.json`."""
    if content.get("format") != 1:
        return content
    arms = []
    for arm in content["arms"]:
        wanted = _present(arm.get("wanted") or _wanted_by_results(arm, content["split"], workdir))
        wanted |= {"config": _fields(wanted.get("config", {})), "split": content["split"]}
        arms.append(arm | {"wanted": wanted})
    by_name = {arm["name"]: arm for arm in arms}
    for old, arm in zip(content["arms"], arms, strict=True):
        for role in () if "wanted" in old else ("baseline", "oracle"):
            other = by_name.get(arm.get(role))
            if other and (cause := _mismatch(arm["method"], arm["wanted"], other["wanted"])):
                warning = f"it is not compared with {other['name']}, since {cause}"
                warning += "; run the sweep again to settle that"
                arm |= {role: None, "warnings": [*arm.get("warnings", []), warning]}
    return {"pictures": "pictures.json"} | content | {"format": FORMAT, "arms": arms}


def _wanted_by_results(arm: _Json, split: str, workdir: epath.Path) -> _Json:
    """Steps only grow, so the most are the latest. Among those, the commonest identity."""
    found = []
    for seed in arm["seeds"]:
        path = workdir / "results" / arm["folder"] / f"seed{seed}.json"
        with contextlib.suppress(*MISSHAPEN):
            new = result(_read(path), path)
            if new["scores"].get("split", split) == split and type(new.get("steps", 0)) is int:
                has = Identity.read(new).but(outdated=None)
                found.append(has.but(teacher=BASELINE) if new.get("teacher_is_baseline") else has)
    likeliest = max(found, key=lambda one: (one.steps or 0, found.count(one)), default=Identity())
    return likeliest.record()


# An arm of any other name is a variant, which may well have steps of its own.
_FIRST_METHODS = (
    *("scheduled_sampling", "free_running", "soft_mix", "uniform", "gumbel", "straight_through"),
    *("gated", "gated_uniform", "oracle", "distillation", "optimal_completion", "dagger"),
    "whole_samples",
)


def _mismatch(method: str, own: _Json, other: _Json) -> str:
    """Why an arm cannot be paired with another, as far as their results show."""

    def agree(*groups: str) -> bool:
        theirs = other["config"]
        return all(theirs.get(n, x) == x for n, x in own["config"].items() if n.startswith(groups))

    def differ(key: str) -> bool:
        return key in own and key in other and own[key] != other[key]

    if differ("fingerprint") and agree("data."):
        return "their data differ"
    is_plain = method in _FIRST_METHODS and agree("data.", "model.", "optimizer.", "train.")
    if differ("steps") and is_plain:
        return f"they have {own['steps']} and {other['steps']} steps"
    return ""


def upgrade_results(workdir: epath.Path) -> None:
    """Rewrites a sweep's old results, before the files that complete them change."""
    if _read(workdir / "sweep.json").get("format") == FORMAT:
        return
    upgraded = {}
    for path in sorted(workdir.glob("results/*/seed*.json")):
        with contextlib.suppress(*MISSHAPEN):
            if (content := _read(path)).get("format") == 1:
                upgraded[path] = result(content, path)
    # A baseline goes last, so that after a kill the others still find it as it was.
    baselines = {arm.get("baseline") for arm in _read(workdir / "sweep.json").get("arms", [])}
    for path in sorted(upgraded, key=lambda path: path.parent.name.replace(",", " ") in baselines):
        files.write_json(path, upgraded[path], indent=None)


# The first writer kept no list of a report's files, so they are known by how they begin.
_FIRST_REPORT = {
    "report.tex": rb"% Needs \\usepackage\{booktabs\}\. With graphicx",
    "report.md": rb"## ([^\n]*standard deviation over seeds|Recovery without an oracle)\n",
    "report.html": rb".*: ssjax report</title>",
    "report.csv": rb"arm,method,[^\n]*,planned_seeds",
    "runs.csv": rb"arm,method,[^\n]*split,beams,seed",
    "differences.csv": rb"arm,baseline,measure,difference,low,high,detectable,",
    "pictures.json": rb'\{\s*"[^\n]*": "iVBORw0KGgo',
    ".svg": rb"(?!.*<dc:date>)(?=.*STIXGeneral).*Matplotlib",
    ".pdf": rb"%PDF(?!.*/CreationDate)(?=.*STIXGeneral).*/Creator \(Matplotlib",
}


def is_unlisted_report(name: str, content: bytes) -> bool:
    mark = _FIRST_REPORT.get(name) or _FIRST_REPORT.get(pathlib.PurePath(name).suffix)
    return bool(mark and re.match(mark, content, re.DOTALL))
