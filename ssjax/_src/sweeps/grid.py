"""The arms of a sweep: methods by their short names, times the values of varied fields."""

import collections
import contextlib
import dataclasses
import functools
import hashlib
import itertools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ssjax._src.errors import UserError, refuse_if
from ssjax._src.methods.building import open_method
from ssjax._src.methods.catalogue import KINDS, SHORT_NAMES, fields_of_short_name
from ssjax._src.runs.identity import effective
from ssjax._src.settings.fields import changed, check_fields, flatten, is_option, parse_value
from ssjax._src.settings.user_code import Reference
from ssjax.config import Config

MAX_RUNS = 10_000
_OWN_FIELDS = ("sweep.seeds", "data.train_size")  # All that a variant may set in these groups.


@dataclasses.dataclass
class Arm:
    """One setting, to be run under each seed.

    `baseline` is teacher forcing under the same varied values, and `oracle` the same coin with
    oracle targets and no gate, where the sweep has them. `given` is its entry in `--methods`, and
    `unvaried` its config but for the varied fields under `eval`.
    """

    given: str
    varied: dict[str, Any]
    config: Config
    unvaried: Config
    baseline: "Arm | None" = None
    oracle: "Arm | None" = None

    @property
    def method(self) -> str:
        return _without_path(self.given)

    @property
    def seeds(self) -> range:
        return range(self.config.seed, self.config.seed + self.config.sweep.seeds)

    @property
    def name(self) -> str:
        values = (f"{n.removeprefix('method.')}={_without_path(x)}" for n, x in self.varied.items())
        return " ".join([self.method, *values])

    @property
    def folder(self) -> str:
        plain = self.name.replace(" ", ",")
        if re.fullmatch(r"[\w.,=+-]{1,120}", plain, re.ASCII):
            return plain
        method = re.sub(r"[^\w.-]", "_", self.name.split()[0], flags=re.ASCII)
        return f"{method},{hashlib.sha256(self.name.encode()).hexdigest()[:12]}"

    @functools.cached_property
    def learns_from_baseline(self) -> bool:
        return "teacher" in open_method(self.config).needs and not self.config.method.checkpoint


def _without_path(value: Any) -> Any:
    """`FILE.py:NAME` goes by its name."""
    return value.rpartition(":")[2] if isinstance(value, str) and ".py:" in value else value


def parse_varied(specifications: Sequence[str]) -> dict[str, list[Any]]:
    varied: dict[str, list[Any]] = {}
    for specification in specifications:
        name, _, values = (part.strip() for part in specification.partition("="))
        name = name.removeprefix("config.")
        refuse_if(not values, f"--vary={specification}: expected field=value1,value2")
        refuse_if(name in varied, f"--vary names {name} twice; list its values once")
        varied[name] = [parse_value(name, value.strip()) for value in values.split(",")]
    return varied


