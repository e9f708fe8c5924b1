"""Settings that would have no effect, or not the one that was meant."""

import contextlib
import inspect
import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ssjax._src.errors import UserError
from ssjax._src.inference.decoding import Decoding
from ssjax._src.methods.building import constructor_of_method
from ssjax._src.methods.catalogue import KINDS, require_one_meaning
from ssjax._src.models.architecture import constructor_of
from ssjax._src.runs.identity import effective
from ssjax._src.settings.fields import DEFAULTS, flatten, is_option
from ssjax._src.settings.user_code import Reference
from ssjax.config import Config

_logger = logging.getLogger("ssjax")


def require_options_taken(config: Config, given: Iterable[str], runs: Sequence[Config]) -> None:
    """Refuses an option that none of the runs takes, since it is probably misspelt.

    `config` is as its file has it. An option there may instead be meant for a model or a method
    that it names, and that is not run this time. One of those `given` beside it may not.
    """
    require_one_meaning({*given, *flatten(config)}, {run.method.kind for run in runs})
    asked = dict.fromkeys(name for run in runs for name in flatten(run) if is_option(name))
    taken = {name for run in runs for name in effective(run) if is_option(name)} if asked else set()
    for name in (name for name in asked if name not in taken):
        group, _, option = name.rpartition(".")
        if name not in given and option in _options_named_in(config):
            continue
        own = sorted(each.rpartition(".")[2] for each in taken if each.startswith(group))
        owner = group.partition(".")[0].replace("data", "task")
        fault = f"no {owner} of the sweep takes" if runs[1:] else f"the {owner} does not take"
        way_out = f"choose from {', '.join(own)}" if own else "leave it out"
        raise UserError(f"{name}: {fault} this option; {way_out}")


def _options_named_in(config: Config) -> set[str]:
    sweep, found = config.sweep, set[str]()
    texts = [
        config.model.kind,
        config.method.kind,
        *re.split("[ ,=]", f"{sweep.methods} {sweep.vary}"),
    ]
    texts += [*sweep.variants]
    texts += [
        x for each in (*sweep.variants.values(), *sweep.cases.values()) for x in each.values()
    ]
    for text in (text for text in texts if isinstance(text, str)):
        with contextlib.suppress(UserError, TypeError):
            if text in KINDS or Reference.parse(text):
                found |= set(
                    inspect.signature(constructor_of(constructor_of_method(text))).parameters
                )
    return found


def warn_of_idle_overrides(overrides: Mapping[str, Any], runs: Sequence[Config]) -> None:
    """Names the command line's fields that no run reads, or that a later value replaced."""
    for name, value in overrides.items():
        if not any(name in effective(run) and flatten(run).get(name) == value for run in runs):
            _logger.warning("%s has no effect on %s", name, "any run" if runs[1:] else "this run")
        elif name == "eval.length_penalty" and value and all(run.eval.beams == 1 for run in runs):
            _logger.warning("%s has no effect with eval.beams=1, since it ranks beams", name)
        elif name in ("eval.top_k", "eval.top_p", "eval.min_p") and not all(
            Decoding.of(r.eval).draws for r in runs
        ):
            _logger.warning(
                "%s=%s cuts nothing off, so it means a search and not a draw; to draw from the "
                "whole distribution, set eval.temperature=1",
                *(name, DEFAULTS[name]),
            )


def horizon_warnings(config: Config, earlier_steps: int) -> list[str]:
    """Nothing depends on `train.steps`, so a horizon far from it is usually an oversight."""
    steps, decay_steps = earlier_steps + config.train.steps, config.optimizer.decay_steps
    found: list[str] = []
    length = f"train.steps={config.train.steps}" + f" after {earlier_steps}" * bool(earlier_steps)
    if not steps:
        return found
    if decay_steps and not decay_steps / 2 <= steps <= 2 * decay_steps:
        found.append(f"{length} is far from optimizer.decay_steps={decay_steps}")
    if 0 < decay_steps <= config.optimizer.warmup_steps:
        found.append(
            f"optimizer.decay_steps={decay_steps} is not past optimizer.warmup_steps="
            f"{config.optimizer.warmup_steps}, so the learning rate falls to its floor in one step"
        )
    if steps < config.optimizer.warmup_steps:
        found.append(f"{length} ends inside optimizer.warmup_steps")
    return found
