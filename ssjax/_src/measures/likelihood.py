"""The loss on held-out references: by token, by byte, and after the model's own history."""

import re
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ssjax._src.core import loops
from ssjax._src.core.arguments import admit
from ssjax._src.core.choices import Toss, choose_token, toss_coins
from ssjax._src.core.decoder import Decoder, first_inputs
from ssjax._src.core.fast.selective import step_and_read
from ssjax._src.core.feeds import coin_flip
from ssjax._src.core.guard import is_implausible
from ssjax._src.core.soundness import nan_unless
from ssjax._src.data.corpus import spread_over
from ssjax._src.data.rows import Rows
from ssjax._src.data.vocabulary import UNKNOWN
from ssjax._src.errors import Undefined
from ssjax._src.inference import programs
from ssjax._src.inference.survival import TextLosses
from ssjax._src.inference.wrappers import OnlySampled, erasing_of
from ssjax._src.measures import table
from ssjax._src.measures.seam import Estimate
from ssjax._src.measures.subject import Subject, losses_of

# If a tokeniser leaves out more of a text than this, its tokens' likelihood is not the text's.
MOST_UNPREDICTED = 0.25


def reference_numbers(subject: Subject) -> np.ndarray:
    """The rows that are scored: all, or `eval.references` of them, evenly spread."""
    count = len(subject.runner.split.rows)
    return spread_over(count, min(subject.settings.references or count, count))


def reference_rows(subject: Subject) -> Rows:
    return subject.runner.split.rows[reference_numbers(subject)]


def along_references(subject: Subject, program: Callable[..., Any], **options: Any) -> np.ndarray:
    """A program's value at each token of those, one row after another."""
    contexts = subject.runner.split.contexts[reference_numbers(subject)]
    found = subject.runner.along(
        program, [subject.model], contexts, reference_rows(subject), **options
    )
    return found.astype(np.float64)


def _of_references(subject: Subject) -> TextLosses:
    contexts = subject.runner.split.contexts[reference_numbers(subject)]
    return losses_of(subject, contexts, reference_rows(subject))


def reference_losses(subject: Subject) -> np.ndarray:
    """The teacher-forced loss of each token, whatever the training method.

    For a model that retries, only their sum over a text has a meaning.
    """
    return subject.once(_of_references).total


def token_loss(subject: Subject) -> float:
    """The NLL of the tokens, whatever they keep of the text."""
    return subject.once(reference_losses).mean()


def require_text(subject: Subject) -> None:
    """Case, punctuation and spacing do not count here, since captions are scored without them."""
    if subject.corpus.exact:
        return
    unknown = subject.tokeniser.unknown_share(subject.runner.split.encoded.tokens())
    lost = max(unknown, _edited(subject, lambda text: re.sub(r"\W", "", text.lower())))
    if lost > MOST_UNPREDICTED:
        raise Undefined(
            f"the tokeniser loses {lost:.0%} of the text, as unknown words or otherwise, so the "
            "model does not predict it; data.tokeniser=bpe keeps any text"
        )


def _nll(subject: Subject, loss: Callable[[Subject], float] = token_loss) -> float:
    subject.once(require_text)
    return loss(subject)


def _nll_and_error(subject: Subject) -> Estimate | float:
    if erasing_of(subject.model) != "retries":
        return _nll(subject)
    nll, lengths = _nll(subject), reference_rows(subject).lengths
    variance = subject.once(_of_references).shared_variance(
        np.full(len(lengths), 1 / lengths.sum())
    )
    return Estimate(nll, np.sqrt(variance)) if variance else nll


def _by_item(subject: Subject, by_row: np.ndarray) -> np.ndarray:
    split = subject.runner.split
    return np.bincount(split.items[reference_numbers(subject)], by_row, len(split.ids))


def _nats(subject: Subject) -> np.ndarray:
    return _by_item(subject, reference_rows(subject).sums(subject.once(reference_losses)))


def _token_counts(subject: Subject) -> np.ndarray:
    return _by_item(subject, reference_rows(subject).lengths)


def _perplexity(subject: Subject) -> float:
    with np.errstate(over="ignore"):
        return np.exp(_nll(subject))


def _texts(subject: Subject) -> list[str]:
    return [text for texts in subject.runner.split.captions for text in texts]


def _bits_and_bytes(subject: Subject) -> np.ndarray:
    """The end token is paid for, so each text's end counts as a byte, as a line break would.

    A text's windows share its bytes by their tokens, which matters only if some are not scored.
    """
    subject.once(require_text)
    split = subject.runner.split
    sizes = np.array([len(text.encode()) + 1 for text in _texts(subject)])[split.texts]
    sizes = sizes * (split.rows.lengths / split.encoded.lengths[split.texts])
    return np.stack(
        [_nats(subject) / np.log(2), _by_item(subject, sizes[reference_numbers(subject)])], 1
    )


