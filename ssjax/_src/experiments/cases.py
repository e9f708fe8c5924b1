"""A sweep of several cases, such as tasks: an ordinary sweep for each, in a folder of its name."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from etils import epath

from ssjax._src import files
from ssjax._src.errors import UserError
from ssjax._src.experiments.results import FORMAT
from ssjax._src.training.fields import changed
from ssjax.config import Config


def case_configs(
    config: Config, overrides: Mapping[str, Any], chosen: Sequence[str] | None
) -> dict[str, Config]:
    """Each chosen case's config, under the command line's fields. With no cases, the key is ""."""
    cases = config.sweep.cases
    for name in cases:
        if not re.fullmatch(r"[\w-]{1,60}", name, re.ASCII) or name == "figures":
            raise UserError(f"sweep.cases: {name!r} cannot name a case's folder")
    if chosen is not None and not (chosen and set(chosen) <= set(cases)):
        raise UserError(f"--cases={','.join(chosen)}: the config has {', '.join(cases) or 'none'}")
    return {
        name: changed(config, {**fields, **overrides, "sweep.cases": {}})
        for name, fields in (cases or {"": {}}).items()
        if chosen is None or name in chosen
    }


def check_folder(workdir: epath.Path, config: Config) -> None:
    if config.sweep.cases and not (workdir / "cases.json").exists():
        files.require_empty(workdir, "many-case sweep")


def write_cases(workdir: epath.Path, name: str, config: Config) -> None:
    if config.sweep.cases:
        content = {"format": FORMAT, "name": name, "cases": list(config.sweep.cases)}
        files.write_json(workdir / "cases.json", content)
