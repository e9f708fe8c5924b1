"""A call or a command line written for the first release must mean today what it meant then.

`defaults.json` is what `promises.py` gave for that release. Never regenerate it.
"""

import importlib
import json
import pathlib

import pytest

from tests.compatibility import promises

PINNED = json.loads((pathlib.Path(__file__).parent / "defaults.json").read_text())


def broken_promises(then, now):
    """The ways in which an old call could fail under the new arguments, or change its meaning."""
    places = {name: (place, kind, default) for place, (name, kind, default) in enumerate(now)}
    for place, (name, kind, default) in enumerate(then):
        if name not in places:
            yield f"{name} is gone"
            continue
        new_place, new_kind, new_default = places.pop(name)
        if new_kind != kind or (kind != "KEYWORD_ONLY" and new_place != place):
            yield f"{name} has moved"
        if default not in (None, new_default):
            yield f"{name} has another default"
    for name, (_, kind, default) in places.items():
        if default is None and not kind.startswith("VAR_"):
            yield f"{name} is new and required"


@pytest.mark.parametrize("name", PINNED["signatures"])
def test_an_old_call_keeps_its_meaning(name):
    assert not list(broken_promises(PINNED["signatures"][name], promises.signatures()[name]))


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
    now = promises.fields()
    assert {name: now.get(name) for name in PINNED["fields"]} == PINNED["fields"]


@pytest.mark.parametrize("config", PINNED["configs"])
def test_a_shipped_config_keeps_its_values(config):
    now = promises.fields(importlib.import_module(f"ssjax.configs.{config}").get_config())
    then = PINNED["fields"] | PINNED["configs"][config]
    assert {name: now.get(name) for name in then} == then


@pytest.mark.parametrize("command", PINNED["flags"])
def test_every_flag_keeps_its_default(command):
    now, then = promises.flag_defaults(command), PINNED["flags"][command]
    assert {name: now.get(name) for name in then} == then
