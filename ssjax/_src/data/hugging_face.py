"""Any tokeniser that has a `tokenizer.json`, by its name on the Hugging Face Hub or its folder."""

import itertools
import json
import os
import pathlib
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from ssjax._src.errors import UserError

if TYPE_CHECKING:
    import tokenizers

_WAY_OUT = (
    "choose from words, characters and bpe, or give a Hugging Face OWNER/NAME, a folder with a "
    "tokenizer.json, or FILE.py:NAME"
)
_PART = 1_000_000  # Characters.
_BETWEEN_WORDS = re.compile(r"(?<=\w)(?= \w)")


class HuggingFace:
    """The state has the whole `tokenizer.json` under `tokenizer`, and the ids `start` and `end`."""

    @staticmethod
    def learn(texts: Sequence[str], tokeniser: str) -> dict[str, Any]:
        """The start and the end are the model's own if its files name them, and else new ids."""
        spec = read_file(tokeniser, "tokenizer.json")
        if not spec:
            raise UserError(f"data.tokeniser: {tokeniser} has no tokenizer.json; {_WAY_OUT}")
        loaded = load_tokeniser(spec)
        named = read_file(tokeniser, "tokenizer_config.json")
        numbered = read_file(tokeniser, "config.json")
        known = set(loaded.get_vocab().values())
        fresh = max(known, default=-1) + 1
        state: dict[str, Any] = {"tokenizer": json.loads(loaded.to_str())}
        for role, key in (("start", "bos_token"), ("end", "eos_token")):
            name = named.get(key)
            name = name.get("content") if isinstance(name, dict) else name
            own = loaded.token_to_id(name) if isinstance(name, str) else numbered.get(f"{key}_id")
            if type(own) is not int or own not in known or own == _unknown(loaded, spec):
                own, fresh = fresh, fresh + 1
            state[role] = own
        return state

    def __init__(self, state: dict[str, Any]) -> None:
        self._tokeniser = loaded = load_tokeniser(state["tokenizer"])
        self.start, self.end = state["start"], state["end"]
        self.unknown = _unknown(loaded, state["tokenizer"])
        self.size = max(self.start, self.end, *loaded.get_vocab().values()) + 1
        self.names = [loaded.id_to_token(token) for token in range(self.size)]
        added = loaded.get_added_tokens_decoder()
        special = {token for token in added if added[token].special} - {self.unknown}
        self._special = special | {self.start, self.end}
        self.ordinary = [
            token
            for token, name in enumerate(self.names)
            if name is not None and token not in self._special
        ]

    def encode(self, text: str) -> list[int]:
        require_unicode(text)
        return self._spelt(self._tokeniser.encode(text, add_special_tokens=False).ids)

    def encode_all(self, texts: Sequence[str]) -> list[list[int]]:
        """On all cores. A book goes in parts, since the library takes 200 bytes a character."""
        parts = [list(_parts(text)) for text in texts]
        flat = list(itertools.chain.from_iterable(parts))
        encoded: list[list[int]] = []
        for first in range(
            0, len(flat), step := max(len(flat) * _PART // sum(map(len, flat), 1), 1)
        ):
            found = self._tokeniser.encode_batch_fast(flat[first:][:step], add_special_tokens=False)
            encoded += (each.ids for each in found)
        each = (
            x if self._special.isdisjoint(x) else self.encode(t)
            for x, t in zip(encoded, flat, strict=True)
        )
        return [list(itertools.chain(*itertools.islice(each, len(own)))) for own in parts]

    def decode(self, ids: Iterable[int]) -> str:
        return self._tokeniser.decode(list(ids), skip_special_tokens=False)

    def _spelt(self, ids: list[int]) -> list[int]:
        if self._special.isdisjoint(ids):
            return ids
        return [part for token in ids for part in self._as_text(token)]

    def _as_text(self, token: int) -> list[int]:
        """Some vocabularies, such as T5's, hold their special tokens as pieces of text too."""
        if token not in self._special:
            return [token]
        pieces = map(self._tokeniser.model.tokenize, self.names[token] or "")
        return [piece.id for each in pieces for piece in each]


def _parts(text: str) -> Iterator[str]:
    """It is cut before a space between two words, which no token spans."""
    first = 0
    while len(text) > first + _PART and (found := _BETWEEN_WORDS.search(text, first + _PART)):
        yield text[first : found.start()]
        first = found.start()
    yield text[first:]


def require_unicode(text: str) -> None:
    if re.search("[\ud800-\udfff]", text):
        raise UserError(f"{text!r:.80} is not valid Unicode; give it in UTF-8")


def load_tokeniser(spec: dict[str, Any]) -> "tokenizers.Tokenizer":
    """It never cuts, pads or draws, and reads the name of a special token as text."""
    import tokenizers

    try:
        loaded = tokenizers.Tokenizer.from_str(json.dumps(spec))
    except Exception as error:  # The library raises nothing narrower.
        raise UserError(
            f"data.tokeniser: tokenizers {tokenizers.__version__} cannot read this "
            f"tokenizer.json ({error}); save it again with that version"
        ) from None
    loaded.no_truncation()
    loaded.no_padding()
    loaded.encode_special_tokens = True
    if isinstance(loaded.model, tokenizers.models.BPE):
        loaded.model.dropout = None
    return loaded


def _unknown(loaded: "tokenizers.Tokenizer", spec: dict[str, Any]) -> int | None:
    name = spec["model"].get("unk_token")
    return loaded.token_to_id(name) if name else spec["model"].get("unk_id")


def read_file(place: str, filename: str) -> dict[str, Any]:
    """Empty if the folder or the repository has no such file."""
    path = _find(place, filename)
    if path is None:
        return {}
    try:
        return {**json.loads(path.read_bytes())}
    except (ValueError, TypeError):
        raise UserError(f"data.tokeniser: {path} is not a JSON object; get it again") from None


def _find(place: str, filename: str) -> pathlib.Path | None:
    folder = pathlib.Path(os.path.expanduser(place))
    if place and folder.is_dir():
        return folder / filename if (folder / filename).is_file() else None
    # A misspelt name or path is not sent to the Hub.
    if folder.exists() or not re.fullmatch(r"\w[\w.-]*/[\w.-]+", place):
        raise UserError(f"data.tokeniser cannot be {place!r}; {_WAY_OUT}")
    from huggingface_hub import errors, hf_hub_download

    try:
        return pathlib.Path(hf_hub_download(place, filename))
    except errors.RemoteEntryNotFoundError:
        return None
    except (errors.HFValidationError, errors.HfHubHTTPError, errors.EntryNotFoundError) as error:
        raise UserError(
            f"data.tokeniser: {place!r} is not a folder, and its {filename} could not be fetched "
            f"from the Hugging Face Hub {hub_fault(error, _WAY_OUT)}"
        ) from None


def hub_fault(error: Exception, way_out: str) -> str:
    """The Hub's reason in brackets, and what to do. The client's first line holds only a status."""
    from huggingface_hub import errors

    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    if isinstance(error, errors.GatedRepoError):
        way_out = (
            "the model is gated, so accept its terms on its page at huggingface.co, and log in "
            "with `hf auth login` or HF_TOKEN"
        )
    return f"({' '.join(lines)}); {way_out}"
