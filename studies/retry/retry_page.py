"""Writes the tables and the figures of README.md, from the study's archives.

python studies/retry/retry_page.py
"""

import pathlib
import re
from collections.abc import Iterable, Sequence
from typing import Any

import matplotlib
import matplotlib.figure
import numpy as np
from etils import epath
from retry_work import work

from ssjax._src.reports import results
from ssjax._src.reports.differences import PairedDifference, paired_difference
from ssjax._src.reports.results import ArmResults, Cases, SweepResults

STUDIES = pathlib.Path(__file__).parent
PAGE = STUDIES / "README.md"
MAIN = ("star", "maze", "colouring")
BASELINE = "teacher_forcing"
_TRIED = ("qm9_medium", "qm9_long_start", "flickr8k_medium", "e2e_medium")
# The share of invalid outputs, or of wrong slots, from the first of these that a result has.
_INVALID = {
    "valid_molecules": lambda x: 1 - x,
    "right_paths": lambda x: 1 - x,
    "slot_error_rate": lambda x: x,
    "invalid_mass": lambda x: x,
    "valid": lambda x: 1 - x,
}
_LABELS = {"kl": "KL", "nll": "NLL", "valid_kl": "KL among valid texts"}
_LABELS["distinct_molecules"] = "distinct"
_AXES = {"kl": "KL, nats a text", "nll": "NLL, nats a token", "invalid": "invalid outputs"}


def values(arm: ArmResults, key: str) -> np.ndarray:
    """By seed. `invalid` is the share of invalid outputs, as they are decoded."""
    scores = [arm.runs[seed]["scores"] for seed in sorted(arm.runs)]
    if key == "invalid" and (found := [name for name in _INVALID if name in scores[0]]):
        return _INVALID[found[0]](values(arm, found[0]))
    return np.array([each.get(key, np.nan) for each in scores], float)


def against(sweep: SweepResults, name: str, key: str) -> PairedDifference:
    return paired_difference(values(sweep.arm(name), key) - values(sweep.arm(BASELINE), key))


def table(header: str, rows: Iterable[Sequence[str]]) -> str:
    names = header.split(" | ")
    return "\n".join(f"| {' | '.join(row)} |" for row in [names, ["---"] * len(names), *rows])


def with_interval(each: PairedDifference) -> str:
    return f"{each.mean:+.3f} ± {each.margin or 0:.3f}"


def verdict(holds: Any, figure: str) -> str:
    return f"{'met' if holds else '**missed**'}: {figure}"


def is_done(sweep: SweepResults, *names: str) -> bool:
    arms = {arm.name: arm for arm in sweep.arms}
    return all(name in arms and len(arms[name].runs) == len(arms[name].seeds) for name in names)


def _arithmetic(case: str, arm: ArmResults, unit: ArmResults) -> str:
    return f"{work(case, arm).training / work(case, unit).training:.2f}"


def _cell(arm: ArmResults | None, key: str) -> str:
    mean = values(arm, key).mean() if arm else np.nan
    form = {"invalid": ".1%", "narrowing": ".2f"}.get(key, ".3f")
    return "" if np.isnan(mean) else format(mean, form)


def criteria(cases: Cases) -> str:
    rows = []
    for name, sweep in cases.items():
        if not is_done(sweep, BASELINE, "retry") or not name.startswith(MAIN):
            continue
        arms = sweep.arm(BASELINE), sweep.arm("retry")
        before, after = (values(arm, "invalid").mean() for arm in arms)
        kl, among_valid = against(sweep, "retry", "kl"), against(sweep, "retry", "valid_kl")
        most, tokens = arms[0].wanted.config.get("data.options.arms"), work(name, arms[1]).tokens
        kls = " to ".join(f"{values(arm, 'kl').mean():.3f}" for arm in arms)
        holds = among_valid.mean + (among_valid.margin or 0) <= 0.01
        rows.append(
            [
                f"`{name}`",
                verdict(before >= 5 * after, f"{before:.1%} to {after:.1%}"),
                verdict(kl.direction == "lower", f"{kls}, ± {kl.margin:.3f}"),
                verdict(tokens <= (most or 3), f"{tokens:.2f}"),
                "one valid text" if most else verdict(holds, with_interval(among_valid)),
                _arithmetic(name, *arms),
            ]
        )
    header = "Task | 1. Invalid mass | 2. KL | 3. Times the tokens | 4. KL among valid texts"
    return table(f"{header} | Baseline's arithmetic over `retry`'s", rows)


