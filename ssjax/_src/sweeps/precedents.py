"""What a sweep's earlier runs have fixed for its later ones: tokenisers, and models' revisions.

A library or the Hub may give something else by the time that a seed or an arm is added. So a new
run takes them from an earlier one, and where only a result is left, it is compared with that.
"""

import contextlib
import functools
import hashlib
import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from etils import epath

from ssjax._src import files
from ssjax._src.data.corpus import describe_data
from ssjax._src.data.pretrained import KIND
from ssjax._src.errors import UserError
from ssjax._src.runs import base
from ssjax._src.runs.effective import effective
from ssjax._src.runs.folder import RunFolder
from ssjax._src.settings import user_code
from ssjax._src.settings.fields import DEFAULTS, changed
from ssjax._src.training.plan import Plan
from ssjax.config import Config

# Fields under `data` on which no tokeniser's ids depend.
_NO_EFFECT = ("data.path", "data.max_length", "data.memory_gb")


def tokens_digest(data: Mapping[str, Any]) -> str:
    """Of a result of `describe_data`. The rules that cut text count, as well as the tokens."""
    sides = ("", "source_")
    parts = [data.get(side + key) for side in sides for key in ("vocabulary", "tokeniser")]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


class _Earlier(NamedTuple):
    """A run or a result. `fields` has users' files by what they hold."""

    path: epath.Path
    fields: Mapping[str, Any]
    fingerprint: str
    tokens: str


class Precedents:
    def __init__(self, workdir: epath.Path) -> None:
        self._workdir = workdir
        self._manifests: dict[epath.Path, Mapping[str, Any]] = {}
        self._digests: dict[int, tuple[object, str]] = {}

    def plan(self, config: Config, folder: RunFolder) -> Plan:
        """The plan of a run of this sweep, which is refused if it does not match the others."""
        if not config.data.path:  # An exact task has its own words.
            return Plan.of(config, folder=folder)
        wanted, like = effective(config), None
        config = changed(config, self._pinned_names(wanted) if not folder.exists() else {})
        for earlier in () if folder.exists() else self._earlier:
            if earlier.path.suffix != ".json" and _is_alike(wanted, earlier.fields):
                if earlier.path not in self._manifests:
                    self._manifests[earlier.path] = RunFolder(earlier.path).manifest
                like = self._manifests[earlier.path]
                break
        plan = Plan.of(config, folder=folder, like=like)
        self._require_same(plan, wanted, folder)
        return plan

    def _pinned_names(self, wanted: Mapping[str, Any]) -> dict[str, str]:
        """A teacher or a judge from the Hub, at the commit that earlier runs have."""
        return {
            field: earlier.fields[field]
            for earlier in self._earlier
            for field in base.FROZEN
            if field in earlier.fields and earlier.fields[field].split("@")[0] == wanted.get(field)
        }

    def _require_same(self, plan: Plan, wanted: Mapping[str, Any], folder: RunFolder) -> None:
        corpus, model = plan.corpus, plan.config.model
        if id(corpus) not in self._digests:
            self._digests[id(corpus)] = corpus, tokens_digest(describe_data(corpus))
        tokens = self._digests[id(corpus)][1]
        for path, fields, fingerprint, theirs in self._earlier:
            if path == folder.path or not _is_alike(wanted, fields):
                continue
            if model.kind == KIND and (revision := fields["model.revision"]) != model.revision:
                raise UserError(
                    f"{path} has {model.name} at the revision {revision}, and {folder.path} would "
                    f"have {model.revision}; set model.revision={revision}, or use a new --workdir"
                )
            is_prompted_alike = model.kind != KIND or fields["data.prompt"] == wanted["data.prompt"]
            if fingerprint == corpus.fingerprint and is_prompted_alike and theirs != tokens:
                raise UserError(
                    f"{path} has other tokens than {folder.path} would have, from the same "
                    "settings, so their scores would not compare. Go back to the libraries and the "
                    "tokeniser's files that it was made with, or use a new --workdir"
                )

    @functools.cached_property
    def _earlier(self) -> list[_Earlier]:
        """The first of each kind."""
        distinct: dict[str, _Earlier] = {}
        for each in self._read():
            distinct.setdefault(repr(each[1:]), each)
        return list(distinct.values())

    def _read(self) -> Iterator[_Earlier]:
        """What is damaged sets no precedent. It is reported where it is used."""
        for kind in ("starts", "runs"):
            for path in sorted(self._workdir.glob(f"{kind}/*/seed*/run.json")):
                with contextlib.suppress(UserError):
                    manifest = RunFolder(path.parent).manifest
                    fields = user_code.rewritten(manifest["config"], _identity_of_copy)
                    data = manifest["data"]
                    found = _deciding(fields), data["fingerprint"], tokens_digest(data)
                    yield _Earlier(path.parent, *found)
        for path in sorted(self._workdir.glob("results/*/seed*.json")):
            with contextlib.suppress(UserError, KeyError, TypeError, AttributeError):
                result = files.read_json(path)
                found = _deciding(result["config"]), result["fingerprint"], result["tokens"]
                yield _Earlier(path, *found)


def _identity_of_copy(reference: user_code.Reference) -> str:
    return f"{reference.name}@{epath.Path(reference.path).parent.name}"


def _deciding(fields: Mapping[str, Any]) -> dict[str, Any]:
    model = ["model.kind", "model.name", "model.revision"]
    model += [field for field in base.FROZEN if base.hub_name(fields.get(field, ""))]
    return {name: x for name, x in fields.items() if name in model or name.startswith("data.")}


def _is_alike(wanted: Mapping[str, Any], fields: Mapping[str, Any]) -> bool:
    """Whether a run that reads the fields `wanted` should have the tokens of one with `fields`."""
    if KIND in (wanted["model.kind"], fields.get("model.kind")):
        revisions = (*base.UNPINNED, fields.get("model.revision"))
        name = wanted.get("model.name", "")
        return base.has_base(fields, name) and wanted["model.revision"] in revisions
    names = (name for name in wanted if name.startswith("data.") and name not in _NO_EFFECT)
    return all(fields.get(name, DEFAULTS[name]) == wanted[name] for name in names)