class Grid:
    """Later wins: the config, the method's name, the varied value. Equal arms are kept once.

    Which fields a run reads depends on a number only through whether it is zero. So a sketch with
    one value of each kind shows which of them each arm varies, and how many runs there would be.
    """

    def __init__(
        self,
        config: Config,
        methods: Sequence[str] | None = None,
        varied: Mapping[str, Sequence[Any]] | None = None,
        seeds: int | None = None,
    ) -> None:
        """What is not given is as the config has it under `sweep`."""
        check_fields(config)
        listed = config.sweep.methods if methods is None else methods
        names = listed.split(",") if isinstance(listed, str) else listed
        refuse_if(not names, "--methods names no method")
        self.config, self._methods = config, list(dict.fromkeys(name.strip() for name in names))
        self.varied = varied or parse_varied(config.sweep.vary.split())
        self._seeds = {"sweep.seeds": seeds} if seeds else {}
        self._kinds = {name: _by_kind(name, values) for name, values in self.varied.items()}
        axes: list[Any] = [self._methods, *self._kinds.values()]
        if math.prod(map(len, axes)) > MAX_RUNS:
            size = len(self._methods) * math.prod(len({*x}) for x in self.varied.values())
            raise UserError(
                f"the grid has {size:,} combinations of methods and values, more than the limit of "
                f"{MAX_RUNS:,}; split it between several sweeps"
            )
        self._sketch = self._distinct(itertools.product(*axes))

    def count_runs(self) -> int:
        """Without making the arms, of which there may be far too many."""
        return sum(
            arm.config.sweep.seeds * math.prod(map(len, self._values_of(arm)))
            for arm in self._with_teachers(self._sketch).values()
        )

    def arms(self) -> list[Arm]:
        for name, values in self.varied.items():
            for value in values:  # Even one that no arm reads.
                check_fields(changed(self.config, {name: value}))
        axes = [self._methods, *self.varied.values()]
        points = [
            point
            for arm in self._sketch.values()
            for point in itertools.product([arm.given], *self._values_of(arm))
        ]
        points.sort(key=lambda point: [axis.index(x) for axis, x in zip(axes, point, strict=True)])
        arms = self._with_teachers(self._distinct(points))
        for name, count in collections.Counter(arm.name for arm in arms.values()).items():
            refuse_if(count > 1, f"two arms would be called {name}; rename one of their classes")
        for arm in arms.values():
            if (baseline := arms.get(_key(self._forced(arm)))) and baseline is not arm:
                arm.baseline, lacks = baseline, set(arm.seeds) - set(baseline.seeds)
                refuse_if(lacks, f"{arm.name} has seeds that its baseline, {baseline.name}, lacks")
            read = effective(arm.config)
            if read.get("method.feed") == "coin_flip" and read.get("method.target") != "oracle":
                twin = changed(arm.config, {"method.target": "oracle", "method.gate": False})
                with contextlib.suppress(UserError):  # A soft pick takes no oracle.
                    arm.oracle = arms.get(_key(twin))
        return list(arms.values())

    def _values_of(self, sketched: Arm) -> list[list[Any]]:
        """For each varied field, the values that an arm of the sketch stands for."""
        flat = flatten(sketched.config)
        return [x[flat[n]] if n in sketched.varied else [flat[n]] for n, x in self._kinds.items()]

    def _distinct(self, points: Iterable[tuple]) -> dict[tuple, Arm]:
        """A point is a method, and then a value for each varied field."""
        arms: dict[tuple, Arm] = {}
        for method, *values in points:
            chosen = dict(zip(self.varied, values, strict=True))
            self._add(arms, method, chosen, self._config(method, chosen))
        return arms

    def _with_teachers(self, arms: Mapping[tuple, Arm]) -> dict[tuple, Arm]:
        found = dict(arms)
        for arm in (arm for arm in arms.values() if arm.learns_from_baseline):
            shared = {n: value for n, value in arm.varied.items() if not n.startswith("method.")}
            self._add(found, "teacher_forcing", shared, self._forced(arm))
        return found

    def _config(self, method: str, chosen: Mapping[str, Any]) -> Config:
        return changed(_with_name(self.config, method), {**chosen, **self._seeds})

    def _forced(self, arm: Arm) -> Config:
        return with_method(self._config("teacher_forcing", arm.varied), "teacher_forcing")

    def _add(self, arms: dict[tuple, Arm], method: str, chosen: dict, config: Config) -> None:
        check_fields(config)
        try:
            read = effective(config)
        except UserError as error:
            raise UserError(f"{_without_path(method)}: {error}") from error
        varied = {name: value for name, value in chosen.items() if name in read}
        before = flatten(_with_name(self.config, method))
        unvaried = changed(config, {n: before[n] for n in varied if n.startswith("eval.")})
        arms.setdefault(tuple(read.items()), Arm(method, varied, config, unvaried))


def _key(config: Config) -> tuple:
    return tuple(effective(config).items())


def _by_kind(name: str, values: Sequence[Any]) -> dict[Any, list[Any]]:
    """A varied field's values in groups, each under its first."""
    if name == "seed" or name.startswith("sweep."):
        raise UserError(f"--vary cannot vary {name}; use --seeds, or the sweep's own flags")
    if not isinstance(values, list | tuple | range) or not values:
        raise UserError(f"vary: {name} needs a list of values, got {values!r}")
    alike = collections.defaultdict(list)
    for value in dict.fromkeys(values):
        alike[value if isinstance(value, str) else bool(value)].append(value)
    return {group[0]: group for group in alike.values()}


def _is_method(name: object) -> bool:
    return isinstance(name, str) and bool(name in {*SHORT_NAMES, *KINDS} or Reference.parse(name))


def _with_name(config: Config, name: str) -> Config:
    """The config under a short name, a `method.kind`, or one of its own variants."""
    variants = config.sweep.variants
    if name not in variants:
        refuse_if(
            not _is_method(name),
            f"--methods: unknown method {name!r}; choose from "
            f"{', '.join({**SHORT_NAMES, **variants})}, or give FILE.py:NAME",
        )
        return with_method(config, name)
    fields = dict(variants[name])
    like = fields.pop("like", name)
    if not (_is_method(like) and re.fullmatch(r"[\w.-]{1,60}", name, re.ASCII)):
        raise UserError(
            f'sweep.variants: {name!r} needs a name of letters, digits and _, and a "like" from '
            f"{', '.join(SHORT_NAMES)}, or FILE.py:NAME"
        )
    variant = changed(with_method(config, like), fields)
    for field in fields:
        # A paired difference means nothing unless both arms are scored on the same tokens.
        if field.startswith(("sweep.", "data.")) and field not in _OWN_FIELDS:
            raise UserError(
                f"sweep.variants: {name} must share {field} with its baseline; set it in a case"
            )
        if is_option(field) and field not in effective(variant):
            raise UserError(f"sweep.variants: {name} sets {field}, an option that it does not take")
    return variant


def with_method(config: Config, name: str) -> Config:
    if name in SHORT_NAMES:
        return changed(config, fields_of_short_name(name, config.method.pick))
    return changed(config, {"method.kind": name})
