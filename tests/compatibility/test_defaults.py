"""A call or a command line written for a release must mean today what it meant then.

`defaults.json` is what `promises.py` gave for the first release. Never regenerate it.
`added_defaults.json` has what has become public since, and may only grow. `changed.json` has the
defaults that were changed on purpose, each of which the changelog must explain.
"""

import importlib
import json
import pathlib

import pytest

from tests.compatibility import promises

FIRST, ADDED, CHANGED = (
    json.loads((pathlib.Path(__file__).parent / name).read_text())
    for name in ("defaults.json", "added_defaults.json", "changed.json")
)
FIELDS = ADDED["fields"] | FIRST["fields"] | CHANGED["fields"]


def pins(group):
    return [
        pytest.param(name, then, id=f"{name}, {source}")
        for source, pinned in (("first", FIRST), ("added", ADDED))
        for name, then in pinned[group].items()
        if name not in CHANGED["removed_configs"]
    ]


def broken_promises(then, now):
    """The ways in which an old call could fail under the new arguments, or change its meaning."""
    places = {name: (place, kind, default) for place, (name, kind, default) in enumerate(now)}
    for place, (name, kind, default) in enumerate(then):
        if name not in places:
            yield f"{name} is gone"
            continue
        new_place, new_kind, new_default = places.pop(name)
        if new_kind != kind or ("POSITIONAL" in kind and new_place != place):
            yield f"{name} has moved"
        if default not in (None, new_default):
            yield f"{name} has another default"
    for name, (_, kind, default) in places.items():
        if default is None and not kind.startswith("VAR_"):
            yield f"{name} is new and required"


@pytest.mark.parametrize(("name", "then"), pins("signatures"))
def test_an_old_call_keeps_its_meaning(name, then):
    group = name.removeprefix("ssjax.config.").lower()
    then = [[arg, kind, CHANGED["fields"].get(f"{group}.{arg}", was)] for arg, kind, was in then]
    assert not list(broken_promises(then, promises.signatures()[name]))


def test_the_changelog_names_every_default_and_config_that_has_changed():
    changelog = (pathlib.Path(__file__).parents[2] / "CHANGELOG.md").read_text("utf-8")
    assert not [
        name for group in CHANGED.values() for name in group if f"`{name}`" not in changelog
    ]


def test_each_kind_of_break_in_a_signature_is_noticed():
    a, b = ["a", "POSITIONAL_OR_KEYWORD", None], ["b", "POSITIONAL_OR_KEYWORD", "1"]
    assert not list(broken_promises([a, b], [a, b, ["c", "KEYWORD_ONLY", "0"]]))
    for now in (
        [a],
        [b, a],
        [a, ["b", "KEYWORD_ONLY", "1"]],
        [a, ["b", "POSITIONAL_OR_KEYWORD", "2"]],
        [a, b, ["c", "KEYWORD_ONLY", None]],
    ):
        assert list(broken_promises([a, b], now))


def test_every_field_keeps_its_default():
    assert promises.fields() == FIELDS


@pytest.mark.parametrize(("config", "values"), pins("configs"))
def test_a_shipped_config_keeps_its_values(config, values):
    now = promises.fields(importlib.import_module(f"ssjax.configs.{config}").get_config())
    assert now == FIELDS | values | CHANGED["configs"].get(config, {})


@pytest.mark.parametrize(("command", "then"), pins("flags"))
def test_every_flag_keeps_its_default(command, then):
    now = promises.flag_defaults(command)
    assert {name: now.get(name) for name in then} == then
