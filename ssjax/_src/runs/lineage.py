"""The runs that a run starts from, learns from or is judged by: whether they fit it, and whether
they are still the ones that it began with, after they have moved, trained on or gone."""

import contextlib
import dataclasses
import json
import logging
import os
import zlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import safetensors.numpy
from etils import epath
from jax.sharding import Mesh

from ssjax._src import files
from ssjax._src.data.corpus import Corpus, describe_data, other_tokens
from ssjax._src.data.templates import find_template, own_templates
from ssjax._src.errors import UserError
from ssjax._src.inference.runner import Trained
from ssjax._src.inference.wrappers import NO_PROBABILITIES
from ssjax._src.methods.building import as_decoded
from ssjax._src.models.architecture import Parameters
from ssjax._src.models.catalogue import open_model
from ssjax._src.models.pretrained.files import resolve
from ssjax._src.runs import base, code, identity, leaks, migrate
from ssjax._src.runs.checkpoints import Damaged
from ssjax._src.runs.checksums import checksum
from ssjax._src.runs.folder import TEACHER, Origin, RunFolder
from ssjax._src.runs.frozen import open_frozen
from ssjax._src.runs.identity import STARTS
from ssjax._src.runs.manifest import may_wrap, method_shapes
from ssjax._src.settings import user_code
from ssjax._src.settings.fields import build, flatten
from ssjax.config import Config

_logger = logging.getLogger("ssjax")
_ANY_DAY = "2026-01-01"


