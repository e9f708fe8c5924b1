"""What a teacher reads where that is not its student's prompt: more, or in another template."""

import dataclasses
import itertools
import re
from collections.abc import Mapping
from typing import Any

import tqdm

from ssjax._src.data.corpus import Corpus
from ssjax._src.data.examples import Example
from ssjax._src.data.prompts import Prompts, written
from ssjax._src.data.rows import Rows
from ssjax._src.data.templates import ChatTemplate
from ssjax._src.errors import UserError, refuse_if

_FIELD = "method.options.teacher_prompt"
_NAME = re.compile(r"\{([^\W\d][\w .-]*)\}")


def require_fillable(template: str, corpus: Corpus) -> None:
    """A misspelt name would stay as text, and the teacher would see no answer."""
    refuse_if(
        corpus.source_kind != "source" or not Prompts(corpus.source_tokeniser).base,
        f"{_FIELD} needs a pretrained model, and pairs, prompts or conversations",
    )
    columns = {name: None for row in corpus.split("train").columns or () for name in row}
    known = list(dict.fromkeys(["prompt", "source", "target", *columns]))
    for name in set(_NAME.findall(template)) - set(known):
        raise UserError(f"{_FIELD} names {{{name}}}; choose from {', '.join(known)}")
    refuse_if(
        not _NAME.search(template), f"{_FIELD} is the same for every row; put {{prompt}} in it"
    )


def teacher_prompts(corpus: Corpus, template: str, chat: Mapping[str, Any] | None) -> Rows:
    """One for each training row. `chat` is the teacher's own template, if it has another."""
    split, student = corpus.split("train"), Prompts(corpus.source_tokeniser, **corpus.reading)
    base = student.base
    assert base and split.examples and split.columns
    frame = ChatTemplate(chat) if chat else base.chat

    def ids(example: Example, cells: Mapping[str, Any], target: str) -> list[int]:
        asked = student.conversation(example, base.as_text)
        messages = list(asked.messages)
        place = max((i for i, x in enumerate(messages) if x["role"] == "user"), default=None)
        if place is None:
            place, messages = len(messages), [*messages, {"role": "user", "content": ""}]
        source = prompt = messages[place]["content"]
        if isinstance(example, Mapping):
            source = base.as_text(example["source"])
            if not (student.chat or student.columns):
                prompt = base.template.replace("{source}", source)
        own = {"prompt": prompt, "source": source, "target": base.as_text(target)}

        def filled(name: re.Match[str]) -> str:
            return own[name[1]] if name[1] in own else base.as_text(written(cells.get(name[1])))

        text = _NAME.sub(filled, template or "{prompt}")
        if frame:
            messages[place] = messages[place] | {"content": text}
            text = frame.prompt(dataclasses.replace(asked, messages=messages))
        return base.prompt_of(text)

    rows = zip(split.items.tolist(), itertools.chain.from_iterable(split.captions), strict=True)
    shown = tqdm.tqdm(rows, "the teacher's prompts", len(split.items), mininterval=2, delay=2)
    examples, columns = split.examples, split.columns
    return Rows.of((ids(examples[i], columns[i], text) for i, text in shown), split.rows.pad)
