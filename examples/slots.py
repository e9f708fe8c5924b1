"""Slot errors on E2E: the slots that a text leaves out of its record, misstates, or adds.

Patterns find the slots, so an unusual wording counts as an error. Read the outputs' rate beside
the references' own, which the same patterns give.

  ssjax evaluate --workdir=runs/e2e \\
      --measures=examples/slots.py:OUTPUTS_BY_SLOT,examples/slots.py:REFERENCES_BY_SLOT

`OUTPUTS` and `REFERENCES` give the share of texts with any error, which is near 1 for a weak model.
"""

import re
from collections.abc import Callable, Iterable

from ssjax import lab

_Texts = Iterable[tuple[str, ...]]

_YOUNG = r"(?:family|families|kids?|child|children)(?: \w+ (?:kids|children|families))?"
_NOT = r"(?:not?|non|\w+n't|cannot)"
_ADVERB = r"(?:ly)?(?: (?:customer|consumer))?"


def _rated(number: str, words: str) -> str:
    return (
        rf"(?:{number}) (?:out (?:of )?(?:5|five)(?: stars?)?|stars?)"
        rf"|(?:{words}){_ADVERB} (?:rat(?:ed|ings?)|reviews?)"
        rf"|(?:rated|ratings?|rate it)(?: is| are| of| as)?(?: an?)? (?:{words}|{number})(?:ly)?"
    )


def _priced(words: str) -> str:
    level = rf"(?:{words})(?:ly)?"
    return rf"{level} (?:pric|cost)\w*|pric\w+(?: range)?(?: is| are| of)? {level}"


# Each slot's values. A match is taken out of the text, so that a later pattern cannot see it.
PATTERNS = {
    "familyFriendly": {
        "no": rf"{_NOT}(?: \w+){{0,4}}? {_YOUNG}|adults?"
        rf"|{_YOUNG}(?: \w+){{0,2}} {_NOT} (?:wel|all)\w+",
        "yes": _YOUNG,
    },
    "customer rating": {
        "low": _rated("1|one", "low|poor|bad"),
        "average": _rated("3|three", "average|moderate"),
        "high": _rated("5|five", "high|higher|excellent|great"),
    },
    "priceRange": {
        "moderate": rf"£?20 (?:to |and )?£?25|{_priced('moderate|average|mid|medium')}|mid range",
        "cheap": rf"(?:less than|under|below) £?20|cheap\w*|inexpensive|affordable"
        rf"|{_priced('low')}",
        "high": rf"(?:more than|over|above) £?30|expensive|high end|{_priced('high|higher')}",
    },
    "area": {"city centre": r"(?:city|town) cent\w+|cent\w+ of", "riverside": r"river\w*"},
    "food": {
        "English": "english|british",
        **{
            x: x.lower()
            for x in ("Chinese", "Fast food", "French", "Indian", "Italian", "Japanese")
        },
    },
    "eatType": {"coffee shop": "coffee|caf[eé]", "pub": "pub", "restaurant": "restaurant"},
}
# The records have two names for each price and rating.
SAME = {
    "less than £20": "cheap",
    "£20-25": "moderate",
    "more than £30": "high",
    "1 out of 5": "low",
    "3 out of 5": "average",
    "5 out of 5": "high",
}


def _plain(text: str) -> str:
    return " ".join(re.findall(r"[\w£']+", text.lower()))


def _slots(record: str) -> dict[str, str]:
    return dict(re.findall(r"(\w[\w ]*)\[(.*?)\]", record))


def errors(record: str, text: str) -> int:
    """How many slots are left out, misstated or added.

    Any place may be called a restaurant. A name that is not in the record goes unnoticed.
    """
    text, wanted, found = _plain(text), set(), set()
    for slot, value in _slots(record).items():
        wanted.add((slot, SAME.get(value, value)))
        if slot not in PATTERNS:
            text, count = re.subn(_plain(value).removeprefix("the "), "_", text)
            found |= {(slot, value)} if count else set()
    for slot, values in PATTERNS.items():
        for value, pattern in values.items():
            text, count = re.subn(rf"(?<![\w£])(?:{pattern})\b", "_", text)
            found |= {(slot, value)} if count else set()
    wrong = (wanted - found) | (found - wanted - {("eatType", "restaurant")})
    return len({slot for slot, _ in wrong})


def is_wrong(record: str, text: str) -> bool:
    return errors(record, text) > 0


def _means(subject: lab.Subject, texts: _Texts, count: Callable[[str, str], int]) -> list[float]:
    pairs = zip(subject.sources, texts, strict=True)
    return [sum(count(record, text) for text in own) / len(own) for record, own in pairs]


def _rates(subject: lab.Subject, texts: _Texts) -> list[float]:
    """Each record's part. Their mean is all errors over all slots."""
    slots = sum(len(_slots(record)) for record in subject.sources) / len(subject.sources)
    return [mean / slots for mean in _means(subject, texts, errors)]


OUTPUTS_BY_SLOT = lab.Measure(
    key="slot_error_rate",
    label="slot error rate",
    better="lower",
    compute=lambda subject: _rates(subject, zip(subject.outputs)),
    note="the slots that outputs leave out, misstate or add, over the slots of their records.",
    applies=lambda on: on.source_kind == "source",
)
REFERENCES_BY_SLOT = lab.Measure(
    key="reference_slot_error_rate",
    label="references' slot error rate",
    better=None,
    compute=lambda subject: _rates(subject, subject.references),
    note="the same rate for the references, with each record counted once.",
    applies=lambda on: on.source_kind == "source",
)
OUTPUTS = lab.Measure(
    key="slot_errors",
    label="slot errors",
    better="lower",
    compute=lambda subject: _means(subject, zip(subject.outputs), is_wrong),
    note="the share of outputs that leave out, misstate or add a slot, as patterns find them.",
    applies=lambda on: on.source_kind == "source",
)
REFERENCES = lab.Measure(
    key="reference_slot_errors",
    label="references' slot errors",
    better=None,
    compute=lambda subject: _means(subject, subject.references, is_wrong),
    note="the same share among a record's references, as a mean over records.",
    applies=lambda on: on.source_kind == "source",
)
