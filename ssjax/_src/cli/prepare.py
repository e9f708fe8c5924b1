"""Turns captions and pictures, pairs, conversations or plain text into a dataset to train on.

  ssjax prepare --captions=captions.json --images=pictures --out=data/mine
  ssjax prepare --captions=captions.csv --images=pictures --backbone=facebook/dinov2-small --out=DIR
  ssjax prepare --captions=Flickr8k.token.txt --features=features.npz --out=DIR
  ssjax prepare --tfds=coco_captions --data_dir=~/tensorflow_datasets --out=DIR
  ssjax prepare --source=train.en --target=train.de --val_source=val.en --val_target=val.de \\
      --out=DIR
  ssjax prepare --pairs=train.csv --val_pairs=val.csv --out=DIR
  ssjax prepare --chats=conversations.jsonl --out=DIR
  ssjax prepare --text=sentences.txt.gz --out=DIR
  ssjax prepare --text=books --documents=files --out=DIR
  ssjax prepare --dataset=OWNER/NAME --out=DIR

Prints the number of examples and targets (`captions`) in each split, and of targets skipped. A
training example that is also held out is left out of training, and counted.
"""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from ssjax._src.cli import options, scoring
from ssjax._src.errors import UserError, refuse_if
from ssjax._src.prepare.items import SPLITS, Item, merge
from ssjax._src.prepare.readers.columns import Layout, layout_of

if TYPE_CHECKING:
    from ssjax._src.prepare.images import PictureStore

_TABLES, _HELD_OUT = ("captions", "pairs", "prompts", "chats", "text"), SPLITS[1:]
_INPUTS = (*_TABLES, "source", "dataset", "tfds")
_OWN: options.FlagTable = {
    "out": (str, "The folder to write."),
    "overwrite": (bool, "Replace a dataset in --out."),
    "captions": (str, "A caption file in JSON, Parquet or a table, or a folder of .txt files."),
    "images": (tuple, "The pictures' folder, by default the caption file's. It may be repeated."),
    "subset": (bool, "Take the pictures or features that exist, however few."),
    "backbone": (str, "Store features from this DINOv2 model, by its name or folder."),
    "features": (str, "A .npz file of `ids` and `features`, or a folder with a file a picture."),
    "tfds": (str, "A TFDS dataset on disk: name[/config][:version], or its folder."),
    "data_dir": (str, "Where --tfds is found; by default TFDS_DATA_DIR or ~/tensorflow_datasets."),
    "source": (str, "Source sentences, one a line."),
    "target": (str, "Their outputs, line for line."),
    "pairs": (str, "A table or records of source sentences and their outputs."),
    "prompts": (str, "Prompts with no targets, for a reward: lines, records or conversations."),
    "chats": (str, "Conversations: `messages`, ShareGPT's form, or a prompt and a completion."),
    "text": (str, "Plain text with no source: a text file, a folder of them, records or a table."),
    "dataset": (str, "A dataset of text on the Hugging Face Hub: OWNER/NAME[:CONFIG]."),
    **{
        f"{split}_{name}": (str, f"As --{name}, for the {split} split.")
        for split in _HELD_OUT
        for name in (*_TABLES, "source", "target")
    },
    **{
        f"{split}_share": (float, f"The share to draw for {split}; 0.1 if the input has no splits.")
        for split in _HELD_OUT
    },
    **{f"{s}_list": (str, f"The pictures of the {s} split, one name a line.") for s in SPLITS},
    "keep_overlap": (
        bool,
        "Keep the training examples that are also held out; reports then say so. By default they "
        "are left out, or refused if they are most of a split. --nokeep_overlap never refuses.",
        None,
    ),
    "keep_rejected": (bool, "Train on targets flagged as bad, as by `label: false`."),
    "id_column": (str, "The picture's column: a name, a number from 1, or a path such as a[0].b."),
    "split_column": (str, "The column that says train, val or test."),
    "image_column": (str, "The field of the pictures in a TFDS dataset."),
    "image_size": (int, "The side of stored pictures, in pixels.", 64, 1, 1024),
    "grid": (int, "Pool the backbone's patches to grid x grid vectors.", 2, 1),
    "split_seed": (int, "The seed of drawn splits.", 0, 0),
}
READING: options.FlagTable = {
    "source_column": (str, "The column of the sources: a name, a number from 1, or a path."),
    "target_column": (str, "The column of the outputs, plain text or captions, named likewise."),
    "prompt_columns": (list, "Columns for data.prompt. Rows that differ in them stay apart."),
    "caption_column": ("target_column", ""),
    "documents": (
        ["lines", "paragraphs", "files"],
        "What one text is. By default a line for `prepare`, and a file for `evaluate`.",
    ),
    **scoring.TABLES,
}
FLAGS = _OWN | READING
# A flag on the left has no effect without one of the flags on the right.
_NEEDS = {
    **{f"{split}_{name}": (name,) for split in _HELD_OUT for name in (*_TABLES, "source")},
    **dict.fromkeys(("features", "backbone", "image_size", "id_column"), ("captions", "tfds")),
    "images": ("captions",),
    "subset": ("captions", "tfds"),
    "grid": ("backbone",),
    **dict.fromkeys(("data_dir", "image_column"), ("tfds",)),
    "source_column": ("pairs", "prompts", "chats", "dataset", "tfds"),
    "prompt_columns": ("pairs", "prompts", "dataset", "tfds"),
    **dict.fromkeys(("target_column", "ignore_columns"), (*_TABLES, "dataset", "tfds")),
    **dict.fromkeys(("split_column", "keep_rejected"), (*_TABLES, "dataset")),
    "separator": _TABLES,
}
_CONFLICTS = {
    "features": ("images", "backbone", "image_size"),
    "backbone": ("image_size",),
    "id_column": ("source_column",),
}


