"""`studies/run.sh`, against stand-ins that record what it asks for."""

import importlib
import os
import pathlib
import re
import shutil
import subprocess

import pytest

from ssjax._src.cli import options

ROOT = pathlib.Path(__file__).parents[2]
COMMANDS = re.findall(r"`studies/run\.sh (.*?)`", (ROOT / "studies/README.md").read_text())
STAND_INS = {
    "ssjax": 'printf "%s\\n" "$*" >>"$HOME/asked"',
    "python": 'if [[ $1 == */archive_sweep.py ]]; then mkdir -p "$2"; echo new >"$3"; fi',
}


def run(folder, *arguments):
    shutil.copytree(ROOT / "studies", folder / "studies", ignore=shutil.ignore_patterns("*.zip"))
    for name, text in STAND_INS.items():
        (folder / name).write_text(f"#!/bin/bash\n{text}\n")
        (folder / name).chmod(0o755)
    for name in ("QM9", "FLICKR8K", "E2E"):
        (folder / name).touch()
    environment = {"PATH": f"{folder}:{os.defpath}", "HOME": str(folder)}
    command = ["studies/run.sh", *arguments]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("command", COMMANDS)
def test_a_study_asks_for_flags_that_exist_and_replaces_its_archive(tmp_path, monkeypatch, command):
    done = run(tmp_path, *command.split(), "--seeds=1")
    assert done.returncode == 0, done.stderr
    monkeypatch.chdir(tmp_path)
    for name, *arguments in map(str.split, (tmp_path / "asked").read_text().splitlines()):
        flags = options.define(importlib.import_module(f"ssjax._src.cli.{name}").FLAGS)
        assert options.parse(flags, arguments) == []
        assert name != "sweep" or flags.seeds == 1
    (archive,) = tmp_path.glob("studies/*/*.zip")
    assert (ROOT / archive.relative_to(tmp_path)).exists()


@pytest.mark.parametrize("arguments", [[], ["e2e"], ["e2e", "missing"], ["other"]])
def test_a_wrong_study_or_input_runs_nothing(tmp_path, arguments):
    assert run(tmp_path, *arguments).returncode == 2
    assert not (tmp_path / "asked").exists()
