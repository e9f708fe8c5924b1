"""The measures that only a guarded model has, or one that was trained with backspaces."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ssjax._src.core.backspace import Surviving
from ssjax._src.core.guard import is_implausible
from ssjax._src.inference import programs
from ssjax._src.measures.likelihood import (
    along_references,
    reference_losses,
    reference_rows,
    require_text,
)
from ssjax._src.measures.seam import Measure
from ssjax._src.measures.subject import Subject


def _guard_rate(subject: Subject) -> float:
    """The guard judges a token by the guarded model's own probability, which the NLL has found."""
    tokeniser, threshold = subject.tokeniser, subject.decoding.wrapper.guard
    tokens = reference_rows(subject).tokens()
    fed = np.isin(tokens, (tokeniser.pad, tokeniser.end), invert=True)
    losses = jnp.asarray(subject.once(reference_losses)[fed])
    return int(is_implausible(-losses, threshold, tokeniser.size).sum()) / max(fed.sum(), 1)


def _typed_losses(
    keys: programs.Keys, model: Surviving, tokens: programs.Tokens
) -> Float[Array, "batch time"]:
    return programs.losses(keys, model.typist, tokens)


def typing_loss(subject: Subject) -> float:
    """To type a text with no backspace is one of the ways in which it can survive."""
    return along_references(subject, _typed_losses).mean()


def _nll_bound(subject: Subject) -> float:
    subject.once(require_text)
    return typing_loss(subject)


GUARD_RATE = Measure(
    "guard_rate",
    "guard rate",
    None,
    _guard_rate,
    note="the share of the references' tokens that the guard replaced, though none is damaged.",
    decimals=4,
    applies=lambda on: on.guarded,
)
NLL_BOUND = Measure(
    "nll_bound",
    "NLL bound",
    "lower",
    _nll_bound,
    note="an upper bound on the NLL of text that survives backspaces: that of typing it with none.",
    applies=lambda on: on.backspaces,
    validated=lambda on: on.backspaces,
)
