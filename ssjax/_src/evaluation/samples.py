"""The texts behind an evaluation, token by token, in the form that a page of samples reads."""

import base64
import functools
import io
import pathlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from ssjax._src.core.guard import is_implausible
from ssjax._src.data.corpus import Split, spread_over
from ssjax._src.data.rows import Rows
from ssjax._src.data.tokenisers import CheckedTokeniser
from ssjax._src.inference import programs, traces
from ssjax._src.inference.decoding import Decoding
from ssjax._src.inference.wrappers import erasing_of
from ssjax._src.measures import table
from ssjax._src.measures.continuations import continuations
from ssjax._src.measures.outputs import usual_length
from ssjax._src.measures.scoring import Scored
from ssjax._src.measures.subject import Subject, prefixes_of
from ssjax._src.prepare.images import load_image

MOST_ITEMS = 1_000
MOST_CHARACTERS = 10_000  # Of a source or a reference, which may be a whole book.
_PICTURE_SIDE = 96
_LEAST_RIVAL = 0.001
_OF_ANY_TEXT = {"text_loss": "loss a token", "text_tokens": "tokens"}


def shown_items(count: int, most: int = MOST_ITEMS) -> np.ndarray:
    return spread_over(count, min(count, most))


def shows_outputs(source_kind: str, decoding: Decoding) -> bool:
    """With no source a search gives one text, so samples take the outputs' place."""
    return source_kind != "none" or decoding.draws or bool(decoding.prefix_tokens)


class _Texts(NamedTuple):
    """The rows that are shown. The first `given` tokens of each are not the model's.

    `numbers` keyed their draws. `headings` has each one's id, source and references.
    """

    contexts: np.ndarray
    numbers: np.ndarray
    given: np.ndarray
    rows: Rows
    references: Rows | None
    headings: list[dict[str, Any]]


def _of_outputs(subject: Subject) -> _Texts:
    split, items = subject.runner.split, shown_items(len(subject.ids))
    begun, rows = prefixes_of(subject)[items], subject.output_rows[items]
    rows = Rows.of(map(list.__add__, begun.lists(), rows.lists()), rows.pad)
    # With no source and no prefix, an output has no reference of its own.
    is_answer = subject.corpus.source_kind != "none" or subject.decoding.prefix_tokens
    is_answer = is_answer and subject.corpus.has_targets
    has_text = split.source_texts is not None or subject.decoding.prefix_tokens
    sources: Any = subject.sources if has_text else [""] * len(subject.ids)
    headings = [
        {
            "id": subject.ids[item],
            "source": sources[item][-MOST_CHARACTERS:],
            "references": [x[:MOST_CHARACTERS] for x in subject.references[item] if is_answer],
        }
        for item in items.tolist()
    ]
    firsts = split.rows[np.searchsorted(split.items, items)]
    references = firsts.cut(begun.lengths + subject.limits[items])
    return _Texts(items, items, begun.lengths, rows, references if is_answer else None, headings)


def _of_draws(subject: Subject) -> _Texts:
    both, decode = subject.once(continuations), subject.tokeniser.decode
    numbers = np.arange(len(both.items))
    if continues := both.given.any():
        numbers = np.unique(both.places, return_index=True)[1]
    numbers = numbers[shown_items(len(numbers))]
    given, data = both.given[numbers], both.data[numbers]
    headings: list[dict[str, Any]] = [{"id": f"sample {number + 1}"} for number in numbers]
    if continues:
        leads, rests = data.cut(given).lists(), data.after(given).lists()
        headings = [
            {"id": f"passage {place + 1}", "source": decode(lead), "references": [decode(rest)]}
            for place, lead, rest in zip(both.places[numbers], leads, rests, strict=True)
        ]
    rows, references = both.own[numbers], data if continues else None
    return _Texts(both.contexts[numbers], numbers, given, rows, references, headings)


def pieces(tokeniser: CheckedTokeniser, ids: Sequence[int]) -> Iterator[str]:
    """What each token adds to the text. A character of several tokens goes to its last."""
    begun = done = 0
    special = {tokeniser.start, tokeniser.end, *tokeniser.vocabulary.reserved}
    for place, token in enumerate(ids, 1):
        before, now = (tokeniser.decode(ids[begun:stop]) for stop in (done, place))
        if token in special:
            yield tokeniser.names[token]
            begun = done = place
        elif now.endswith("\N{REPLACEMENT CHARACTER}") and place < min(done + 4, len(ids)):
            yield ""
        else:
            yield now[len(before) :]
            begun, done = done, place


def _rounded(log_chances: np.ndarray, digits: int) -> list[float]:
    return [float(f"{x:.{digits}g}") for x in np.exp(log_chances.astype(np.float64)).tolist()]


