"""What a run asks of the runs that it learns from, starts from or is judged by."""

import contextlib
import dataclasses
import json
import logging
import os
from typing import Any

from jax.sharding import Mesh

from ssjax._src.data.corpus import Corpus, describe_data, other_tokens
from ssjax._src.errors import UserError
from ssjax._src.inference.runner import Trained
from ssjax._src.inference.wrappers import has_backspaces
from ssjax._src.runs import code, identity, migrate
from ssjax._src.runs.checkpoints import Damaged
from ssjax._src.runs.folder import RunFolder
from ssjax._src.runs.identity import STARTS
from ssjax._src.runs.teacher import Teacher
from ssjax._src.settings import user_code
from ssjax._src.settings.fields import build, flatten

_logger = logging.getLogger("ssjax")


def teacher_of(folder: RunFolder, mesh: Mesh) -> Trained | None:
    """The frozen model that the run began with, if its method has one."""
    if folder.manifest["teacher"] is None:
        return None
    return kept_teacher(folder).located(flatten(folder.config)).on(mesh)


def kept_teacher(folder: RunFolder, moved_to: str | None = None) -> Teacher:
    """From the run's own copy, or else from the step of the teacher's folder that matches."""
    expected, origin = folder.manifest["teacher"], folder.config.method.checkpoint
    if teacher := Teacher.read(folder.path, expected, trust_code=folder.trust_code):
        return dataclasses.replace(teacher, manifest=migrate.manifest(teacher.manifest))
    for source in map(RunFolder, dict.fromkeys([moved_to or origin, origin])):
        for step in source.checkpoints.steps():
            with contextlib.suppress(Damaged):
                if source.model_checksum(step) == expected:
                    return as_teacher(source, step, folder)
    raise UserError(
        f"method.checkpoint: {folder.path} has no whole copy of the teacher that it began with, "
        f"and no checkpoint in {moved_to or origin} is that teacher. If it has moved, run "
        "`ssjax train` again with its place in method.checkpoint; otherwise move "
        f"{folder.path} away and train again"
    )


def as_teacher(folder: RunFolder, step: int, student: RunFolder) -> Teacher:
    place = os.path.relpath(folder.path, student.path)
    return Teacher(
        parameters=folder.stored_parameters(step),
        manifest=folder.manifest,
        step=step,
        place=place,
        folder=folder.path,
        trust_code=student.trust_code,
    ).located(flatten(folder.config))


def require_same_teacher(folder: RunFolder, kept: Teacher, named: RunFolder) -> None:
    """Refuses a folder other than the teacher's, which may have trained on, moved or gone."""
    origin = RunFolder(folder.config.method.checkpoint)
    in_place = named.path == origin.path or kept.place == os.path.relpath(named.path, folder.path)
    steps = named.checkpoints.steps()
    if named.exists() and not named.manifest["config"]["train.steps"]:
        if named.model_checksum(0) == folder.manifest["teacher"]:
            return
        same, news = False, ""
    elif not steps:
        same, news = in_place, "is gone"
    else:
        with contextlib.suppress(Damaged):
            if named.model_checksum(named.find_step("best")) == folder.manifest["teacher"]:
                return
        changes = identity.differences(_identity(kept.manifest), _identity(named.manifest))
        alike = all(each.remedy is identity.Remedy.RESCORE for each in changes)
        same = alike and steps[-1] >= kept.step and (in_place or not origin.exists())
        news = "has another best model by now"
    if not same:
        raise UserError(
            f"method.checkpoint: the best model in {named.path} is not the one that "
            f"{folder.path} began with, which was step {kept.step} of {origin.path}; "
            "name that teacher, or use a new --workdir"
        )
    _logger.info(
        "%s %s, so %s goes on with its own copy of the teacher, of step %d",
        *(named.path, news, folder.path, kept.step),
    )


def require_peer(folder: RunFolder, corpus: Corpus, role: str) -> None:
    """Refuses to teach or judge a model that has other tokens or another kind of source.

    It is given that model's prompts, so they must be those that it knows.
    """
    own, others = folder.manifest["data"], describe_data(corpus)
    if other := other_tokens(own, others):
        raise UserError(f"{role}: {folder.path} was trained with another {other}")
    prompts = [data.get("prompt") for data in (own, others)]
    if prompts[0] != prompts[1] and role not in STARTS:
        theirs, ours = (f"as data.prompt={x!r}" if x else "by an encoder" for x in prompts)
        raise UserError(
            f"{role}: {folder.path} reads a source {theirs}, and this run {ours}; both must "
            "read it in one way"
        )
    is_tuned = folder.manifest["config"]["train.steps"]
    if is_tuned and _way_of_reading(own) != _way_of_reading(others) and role not in STARTS:
        raise UserError(
            f"{role}: {folder.path} was trained with another chat template or data.as_chat than "
            "this run; both must read a source in one way"
        )
    if has_backspaces(folder.config) and role not in STARTS:
        raise UserError(
            f"{role}: {folder.path} was trained with backspaces, so it has no probabilities for "
            "the text that survives them; name a teacher-forced run"
        )


def _way_of_reading(data: dict[str, Any]) -> tuple:
    chat = json.loads(data["tokeniser"]["state"]).get("chat") if data.get("prompt") else None
    return data.get("reading"), chat and chat["texts"]


def _identity(manifest: dict[str, Any]) -> identity.Identity:
    """With the fields that a run read, or all of them where finding out would run a user's code."""
    stored = manifest["config"]
    is_built_in = not user_code.references(stored)
    fields = identity.effective(build(stored)) if is_built_in else code.identities(stored)
    teacher = identity.model_name(manifest["teacher"])
    return identity.of_data(manifest["data"]).but(config=fields, teacher=teacher)