@dataclasses.dataclass(frozen=True)
class Start:
    """The run that `train.init_from` names, or with `continues`, `train.continue_from`."""

    folder: RunFolder
    continues: bool

    @classmethod
    def of(cls, config: Config) -> "Start | None":
        path = config.train.continue_from or config.train.init_from
        return cls(RunFolder(path), bool(config.train.continue_from)) if path else None

    @property
    def field(self) -> str:
        return "train.continue_from" if self.continues else "train.init_from"

    @property
    def step(self) -> int:
        return self.folder.find_step("latest" if self.continues else "best")

    @property
    def origin(self) -> Origin:
        before = self.folder.origin.earlier_steps if self.folder.origin else 0
        return Origin(self.folder.model_checksum(self.step), (before + self.step) * self.continues)

    def require_fit(self, config: Config, corpus: Corpus) -> None:
        """Refuses another vocabulary or architecture. Dropout and a base's place are neither."""
        if not self.folder.exists():
            raise UserError(f"{self.field}: {self.folder.path} is not a run folder")
        require_peer(self.folder, corpus, self.field)
        if not self.folder.config.train.steps:
            raise UserError(f"{self.field}: {self.folder.path} is untuned; leave {self.field} out")
        theirs = code.identities(self.folder.manifest["config"])
        ours = {n: x for n, x in identity.effective(config).items() if n.startswith("model.")}
        ours.pop("model.dropout", None)
        was, now = identity.Identity(config=theirs), identity.Identity(config=ours)
        for name, _, _ in identity.differences(was, now):
            if name.startswith("model."):
                raise UserError(
                    f"{self.field}: {self.folder.path} has another architecture, with "
                    f"{name}={theirs.get(name)} where this run has {ours.get(name)}"
                )
        leaks.require_unseen(self.folder, corpus, config, self.field)

    def restore(
        self, like: dict[str, Any], of_method: Parameters, config: Config, mesh: Mesh
    ) -> dict[str, Any]:
        """The parameters, and if the run continues, the moments. `like` is the model's alone.

        A method's weight is taken only by a method of the same name that has one of its shape.
        """
        theirs = method_shapes(self.folder.manifest)
        kinds = self.folder.manifest["config"].get("method.kind", ""), config.method.kind
        is_same = len({kind.rpartition(":")[2].partition("@")[0] for kind in kinds}) == 1
        left = [name for name, x in theirs.items() if not (is_same and of_method.get(name) == x)]
        if left:
            _logger.info("%s: this run's method does not take %s", self.field, ", ".join(left))

        def each_tree(change: Callable[[Parameters], Parameters], items: Any) -> dict[str, Any]:
            found = {"parameters": change(items["parameters"])}
            if self.continues:
                moments = items["moments"]
                found["moments"] = moments | {name: change(moments[name]) for name in ("mu", "nu")}
            return found

        items = self.folder.restore(self.step, each_tree(lambda tree: tree | theirs, like), mesh)
        return each_tree(lambda tree: {n: x for n, x in tree.items() if n not in left}, items)

    def require_same(self, begun: RunFolder) -> None:
        """For a run that has begun. Its start may since have trained on, moved or gone."""
        earlier = Start.of(begun.config)
        if not self.folder.checkpoints.steps() or self.origin == begun.origin:
            return
        if not earlier or earlier.folder.path != self.folder.path:
            raise UserError(
                f"{self.field}: the model in {self.folder.path} is not the one that {begun.path} "
                "began from; name that one, or use a new --workdir"
            )
        _logger.warning(
            "%s has changed since %s began from it. The run goes on from its own checkpoint; "
            "to begin from the new model, use a new --workdir",
            *(self.folder.path, begun.path),
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Teacher:
    """A step of another run, of which a student's folder holds a copy in one file.

    `parameters` are those of its checkpoint, so a pretrained model's frozen ones are left out.
    `manifest` is that run's `run.json`, and `place` the way to its folder from the student's.
    `folder` holds the copy of its model's file, if that is a user's.
    """

    parameters: Parameters
    manifest: dict[str, Any]
    step: int
    place: str
    folder: epath.Path
    trust_code: bool

    def on(self, mesh: Mesh) -> Trained:
        config = build(self._fields_of_model())
        if base.is_pretrained(config):
            where = "method.checkpoint, or in model.name of the teacher's own `ssjax train`"
            base.require_base(config.model.name, config.model.revision, where)
        model = open_model(config, self.manifest["data"])
        decoded = as_decoded(config, model) if may_wrap(self.manifest) else model
        kept = {name: self.parameters[name] for name in self.parameters.keys() & decoded.shapes()}
        return Trained(decoded, base.whole(model, kept, mesh=mesh))

    def located(self, *others: base.Fields) -> "Teacher":
        """With its base where runs of these fields have it, if they have the same one."""
        fields = base.located(self.manifest["config"], *others)
        return dataclasses.replace(self, manifest=self.manifest | {"config": fields})

    def _fields_of_model(self) -> dict[str, Any]:
        """Its method's file is needed only if that wraps the model."""
        wanted = ("model.", "data.", "train.", *["method."] * may_wrap(self.manifest))
        stored = {n: x for n, x in self.manifest["config"].items() if n.startswith(wanted)}
        return code.opened(stored, self.folder, trust=self.trust_code)

    def keep_in(self, student: RunFolder) -> None:
        """Writes the copy, unless it is there already."""
        folder = student.path
        copy = Teacher.read(folder, student.manifest["teacher"])
        if copy and copy.manifest == self.manifest:
            return
        code.keep(self._fields_of_model(), folder)
        origin = json.dumps({"manifest": self.manifest, "step": self.step, "place": self.place})
        arrays: Parameters = {
            "origin": np.frombuffer(origin.encode(), np.uint8),
            "origin_checksum": np.array([zlib.crc32(origin.encode())], np.uint32),
        }
        files.write_bytes(folder / TEACHER, safetensors.numpy.save(self.parameters | arrays))

    @classmethod
    def read(
        cls, folder: epath.Path, expected: int, *, trust_code: bool = False
    ) -> "Teacher | None":
        """None unless the copy is there and whole, with weights of the `expected` checksum."""
        try:
            arrays = safetensors.numpy.load((folder / TEACHER).read_bytes())
            origin, (stored,) = arrays.pop("origin").tobytes(), arrays.pop("origin_checksum")
        except (FileNotFoundError, safetensors.SafetensorError, KeyError):
            return None
        if zlib.crc32(origin) != stored or checksum(arrays) != expected:
            return None
        return cls(parameters=arrays, folder=folder, trust_code=trust_code, **json.loads(origin))


def resumed_teacher(folder: RunFolder, config: Config) -> Teacher:
    """For a run that goes on under `config`, which must still name its teacher."""
    teacher = kept_teacher(folder, config.method.checkpoint)
    named = open_frozen(config.method.checkpoint, config, "method.checkpoint")
    _require_same_teacher(folder, teacher, named)
    is_known = base.names_base(teacher.manifest["config"]) and named.exists()
    return teacher.located(flatten(config), named.manifest["config"] if is_known else {})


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


def _require_same_teacher(folder: RunFolder, kept: Teacher, named: RunFolder) -> None:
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


def own_chat(teacher: Mapping[str, Any], corpus: Corpus) -> dict[str, Any] | None:
    """The chat template of the teacher with this manifest, if it is not its student's too.

    That is the one that it was tuned with. A published model's serves if the student has one.
    """
    config, ours = teacher["config"], _chat_of(describe_data(corpus))
    theirs = _chat_of(teacher["data"])
    if not config["train.steps"]:
        folder = str(resolve(config["model.name"], config["model.revision"]).folder)
        if not (ours and own_templates(folder)):
            return None
        # Today's date would change the prompts of a run that is resumed.
        theirs = find_template(folder, "auto") | {"date": ours["date"] or _ANY_DAY}
    return theirs if theirs and theirs["texts"] != (ours and ours["texts"]) else None


def require_peer(
    folder: RunFolder, corpus: Corpus, role: str, teacher_prompt: str | None = None
) -> None:
    """Refuses to teach or judge a model that has other tokens or another kind of source.

    It is given that model's prompts, so they must be those that it knows. `teacher_prompt` is the
    member of a method that gives it others.
    """
    own, others = folder.manifest["data"], describe_data(corpus)
    if other := other_tokens(own, others):
        raise UserError(f"{role}: {folder.path} was trained with another {other}")
    prompts = [data.get("prompt") for data in (own, others)]
    reads_alike = role not in STARTS and not teacher_prompt
    if prompts[0] != prompts[1] and reads_alike:
        theirs, ours = (f"as data.prompt={x!r}" if x else "by an encoder" for x in prompts)
        raise UserError(
            f"{role}: {folder.path} reads a source {theirs}, and this run {ours}; both must "
            "read it in one way"
        )
    is_tuned = folder.manifest["config"]["train.steps"]
    chats = [
        (_chat_of(x) or {}).get("texts") if teacher_prompt is None else None for x in (own, others)
    ]
    if (
        is_tuned
        and reads_alike
        and (own.get("reading"), chats[0]) != (others.get("reading"), chats[1])
    ):
        raise UserError(
            f"{role}: {folder.path} was trained with another chat template or data.as_chat than "
            "this run; both must read a source in one way"
        )
    if role not in STARTS and folder.erasing:
        raise UserError(
            f"{role}: in {folder.path}, {NO_PROBABILITIES[folder.erasing]}; name a "
            "teacher-forced run"
        )


def _chat_of(data: Mapping[str, Any]) -> dict[str, Any] | None:
    return json.loads(data["tokeniser"]["state"]).get("chat") if data.get("prompt") else None


def _identity(manifest: dict[str, Any]) -> identity.Identity:
    """With the fields that a run read, or all of them where finding out would run a user's code."""
    stored = manifest["config"]
    is_built_in = not user_code.references(stored)
    fields = identity.effective(build(stored)) if is_built_in else code.identities(stored)
    teacher = identity.model_name(manifest["teacher"])
    return identity.of_data(manifest["data"]).but(config=fields, teacher=teacher)