class _Tracer:
    """Tokens go by their numbers in `names`, which keeps a page small."""

    def __init__(self, subject: Subject) -> None:
        self._subject, self.names = subject, dict[str, int]()
        self._show = functools.cache(subject.tokeniser.vocabulary.show_one)

    def _number(self, name: str) -> int:
        return self.names.setdefault(name, len(self.names))

    def __call__(self, contexts: np.ndarray, rows: Rows, given: np.ndarray) -> list[dict[str, Any]]:
        subject, found = self._subject, []
        runner, tokeniser = subject.runner, subject.tokeniser
        traced = truth = None
        if erasing_of(subject.model) != "backspaces":
            traced = runner.along(traces.trace, [subject.model], contexts, rows)
        if subject.corpus.exact and subject.judge:
            truth = runner.along(programs.losses, [subject.judge], contexts, rows)
        fires = None
        if traced and (threshold := subject.decoding.wrapper.guard):
            fires = np.asarray(is_implausible(traced.log_q, threshold, tokeniser.size))
            fires = fires & (rows.tokens() != tokeniser.end)
        for ids, first, stop in zip(rows.lists(), given, rows.lengths.cumsum(), strict=True):
            own = slice(stop - len(ids) + first, stop)
            text: dict[str, Any] = {
                "tokens": [self._number(x) for x in list(pieces(tokeniser, ids))[first:]],
                "ended": ids[-1:] == [tokeniser.end],
            }
            if truth is not None and len(slips := np.flatnonzero(np.isinf(truth[own]))):
                text["impossible"] = int(slips[0])
            if fires is not None:
                text["guarded"] = np.flatnonzero(fires[own]).tolist()
            if traced:
                text["chances"] = _rounded(traced.log_q[own], 3)
                rivals = ids[first:], traced.likeliest[own].tolist(), traced.their_log_q[own]
                text["rivals"] = list(map(self._rivals, *rivals))
                if traced.log_keep is not None:
                    text["keep"] = _rounded(traced.log_keep[own], 2)
            found.append(text)
        return found

    def _rivals(self, token: int, likeliest: list[int], log_q: np.ndarray) -> list[float]:
        """Names and probabilities, in turn."""
        pairs = zip(likeliest, _rounded(log_q, 2), strict=True)
        others = [(other, p) for other, p in pairs if other != token and p >= _LEAST_RIVAL]
        return [
            x for other, p in others[: traces.RIVALS] for x in (self._number(self._show(other)), p)
        ]


def _thrown(subject: Subject, texts: _Texts, decoding: Decoding) -> list[traces.Thrown]:
    if erasing_of(subject.model) != "retries" or not decoding.draws or texts.given.any():
        return []
    runner, items = subject.runner, texts.contexts
    length = usual_length(subject, items)
    return traces.thrown_attempts(
        runner, subject.model, decoding, items, texts.numbers, texts.rows, length
    )


def _values(text: dict[str, Any], *, exact: bool) -> dict[str, float]:
    values = {"text_tokens": float(len(text["tokens"]))}
    if text.get("chances"):
        values["text_loss"] = -np.log(np.maximum(text["chances"], 1e-300)).mean()
    return values | ({"valid": float(text["ended"] and "impossible" not in text)} if exact else {})


def samples_of(subject: Subject, scored: Scored, *, with_references: bool) -> dict[str, Any]:
    """`with_references` traces each item's first reference too."""
    decoding, exact = subject.decoding, subject.corpus.exact
    are_outputs = shows_outputs(subject.corpus.source_kind, decoding)
    texts, tracer = (_of_outputs if are_outputs else _of_draws)(subject), _Tracer(subject)
    # For a model that retries, one item's likelihood is mostly the noise of its drawn Z.
    noisy = table.LIKELIHOOD if erasing_of(subject.model) == "retries" else ()
    keys = [key for key in scored.labels if are_outputs and key not in noisy]
    by_item = {key: table.by_item(key, scored.items) for key in keys}
    columns = {key: values for key, values in by_item.items() if values is not None}
    items = texts.headings
    traced = tracer(texts.contexts, texts.rows, texts.given)
    for item, number, text in zip(items, texts.numbers, traced, strict=True):
        values = _values(text, exact=exact) | {key: x[number] for key, x in columns.items()}
        finite = {key: float(f"{x:.4g}") for key, x in values.items() if np.isfinite(x)}
        item |= {"text": text, "values": finite}
    if with_references and texts.references is not None:
        traced = tracer(texts.contexts, texts.references, texts.given)
        for item, text in zip(items, traced, strict=True):
            item |= {"reference": text, "references": item["references"][1:]}
    if thrown := _thrown(subject, texts, decoding if are_outputs else Decoding(temperature=1.0)):
        owners, starts, tokens = zip(*thrown, strict=True)
        rows = Rows.of(tokens, texts.rows.pad)
        traced = tracer(texts.contexts[list(owners)], rows, np.array(starts))
        for owner, start, text in zip(owners, starts, traced, strict=True):
            items[owner].setdefault("thrown", []).append(text | {"start": start})
    labels = {key: scored.labels[key]["label"] for key in columns}
    labels |= {key: f"the references' {labels[key]}" for key in table.LIKELIHOOD & labels.keys()}
    labels |= {"valid": "valid"} if exact else {}
    return {"names": list(tracer.names), "measures": labels | _OF_ANY_TEXT, "items": items}


def pictures_of(split: Split, source_kind: str, images: str | None = None) -> dict[str, str]:
    """Base64 PNG or JPEG by id: from the folder `images` where it has them, else stored pixels."""
    pictures = {}
    for item in shown_items(len(split.ids)):
        name = split.ids[item]
        file = pathlib.Path(images or "") / pathlib.PurePath(name).name
        if images and file.is_file():
            pixels = load_image(file, _PICTURE_SIDE)
        elif source_kind == "image":
            pixels = split.sources(np.array([item]))[0]
        else:
            continue
        (picture := Image.fromarray(pixels)).thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
        picture.save(saved := io.BytesIO(), "PNG" if picture.getcolors(256) else "JPEG")
        pictures[name] = base64.b64encode(saved.getvalue()).decode()
    return pictures
