"""Turns captions, pictures, parallel or plain text, or a TFDS dataset into a dataset to train on.

  ssjax prepare --captions=captions.json --images=pictures --out=data/mine
  ssjax prepare --captions=captions.csv --images=pictures --backbone=facebook/dinov2-small --out=DIR
  ssjax prepare --captions=Flickr8k.token.txt --features=features.npz --out=DIR
  ssjax prepare --tfds=coco_captions --data_dir=~/tensorflow_datasets --out=DIR
  ssjax prepare --source=train.en --target=train.de --val_source=val.en --val_target=val.de \\
      --out=DIR
  ssjax prepare --pairs=train.csv --val_pairs=val.csv --out=DIR
  ssjax prepare --text=sentences.txt.gz --out=DIR

Prints the number of examples and captions in each split, and of captions skipped. A training
example that is also held out is left out of training, and counted.
"""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from absl import flags as absl_flags

from ssjax._src.cli import scoring
from ssjax._src.errors import UserError
from ssjax._src.prepare.items import SPLITS, Item, merge

if TYPE_CHECKING:
    from ssjax._src.prepare.preparation import Pictures, PictureStore
    from ssjax._src.prepare.readers.columns import Layout

_INPUTS = ("captions", "pairs", "source", "text", "tfds")
_TABLES = ("captions", "pairs", "text")
# A flag on the left has no effect without one of the flags on the right.
_NEEDS = {
    **{f"{s}_{name}": (name,) for s in ("val", "test") for name in _TABLES},
    **{f"{s}_source": ("source",) for s in ("val", "test")},
    **dict.fromkeys(("features", "backbone", "image_size", "id_column"), ("captions", "tfds")),
    "images": ("captions",),
    "subset": ("captions", "tfds"),
    "grid": ("backbone",),
    "data_dir": ("tfds",),
    "image_column": ("tfds",),
    "source_column": ("pairs", "tfds"),
    "caption_column": (*_TABLES, "tfds"),
    "split_column": _TABLES,
    "separator": _TABLES,
    "ignore_columns": (*_TABLES, "tfds"),
    "lines": ("text",),
}
_CONFLICTS = (
    ("features", "images"),
    ("features", "backbone"),
    ("features", "image_size"),
    ("backbone", "image_size"),
    ("id_column", "source_column"),
    *(("lines", name) for name in ("caption_column", "split_column", "separator")),
)


def define_flags(flags: absl_flags.FlagValues) -> None:
    def text(name: str, description: str) -> None:
        absl_flags.DEFINE_string(name, None, description, flag_values=flags)

    def integer(name: str, default: int, description: str, low: int, high: int | None) -> None:
        absl_flags.DEFINE_integer(name, default, description, low, high, flag_values=flags)

    text("out", "The folder to write.")
    absl_flags.DEFINE_bool("overwrite", False, "Replace a dataset in --out.", flag_values=flags)
    text(
        "captions",
        "A caption file (COCO or Karpathy JSON, JSON lines, Flickr tokens, CSV, TSV or Parquet), "
        "or a folder with a .txt file for each picture.",
    )
    absl_flags.DEFINE_multi_string(
        "images",
        None,
        "The pictures' folder, by default the caption file's. Repeat it for several folders.",
        flag_values=flags,
    )
    absl_flags.DEFINE_bool(
        "subset", False, "Take the pictures or features that exist, however few.", flag_values=flags
    )
    integer("image_size", 64, "The side of stored pictures, in pixels.", 1, 1024)
    text("backbone", "Store features from this DINOv2 model, by its name or folder.")
    integer("grid", 2, "Pool the backbone's patches to grid x grid vectors.", 1, None)
    text("features", "A .npz file of `ids` and `features`, or a folder with a file a picture.")
    text("tfds", "A TFDS dataset on disk: name[/config][:version], or its folder.")
    text("data_dir", "Where --tfds is found; by default TFDS_DATA_DIR or ~/tensorflow_datasets.")
    text("source", "Source sentences, one a line.")
    text("target", "Their outputs, line for line.")
    text("pairs", "A table or records of source sentences and their outputs.")
    text("text", "Plain text with no source: lines, JSON lines, or a table's column.")
    for split in ("val", "test"):
        for name in ("captions", "source", "target", "pairs", "text"):
            text(f"{split}_{name}", f"As --{name}, for the {split} split.")
        absl_flags.DEFINE_float(
            f"{split}_share",
            None,
            f"The share of training items to draw for {split}; 0.1 if the input has no splits.",
            flag_values=flags,
        )
    for split in SPLITS:
        text(f"{split}_list", f"The pictures of the {split} split, one name a line.")
    integer("split_seed", 0, "The seed of drawn splits.", 0, None)
    description = (
        "Keep the training examples that are also held out; reports then say so. By default they "
        "are left out, or refused if they are most of a split. --nokeep_overlap never refuses that."
    )
    absl_flags.DEFINE_bool("keep_overlap", None, description, flag_values=flags)
    text("id_column", "The picture's column: a name, a number from 1, or a path such as a[0].b.")
    text("caption_column", "The column or field of the captions, outputs or plain text.")
    text("source_column", "The column or field of the source sentences.")
    text("split_column", "The column that says train, val or test.")
    text("image_column", "The field of the pictures in a TFDS dataset.")
    scoring.define_tables(flags)


