"""Whether an output's final answer is right, and whether any of several draws' is."""

import math
import re
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np
import regex

from ssjax._src.inference.outputs import outputs
from ssjax._src.measures import table
from ssjax._src.measures.outputs import drawing, is_valid
from ssjax._src.measures.subject import Subject

_MARKED = regex.compile(
    r"(?<!#)####(?!#)(?!.*\\boxed)[^\S\n]*(?P<hashed>\S.*)"
    r"|\\boxed\s*(?P<boxed>\{(?:[^{}]++|(?&boxed))*+\})"
)
_DECIMAL = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+"
# A hyphen after a word or a number is no sign.
_NUMBER = re.compile(rf"(?:(?<![\w)\]])-\$?)?(?:{_DECIMAL})(?:/0*[1-9]\d*(?![.,]?\d))?")
_MOST_DIGITS = 1000  # Python refuses to convert far longer numbers.


def _plain(text: str) -> str:
    """Without what LaTeX adds for the eye."""
    text = re.sub(r"\\(?:text|textbf|mathrm|mathbf)\s*\{([^{}]*)\}", r"\1", text)
    text = re.sub(r"\\[dt]?frac\s*\{(-?\d+)\}\s*\{(\d+)\}", r"\1/\2", text)
    text = re.sub(r"\\(?:left|right|[,;!])|\\(?=[$%])", "", text.replace("{,}", ","))
    return text.replace("\N{MINUS SIGN}", "-")


def _value(number: str) -> Fraction | str:
    above, _, below = re.sub("[,$]", "", number).partition("/")
    return Fraction(above) / int(below or 1) if len(number) <= _MOST_DIGITS else number


def _stated(text: str) -> Fraction | str:
    """A number with at most a currency before it and a unit after it, or else the bare text."""
    text = _plain(text).strip(" \t\r\n*.").strip("$ ")
    if (number := _NUMBER.match(text)) and re.fullmatch(
        r"%?|(\s+[^\W\d]{2,})+", text[number.end() :]
    ):
        return _value(number[0])
    return "".join(text.casefold().split())


def final_answer(text: str, *, is_number: bool = True) -> Fraction | str:
    """What the last `\\boxed{}` or `####` marks; or else the last number, or the whole text.

    `####` also begins a heading, so where a number is wanted, it counts only before one.
    """
    for marked in reversed([*_MARKED.finditer(text)]):
        answer = _stated(marked["boxed"][1:-1] if marked["boxed"] else marked["hashed"])
        if marked["boxed"] or isinstance(answer, Fraction) or not is_number:
            return answer
    numbers = _NUMBER.findall(_plain(text)) if is_number else []
    return _value(numbers[-1]) if numbers else _stated(text)


def _finished(text: str, is_cut: bool) -> str:
    """Of a text that was cut, only a whole mark counts: its last number is wherever it stopped."""
    if not is_cut:
        return text
    marks = _MARKED.finditer(text)
    whole = (x for x in marks if x["boxed"] or (x.end() < len(text) and _is_number(x["hashed"])))
    return "\n".join(x[0] for x in whole)


def _is_number(text: str) -> bool:
    return isinstance(_stated(text), Fraction)


def _wanted(reference: str) -> Fraction | str:
    """A reference's last line is no heading."""
    return final_answer(reference, is_number="####" not in reference.strip().rpartition("\n")[2])


def is_right(output: str, references: Sequence[str], is_cut: bool = False) -> bool:
    output = _finished(output, is_cut)
    return any(
        final_answer(output, is_number=isinstance(wanted, Fraction)) == wanted
        for wanted in map(_wanted, references)
    )


def pass_at(k: int, right: np.ndarray, draws: int) -> np.ndarray:
    """The chance that k of the draws hold a right one (Chen et al. 2021). It is unbiased."""
    ways = math.comb(draws, k)
    return np.array([1 - math.comb(draws - count, k) / ways for count in right.tolist()])


def _accuracy(subject: Subject) -> list[bool]:
    are_cut = (subject.tokens != subject.tokeniser.end).all(1)
    return list(map(is_right, subject.outputs, subject.references, are_cut))


def _right_draws(subject: Subject) -> np.ndarray:
    """How many of each item's draws are right."""
    items = np.arange(len(subject.ids)).repeat(subject.settings.pass_samples)
    way, limits = drawing(subject), subject.limits[items]
    rows, _ = outputs(subject.runner, subject.model, way, items, limits, oracle=subject.judge)
    found: Any
    if subject.corpus.exact:
        found = is_valid(subject, items, rows.padded(subject.length))
    else:
        tokeniser, drawn = subject.tokeniser, zip(rows.lists(), items.tolist(), strict=True)
        found = [
            is_right(tokeniser.decode(row), subject.references[item], tokeniser.end not in row)
            for row, item in drawn
        ]
    return np.reshape(found, (len(subject.ids), -1)).sum(1)


def _passes(subject: Subject, k: int) -> np.ndarray:
    return pass_at(k, subject.once(_right_draws), subject.settings.pass_samples)


def _by_k(subject: Subject) -> list[float]:
    return [float(_passes(subject, k + 1).mean()) for k in range(subject.settings.pass_samples)]


MEASURES = (
    table.measure("accuracy", _accuracy),
    table.measure("pass_at_k", lambda x: _passes(x, x.settings.pass_k), pass_at_k_by_k=_by_k),
)
