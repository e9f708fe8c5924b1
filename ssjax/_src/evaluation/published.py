"""Opens a published model with no run, and a user's file with no dataset."""

import contextlib
import logging
import os
import tempfile
from collections.abc import Iterator, Mapping
from typing import Any

from ssjax._src.data.templates import own_templates
from ssjax._src.errors import UserError, refuse_if
from ssjax._src.models.pretrained.files import resolve
from ssjax._src.runs import base
from ssjax._src.runs.frozen import Untuned

# What a model of any size can afford.
_SETTINGS = {"eval.batch_size": 32, "eval.samples": 64}


def open_published(
    named: str, fields: Mapping[str, Any], data: str | None = None, *, chats: bool = False
) -> Untuned:
    """`fields` are those under `data` that the user gave. With no `data`, it is for generating.

    A model that has a chat template reads pairs through it, unless it is given a prompt.
    """
    refuse_if(os.path.isfile(os.path.join(named, "run.json")), f"{named} is a run; use --workdir")
    try:
        folder = resolve(*base.hub_name(named) or (named, "")).folder
    except UserError as error:
        raise UserError(str(error).replace("model.name", "--model")) from None
    has_template = "default" in own_templates(str(folder)) and "data.prompt" not in fields
    is_chat = fields.get("data.as_chat", has_template or chats or "data.chat_template" in fields)
    fields = {**_SETTINGS, **fields, "data.as_chat": is_chat}
    if data:
        found = Untuned(named, fields | {"data.path": data}, "--model")
    else:
        kind = "source" if is_chat or "data.prompt" in fields else "none"
        found = Untuned(named, fields | {"data.path": "none"}, "--model", kind)
    if "chat" in found.manifest["data"].get("reading", {}):
        logging.getLogger("ssjax").info("%s reads its prompts through a chat template", named)
    return found


@contextlib.contextmanager
def as_dataset(given: Mapping[str, Any], **reading: Any) -> Iterator[str | None]:
    """The folder of `data`, or a temporary one whose test split is the whole of another file."""
    named = {name: os.fspath(path) for name, path in given.items() if path is not None}
    refuse_if(len(named) > 1, f"{' and '.join(named)} each name what is scored; give only one")
    if not named.keys() - {"data"}:
        yield named.get("data")
        return
    from ssjax._src.prepare.preparation import prepare_whole

    with tempfile.TemporaryDirectory(prefix="ssjax-") as folder:
        prepare_whole(out := os.path.join(folder, "data"), **named, **reading)
        yield out
