"""The arms of a sweep: methods by their short names, times the values of varied fields.

A sweep of several cases, such as tasks, is an ordinary sweep for each, in a folder of its name.
"""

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
from ssjax._src.methods.catalogue import SHORT_NAMES, fields_of_short_name
from ssjax._src.methods.opening import open_method
from ssjax._src.runs.identity import effective
from ssjax._src.settings.checks import check_fields
from ssjax._src.settings.fields import changed, flatten, is_option, parse_value
from ssjax._src.settings.user_code import Reference
from ssjax.config import Config

MAX_RUNS = 10_000
_OWN_FIELDS = ("sweep.seeds", "data.train_size")  # All that a variant may set in these groups.
# For each varied field, its values in groups, each under its first value.
_Kinds = dict[str, dict[Any, list[Any]]]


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
        return name_of(self.method, self.varied)

    @property
    def folder(self) -> str:
        return folder_of(self.name)

    @functools.cached_property
    def learns_from_baseline(self) -> bool:
        return "teacher" in open_method(self.config).needs and not self.config.method.checkpoint


def name_of(method: str, varied: Mapping[str, Any]) -> str:
    values = [f"{name.removeprefix('method.')}={_without_path(x)}" for name, x in varied.items()]
    return " ".join([method, *values])


def folder_of(name: str) -> str:
    plain = name.replace(" ", ",")
    if re.fullmatch(r"[\w.,=+-]{1,120}", plain, re.ASCII):
        return plain
    method = re.sub(r"[^\w.-]", "_", name.split()[0], flags=re.ASCII)
    return f"{method},{hashlib.sha256(name.encode()).hexdigest()[:12]}"


def _without_path(value: Any) -> Any:
    """`FILE.py:NAME` goes by its name."""
    return value.rpartition(":")[2] if isinstance(value, str) and ".py:" in value else value


def parse_varied(specifications: Sequence[str]) -> dict[str, list[Any]]:
    varied: dict[str, list[Any]] = {}
    for specification in specifications:
        name, _, values = (part.strip() for part in specification.partition("="))
        name = name.removeprefix("config.")
        if not values:
            raise UserError(f"--vary={specification}: expected field=value1,value2")
        if name in varied:
            raise UserError(f"--vary names {name} twice; list its values once")
        varied[name] = [parse_value(name, value.strip()) for value in values.split(",")]
    return checked_varied(varied)


def checked_varied(varied: Mapping[str, Sequence[Any]]) -> dict[str, list[Any]]:
    for name, values in varied.items():
        if name == "seed" or name.startswith("sweep."):
            raise UserError(f"--vary cannot vary {name}; use --seeds, or the sweep's own flags")
        if not isinstance(values, list | tuple | range) or not values:
            raise UserError(f"vary: {name} needs a list of values, got {values!r}")
    return {name: list(values) for name, values in varied.items()}


def count_runs(
    config: Config, methods: Sequence[str], varied: dict[str, list[Any]], seeds: int | None = None
) -> int:
    """The runs that `make_arms` would give, counted without making them."""
    kinds = _kinds(varied)
    sketch = _sketch(config, methods, kinds, seeds)
    _add_teachers(sketch, config, seeds)
    return sum(
        arm.config.sweep.seeds * math.prod(len(kinds[n][value]) for n, value in arm.varied.items())
        for arm in sketch.values()
    )


def require_within_limit(runs: int) -> None:
    if runs > MAX_RUNS:
        raise UserError(
            f"the sweep has {runs:,} runs, more than the limit of {MAX_RUNS:,}; "
            "lower --seeds, or split its methods, values or cases between several sweeps"
        )


def make_arms(
    config: Config, methods: Sequence[str], varied: dict[str, list[Any]], seeds: int | None = None
) -> list[Arm]:
    """Later wins: the config, the method's name, the varied value. Equal arms are kept once."""
    require_within_limit(count_runs(config, methods, varied, seeds))
    for name, values in varied.items():
        for value in values:  # Even one that no arm reads.
            check_fields(changed(config, {name: value}))
    kinds, points = _kinds(varied), []
    for arm in _sketch(config, methods, kinds, seeds).values():
        flat = flatten(arm.config)
        choices = [kinds[n][flat[n]] if n in arm.varied else [flat[n]] for n in varied]
        points += [(arm.given, *values) for values in itertools.product(*choices)]
    axes = [methods, *varied.values()]
    points.sort(key=lambda point: [axis.index(x) for axis, x in zip(axes, point, strict=True)])
    arms = _distinct(config, list(varied), points, seeds)
    _add_teachers(arms, config, seeds)
    for name, count in collections.Counter(arm.name for arm in arms.values()).items():
        refuse_if(count > 1, f"two arms would be called {name}; rename one of their classes")
    for arm in arms.values():
        baseline = arms.get(_identity(_forced(config, arm, seeds)))
        arm.baseline = None if baseline is arm else baseline
        if arm.baseline and not set(arm.seeds) <= set(arm.baseline.seeds):
            raise UserError(f"{arm.name} has seeds that its baseline, {arm.baseline.name}, lacks")
        read = effective(arm.config)
        if read.get("method.feed") == "coin_flip" and read.get("method.target") != "oracle":
            twin = changed(arm.config, {"method.target": "oracle", "method.gate": False})
            with contextlib.suppress(UserError):  # A soft pick takes no oracle.
                arm.oracle = arms.get(_identity(twin))
    return list(arms.values())


