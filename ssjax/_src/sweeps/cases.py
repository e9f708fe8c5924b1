"""A sweep of several cases, such as tasks: an ordinary sweep for each, in a folder of its name."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from ssjax._src.errors import UserError
from ssjax._src.settings.fields import changed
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
