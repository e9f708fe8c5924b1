"""Your own tokeniser: one token for each character.

ssjax train --config=multi30k --config.data.path=data/multi30k --workdir=runs/letters \
    --config.data.tokeniser=examples/letters.py:Letters
"""

import collections


class Letters:
    # Any ids will do. With no `pad`, the lab gives padding an id of its own.
    start, end, unknown = 0, 1, 2

    @staticmethod
    def learn(texts, min_count):
        """The state, from the training texts. The run folder keeps it, as JSON.

        A parameter with the name of a field of `data` is given that field.
        """
        counts = collections.Counter(character for text in texts for character in text)
        return sorted(character for character in counts if counts[character] >= min_count)

    def __init__(self, characters):
        self.characters = {self.unknown: "\N{REPLACEMENT CHARACTER}"}
        self.characters |= dict(enumerate(characters, start=3))
        self.ids = {character: number for number, character in self.characters.items()}
        self.size = 3 + len(characters)
        self.ordinary = list(self.characters)  # The ids that are text.

    def encode(self, text):
        """With no start or end token, which the lab adds."""
        return [self.ids.get(character, self.unknown) for character in text]

    def decode(self, ids):
        return "".join(self.characters[number] for number in ids)