def nothing_to_foresee(cases: Cases) -> str:
    rows = []
    for name in (
        x for x in ("copy", "leaps") if x in cases and is_done(cases[x], BASELINE, "retry")
    ):
        kl, arms = against(cases[name], "retry", "kl"), map(cases[name].arm, (BASELINE, "retry"))
        invalid = " to ".join(f"{values(arm, 'invalid').mean():.2%}" for arm in arms)
        rows.append([f"`{name}`", verdict(kl.mean <= 0.01, with_interval(kl)), invalid])
    return table("Task | 5. Cost in KL | Invalid mass", rows)


def control(cases: Cases) -> str:
    rows = []
    for name in (x for x in MAIN if x in cases and is_done(cases[x], BASELINE, "retry", "critic")):
        kl, invalid = (
            against(cases[name], "critic", key).mean / against(cases[name], "retry", key).mean
            for key in ("kl", "invalid")
        )
        rows.append([f"`{name}`", verdict(kl <= 0.2, f"{kl:.0%}"), f"{invalid:.0%}"])
    return table(
        "Task | 6. Share of the fall in KL that `critic` keeps | Of that in invalid mass", rows
    )


def real_criteria(cases: Cases) -> str:
    rows = []
    for name, sweep in cases.items():
        if not is_done(sweep, BASELINE, "retry"):
            continue
        arms = sweep.arm(BASELINE), sweep.arm("retry")
        before, after = (values(arm, "invalid").mean() for arm in arms)
        invalid, nll = against(sweep, "retry", "invalid"), against(sweep, "retry", "nll")
        nlls, tokens = " to ".join(_cell(arm, "nll") for arm in arms), work(name, arms[1]).tokens
        shares = f"{before:.1%} to {after:.1%}, ± {invalid.margin or 0:.1%}"
        rows.append(
            [
                f"`{name}`",
                str(len(arms[1].runs)),
                "no judge" if np.isnan(before) else verdict(before >= 5 * after, shares),
                verdict(nll.direction == "lower", f"{nlls}, ± {nll.margin:.3f}"),
                verdict(tokens <= 3, f"{tokens:.2f}"),  # The star has three arms.
                _arithmetic(name, *arms),
            ]
        )
    header = "Task | Seeds | 1. Invalid | 2. NLL | 3. Times the tokens"
    return table(f"{header} | Baseline's arithmetic over `retry`'s", rows)


def finished(cases: Cases, names: Iterable[str]) -> dict[str, dict[str, ArmResults]]:
    """The arms that have all their seeds, in those of the cases that have any."""
    found = {
        name: {arm.name: arm for arm in cases[name].arms if is_done(cases[name], arm.name)}
        for name in names
        if name in cases
    }
    return {name: arms for name, arms in found.items() if arms}


def by_arm(cases: Cases, names: Iterable[str], *keys: str) -> str:
    """A row for each arm, and a column for each case and key, unless it says nothing."""
    arms = finished(cases, names)
    rows = dict.fromkeys(name for each in arms.values() for name in each)
    columns = {
        f"`{case}`, {_LABELS.get(key, key)}": [_cell(arms[case].get(row), key) for row in rows]
        for case in arms
        for key in keys
    }
    columns = {name: cells for name, cells in columns.items() if "".join(cells).strip("-0.")}
    cells = zip((f"`{row}`" for row in rows), *columns.values(), strict=True)
    return table(" | ".join(["Arm", *columns]), cells)


