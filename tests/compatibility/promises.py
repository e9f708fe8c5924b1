"""What a caller relies on, as JSON: exported signatures, and the defaults of fields and flags."""

import dataclasses
import importlib
import inspect

import ssjax
import ssjax.config
from ssjax import lab, pretrained
from ssjax._src.cli import options


def _exports():
    modules = (ssjax, ssjax.schedules, ssjax.config, lab, pretrained)
    return {f"{m.__name__}.{n}": getattr(m, n) for m in modules for n in m.__all__} | {
        f"{owner.__name__}.{name}": method
        for owner in (lab.Run, pretrained.Pretrained)
        for name, method in inspect.getmembers(owner, inspect.isfunction)
        if not name.startswith("_")
    }


def _shown(default):
    return "a function" if inspect.isfunction(default) else repr(default)


def signatures():
    """Each argument is its name, its kind, and the `repr` of its default if it has one."""
    return {
        name: [
            [p.name, p.kind.name, None if p.default is p.empty else _shown(p.default)]
            for p in inspect.signature(value).parameters.values()
        ]
        for name, value in _exports().items()
        if callable(value)
    }


def fields(section=None, prefix=""):
    flat = {}
    for field in dataclasses.fields(section := section or ssjax.config.Config()):
        value = getattr(section, field.name)
        if dataclasses.is_dataclass(value):
            flat |= fields(value, f"{prefix}{field.name}.")
        else:
            flat[prefix + field.name] = repr(value)
    return flat


def flag_defaults(command):
    values = options.define(importlib.import_module(f"ssjax._src.cli.{command}").FLAGS)
    return {name: repr(values[name].default) for name in sorted(values)}
