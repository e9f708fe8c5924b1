"""Bad endings: English outputs that stop at a function word, as in "a dog runs with a".

Training on CIDEr-D invites them, unless the reward counts the end as a word.

  ssjax evaluate --workdir=runs/self_critical --measures=examples/endings.py:BAD_ENDINGS
"""

import re

from ssjax import lab

# Words that need more after them. "Up", "down" and the like can close a sentence, and are left out.
FUNCTION_WORDS = {
    *("a", "an", "the", "his", "their", "its"),
    *("and", "or", "but", "while", "as", "that", "is", "are"),
    *("at", "for", "from", "in", "into", "of", "on", "onto", "to", "with"),
}


def ends_badly(text: str) -> bool:
    words = re.findall(r"[\w'-]+", text.lower())
    return bool(words) and words[-1] in FUNCTION_WORDS


BAD_ENDINGS = lab.Measure(
    key="bad_endings",
    label="bad endings",
    better="lower",
    compute=lambda subject: [ends_badly(text) for text in subject.outputs],
    note='the share of outputs whose last word is a function word, such as "a" or "with".',
)