def reading_options(flags: options.Flags) -> dict[str, Any]:
    return options.given(flags, READING.keys() - {"caption_column"})


def run(flags: options.Flags, inputs: Sequence[str]) -> None:
    _check(flags)
    from ssjax._src.prepare import preparation, writer

    writer.check_destination(flags.out, overwrite=flags.overwrite)
    has_sources = flags.dataset or flags.source_column or flags.prompt_columns
    kind = next((n for n in _TABLES if flags[n].value), "pairs" if has_sources else "captions")
    own = options.given(flags, ("id_column", "split_column", "keep_rejected"))
    layout = layout_of(kind, **own, **reading_options(flags))
    items: Iterable[Item]
    if flags.tfds:
        from ssjax._src.prepare.readers.tfds import TfdsDataset

        dataset = TfdsDataset(flags.tfds, flags.data_dir, layout, flags.image_column)
        asked = options.given(flags, ("features", "backbone", "image_size"))
        refuse_if(asked and not dataset.has_pictures, f"{flags.tfds} is text; give no picture flag")
        given, items = _arrays(flags, dataset) if dataset.has_pictures else None, dataset.items()
    elif flags.dataset:
        from ssjax._src.prepare.hub import read_dataset

        given, items = None, read_dataset(flags.dataset, layout)
    elif flags.captions:
        given, items = _arrays(flags), merge(_read_files(flags, kind, layout))
    else:
        given, items = None, _read_files(flags, "source" if flags.source else kind, layout)
    counts = preparation.prepare(
        _with_lists(flags, items),
        given,
        flags.out,
        shares={s: share for s in _HELD_OUT if (share := flags[f"{s}_share"].value) is not None},
        seed=flags.split_seed,
        prompt_columns=layout.prompt_columns,
        **options.given(flags, ("overwrite", "subset", "keep_overlap")),
    )
    print(json.dumps(counts))


