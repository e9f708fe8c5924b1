"""The items of a split that has sources of text: pairs, rows with columns, or assistants' turns."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tqdm

from ssjax._src.data import documents
from ssjax._src.data.corpus import Split
from ssjax._src.data.examples import Example
from ssjax._src.data.prepared import Texts
from ssjax._src.data.prompts import Answer, Prompts, nested
from ssjax._src.data.rows import Rows
from ssjax._src.data.tokenisers import CheckedTokeniser
from ssjax._src.errors import refuse_if


@dataclasses.dataclass(slots=True)
class TextItem:
    """`source` and `columns` are what measures see, and `example` what its prompt is made from.

    A model's chat template makes the ids of prompt and targets together, and they are `answers`.
    """

    id: str
    result_id: int | str
    source: str
    columns: Mapping[str, Any]
    example: Example
    targets: list[str]
    answers: Sequence[Answer] = ()
    group: int = -1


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
    for number, (name, source) in enumerate(zip(texts.ids, texts.sources or (), strict=True)):
        rows = texts.columns[number] if texts.columns else itertools.repeat(dict[str, Any]())
        items: dict[str, TextItem] = {}
        for target, cells in zip(texts.captions[number], rows, strict=False):
            row = dict.fromkeys(prompts.columns) | cells | {"source": source}
            if (key := prompts.filled(row) if prompts.columns else "") not in items:
                own = (
                    [f"{name}#{len(items) + 1}"] * 2 if items else [name, texts.result_ids[number]]
                )
                items[key] = TextItem(str(own[0]), own[1], source, cells, row, [])
            items[key].targets.append(target)
        for item in items.values():
            if prompts.chat:
                where = f"the item {name!r:.80}"
                item.answers = [prompts.answer(item.example, x, where) for x in item.targets]
                item.targets = [each.text for each in item.answers]
            yield item


def _turns(texts: Texts, prompts: Prompts) -> Iterator[TextItem]:
    for group, (name, chat) in enumerate(zip(texts.ids, texts.conversations or (), strict=True)):
        cells = texts.columns[group][0] if texts.columns else {}
        answers = list(prompts.answers(chat))
        for answer in answers if texts.has_targets else answers[-1:]:
            before, turn = chat.first(answer.place), f"{name:.80}#{answer.place + 1}"
            source = before.messages[-1]["content"] if before.messages else ""
            columns = cells | {"messages": before.messages}
            yield TextItem(turn, turn, source, columns, before, [answer.text], [answer], group)


def source_texts(items: Sequence[TextItem], prompts: Prompts) -> list[str]:
    """What an encoder reads."""
    return [prompts.text(item.example) for item in items]


def text_split(
    items: list[TextItem], prompts: Prompts, target: CheckedTokeniser, limit: int | None
) -> Split:
    """Rows are cut to `limit` tokens. One that then does not fit the model is left out."""
    if prompts.chat and prompts.base:
        sources = nested([item.answers[0].prompt for item in items], target.pad)
        rows = Rows.of((each.ids for item in items for each in item.answers), target.pad)
    else:
        for item in items:
            item.targets = list(map(target.reference, item.targets))
        sources = prompts.rows([item.example for item in items])
        rows = documents.targets(target, [text for item in items for text in item.targets])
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
        examples=[item.example for item in kept],
        columns=[item.columns for item in kept],
        groups=np.array([x.group for x in kept]) if items[0].group >= 0 else None,
        left_out=int((~fits).sum()),
    )
