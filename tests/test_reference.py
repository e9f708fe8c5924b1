"""docs/reference.md has a row for each public name, with the arguments that the code has."""

import importlib
import inspect
import pathlib
import re

import pytest

PAGE = (pathlib.Path(__file__).parents[1] / "docs/reference.md").read_text()
MODULES = ["ssjax", "ssjax.schedules", "ssjax.pretrained", "ssjax.config", "ssjax.lab"]
# ssjax builds these and hands them over, so their rows name attributes and no arguments.
HANDED_OVER = {"Run", "Subject", "ModelContext", "MethodContext", "Pretrained"}


def signature(function, *, defaults=True):
    """As Python prints it, without annotations. A default that is no literal is `...`."""

    def plain(parameter):
        default = parameter.default if defaults else parameter.empty
        if default is not parameter.empty and not isinstance(default, int | float | str | None):
            default = ...
        return parameter.replace(annotation=parameter.empty, default=default)

    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    return str(inspect.Signature(map(plain, parameters))).replace("Ellipsis", "...")


def entries(module):
    """Each row's first cell, and the attributes that the row must name."""
    for name in module.__all__:
        value = getattr(module, name)
        if not callable(value):
            yield name, []
        elif name in HANDED_OVER or getattr(value, "_is_protocol", False):
            members = {
                n: x
                for kind in value.__mro__
                for n, x in vars(kind).items()
                if not n.startswith("_")
            }
            methods = {n: x for n, x in members.items() if inspect.isfunction(x)}
            declared = inspect.get_annotations(value)
            yield name, [n for n in {*members, *declared} - {*methods} if not n.startswith("_")]
            yield from ((f"{name}.{n}{signature(x)}", []) for n, x in methods.items())
        else:
            yield name + signature(value, defaults=module.__name__ != "ssjax.config"), []


@pytest.mark.parametrize("name", MODULES)
def test_every_public_name_has_a_row_with_its_arguments_and_a_link(name):
    section = PAGE.split(f"\n## `{name}`\n")[1].split("\n## ")[0]
    rows = dict(re.findall(r"^\| `(.*?)` \| (.+) \| \[.+\]\(.+\) \|$", section, re.M))
    expected = dict(entries(importlib.import_module(name)))
    assert sorted(rows) == sorted(expected)
    for entry, attributes in expected.items():
        assert [each for each in attributes if f"`{each}`" not in rows[entry]] == [], entry
