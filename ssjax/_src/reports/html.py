"""Fills a template, to give a page that is one file and can load nothing."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2

# Every page has this in its head, by which a later command knows that it may replace the file.
MARK = '<meta name="generator" content="ssjax">'
# For each reference: every arm's name and seed, and its inputs with the reference's weight in them.
Fed = dict[tuple[str, ...], list[tuple[str, int, list[tuple[str, float]]]]]


def fed_by_reference(arms: Sequence[tuple[str, int, Sequence[Mapping[str, Any]]]]) -> Fed:
    found: Fed = {}
    for name, seed, examples in arms:
        for reference, example in {tuple(x["reference"]): x for x in examples}.items():
            inputs = list(zip(example["fed"], example["kept"], strict=False))
            found.setdefault(reference, []).append((name, seed, inputs))
    return found


def render(template: str, **values: Any) -> str:
    loader = jinja2.PackageLoader(__package__)
    environment = jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    script, style = (loader.get_source(environment, x)[0] for x in ("samples.js", "page.css"))
    digest = hashlib.sha256(script.encode()).digest()
    return environment.get_template(template).render(
        mark=MARK, script=script, script_digest=digest, style=style, **values
    )
