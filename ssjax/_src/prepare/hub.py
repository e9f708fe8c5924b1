"""A dataset of the Hugging Face Hub, from its Parquet files."""

import collections
import dataclasses
import logging
import re
from collections.abc import Iterator
from typing import Any

import huggingface_hub
from huggingface_hub import errors

from ssjax._src.data.hugging_face import hub_fault
from ssjax._src.errors import UserError, refuse_if
from ssjax._src.prepare import conversations
from ssjax._src.prepare.examples import examples_of, rows_of
from ssjax._src.prepare.items import SPLIT_NAMES, SPLITS, Item
from ssjax._src.prepare.readers import columns, unread
from ssjax._src.prepare.readers.columns import Layout, Record
from ssjax._src.prepare.readers.records import read_records
from ssjax._src.prepare.readers.text import InputFile, peek

# The Hub converts datasets to Parquet on this branch, as CONFIG/SPLIT/0000.parquet. Those that it
# does not convert, such as most private ones, may have CONFIG/SPLIT-00000-of-00001.parquet on main.
_CONVERTED = "refs/convert/parquet"
_FILE = re.compile(r"(?:([^/]+)/)??([\w.-]+?)(?:/\d+|-\d{5}-of-\d{5}[\w-]*)?\.parquet")
_BY_HAND = "download its files, and give them as --chats, --pairs or --text"

_log = logging.getLogger("ssjax")


def read_dataset(name: str, layout: Layout) -> Iterator[Item]:
    """Yields the examples of OWNER/NAME[:CONFIG]: conversations, pairs or plain text."""
    paths = _download(name)
    for split, own in paths.items():
        first, records = peek(_records(name, own, layout))
        if split == "train" and first:
            layout = _recognised(*first, layout)
        rows = unread.checked(rows_of(records, layout), name, layout)
        # "train" is also the Hub's name for data that has no splits.
        yield from examples_of(rows, name, layout, split if len(paths) > 1 else None)


def _records(name: str, paths: dict[str, str], layout: Layout) -> Iterator[Record]:
    for remote, local in paths.items():
        for where, fields in read_records(InputFile(local), layout):
            yield where.replace(local, f"{name}, {remote}"), fields


def _recognised(where: str, fields: dict[str, Any], layout: Layout) -> Layout:
    """The layout of pairs, which finds conversations too, unless the row is plain text."""
    row = {name: value for name, value in fields.items() if not layout.ignores(name)}
    conversations.refuse_media(row, where)
    names, text = list(row), dataclasses.replace(layout, pairs=False, text=True)
    is_chat = conversations.is_conversation(where, fields, layout)
    if layout.id_column or layout.prompt_columns or is_chat:
        return layout
    # Beside a `text`, a `source` says where it came from.
    targets = [names[index] for index in columns.matches(names, "target", layout.target_column)]
    is_pair = columns.are_named(names, layout) and targets != ["text"]
    return text if not is_pair and columns.are_named(names, text) else layout


def _download(name: str) -> dict[str, dict[str, str]]:
    """For each split, training first, the local path of each of its files."""
    repository, _, config = name.partition(":")
    api = huggingface_hub.HfApi()
    place: dict[str, Any] = {"repo_id": repository, "repo_type": "dataset", "revision": _CONVERTED}
    try:
        try:
            listed = api.list_repo_files(**place)
        except errors.RevisionNotFoundError:
            place["revision"] = "main"
            listed = api.list_repo_files(**place)
        return {
            split: {path: api.hf_hub_download(filename=path, **place) for path in own}
            for split, own in _chosen(listed, repository, config).items()
        }
    except UserError:
        raise
    except Exception as error:  # The client passes on its HTTP library's own types.
        way_out = "check the name and the connection, and for a private one `hf auth login`"
        fault = hub_fault(error, way_out).replace("the model is", "the dataset is")
        raise UserError(f"--dataset={name} could not be fetched from the Hub {fault}") from None


def _chosen(listed: list[str], repository: str, config: str) -> dict[str, list[str]]:
    configs: dict[str, dict[str, list[str]]] = collections.defaultdict(dict)
    for match in filter(None, map(_FILE.fullmatch, sorted(listed))):
        own = "default" if match[1] in (None, "data") and config != "data" else match[1]
        configs[own].setdefault(match[2], []).append(match[0])
    refuse_if(not configs, f"{repository} has no Parquet files; {_BY_HAND}")
    config = config or (next(iter(configs)) if len(configs) == 1 else "default")
    choices = ", ".join(f"{repository}:{each}" for each in list(configs)[:30])
    refuse_if(config not in configs, f"--dataset: choose one of {choices}")
    found: dict[str, list[str]] = {split: [] for split in SPLITS}
    for split, own in configs[config].items():
        complaint = f"the Hub has only the first part of {repository} as Parquet; {_BY_HAND}"
        refuse_if(split.startswith("partial-"), complaint)
        if split in SPLIT_NAMES:
            found[SPLIT_NAMES[split]] += own
        else:
            _log.warning(f"{repository}: left out the split {split!r}: not train, val or test")
    names = ", ".join(configs[config])
    refuse_if(not found["train"], f"{repository} has no train split, only {names}; {_BY_HAND}")
    return {split: own for split, own in found.items() if own}
