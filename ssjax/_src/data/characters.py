"""The tokeniser `characters`: a token for each code point that training has."""

from collections.abc import Iterable, Sequence

from ssjax._src.data.vocabulary import UNKNOWN, Vocabulary


class Characters:
    @staticmethod
    def learn(texts: Sequence[str]) -> list[str]:
        return sorted({character for text in texts for character in text})

    def __init__(self, characters: list[str]) -> None:
        vocabulary = Vocabulary([UNKNOWN, *characters])
        self.size, self.ordinary = vocabulary.size, vocabulary.ordinary
        self.pad, self.start, self.end = vocabulary.pad, vocabulary.start, vocabulary.end
        self.names, self._numbers = vocabulary.names, vocabulary.numbers
        self.unknown = self._numbers[UNKNOWN]

    def encode(self, text: str) -> list[int]:
        return [self._numbers.get(character, self.unknown) for character in text]

    def decode(self, ids: Iterable[int]) -> str:
        """An unknown character stays one character, so that it counts as one error."""
        return "".join(
            "\N{REPLACEMENT CHARACTER}" if token == self.unknown else self.names[token]
            for token in ids
        )
