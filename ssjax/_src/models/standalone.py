"""A pretrained model outside the lab: its weights, its tokeniser and its decoder."""

import dataclasses
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Int, Key

from ssjax._src.core.decoder import Decoder
from ssjax._src.core.soundness import require_count
from ssjax._src.data import pretrained
from ssjax._src.errors import UserError, refuse_if
from ssjax._src.models.architecture import Architecture
from ssjax._src.models.pretrained.files import resolve
from ssjax._src.models.seam import Parameters, limited, require_positions


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Pretrained:
    """What `load` gives. Pass both kinds of weights to `jax.jit` as arguments.

    Attributes:
        trained: The adapter, or with a rank of 0 every weight, by name.
        frozen: The other weights, in the type that they are stored in.
        revision: The Hub's commit, or a fingerprint of the folder.
    """

    trained: Parameters
    frozen: Parameters
    revision: str
    _architecture: Architecture
    _tokeniser: pretrained.BaseTokeniser

    def prompts(self, texts: Sequence[str]) -> Int[np.ndarray, "batch places"]:
        """The ids of each text in the template, with the start token if the tokeniser adds one."""
        return self._padded([self._tokeniser.prompt(text) for text in _several(texts)])

    def completions(self, texts: Sequence[str]) -> Int[np.ndarray, "batch time"]:
        """The ids of each text, then the end token, then padding: a reference for the losses."""
        tokeniser = self._tokeniser
        return self._padded([[*tokeniser.encode(text), tokeniser.end] for text in _several(texts)])

    def texts(self, tokens: Int[ArrayLike, "batch time"]) -> list[str]:
        """Each row's text, without the end token and padding."""
        stops = (self._architecture.end, self._architecture.pad)
        rows = np.asarray(tokens)
        return [self._tokeniser.decode(row[~np.isin(row, stops)].tolist()) for row in rows]

    def decoder(
        self,
        trained: Parameters,
        frozen: Parameters,
        prompts: Sequence[str] | Int[ArrayLike, "batch places"],
        *,
        length: int,
        dropout_keys: Key[Array, " batch"] | None = None,
    ) -> Decoder:
        """Runs the prompts, as texts or as ids, and decodes at most `length` tokens after them.

        A step past `length` gives NaN. With no keys there is no dropout.
        """
        require_count("length", length, 1)
        ids = prompts if hasattr(prompts, "shape") else self.prompts(prompts)  # type: ignore[arg-type]
        model, source = self._architecture, jnp.asarray(ids)
        require_positions(model.max_positions, source.shape[1], length)
        decoder = model.decoder(frozen | trained, source, length=length, dropout_keys=dropout_keys)
        return limited(decoder, length, passes=model.steps_after(source.shape[1]))

    def _padded(self, rows: list[list[int]]) -> np.ndarray:
        ids = np.full((len(rows), max(map(len, rows))), self._architecture.pad, np.int32)
        for padded, row in zip(ids, rows, strict=True):
            padded[: len(row)] = row
        return ids


def _several(texts: Sequence[str]) -> Sequence[str]:
    if isinstance(texts, str) or not len(texts) or not all(isinstance(x, str) for x in texts):
        raise UserError(f"expected a list of at least one text, got {texts!r:.80}")
    return texts


def load(
    name: str,
    *,
    revision: str = "",
    prompt: str = "{source}",
    lora_rank: int = 8,
    lora_alpha: float = 16.0,
    dropout: float = 0.0,
    precision: str = "float32",
    seed: int = 0,
) -> Pretrained:
    """A language model from a Hugging Face OWNER/NAME or a folder.

    Args:
        revision, lora_rank, lora_alpha, dropout: As the config's fields under `model`.
        prompt: The template for each prompt. Only here do special tokens count as such.
        precision: That of the arithmetic, float32 or bfloat16.
        seed: Draws the adapter. A new adapter changes nothing that the model says.
    """
    require_count("lora_rank", lora_rank, 0)
    refuse_if(not lora_alpha > 0, f"lora_alpha must be above 0, got {lora_alpha}")
    refuse_if(not 0 <= dropout < 1, f"dropout must be in [0, 1), got {dropout}")
    refuse_if(
        precision not in ("float32", "bfloat16"),
        f"precision must be float32 or bfloat16, got {precision!r}",
    )
    files = resolve(str(name), revision)
    state = pretrained.BaseTokeniser.learn((), str(files.folder), prompt, "source")
    tokeniser = pretrained.BaseTokeniser(state)
    architecture = Architecture(
        kind="pretrained",
        name=files.name,
        revision=files.revision,
        lora_rank=lora_rank,
        lora_alpha=lora_alpha,
        dropout=dropout,
        precision=precision,
        vocabulary=tokeniser.size,
        pad=tokeniser.size,
        start=tokeniser.start,
        end=tokeniser.end,
        rules=tokeniser.rules,
        source_kind="source",
        source_pad=tokeniser.size,
    )
    trained: Parameters = {}
    frozen: Parameters = {}
    for each in architecture.shapes():
        value = jnp.asarray(architecture.initial_parameters(seed, [each])[each])
        (trained if architecture.trains(each) else frozen)[each] = value
    return Pretrained(trained, frozen, files.revision, architecture, tokeniser)