def run(flags: absl_flags.FlagValues, inputs: Sequence[str]) -> None:
    _check(flags)
    from ssjax._src.prepare import preparation, staging
    from ssjax._src.prepare.readers.columns import Layout
    from ssjax._src.prepare.readers.folders import PictureFolders
    from ssjax._src.prepare.readers.npz import FeatureFile

    staging.check_destination(flags.out, overwrite=flags.overwrite)
    layout = Layout(
        flags.id_column or flags.source_column,
        flags.caption_column,
        flags.split_column,
        pairs=bool(flags.pairs or flags.source_column),
        **scoring.tables(flags),
    )
    given: FeatureFile | Pictures | None = FeatureFile(flags.features) if flags.features else None
    if flags.tfds:
        from ssjax._src.prepare.readers.tfds import TfdsDataset

        dataset = TfdsDataset(flags.tfds, flags.data_dir, layout, flags.image_column)
        if dataset.has_pictures:
            given = given or _pictures(flags, dataset)
        elif given or flags.backbone or flags["image_size"].present:
            raise UserError(f"{flags.tfds} is read as text, so it takes no picture flags")
        items = dataset.items()
    else:
        if flags.captions and given is None:
            beside = map(_beside, _files(flags, "captions").values())
            folders = flags.images or [folder for folder in beside if os.path.isdir(folder)]
            given = _pictures(flags, PictureFolders(folders))
        items = _read_files(flags, layout)
    _apply_lists(flags, items)
    shares = {split: flags[f"{split}_share"].value for split in ("val", "test")}
    counts = preparation.prepare(
        items,
        given,
        flags.out,
        shares={split: share for split, share in shares.items() if share is not None},
        seed=flags.split_seed,
        overwrite=flags.overwrite,
        subset=flags.subset,
        keep_overlap=flags.keep_overlap,
    )
    print(json.dumps(counts))


