"""Writes the tables and the figure of docs/retry_study.md, from the study's archive.

python studies/retry_page.py [--archive=studies/retry_exact.zip] [--page=docs/retry_study.md]
"""

import argparse
import pathlib
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import matplotlib
import matplotlib.figure
import numpy as np
from etils import epath

from ssjax._src.data.generated import generated_corpus
from ssjax._src.reports import results
from ssjax._src.reports.differences import PairedDifference, paired_difference
from ssjax._src.reports.results import ArmResults, Cases, SweepResults

ROOT = pathlib.Path(__file__).parents[1]
MAIN = ("star", "maze", "colouring")
BASELINE = "teacher_forcing"
_HEAD_UNITS = 128


def values(arm: ArmResults, key: str) -> np.ndarray:
    """By seed. `invalid` is the share of invalid outputs, as they are decoded."""
    scores = [arm.runs[seed]["scores"] for seed in sorted(arm.runs)]
    if key == "invalid":
        return np.array([each.get("invalid_mass", 1 - each["valid"]) for each in scores])
    return np.array([each.get(key, np.nan) for each in scores], float)


def against(sweep: SweepResults, name: str, key: str) -> PairedDifference:
    return paired_difference(values(sweep.arm(name), key) - values(sweep.arm(BASELINE), key))


class Work(NamedTuple):
    """Multiply-adds: of all training, with the shared start, and of one output. And its tokens."""

    training: float
    decoding: float
    tokens: float


def work(arm: ArmResults) -> Work:
    """Counted from the sizes. A backward pass counts as two forward ones."""
    fields = arm.wanted.config
    sizes = tuple((n.split(".")[-1], x) for n, x in fields.items() if n.startswith("data.options."))
    corpus = generated_corpus(fields["data.task"], sizes, train_size=1, eval_size=1, seed=0)
    split, width, layers = corpus.split("val"), fields["model.width"], fields["model.layers"]
    places, length = 0 if split.prompts is None else split.prompts.width, corpus.length
    prompt = places * (6 + 2 * layers) * width**2
    readout = width * corpus.vocabulary.size
    token = layers * ((14 if places else 12) * width**2 + width * (2 * places + length)) + readout
    plain, headed = length * token, length * (token + _HEAD_UNITS * (width + 2))

    option = {name.split(".")[-1]: x for name, x in fields.items() if name.startswith("method.opt")}
    typed = 1 + 2 * option.get("rate", 0)
    of_text = {
        "standard": 3 * plain,
        "retry": 7 * headed,  # The reference, an own attempt, and drawing that.
        "multi_token": 3 * (plain + option.get("heads", 0) * length * (2 * width**2 + readout)),
        "backspace": 3 * typed * plain,
        "self_critical": 4 * option.get("samples", 0) * plain,
    }.get(fields["method.kind"], 6 * headed)  # The critic reads a reference and its copy.
    start = fields["sweep.pretrain_steps"] * 3 * (prompt + plain)
    training = fields["train.batch_size"] * (
        start + (arm.wanted.steps or 0) * (3 * prompt + of_text)
    )
    attempts, drawn = (values(arm, key).mean() for key in ("attempts", "drawn_tokens"))
    if np.isnan(attempts):
        attempts, drawn = 1, typed * length
    return Work(training, attempts * prompt + drawn * token, drawn / length)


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