def by_case(cases: Cases, names: Iterable[str], *keys: str) -> str:
    """A row for each arm of each case."""
    rows = [
        [f"`{case}`" * (name == BASELINE), f"`{name}`", *(_cell(arm, key) for key in keys)]
        for case, arms in finished(cases, names).items()
        for name, arm in arms.items()
    ]
    return table(" | ".join(["Case", "Arm", *(_LABELS.get(x, x.title()) for x in keys)]), rows)


def draw(arms: dict[str, dict[str, ArmResults]], loss: str, path: pathlib.Path) -> None:
    """The ways to decode the baseline cost no training, so they are only in the last row."""
    figure = matplotlib.figure.Figure((9, 8.5), layout="constrained")
    kinds = dict.fromkeys(re.sub(r"_[\d.]+$", "", name) for each in arms.values() for name in each)
    colours = ["black", *matplotlib.colormaps["tab10"].colors, "navy", "olive"]  # type: ignore[attr-defined]
    looks = {kind: (colours[i], "os^DvPX*<>hpd"[i]) for i, kind in enumerate(kinds)}
    rows = [("training", loss), ("training", "invalid"), ("decoding", "invalid")]
    grid, lines = figure.subplots(3, len(arms), squeeze=False), {}
    for column, (case, own) in enumerate(arms.items()):
        unit = work(case, own[BASELINE])
        for axes, (spent, key) in zip(grid[:, column], rows, strict=True):
            for kind, (colour, marker) in looks.items():
                alike = [
                    arm
                    for name, arm in own.items()
                    if re.fullmatch(rf"{kind}(_[\d.]+)?", name)
                    and _cell(arm, key)
                    and (spent == "decoding" or loss in arm.wanted.config["eval.only"])
                ]
                if not alike:
                    continue
                x = [getattr(work(case, arm), spent) / getattr(unit, spent) for arm in alike]
                y = np.array([values(arm, key) for arm in alike])
                spread = y.mean(1) - y.min(1), y.max(1) - y.mean(1)
                lines[kind] = axes.errorbar(
                    x, y.mean(1), spread, color=colour, marker=marker, lw=0.8
                )
            axes.set(xlabel=f"arithmetic of {spent}", ylabel=_AXES[key] * (column == 0))
            axes.set(visible=axes.has_data(), xlim=(0, 1.1 * axes.get_xlim()[1]))
            if key != "nll":
                axes.set_ylim(-0.02 * axes.get_ylim()[1])
        grid[0, column].set_title(case)
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=5, frameon=False)
    with matplotlib.rc_context({"svg.hashsalt": "ssjax", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def read(name: str) -> Cases:
    with results.opened(epath.Path(STUDIES / f"{name}.zip")) as (source, _):
        return {case: x for case, x in results.read_cases(source).items() if x}


def filled(page: str) -> str:
    """With each block between `<!-- table: NAME -->` and `<!-- /table -->` written anew."""
    names = ("exact", "tuning", "real", "real_tuning")
    exact, tuning, real, tried = (read(f"retry_{name}") for name in names)
    changed = [name for name in tuning if name.endswith(("_changed", "_long_start"))]
    tables = {
        "criteria": criteria(exact),
        "nothing_to_foresee": nothing_to_foresee(exact),
        "control": control(exact),
        "rivals": by_arm(exact, MAIN, "invalid", "kl", "narrowing"),
        "changes": by_case(tuning, changed, "invalid", "kl", "valid_kl"),
        "real_criteria": real_criteria(real),
        "real_rivals": by_arm(real, real, "invalid", "distinct_molecules"),
        "real_changes": by_arm(tried, [x for x in tried if x in _TRIED], "invalid", "nll"),
    }
    block = re.compile(r"(<!-- table: (\w+) -->).*?(<!-- /table -->)", re.DOTALL)
    return block.sub(lambda m: f"{m[1]}\n\n{tables[m[2]]}\n\n{m[3]}", page)


def main() -> None:
    PAGE.write_text(filled(PAGE.read_text()))
    real = read("retry_real")
    draw(finished(read("retry_exact"), MAIN), "kl", PAGE.with_name("README-arithmetic.svg"))
    draw(finished(real, real), "nll", PAGE.with_name("README-real.svg"))


if __name__ == "__main__":
    main()
