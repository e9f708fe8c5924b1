"""Runs the manual's Python examples, parses its commands, and follows its links."""

import importlib
import pathlib
import re
import shlex

import pytest

from ssjax._src.cli import options
from ssjax._src.cli.main import COMMANDS
from ssjax._src.methods.catalogue import SHORT_NAMES
from ssjax._src.settings.fields import check_fields, load_config, require_field
from ssjax.config import Config
from tests.commands import ssjax

ROOT = pathlib.Path(__file__).parents[1]
MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
OTHERS = ["CHANGELOG.md", "CONTRIBUTING.md", "benchmarks/*.md", "studies/**/README.md"]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True) for line in lines]


def name_of(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize(
    "block",
    [
        pytest.param(block, id=f"{page.stem}-{number}")
        for page in MANUAL
        for number, block in enumerate(blocks(page, "python"))
    ],
)
def test_a_python_example_runs(block, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(block, names := {"__name__": "example"})
    check_fields(names.get("get_config", Config)())


@pytest.mark.parametrize("page", MANUAL, ids=name_of)
def test_every_command_has_only_flags_that_exist(page):
    """`test_docs_commands.py` runs them, which takes minutes."""
    for _, command, *arguments in (x for x in commands(page) if x[0] == "ssjax"):
        flags = options.define(importlib.import_module(f"ssjax._src.cli.{command}").FLAGS)
        options.parse(flags, [x for x in arguments if not re.fullmatch(r"--config=.*\.py", x)])
    assert not re.search("```(bash|shell|console|\n(ssjax|scripts/))", page.read_text())


@pytest.mark.parametrize("page", MANUAL, ids=name_of)
def test_every_field_that_is_named_exists(page):
    groups = "data|model|optimizer|train|eval|mesh|sweep"
    for name in re.findall(rf"`((?:{groups})\.(?!json|safetensors)\w+)[`=]", page.read_text()):
        if not name.endswith(".options"):
            require_field(name)


def test_every_method_that_the_readme_names_is_a_short_name():
    named = set(re.findall(r"`([a-z_]+)`", MANUAL[0].read_text())) - {"transformers"}
    assert {"retry", "belief_guard"} <= named <= set(SHORT_NAMES)


@pytest.mark.parametrize(
    "page", [*MANUAL, *(page for pattern in OTHERS for page in ROOT.glob(pattern))], ids=name_of
)
def test_every_link_leads_to_a_file_and_heading(page):
    for target, heading in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert heading in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_s_help_has_its_flags_and_an_example(command):
    text = ssjax(command, "--help").out
    assert f"  ssjax {command} --" in text
    assert "Flags:\n  --" in text


@pytest.mark.parametrize(
    "path", [x for x in ROOT.glob("studies/*/*.py") if "get_config" in x.read_text()], ids=name_of
)
def test_a_study_s_config_is_valid_and_opens_with_its_command(path):
    check_fields(load_config(str(path)))
    assert f"--config={name_of(path)}" in path.read_text()
