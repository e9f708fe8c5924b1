"""Whatever a sweep has been through, its table is that of a fresh sweep of the same settings.

SSJAX_TEST_HISTORIES=20 tries that many histories.
"""

import contextlib
import os
import random
import shutil

import pytest

from ssjax._src import files
from ssjax._src.runs.checkpoints import Checkpoints
from tests.commands import ssjax, train
from tests.sweeps.real_sweeps import damage, snapshot, sweep, table

# The rate is high enough that the best step is often not the last.
FIXED = {"train__eval_every": 3, "train__checkpoint_every": 3, "optimizer__learning_rate": 0.3}
CHANGES = ("steps", "seeds", "method", "teacher", "damage", "mistake")
MANNERS = ("whole", "whole", "shard", "shard", "kill", "kill")
METHODS = "teacher_forcing,distillation"


@pytest.fixture(scope="module")
def teachers(tmp_path_factory):
    folders = [tmp_path_factory.mktemp("teacher") for _ in range(2)]
    for seed, folder in enumerate(folders):
        assert train(folder, seed=7 + seed, train__steps=2).status == 0
    return ["", *map(str, folders)]


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    known = {}

    def folder_of(settings):
        key = repr(settings)
        if key not in known:
            sweep(folder := tmp_path_factory.mktemp("fresh"), **settings, **FIXED)
            known[key] = folder
        return known[key]

    return folder_of


@contextlib.contextmanager
def killed_after(writes, monkeypatch):
    """From then on, nothing is written, not even while the stack unwinds."""

    def counted(write):
        def wrapper(*arguments):
            nonlocal writes
            writes -= 1
            if writes < 0:
                raise KeyboardInterrupt
            return write(*arguments)

        return wrapper

    with monkeypatch.context() as patch:
        patch.setattr(files, "write_bytes", counted(files.write_bytes))
        patch.setattr(Checkpoints, "save", counted(Checkpoints.save))
        yield


def apply(change, settings, workdir, teachers, chance):
    if change == "damage":
        for run in sorted(workdir.glob("runs/*/*")):
            if steps := sorted(run.glob("checkpoints/*[0-9]")):
                chance.choice([damage, damage, shutil.rmtree])(chance.choice(steps))
    others = [teacher for teacher in teachers if teacher != settings["method__checkpoint"]]
    mistakes = [{"train__steps": 1}, {"optimizer__weight_decay": 0.5}]
    return (
        settings
        | {
            "steps": {"train__steps": settings["train__steps"] + chance.choice([1, 2, 3])},
            "seeds": {"seeds": 2},
            "method": {"methods": f"{METHODS},scheduled_sampling"},
            "teacher": {"method__checkpoint": chance.choice(others)},
            "damage": {},
            "mistake": chance.choice(mistakes),
        }[change]
    )


@pytest.mark.usefixtures("few_measures", "no_figures")
@pytest.mark.parametrize("seed", range(int(os.environ.get("SSJAX_TEST_HISTORIES", 1))))
@pytest.mark.slow
def test_a_sweep_refuses_and_changes_nothing_or_gives_a_fresh_sweep_s_table(
    tmp_path, monkeypatch, teachers, fresh, seed
):
    chance = random.Random(seed)
    settings = {"methods": METHODS, "seeds": 1, "train__steps": 4, "method__checkpoint": ""}
    shutil.copytree(fresh(settings), tmp_path, dirs_exist_ok=True)
    moves = zip(*(chance.sample(kinds, len(kinds)) for kinds in (CHANGES, MANNERS)), strict=True)
    for change, manner in [*moves, (None, "whole")]:
        asked = apply(change, settings, tmp_path, teachers, chance) if change else settings
        print(change, manner, asked)
        before = snapshot(tmp_path)
        shard = ["--shard_count=2", f"--shard_index={chance.randrange(2)}"] * (manner == "shard")
        with killed_after(chance.randint(1, 12) if manner == "kill" else 10**9, monkeypatch):
            finished = sweep(tmp_path, more=shard, status=None, **asked, **FIXED)
        assert (finished.status == 2) == (change == "mistake"), finished.err
        if finished.status == 2:
            assert snapshot(tmp_path) == before
            continue
        assert finished.status in ((0, 130) if manner == "kill" else (0,)), finished.err
        assert all(path.exists() for path in before if path.match("results/*/*.json"))
        settings, expected = asked, fresh(asked)
        if manner == "whole":
            for name in ("runs.csv", "report.csv", "differences.csv"):
                assert table(tmp_path, name) == table(expected, name)
            continue
        reported = ssjax("report", f"--workdir={tmp_path}")
        if reported.status:
            assert "has no finished run" in reported.err
            continue
        # A kill can come between a result and its audit.
        rows, whole = table(tmp_path), table(expected)
        assert all(any(row.items() <= other.items() for other in whole) for row in rows)
        assert ("Missing" in reported.out) == (len(rows) < len(whole))