def criteria(cases: Cases) -> str:
    rows = []
    for name, sweep in cases.items():
        if not is_done(sweep, BASELINE, "retry") or not name.startswith(MAIN):
            continue
        arms = sweep.arm(BASELINE), sweep.arm("retry")
        before, after = (values(arm, "invalid").mean() for arm in arms)
        kl, among_valid = against(sweep, "retry", "kl"), against(sweep, "retry", "valid_kl")
        most, tokens = arms[0].wanted.config.get("data.options.arms"), work(arms[1]).tokens
        kls = " to ".join(f"{values(arm, 'kl').mean():.3f}" for arm in arms)
        holds = among_valid.mean + (among_valid.margin or 0) <= 0.01
        rows.append(
            [
                f"`{name}`",
                verdict(before >= 5 * after, f"{before:.1%} to {after:.1%}"),
                verdict(kl.direction == "lower", f"{kls}, ± {kl.margin:.3f}"),
                verdict(tokens <= (most or 3), f"{tokens:.2f}"),
                "one valid text" if most else verdict(holds, with_interval(among_valid)),
                f"{work(arms[0]).training / work(arms[1]).training:.2f}",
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


def finished(cases: Cases) -> dict[str, dict[str, ArmResults]]:
    """The arms of the main tasks that have all their seeds."""
    return {
        name: {arm.name: arm for arm in cases[name].arms if is_done(cases[name], arm.name)}
        for name in MAIN
        if name in cases
    }


def rivals(cases: Cases) -> str:
    def cell(arm: ArmResults | None, key: str, form: str) -> str:
        mean = values(arm, key).mean() if arm else np.nan
        return "" if np.isnan(mean) else format(mean, form)

    arms = finished(cases)
    columns = [
        (task, *each)
        for task in arms
        for each in (("invalid", ".1%"), ("kl", ".2f"), ("narrowing", ".2f"))
    ]
    columns = [each for each in columns if each[:2] != ("star", "narrowing")]
    names = dict.fromkeys(name for each in arms.values() for name in each)
    rows = ([f"`{n}`", *(cell(arms[task].get(n), *rest) for task, *rest in columns)] for n in names)
    return table(
        " | ".join(["Arm", *(f"`{task}`, {key}".replace("kl", "KL") for task, key, _ in columns)]),
        rows,
    )


def draw(cases: Cases, path: pathlib.Path) -> None:
    """The ways to decode the baseline cost no training, so they are only in the last row."""
    arms = finished(cases)
    figure = matplotlib.figure.Figure((9, 8.5), layout="constrained")
    kinds = dict.fromkeys(re.sub(r"_[\d.]+$", "", name) for each in arms.values() for name in each)
    colours = ["black", *matplotlib.colormaps["tab10"].colors, "navy", "olive"]  # type: ignore[attr-defined]
    looks = {kind: (colours[i], "os^DvPX*<>hpd"[i]) for i, kind in enumerate(kinds)}
    rows = [("training", "kl"), ("training", "invalid"), ("decoding", "invalid")]
    grid, lines = figure.subplots(3, len(arms), squeeze=False), {}
    for column, (task, own) in enumerate(arms.items()):
        for axes, (spent, key) in zip(grid[:, column], rows, strict=True):
            for kind, (colour, marker) in looks.items():
                alike = [
                    arm for name, arm in own.items() if re.fullmatch(rf"{kind}(_[\d.]+)?", name)
                ]
                if not alike or (
                    spent == "training"
                    and np.isnan(values(alike[0], "nll")).all()
                    and kind != "backspace"
                ):
                    continue
                x = [
                    getattr(work(arm), spent) / getattr(work(own[BASELINE]), spent) for arm in alike
                ]
                y = np.array([values(arm, key) for arm in alike])
                spread = y.mean(1) - y.min(1), y.max(1) - y.mean(1)
                lines[kind] = axes.errorbar(
                    x, y.mean(1), spread, color=colour, marker=marker, lw=0.8
                )
            axes.set(xlabel=f"arithmetic of {spent}", ylim=(-0.01, None))
            axes.set_xlim(left=0)
            axes.set(ylabel={"kl": "KL, nats a text"}.get(key, "invalid outputs") * (column == 0))
        grid[0, column].set_title(task)
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=5, frameon=False)
    with matplotlib.rc_context({"svg.hashsalt": "ssjax", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def filled(page: str, cases: Cases) -> str:
    """With each block between `<!-- table: NAME -->` and `<!-- /table -->` written anew."""
    tables = {f.__name__: f for f in (criteria, nothing_to_foresee, control, rivals)}
    block = re.compile(r"(<!-- table: (\w+) -->).*?(<!-- /table -->)", re.DOTALL)
    return block.sub(lambda m: f"{m[1]}\n\n{tables[m[2]](cases)}\n\n{m[3]}", page)


def read(archive: pathlib.Path) -> Cases:
    with results.opened(epath.Path(archive)) as (source, _):
        return {name: x for name, x in results.read_cases(source).items() if x}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--archive", type=pathlib.Path, default=ROOT / "studies/retry_exact.zip")
    parser.add_argument("--page", type=pathlib.Path, default=ROOT / "docs/retry_study.md")
    options = parser.parse_args()
    cases, page = read(options.archive), options.page
    page.write_text(filled(page.read_text(), cases))
    draw(cases, page.with_name(f"{page.stem}-arithmetic.svg"))


if __name__ == "__main__":
    main()