def _edited(subject: Subject, plain: Callable[[str], str] = str) -> float:
    """The byte edits from the references' tokens back to their text, as a share of its bytes."""
    from rapidfuzz.distance import Levenshtein

    def spelt(text: str) -> bytes:  # No text holds this byte, so `<unk>` is near no word.
        return b"\xff".join(plain(part).encode() for part in text.split(UNKNOWN))

    texts = _texts(subject)
    pairs = (x for x in zip(texts, subject.once(_kept_texts), strict=True) if x[0] != x[1])
    # With the hint, a book takes time in proportion to its edits, and not to its length squared.
    edits = sum(Levenshtein.distance(*map(spelt, pair), score_hint=64) for pair in pairs)
    return float(edits) and edits / max(sum(len(plain(text).encode()) for text in texts), 1)


def _kept_texts(subject: Subject) -> list[str]:
    return list(map(subject.tokeniser.decode, subject.runner.split.encoded.lists()))


def _flattered(subject: Subject) -> str:
    if not (lost := subject.once(_edited)):
        return ""
    share = f"{lost:.1%}" if lost >= 0.001 else "under 0.1%"
    return (
        f"too low to compare with another tokeniser's, since this one loses {share} of the text "
        "(unknown words, case, punctuation or spacing), which the model then need not predict"
    )


def _guard_rate(subject: Subject) -> float:
    """The guard judges a token by the guarded model's own probability, which the NLL has found."""
    tokeniser, threshold = subject.tokeniser, subject.decoding.wrapper.guard
    tokens = reference_rows(subject).tokens()
    fed = np.isin(tokens, (tokeniser.pad, tokeniser.end), invert=True)
    losses = jnp.asarray(subject.once(reference_losses)[fed])
    return int(is_implausible(-losses, threshold, tokeniser.size).sum()) / max(fed.sum(), 1)


def _typed_losses(keys: programs.Keys, model: OnlySampled, tokens: programs.Tokens) -> Any:
    return programs.losses(keys, model.one_way, tokens)


def typing_loss(subject: Subject) -> float:
    """To type a text with no backspace is one of the ways in which it can survive."""
    return along_references(subject, _typed_losses).mean()


def _own_history(keys: programs.Keys, model: Decoder, tokens: jax.Array, *, pick: str) -> jax.Array:
    """The losses of a rollout at ε = 0. It keeps no logits, and stops with the longest row."""
    feed = coin_flip(pick)
    model, _, tokens, sound = admit(model, tokens, feed=feed, epsilon=0, temperature=1, passes=0)
    turns = toss_coins(keys, model, tokens, feed, 0.0, open_ended=False)
    real = turns.reference != model.pad

    def read(logits: jax.Array, turn: Toss) -> tuple[jax.Array, jax.Array]:
        loss = -programs.at_tokens(jax.nn.log_softmax(logits), turn.reference, model.pad)
        return choose_token(model, feed, turn, logits, 1.0).token, loss

    def advance(position: jax.Array, carry: Any) -> Any:
        state, inputs, losses = carry
        turn = jax.tree.map(lambda x: x[position], turns)
        state, (token, loss) = step_and_read(
            read, model, state, inputs, position, turn, real=real[position]
        )
        return state, model.embed(token), losses.at[position].set(loss)

    start = (model.state, first_inputs(model), jnp.zeros(real.shape))
    return nan_unless(sound, loops.repeat(real.any(1).sum(), advance, start)[-1].T)


def _by_history(subject: Subject) -> dict[str, np.ndarray]:
    """Each token's loss, after each kind of history."""
    losses = {"reference": subject.once(reference_losses)}
    for name, pick in (("greedy", "argmax"), ("sampled", "sample")):
        losses[name] = along_references(subject, _own_history, pick=pick)
    return losses


def _gap(subject: Subject, history: str = "greedy") -> float:
    subject.once(require_text)
    losses = subject.once(_by_history)
    return (losses[history] - losses["reference"]).mean()


def _by_position(subject: Subject) -> dict[str, np.ndarray]:
    count = np.bincount(places := reference_rows(subject).places())
    means = {name: np.bincount(places, x) / count for name, x in subject.once(_by_history).items()}
    return means | {"count": count}


MEASURES = (
    table.measure("nll", _nll_and_error, counts={"nll_sum": _nats, "nll_tokens": _token_counts}),
    table.measure("nll_bound", lambda subject: _nll(subject, typing_loss)),
    table.measure("perplexity", _perplexity),
    table.pooled("bits_per_byte", _bits_and_bytes, _flattered, lost_text=lambda x: x.once(_edited)),
    table.measure("guard_rate", _guard_rate),
    table.measure("exposure_gap", _gap, loss_by_position=_by_position),
    table.measure("exposure_gap_sampled", lambda subject: _gap(subject, "sampled")),
)
