"""The items of a split that has sources of text: pairs, rows with columns, or assistants' turns."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tqdm

from ssjax._src.data.corpus import Split
from ssjax._src.data.prepared import Texts
from ssjax._src.data.prompts import Prompts, nested
from ssjax._src.data.rows import Rows
from ssjax._src.data.tokenisers import CheckedTokeniser
from ssjax._src.errors import refuse_if


@dataclasses.dataclass(slots=True)
class TextItem:
    """`source` is what measures see. The ids are there if a chat template has made them.

    Attributes:
        row: What the prompt is made from, with `source` among its columns.
        prompt: For an encoder's conversation, the text that it reads.
    """

    id: str
    result_id: int | str
    source: str
    targets: list[str]
    row: Mapping[str, Any]
    group: int | None = None
    prompt: str = ""
    prompt_ids: Sequence[int] = ()
    target_ids: Sequence[Sequence[int]] = ()


def text_items(texts: Texts, prompts: Prompts) -> list[TextItem]:
    found = _turns(texts, prompts) if texts.conversations else _pairs(texts, prompts)
    return list(tqdm.tqdm(found, "reading", mininterval=2, delay=2, unit=" items"))


def _pairs(texts: Texts, prompts: Prompts) -> Iterator[TextItem]:
    """Rows with one source are one item, unless the prompt names a column in which they differ."""
    for name in prompts.columns:
        refuse_if(
            not any(name in row for rows in texts.columns or () for row in rows),
            f"data.prompt names {{{name}}}, and a split of the data has no such column",
        )
    columns = texts.columns or itertools.repeat(None)
    parts = zip(texts.ids, texts.result_ids, texts.sources or (), texts.captions, strict=True)
    for (name, result_id, source, targets), rows in zip(parts, columns, strict=False):
        items: dict[str, TextItem] = {}
        for target, cells in zip(targets, rows or itertools.repeat({}), strict=False):
            row = dict.fromkeys(prompts.columns) | cells | {"source": source}
            more = f"#{len(items) + 1}" * bool(items)
            new = TextItem(
                name + more, f"{result_id}{more}" if more else result_id, source, [], row
            )
            items.setdefault(prompts.filled(row) if prompts.columns else "", new).targets += [
                target
            ]
        yield from (_as_chat(each, prompts) if prompts.chat else each for each in items.values())


def _as_chat(item: TextItem, prompts: Prompts) -> TextItem:
    answers = [prompts.answer(item.row, text, f"the item {item.id!r:.80}") for text in item.targets]
    item.targets, item.target_ids = [x.text for x in answers], [x.ids for x in answers]
    item.prompt_ids = answers[0].prompt_ids
    return item


def _turns(texts: Texts, prompts: Prompts) -> Iterator[TextItem]:
    for group, (name, chat) in enumerate(zip(texts.ids, texts.conversations or (), strict=True)):
        cells = texts.columns[group][0] if texts.columns else {}
        for answer in prompts.answers(chat):
            history, turn = chat.messages[: answer.place], f"{name:.80}#{answer.place + 1}"
            source = history[-1]["content"] if history else ""
            row = cells | {"messages": history, "source": source}
            ids = answer.prompt_ids, [answer.ids] if answer.ids else ()
            yield TextItem(turn, turn, source, [answer.text], row, group, answer.prompt, *ids)


def source_texts(items: Sequence[TextItem], prompts: Prompts) -> list[str]:
    """What an encoder reads."""
    return [item.prompt or prompts.text(item.row) for item in items]


def text_split(
    items: list[TextItem], prompts: Prompts, target: CheckedTokeniser, limit: int | None
) -> Split:
    """Rows are cut to `limit` tokens. One that then does not fit the model is left out."""
    assert prompts.tokeniser
    if items[0].prompt_ids:
        sources = nested([item.prompt_ids for item in items], target.pad)
        rows = Rows.of((ids for item in items for ids in item.target_ids), target.pad)
    else:
        for item in items:
            item.targets = list(map(target.reference, item.targets))
        rows = target.rows([text for item in items for text in item.targets])
        if prompts.chat:
            sources = prompts.tokeniser.rows(source_texts(items, prompts))
        else:
            sources = prompts.rows([item.row for item in items])
    rows = rows.cut(limit or rows.width)
    owners = np.repeat(np.arange(len(items)), [len(item.targets) for item in items])
    fits = sources.lengths[owners] + rows.lengths <= (target.positions or np.inf)
    each = iter(fits.tolist())
    for item in items:
        item.targets = [text for text in item.targets if next(each)]
    kept = [item for item in items if item.targets]
    return Split(
        ids=[item.id for item in kept],
        result_ids=[item.result_id for item in kept],
        captions=[item.targets for item in kept],
        encoded=rows[fits],
        prompts=sources[np.unique(owners[fits])],
        source_texts=[item.source for item in kept],
        columns=[item.row for item in kept],
        groups=np.array([x.group for x in kept]) if items[0].group is not None else None,
        left_out=int((~fits).sum()),
    )