def _check(flags: absl_flags.FlagValues) -> None:
    present = {name for name in flags if flags[name].present}
    for name in sorted(present):
        value = flags[name].value
        if value == "" or (isinstance(value, list) and "" in value):
            raise UserError(f"--{name} is empty")
        if flags[name].present > 1 and name != "images":
            raise UserError(f"--{name} is given twice")
    if len(present.intersection(_INPUTS)) != 1:
        raise UserError(
            "give one of --captions, --tfds, --pairs, --text, or --source with --target"
        )
    if "out" not in present:
        raise UserError("give --out, the folder to write")
    for prefix in ("", "val_", "test_"):
        if (f"{prefix}source" in present) != (f"{prefix}target" in present):
            raise UserError(f"--{prefix}source and --{prefix}target go together")
    for name, needed in _NEEDS.items():
        if name in present and present.isdisjoint(needed):
            raise UserError(f"--{name} needs {' or '.join(f'--{other}' for other in needed)}")
    for first, second in _CONFLICTS:
        if {first, second} <= present:
            raise UserError(f"--{first} and --{second} cannot be combined; leave one out")


def _files(flags: absl_flags.FlagValues, name: str) -> dict[str | None, str]:
    """The files of `--name`, `--val_name` and `--test_name` by split; a lone file has none."""
    held_out: dict[str | None, str] = {
        split: path for split in ("val", "test") if (path := flags[f"{split}_{name}"].value)
    }
    return {"train" if held_out else None: getattr(flags, name), **held_out}


def _read_files(flags: absl_flags.FlagValues, layout: Layout) -> list[Item]:
    from ssjax._src.prepare.captions import read_captions, read_plain_text
    from ssjax._src.prepare.readers.parallel import read_aligned

    items = []
    if flags.source:
        targets = _files(flags, "target")
        for split, path in _files(flags, "source").items():
            items += read_aligned(path, targets[split], split, flags.encoding)
        return items
    name = next(name for name in _TABLES if flags[name].value)
    for split, path in _files(flags, name).items():
        home = _home(flags, path)
        read = read_plain_text(path, layout, split) if flags.text else read_captions(path, layout)
        for item in read:
            if split and item.split not in (None, split):
                raise UserError(
                    f"{item.where}: the file is given as the {split} split, but says {item.split}; "
                    "give a file that has its own splits alone, or leave its column of splits out "
                    "with --ignore_columns"
                )
            item.split, item.home = item.split or split, home
            items.append(item)
    if other := next((i for i in items if (i.source is None) != (items[0].source is None)), None):
        raise UserError(f"{other.where}: some files have prompts and some do not; give one kind")
    return merge(items) if flags.captions else items


def _beside(path: str) -> str:
    """The folder of a caption file, or the folder of caption files itself."""
    path = os.path.expanduser(path)
    return path if os.path.isdir(path) else os.path.dirname(path) or "."


def _home(flags: absl_flags.FlagValues, path: str) -> str:
    """The caption file's folder, if pictures are looked for there."""
    home = os.path.realpath(_beside(path))
    searched = [os.path.realpath(os.path.expanduser(folder)) for folder in flags.images or [home]]
    return home if flags.captions and not flags.features and home in searched else ""


def _apply_lists(flags: absl_flags.FlagValues, items: list[Item]) -> None:
    from ssjax._src.prepare import splits

    lists = {split: path for split in SPLITS if (path := flags[f"{split}_list"].value)}
    named = bool(lists)
    drawn = any(flags[name].present for name in ("val_share", "test_share", "split_seed"))
    if flags.captions and not (named or drawn or any(item.split for item in items)):
        lists = splits.lists_beside(flags.captions, items)
    if lists and items:
        splits.apply_lists(items, lists, encoding=flags.encoding, strict=named)


def _pictures(flags: absl_flags.FlagValues, store: PictureStore) -> Pictures:
    from ssjax._src.prepare.extraction import Pixels
    from ssjax._src.prepare.preparation import Pictures

    if not flags.backbone:
        return Pictures(store, lambda: Pixels(flags.image_size))
    folder = os.path.abspath(os.path.expanduser(flags.backbone))
    name = folder if os.path.isdir(folder) else flags.backbone

    def load() -> Any:
        from ssjax._src.prepare.backbone import load_backbone

        return load_backbone(name, grid=flags.grid)

    return Pictures(store, load, {"name": name, "grid": flags.grid})
