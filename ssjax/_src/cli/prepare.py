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

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from absl import flags as absl_flags

from ssjax._src.cli import scoring
from ssjax._src.errors import UserError, refuse_if
from ssjax._src.prepare.items import SPLITS, Item, merge

if TYPE_CHECKING:
    from ssjax._src.prepare.preparation import Pictures, PictureStore
    from ssjax._src.prepare.readers.columns import Layout

_TABLES = ("captions", "pairs", "chats", "text")
_INPUTS = (*_TABLES, "source", "dataset", "tfds")
_READING = ("source_column", "target_column", "prompt_columns", "documents")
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
    "source_column": ("pairs", "chats", "dataset", "tfds"),
    "prompt_columns": ("pairs", "dataset", "tfds"),
    **dict.fromkeys(("target_column", "ignore_columns"), (*_TABLES, "dataset", "tfds")),
    **dict.fromkeys(("split_column", "keep_rejected"), (*_TABLES, "dataset")),
    "separator": _TABLES,
    **dict.fromkeys(("lines", "documents"), ("text",)),
}
_CONFLICTS = (
    ("features", "images"),
    ("features", "backbone"),
    ("features", "image_size"),
    ("backbone", "image_size"),
    ("id_column", "source_column"),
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
    text("chats", "Conversations, as `messages`, in ShareGPT's form, or as prompt and completion.")
    text("text", "Plain text with no source: a text file or a folder of them, records, or a table.")
    text("dataset", "A dataset of text on the Hugging Face Hub: OWNER/NAME[:CONFIG].")
    for split in ("val", "test"):
        for name in (*_TABLES, "source", "target"):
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
    text("split_column", "The column that says train, val or test.")
    text("image_column", "The field of the pictures in a TFDS dataset.")
    description = (
        "Train on targets that the file flags as bad, as by `label: false` or `weight: 0`."
    )
    absl_flags.DEFINE_bool("keep_rejected", False, description, flag_values=flags)
    define_reading_flags(flags)


def define_reading_flags(flags: absl_flags.FlagValues) -> None:
    """The flags that say how a file of text, pairs or conversations is read."""
    for name, what in {"source": "sources", "target": "outputs, plain text or captions"}.items():
        description = f"The column of the {what}: a name, a number from 1, or a path."
        absl_flags.DEFINE_string(f"{name}_column", None, description, flag_values=flags)
    absl_flags.DEFINE_alias("caption_column", "target_column", flag_values=flags)
    description = "Columns that data.prompt will put beside the source. They tell examples apart."
    absl_flags.DEFINE_list("prompt_columns", [], description, flag_values=flags)
    description = "What one text is. By default a line for `prepare`, and a file for `evaluate`."
    units = ["lines", "paragraphs", "files"]
    absl_flags.DEFINE_enum("documents", None, units, description, flag_values=flags)
    scoring.define_tables(flags)


def reading_options(flags: absl_flags.FlagValues) -> dict[str, Any]:
    """Those flags of `define_reading_flags` that were given, by name."""
    options = {name: flags[name].value for name in _READING} | scoring.tables(flags)
    options["ignore_columns"] = options.pop("ignored")
    return {name: value for name, value in options.items() if value}


def run(flags: absl_flags.FlagValues, inputs: Sequence[str]) -> None:
    _check(flags)
    from ssjax._src.prepare import preparation, staging
    from ssjax._src.prepare.readers.columns import layout_of
    from ssjax._src.prepare.readers.folders import PictureFolders
    from ssjax._src.prepare.readers.npz import FeatureFile

    staging.check_destination(flags.out, overwrite=flags.overwrite)
    has_sources = flags.dataset or flags.source_column or flags.prompt_columns
    kind = next((n for n in _TABLES if flags[n].value), "pairs" if has_sources else "captions")
    own = {name: getattr(flags, name) for name in ("id_column", "split_column", "keep_rejected")}
    layout = layout_of(kind, **own, **reading_options(flags))
    given: FeatureFile | Pictures | None = FeatureFile(flags.features) if flags.features else None
    items: Iterable[Item]
    if flags.tfds:
        from ssjax._src.prepare.readers.tfds import TfdsDataset

        dataset = TfdsDataset(flags.tfds, flags.data_dir, layout, flags.image_column)
        if dataset.has_pictures:
            given = given or _pictures(flags, dataset)
        elif given or flags.backbone or flags["image_size"].present:
            raise UserError(f"{flags.tfds} is read as text, so it takes no picture flags")
        items = dataset.items()
    elif flags.dataset:
        from ssjax._src.prepare.hub import read_dataset

        items = read_dataset(flags.dataset, layout)
    elif flags.captions:
        beside = map(_beside, _files(flags, "captions").values())
        folders = flags.images or [folder for folder in beside if os.path.isdir(folder)]
        given = given or _pictures(flags, PictureFolders(folders))
        items = merge(_read_files(flags, kind, layout))
    else:
        items = _read_files(flags, "source" if flags.source else kind, layout)
    shares = {split: flags[f"{split}_share"].value for split in ("val", "test")}
    counts = preparation.prepare(
        _with_lists(flags, items),
        given,
        flags.out,
        shares={split: share for split, share in shares.items() if share is not None},
        seed=flags.split_seed,
        overwrite=flags.overwrite,
        subset=flags.subset,
        keep_overlap=flags.keep_overlap,
        prompt_columns=layout.prompt_columns,
    )
    print(json.dumps(counts))


def _check(flags: absl_flags.FlagValues) -> None:
    present = {name for name in flags if flags[name].present}
    for name in sorted(present):
        value = flags[name].value
        refuse_if(value == "" or (isinstance(value, list) and "" in value), f"--{name} is empty")
        refuse_if(flags[name].present > 1 and name != "images", f"--{name} is given twice")
    refuse_if(
        len(present.intersection(_INPUTS)) != 1,
        "give one of --captions, --pairs, --chats, --text, --dataset, --tfds, or --source with "
        "--target",
    )
    refuse_if("out" not in present, "give --out, the folder to write")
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


def _read_files(flags: absl_flags.FlagValues, name: str, layout: Layout) -> Iterator[Item]:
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


def _home(flags: absl_flags.FlagValues, path: str) -> str:
    """The caption file's folder, if pictures are looked for there."""
    home = os.path.realpath(_beside(path))
    searched = [os.path.realpath(os.path.expanduser(folder)) for folder in flags.images or [home]]
    return home if flags.captions and not flags.features and home in searched else ""


def _with_lists(flags: absl_flags.FlagValues, items: Iterable[Item]) -> Iterable[Item]:
    """The items, with the splits that lists of names give them."""
    from ssjax._src.prepare import splits

    lists = {split: path for split in SPLITS if (path := flags[f"{split}_list"].value)}
    if not (lists or flags.captions):
        return items
    items, named = list(items), bool(lists)
    drawn = any(flags[name].present for name in ("val_share", "test_share", "split_seed"))
    if not (named or drawn or any(item.split for item in items)):
        lists = splits.lists_beside(flags.captions, items)
    if lists and items:
        splits.apply_lists(items, lists, encoding=flags.encoding, strict=named)
    return items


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
