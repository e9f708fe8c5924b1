"""The arms of a sweep: methods by their short names, times the values of varied fields."""

import dataclasses
import hashlib
import itertools
import re
from collections.abc import Sequence
from typing import Any

from ssjax._src.errors import UserError
from ssjax._src.training.checks import check_fields, needs_checkpoint
from ssjax._src.training.effects import effective
from ssjax._src.training.fields import changed, parse_value
from ssjax._src.training.method import SOFT_PICKS
from ssjax.config import Config

MAX_RUNS = 10_000
_OWN_FIELDS = ("sweep.seeds", "data.train_size")  # All that a variant may set in these groups.

_COIN = {"feed": "coin_flip", "sequences": "data"}
_REFERENCE = {"target": "reference", "draw_labels": False}
_FORCED = {"feed": "teacher_forcing", "sequences": "data", **_REFERENCE}
# What each name sets under `method`. Other fields stay as the config has them.
METHODS: dict[str, dict[str, Any]] = {
    "teacher_forcing": _FORCED,
    "scheduled_sampling": _COIN,
    "free_running": {**_COIN, "schedule.kind": "constant", "schedule.epsilon": 0.0},
    "soft_mix": {**_FORCED, "feed": "soft_mix", "gate": False, "per_sequence": False},
    "uniform": {**_COIN, "pick": "uniform"},
    "gumbel": {**_COIN, **_REFERENCE, "pick": "gumbel", "gate": False},
    "straight_through": {**_COIN, **_REFERENCE, "pick": "straight_through", "gate": False},
    "gated": {**_COIN, "gate": True},
    "gated_uniform": {**_COIN, "pick": "uniform", "gate": True},
    "oracle": {**_COIN, "target": "oracle"},
    "distillation": {**_COIN, "target": "checkpoint"},
    "optimal_completion": {**_COIN, "target": "optimal_completion"},
    "dagger": {"feed": "teacher_forcing", "sequences": "dagger", "target": "oracle"},
    "whole_samples": {**_FORCED, "sequences": "samples"},
}


@dataclasses.dataclass
class Arm:
    """One setting, to be run under each seed.

    `baseline` is teacher forcing under the same varied values, and `oracle` the same coin with
    oracle targets and no gate, where the sweep has them.
    """

    method: str
    varied: dict[str, Any]
    config: Config
    baseline: "Arm | None" = None
    oracle: "Arm | None" = None

    @property
    def seeds(self) -> range:
        return range(self.config.seed, self.config.seed + self.config.sweep.seeds)

    @property
    def name(self) -> str:
        values = [f"{name.removeprefix('method.')}={value}" for name, value in self.varied.items()]
        return " ".join([self.method, *values])

    @property
    def folder(self) -> str:
        plain = self.name.replace(" ", ",")
        if re.fullmatch(r"[\w.,=+-]{1,120}", plain, re.ASCII):
            return plain
        return f"{self.method},{hashlib.sha256(self.name.encode()).hexdigest()[:12]}"

    @property
    def learns_from_baseline(self) -> bool:
        return needs_checkpoint(self.config.method) and not self.config.method.checkpoint


def parse_varied(specifications: Sequence[str]) -> dict[str, list[Any]]:
    varied: dict[str, list[Any]] = {}
    for specification in specifications:
        name, _, values = (part.strip() for part in specification.partition("="))
        name = name.removeprefix("config.")
        if not values:
            raise UserError(f"--vary={specification}: expected field=value1,value2")
        if name in varied:
            raise UserError(f"--vary names {name} twice; list its values once")
        if name == "seed" or name.startswith("sweep."):
            raise UserError(f"--vary cannot vary {name}; use --seeds, or the sweep's own flags")
        varied[name] = [parse_value(name, value.strip()) for value in values.split(",")]
    return varied


def make_arms(
    config: Config, methods: Sequence[str], varied: dict[str, list[Any]], seeds: int | None = None
) -> list[Arm]:
    """Later wins: the config, the method's name, the varied value. Equal arms are kept once."""
    if not methods:
        raise UserError("--methods names no method")
    arms: dict[tuple, Arm] = {}

    def settings(method: str, chosen: dict[str, Any]) -> Config:
        return changed(
            _with_name(config, method), chosen | ({"sweep.seeds": seeds} if seeds else {})
        )

    def forced(arm: Arm) -> Config:
        return _with_method(settings("teacher_forcing", arm.varied), "teacher_forcing")

    grid = itertools.product(methods, *varied.values())
    for method, *values in itertools.islice(grid, MAX_RUNS + 1):
        chosen = dict(zip(varied, values, strict=True))
        _add(arms, method, chosen, settings(method, chosen))
    for arm in list(arms.values()):
        if arm.learns_from_baseline:
            shared = {n: value for n, value in arm.varied.items() if not n.startswith("method.")}
            _add(arms, "teacher_forcing", shared, forced(arm))
    for arm in arms.values():
        baseline = arms.get(_identity(forced(arm)))
        arm.baseline = None if baseline is arm else baseline
        if arm.baseline and not set(arm.seeds) <= set(arm.baseline.seeds):
            raise UserError(f"{arm.name} has seeds that its baseline, {arm.baseline.name}, lacks")
        if arm.config.method.feed == "coin_flip" and arm.config.method.target != "oracle":
            twin = changed(arm.config, {"method.target": "oracle", "method.gate": False})
            arm.oracle = arms.get(_identity(twin))
    if sum(len(arm.seeds) for arm in arms.values()) > MAX_RUNS:
        raise UserError(f"the sweep has more than the limit of {MAX_RUNS:,} runs; split it")
    return list(arms.values())


def _add(arms: dict[tuple, Arm], method: str, varied: dict[str, Any], config: Config) -> None:
    check_fields(config)
    read = effective(config)
    arm = Arm(method, {name: value for name, value in varied.items() if name in read}, config)
    arms.setdefault(_identity(config), arm)


def _with_name(config: Config, name: str) -> Config:
    """The config under one of `METHODS`, or under one of its own variants."""
    known = [*METHODS, *(variant for variant in config.sweep.variants if variant not in METHODS)]
    if name not in known:
        raise UserError(f"--methods: unknown method {name!r}; choose from {', '.join(known)}")
    fields = dict(config.sweep.variants.get(name, {}))
    like = fields.pop("like", name)
    if like not in list(METHODS) or not re.fullmatch(r"[\w.-]{1,60}", name, re.ASCII):
        raise UserError(
            f'sweep.variants: {name!r} needs a name of letters, digits and _, and a "like" from '
            + ", ".join(METHODS)
        )
    for field in fields:
        # A paired difference means nothing unless both arms are scored on the same tokens.
        if field.startswith(("sweep.", "data.")) and field not in _OWN_FIELDS:
            raise UserError(
                f"sweep.variants: {name} must share {field} with its baseline; set it in a case"
            )
    return changed(_with_method(config, like), fields)


def _with_method(config: Config, name: str) -> Config:
    fields = METHODS[name]
    if name == "soft_mix" and config.method.pick not in SOFT_PICKS:
        fields = fields | {"pick": "softmax"}
    return changed(config, {f"method.{field}": value for field, value in fields.items()})


def _identity(config: Config) -> tuple:
    return tuple(effective(config).items())
