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
from ssjax._src.errors import UserError
from ssjax._src.runs import base, code, identity, migrate
from ssjax._src.runs.folder import RunFolder
from ssjax._src.runs.identity import Fields, Identity
from ssjax._src.settings.fields import DEFAULTS, changed
from ssjax._src.training.plan import Plan
from ssjax.config import Config

# Fields under `data` on which no tokeniser's ids depend.
_NO_EFFECT = ("data.path", "data.max_length", "data.memory_gb")


class _Earlier(NamedTuple):
    """A run, or a result, which has no `manifest`. `has` is what bears on its tokens."""

    has: Identity
    implied: Mapping[str, int]
    path: epath.Path
    manifest: Fields | None = None


class EarlierRuns:
    def __init__(self, workdir: epath.Path) -> None:
        self._workdir = workdir

    @functools.cached_property
    def _all(self) -> list[_Earlier]:
        first_of_kind: dict[str, _Earlier] = {}
        for each in _read(self._workdir):
            first_of_kind.setdefault(repr((each.has, each.implied)), each)
        return list(first_of_kind.values())

    def plan(self, config: Config, folder: RunFolder, varied: Collection[str]) -> Plan:
        """The plan of a run of this sweep, which is refused if it does not match the others."""
        if not config.data.path:  # An exact task has its own words.
            return Plan.of(config, folder=folder)
        wanted = identity.effective(config)
        alike = [each for each in self._all if _is_alike(config, wanted, each.has.config)]
        if not folder.exists():
            config = changed(config, self._pinned_names(wanted))
        like = next((each.manifest for each in alike if each.manifest), None)
        plan = Plan.of(config, folder=folder, like=like, implied=self._implied(wanted, varied))
        for each in alike:
            if each.path != folder.path:
                _require_same(each, plan, wanted, folder.path)
        return plan

    def _implied(self, wanted: Fields, varied: Collection[str]) -> Mapping[str, int]:
        """What an earlier run had for a default, unless this one is given another value."""

        def takes(name: str, value: int) -> bool:
            return wanted[name] == value or (wanted[name] == DEFAULTS[name] and name not in varied)

        found = (each.implied for each in self._all if each.implied)
        return next((each for each in found if all(takes(*pair) for pair in each.items())), {})

    def _pinned_names(self, wanted: Fields) -> dict[str, str]:
        """A teacher or a judge from the Hub, at the commit that earlier runs have."""
        return {
            field: pinned
            for earlier in self._all
            for field in base.FROZEN
            if (pinned := earlier.has.config.get(field))
            and pinned.split("@")[0] == wanted.get(field)
        }


def _read(workdir: epath.Path) -> Iterator[_Earlier]:
    """What is damaged passes nothing on. It is reported where it is used."""
    for kind in ("starts", "runs"):
        for path in sorted(workdir.glob(f"{kind}/*/seed*/run.json")):
            with contextlib.suppress(UserError):
                manifest = RunFolder(path.parent).manifest
                fields = _deciding(code.identities(manifest["config"]))
                has = identity.of_data(manifest["data"]).but(config=fields)
                yield _Earlier(has, manifest["implied"], path.parent, manifest)
    for path in sorted(workdir.glob("results/*/seed*.json")):
        with contextlib.suppress(*migrate.MISSHAPEN):
            result = migrate.result(files.read_json(path), path)
            data = {name: result.get(name) for name in ("fingerprint", "tokens")}
            has = Identity(config=_deciding(result["config"]), **data)
            yield _Earlier(has, result["implied"], path)


def _deciding(fields: Fields) -> dict[str, Any]:
    model = ["model.kind", "model.name", "model.revision"]
    model += [field for field in base.FROZEN if base.hub_name(fields.get(field, ""))]
    return {name: x for name, x in fields.items() if name in model or name.startswith("data.")}


def _is_alike(config: Config, wanted: Fields, earlier: Fields) -> bool:
    """Whether a run that reads the fields `wanted` should have an earlier one's tokeniser."""
    if base.is_pretrained(config):
        revisions = (*base.UNPINNED, earlier.get("model.revision"))
        return base.tunes(earlier, config.model.name) and config.model.revision in revisions
    return not base.names_base(earlier) and _reads_alike(wanted, earlier)


def _reads_alike(wanted: Fields, earlier: Fields) -> bool:
    own = {n: x for n, x in wanted.items() if n.startswith("data.") and n not in _NO_EFFECT}
    return not identity.differences(Identity(config=earlier), Identity(config=own))


def _require_same(earlier: _Earlier, plan: Plan, wanted: Fields, path: epath.Path) -> None:
    model, revision = plan.config.model, earlier.has.config.get("model.revision")
    if base.is_pretrained(plan.config) and revision != model.revision:
        raise UserError(
            f"{earlier.path} has {model.name} at the revision {revision}, and {path} would have "
            f"{model.revision}; set model.revision={revision}, or use a new --workdir"
        )
    if not _reads_alike(wanted, earlier.has.config):
        return
    found = identity.differences(earlier.has, identity.of_data(describe_data(plan.corpus)))
    if any(each.name == "tokens" for each in found):
        raise UserError(
            f"{earlier.path} has other tokens than {path} would have, from the same settings, so "
            "their scores would not compare. Go back to the libraries and the tokeniser's files "
            "that it was made with, or use a new --workdir"
        )
