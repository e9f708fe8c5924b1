"""The data of a page's samples: each arm's texts, joined by item, and packed for its script."""

import base64
import gzip
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
from etils import epath

from ssjax._src.reports.quantities import lookup
from ssjax._src.reports.results import ArmResults, SweepResults, samples_file

_MOST_BYTES = 8_000_000  # With its figures, a page then stays under 10 MB.


class Text(msgspec.Struct, omit_defaults=True):
    """`tokens` and every other number of `rivals` are places in the arm's `names`.

    `start` is where an attempt that was thrown away began, in the text that survived.
    """

    tokens: list[int]
    ended: bool = True
    chances: list[float | None] = []
    rivals: list[list[int | float]] = []
    keep: list[float | None] = []
    impossible: int | None = None
    guarded: list[int] = []
    start: int = 0


class Item(msgspec.Struct):
    id: str | int
    text: Text
    source: str = ""
    references: list[str] = []
    reference: Text | None = None
    thrown: list[Text] = []
    values: dict[str, float] = {}


class Samples(msgspec.Struct):
    """One arm's, as `evaluation.samples` writes them. `measures` has each value's label."""

    names: list[str]
    measures: dict[str, str]
    items: list[Item]


class Column(NamedTuple):
    """An arm on the page. `note` stands beside its name."""

    name: str
    note: str
    samples: Samples


def first_seed(sweep: SweepResults, *path: str) -> list[tuple[str, int, list[dict[str, Any]]]]:
    """Each arm's list at `path`, from one seed that all arms have if there is one."""
    lists = {
        arm.name: {seed: found for seed, run in arm.runs.items() if (found := lookup(run, *path))}
        for arm in sweep.arms
    }
    seeds = [set(by_seed) for by_seed in lists.values() if by_seed]
    shared = set.intersection(*seeds) if seeds else set()
    return [
        (name, seed := min(shared or by_seed), by_seed[seed])
        for name, by_seed in lists.items()
        if by_seed
    ]


def _traced(workdir: epath.Path, arm: ArmResults) -> Column | None:
    """None unless the arm's file is the one that a result that stands was written with."""
    try:
        content = samples_file(workdir, arm.folder).read_bytes()
        for seed, run in arm.runs.items():
            if run.get("samples_checksum") == zlib.crc32(content):
                return Column(arm.name, f"seed {seed}", msgspec.json.decode(content, type=Samples))
    except (FileNotFoundError, NotADirectoryError, msgspec.DecodeError):
        pass
    return None


def _plain(samples: Sequence[Mapping[str, Any]]) -> Samples:
    """From the few outputs that every result has. Each is shown as one token."""
    items = [
        Item(
            x["id"],
            Text([place]),
            x.get("source", ""),
            x.get("references", []),
            values={"valid": float(x["valid"])} if "valid" in x else {},
        )
        for place, x in enumerate(samples)
    ]
    measures = {"valid": "valid"} if any(item.values for item in items) else {}
    return Samples([x.get("output", "") for x in samples], measures, items)


def columns_of(workdir: epath.Path, sweep: SweepResults) -> list[Column]:
    plain = {
        name: Column(name, f"seed {seed}", _plain(samples))
        for name, seed, samples in first_seed(sweep, "samples")
    }
    return [x for arm in sweep.arms if (x := _traced(workdir, arm) or plain.get(arm.name))]


def packed(
    columns: Sequence[Column], pictures: Mapping[str, str], first: Sequence[str] = ()
) -> str:
    """Base64 of gzip of JSON, or nothing if there is no item. Items are thinned until that fits.

    `first` are the keys of the measures that are offered first.
    """
    joined: dict[tuple, dict[str, Any]] = {}
    for place, column in enumerate(columns):
        for item in column.samples.items:
            shared: dict[str, Any] = {
                "id": str(item.id),
                "source": item.source,
                "references": item.references,
            }
            shared |= {"picture": pictures.get(str(item.id)), "texts": [None] * len(columns)}
            # Arms on other data may give one id to different items.
            found = joined.setdefault((str(item.id), " ".join(item.source.split())), shared)
            found["texts"][place] = {
                name: getattr(item, name) for name in ("text", "reference", "thrown", "values")
            }
    labels = {key: x for each in columns for key, x in each.samples.measures.items()}
    content = {
        "arms": [{"name": x.name, "note": x.note, "names": x.samples.names} for x in columns],
        "measures": [(x, labels[x]) for x in dict.fromkeys([*first, *labels]) if x in labels],
        "total": len(joined),
    }
    items = list(joined.values())
    while items:
        plain = msgspec.json.encode(content | {"items": items})
        text = base64.b64encode(gzip.compress(plain, 6, mtime=0)).decode()
        if len(text) <= _MOST_BYTES or len(items) == 1:
            return text
        items = items[:: len(text) // _MOST_BYTES + 1]
    return ""