def _check(flags: options.Flags) -> None:
    present = {name for name in flags if flags[name].present}
    for name in sorted(present):
        value = flags[name].value
        refuse_if(value == "" or (isinstance(value, list) and "" in value), f"--{name} is empty")
        refuse_if(flags[name].present > 1 and name != "images", f"--{name} is given twice")
    inputs = ", ".join(f"--{name}" for name in _INPUTS)
    refuse_if(len(present.intersection(_INPUTS)) != 1, f"give one of {inputs}")
    refuse_if("out" not in present, "give --out, the folder to write")
    for prefix in ("", "val_", "test_"):
        if (f"{prefix}source" in present) != (f"{prefix}target" in present):
            raise UserError(f"--{prefix}source and --{prefix}target go together")
    for name, needed in _NEEDS.items():
        if name in present and present.isdisjoint(needed):
            raise UserError(f"--{name} needs {' or '.join(f'--{other}' for other in needed)}")
    for name in present.intersection(_CONFLICTS):
        for other in present.intersection(_CONFLICTS[name]):
            raise UserError(f"--{name} and --{other} cannot be combined; leave one out")


def _files(flags: options.Flags, name: str) -> dict[str | None, str]:
    """The files of `--name`, `--val_name` and `--test_name` by split; a lone file has none."""
    held_out: Any = {split: path for split in _HELD_OUT if (path := flags[f"{split}_{name}"].value)}
    return {"train" if held_out else None: flags[name].value, **held_out}


def _read_files(flags: options.Flags, name: str, layout: Layout) -> Iterator[Item]:
    from ssjax._src.prepare.examples import read_examples
    from ssjax._src.prepare.readers.text import read_aligned

    for split, path in _files(flags, name).items():
        if name == "source":
            yield from read_aligned(path, _files(flags, "target")[split], split, flags.encoding)
            continue
        home = _home(flags, path)
        for item in read_examples(path, layout, split):
            item.home = home
            yield item


def _beside(path: str) -> str:
    """The folder of a caption file, or the folder of caption files itself."""
    path = os.path.expanduser(path)
    return path if os.path.isdir(path) else os.path.dirname(path) or "."


def _home(flags: options.Flags, path: str) -> str:
    """The caption file's folder, if pictures are looked for there."""
    home = os.path.realpath(_beside(path))
    searched = [os.path.realpath(os.path.expanduser(folder)) for folder in flags.images or [home]]
    return home if flags.captions and not flags.features and home in searched else ""


def _with_lists(flags: options.Flags, items: Iterable[Item]) -> Iterable[Item]:
    """The items, with the splits that lists of names give them."""
    from ssjax._src.prepare import splits

    lists = {split: path for split in SPLITS if (path := flags[f"{split}_list"].value)}
    if not (lists or flags.captions):
        return items
    items, named = list(items), bool(lists)
    drawn = options.given(flags, ("val_share", "test_share", "split_seed"))
    if not (named or drawn or any(item.split for item in items)):
        lists = splits.lists_beside(flags.captions, items)
    if lists and items:
        splits.apply_lists(items, lists, encoding=flags.encoding, strict=named)
    return items


def _arrays(flags: options.Flags, store: "PictureStore | None" = None) -> Any:
    """The features or pictures that go with captions. The `store` is by default --images."""
    from ssjax._src.prepare.images import Extractor, Pictures
    from ssjax._src.prepare.readers.folders import FeatureFile, PictureFolders

    if flags.features:
        return FeatureFile(flags.features)
    beside = filter(os.path.isdir, map(_beside, _files(flags, "captions").values()))
    store = store or PictureFolders(flags.images or list(beside))
    if not flags.backbone:
        return Pictures(store, lambda: Extractor(flags.image_size))
    from ssjax._src.prepare.backbone import load_backbone

    folder = os.path.abspath(os.path.expanduser(flags.backbone))
    name, grid = folder if os.path.isdir(folder) else flags.backbone, flags.grid
    return Pictures(store, lambda: load_backbone(name, grid=grid), {"name": name, "grid": grid})
