"""What a sweep's later runs take over from its earlier ones: tokenisers, revisions and defaults.

A library, the Hub or ssjax itself may give something else by the time that a seed or an arm is
added. Where only a result is left of the earlier run, the new one is checked against that.
"""

import contextlib
import functools
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from etils import epath

from ssjax._src import files
from ssjax._src.data.corpus import describe_data
from ssjax._src.data.pretrained import KIND
from ssjax._src.errors import UserError
from ssjax._src.runs import base, code, identity, migrate
from ssjax._src.runs.folder import RunFolder
from ssjax._src.runs.identity import Identity
from ssjax._src.settings.fields import DEFAULTS, changed, flatten
from ssjax._src.training.plan import Plan
from ssjax.config import Config

# Fields under `data` on which no tokeniser's ids depend.
_NO_EFFECT = ("data.path", "data.max_length", "data.memory_gb")


class _Earlier(NamedTuple):
    """A run or a result. `has` is the part of its identity that bears on its tokens."""

    path: epath.Path
    has: Identity
    implied: Mapping[str, int]


class Inheritance:
    def __init__(self, workdir: epath.Path) -> None:
        self._workdir = workdir
        self._manifest = functools.cache(lambda path: RunFolder(path).manifest)
        self._of_corpus: dict[int, tuple[object, Identity]] = {}

    def plan(self, config: Config, folder: RunFolder, varied: Collection[str]) -> Plan:
        """The plan of a run of this sweep, which is refused if it does not match the others."""
        if not config.data.path:  # An exact task has its own words.
            return Plan.of(config, folder=folder)
        wanted = identity.effective(config)
        alike = [each for each in self._earlier if _is_alike(wanted, each.has.config)]
        if folder.exists():
            plan = Plan.of(config, folder=folder)
        else:
            runs = (self._manifest(each.path) for each in alike if each.path.suffix != ".json")
            config, implied = (
                changed(config, self._pinned_names(wanted)),
                self._implied(wanted, varied),
            )
            plan = Plan.of(config, folder=folder, like=next(runs, None), implied=implied)
        for each in alike:
            self._require_same(plan, each, folder)
        return plan

    def _implied(self, wanted: Mapping[str, Any], varied: Collection[str]) -> Mapping[str, int]:
        """What an earlier run had for a default, unless this one is given another value."""

        def takes(name: str, value: int) -> bool:
            return wanted[name] == value or (wanted[name] == DEFAULTS[name] and name not in varied)

        found = (each.implied for each in self._earlier if each.implied)
        return next((each for each in found if all(takes(*pair) for pair in each.items())), {})

    def _pinned_names(self, wanted: Mapping[str, Any]) -> dict[str, str]:
        """A teacher or a judge from the Hub, at the commit that earlier runs have."""
        return {
            field: pinned
            for earlier in self._earlier
            for field in base.FROZEN
            if (pinned := earlier.has.config.get(field))
            and pinned.split("@")[0] == wanted.get(field)
        }

    def _require_same(self, plan: Plan, earlier: _Earlier, folder: RunFolder) -> None:
        corpus, model, fields = plan.corpus, plan.config.model, earlier.has.config
        if earlier.path == folder.path:
            return
        if model.kind == KIND and (revision := fields["model.revision"]) != model.revision:
            raise UserError(
                f"{earlier.path} has {model.name} at the revision {revision}, and {folder.path} "
                f"would have {model.revision}; set model.revision={revision}, or use a new "
                "--workdir"
            )
        if id(corpus) not in self._of_corpus:
            self._of_corpus[id(corpus)] = corpus, identity.of_data(describe_data(corpus))
        found = identity.differences(earlier.has, self._of_corpus[id(corpus)][1])
        reads = ("data.prompt", "data.special_tokens", "data.as_chat", "data.chat_template")
        own = {name: flatten(plan.config)[name] for name in reads}
        is_read_alike = model.kind != KIND or not _differ(fields, own)
        if is_read_alike and any(each.name == "tokens" for each in found):
            raise UserError(
                f"{earlier.path} has other tokens than {folder.path} would have, from the same "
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
        """What is damaged passes nothing on. It is reported where it is used."""
        for kind in ("starts", "runs"):
            for path in sorted(self._workdir.glob(f"{kind}/*/seed*/run.json")):
                with contextlib.suppress(UserError):
                    manifest = RunFolder(path.parent).manifest
                    fields = _deciding(code.identities(manifest["config"]))
                    has = identity.of_data(manifest["data"]).but(config=fields)
                    yield _Earlier(path.parent, has, manifest["implied"])
        for path in sorted(self._workdir.glob("results/*/seed*.json")):
            with contextlib.suppress(*migrate.MISSHAPEN):
                result = migrate.result(files.read_json(path), path)
                data = {name: result.get(name) for name in ("fingerprint", "tokens")}
                has = Identity(config=_deciding(result["config"]), **data)
                yield _Earlier(path, has, result["implied"])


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
    own = {n: x for n, x in wanted.items() if n.startswith("data.") and n not in _NO_EFFECT}
    return not _differ(fields, own)


def _differ(before: Mapping[str, Any], now: Mapping[str, Any]) -> bool:
    return bool(identity.differences(Identity(config=before), Identity(config=now)))
