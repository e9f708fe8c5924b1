"""Caption files, recognised by their content."""

from collections.abc import Iterator, Mapping, Sequence

from ssjax._src.errors import UserError
from ssjax._src.prepare.items import Item, Skipped, composed, merge, without_blanks
from ssjax._src.prepare.readers.columns import Layout
from ssjax._src.prepare.readers.json_captions import read_json
from ssjax._src.prepare.readers.json_values import looks_like_json
from ssjax._src.prepare.readers.parallel import aligned, read_lines
from ssjax._src.prepare.readers.tables import read_table
from ssjax._src.prepare.readers.text import read_text


def read_captions(path: str, layout: Layout | None = None) -> list[Item]:
    """Returns one item for each picture or source in the file, in order of first appearance."""
    layout = layout or Layout()
    text = read_text(path, layout.encoding)
    read = read_json if looks_like_json(text) else read_table
    items = merge(read(text, path, layout))
    if not any(any(item.captions) for item in items):
        raise UserError(f"{path} holds no captions")
    if layout.pairs:
        for item in items:
            item.source = composed(item.id)
    return items


class References(Mapping[str, list[str]]):
    """Captions by id. Iteration gives each picture once; look-up also takes its numeric id."""

    def __init__(self, items: Sequence[Item]) -> None:
        self._captions = {item.id: item.captions for item in items}
        self._numbered = {str(item.number): item.id for item in items if item.number is not None}

    def resolve(self, image_id: int | str) -> str | None:
        """The key of the picture that a results file calls `image_id`, or None."""
        name = str(image_id).strip()
        by_name, by_number = name if name in self._captions else None, self._numbered.get(name)
        return (by_name or by_number) if isinstance(image_id, str) else (by_number or by_name)

    def __getitem__(self, image_id: int | str) -> list[str]:
        key = self.resolve(image_id)
        if key is None:
            raise KeyError(image_id)
        return self._captions[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._captions)

    def __len__(self) -> int:
        return len(self._captions)


def read_references(path: str, layout: Layout | None = None) -> References:
    """Reads references for scoring. Empty ones are left out, with a warning."""
    items = read_captions(path, layout)
    for item in items:
        if not item.id and any(item.captions):
            raise UserError(f"{item.where}: the reference names no picture; fill in its id")
    skipped = Skipped()
    items = without_blanks(items, skipped)
    skipped.refuse_if_most(items, "check that the right column holds the captions")
    skipped.log()
    return References(items)


def read_reference_lines(paths: Sequence[str], encoding: str | None = None) -> References:
    """Reads line-aligned files, one for each reference. An id is a line's number, from 1.

    A blank line is an empty reference, as in sacreBLEU, unless only blank lines follow it.
    """
    rows = list(zip(*aligned([(path, read_lines(path, encoding)) for path in paths]), strict=True))
    while not any(rows[-1]):
        rows.pop()
    lines = enumerate(rows, 1)
    return References([Item(str(n), list(texts), f"{paths[0]}, line {n}") for n, texts in lines])
