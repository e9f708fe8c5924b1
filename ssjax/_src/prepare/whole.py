"""One file as a dataset to be scored whole."""

import dataclasses
from typing import Any

from ssjax._src.errors import refuse_if
from ssjax._src.prepare import staging
from ssjax._src.prepare.examples import read_examples
from ssjax._src.prepare.items import Skipped
from ssjax._src.prepare.preparation import usable
from ssjax._src.prepare.readers.columns import layout_of
from ssjax._src.prepare.writer import kind_of, write_dataset


def prepare_whole(
    out: str,
    *,
    text: str | None = None,
    pairs: str | None = None,
    chats: str | None = None,
    **options: Any,
) -> None:
    """Writes every example of one file as the `test` split of a new dataset at `out`.

    `options` are `prepare`'s flags for reading. A text file is by default one document. Nothing is
    trained on, so a column of splits is passed over, and answers that are flagged as bad are kept.
    """
    paths = {"text": text, "pairs": pairs, "chats": chats}
    given = [(kind, path) for kind, path in paths.items() if path]
    refuse_if(len(given) != 1, "give one of --text, --pairs and --chats")
    [(kind, path)] = given
    layout = layout_of(kind, **options, has_splits=False, keep_rejected=True)
    layout = layout if layout.lines else dataclasses.replace(layout, documents="files")
    skipped = Skipped("target")
    items = usable(read_examples(path, layout, "test"), skipped)
    with staging.staged(out, overwrite=False, keep_cache=False) as stage:
        write_dataset(
            stage.dataset,
            kind=kind_of(items.at(0)),
            examples=((item, None) for item in items),
            prompt_columns=layout.prompt_columns,
            for_tfds=False,
        )
    skipped.log()