def _kinds(varied: dict[str, list[Any]]) -> _Kinds:
    """Which fields a run reads depends on a number only through whether it is zero."""
    kinds: _Kinds = {}
    for name, values in varied.items():
        alike = collections.defaultdict(list)
        for value in dict.fromkeys(values):
            alike[value if isinstance(value, str) else bool(value)].append(value)
        kinds[name] = {group[0]: group for group in alike.values()}
    return kinds


def _sketch(
    config: Config, methods: Sequence[str], kinds: _Kinds, seeds: int | None
) -> dict[tuple, Arm]:
    """The arms of a grid that has one value of each kind."""
    if not methods:
        raise UserError("--methods names no method")
    axes: list[dict[Any, Any]] = [dict.fromkeys(methods), *kinds.values()]
    if math.prod(map(len, axes)) > MAX_RUNS:
        size = len(axes[0]) * math.prod(sum(map(len, each.values())) for each in kinds.values())
        raise UserError(
            f"the grid has {size:,} combinations of methods and values, more than the limit of "
            f"{MAX_RUNS:,}; split it between several sweeps"
        )
    return _distinct(config, list(kinds), itertools.product(*axes), seeds)


def _distinct(
    config: Config, names: Sequence[str], points: Iterable[tuple], seeds: int | None
) -> dict[tuple, Arm]:
    """A point is a method, then a value for each of `names`."""
    arms: dict[tuple, Arm] = {}
    for method, *values in points:
        chosen = dict(zip(names, values, strict=True))
        _add(arms, config, method, chosen, _settings(config, method, chosen, seeds))
    return arms


def _add_teachers(arms: dict[tuple, Arm], config: Config, seeds: int | None) -> None:
    for arm in list(arms.values()):
        if arm.learns_from_baseline:
            shared = {n: value for n, value in arm.varied.items() if not n.startswith("method.")}
            _add(arms, config, "teacher_forcing", shared, _forced(config, arm, seeds))


def _settings(config: Config, method: str, chosen: dict[str, Any], seeds: int | None) -> Config:
    return changed(_with_name(config, method), chosen | ({"sweep.seeds": seeds} if seeds else {}))


def _forced(config: Config, arm: Arm, seeds: int | None) -> Config:
    return with_method(_settings(config, "teacher_forcing", arm.varied, seeds), "teacher_forcing")


def _add(
    arms: dict[tuple, Arm], base: Config, method: str, varied: dict[str, Any], config: Config
) -> None:
    check_fields(config)
    try:
        read = effective(config)
    except UserError as error:
        raise UserError(f"{_without_path(method)}: {error}") from error
    varied = {name: value for name, value in varied.items() if name in read}
    before = flatten(_with_name(base, method))
    unvaried = changed(config, {name: before[name] for name in varied if name.startswith("eval.")})
    arms.setdefault(tuple(read.items()), Arm(method, varied, config, unvaried))


def _with_name(config: Config, name: str) -> Config:
    """The config under a short name, a user's `FILE.py:NAME`, or one of its own variants."""
    variants = config.sweep.variants
    if name not in variants:
        if name not in SHORT_NAMES and not Reference.parse(name):
            known = ", ".join({**SHORT_NAMES, **variants})
            raise UserError(
                f"--methods: unknown method {name!r}; choose from {known}, or give FILE.py:NAME"
            )
        return with_method(config, name)
    fields = dict(variants[name])
    like = fields.pop("like", name)
    is_method = isinstance(like, str) and (like in SHORT_NAMES or Reference.parse(like))
    if not is_method or not re.fullmatch(r"[\w.-]{1,60}", name, re.ASCII):
        raise UserError(
            f'sweep.variants: {name!r} needs a name of letters, digits and _, and a "like" from '
            f"{', '.join(SHORT_NAMES)}, or FILE.py:NAME"
        )
    for field in fields:
        # A paired difference means nothing unless both arms are scored on the same tokens.
        if field.startswith(("sweep.", "data.")) and field not in _OWN_FIELDS:
            raise UserError(
                f"sweep.variants: {name} must share {field} with its baseline; set it in a case"
            )
    variant = changed(with_method(config, like), fields)
    for field in filter(is_option, fields):
        if field not in effective(variant):
            raise UserError(f"sweep.variants: {name} sets {field}, an option that it does not take")
    return variant


def with_method(config: Config, name: str) -> Config:
    if name in SHORT_NAMES:
        return changed(config, fields_of_short_name(name, config.method.pick))
    return changed(config, {"method.kind": name})


def _identity(config: Config) -> tuple:
    return tuple(effective(config).items())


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
