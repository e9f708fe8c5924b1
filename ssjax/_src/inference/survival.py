"""The probability of a whole text, which for a model that retries is q·w / Z.

Z, the chance that an attempt survives, is enumerated on a small exact task, and otherwise drawn.
The log of a mean of draws would be too low, and so flatter the model. The series

    -ln Z = Σ_j (1 - Z)^j / j

has no such bias, since a product of `1 - w` over j attempts has the mean `(1 - Z)^j`. It is cut
only at the sampler's cap, which can only lower a probability.
"""

import collections
import dataclasses
import itertools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ssjax._src.core.decoder import features_along
from ssjax._src.core.fast.chunks import map_logits
from ssjax._src.core.randomness import host_random
from ssjax._src.core.retry import Attempt, Retrying, advance, log_keeps
from ssjax._src.data.rows import Rows
from ssjax._src.inference import programs
from ssjax._src.inference.programs import Keys, Tokens
from ssjax._src.inference.runner import ModelOrOracle, Runner
from ssjax._src.inference.wrappers import erasing_of
from ssjax.config import Eval

_FEWEST_AT_ONCE = 4


@dataclasses.dataclass(frozen=True)
class TextLosses:
    """Values for each token, laid out as `Rows.tokens` is. A text's sum is `-ln` of its chance.

    Attributes:
        of_tokens: `-ln q`.
        of_head: `-ln k`, and at the first token of each block also ln Z.
        blocks: If ln Z was drawn: the text that each block is in, and the number of its Z.
        variances: That of each ln Z, where it was drawn several times, and otherwise 0.
    """

    of_tokens: np.ndarray
    of_head: np.ndarray
    blocks: tuple[np.ndarray, np.ndarray] | None = None
    variances: np.ndarray | None = None

    @property
    def total(self) -> np.ndarray:
        return self.of_tokens + self.of_head

    def shared_variance(self, weights: np.ndarray) -> float | None:
        """Of a weighted sum over the texts, from each ln Z that many share. None if it is exact."""
        if self.blocks is None or self.variances is None:
            return None
        texts, numbers = self.blocks
        return float(np.bincount(numbers, weights[texts]) ** 2 @ self.variances)


class _Block(NamedTuple):
    """What a Z depends on. An attempt is cut at `limit` tokens, those of `prefix` included."""

    source: int
    prefix: tuple[int, ...]
    limit: int


def text_losses(
    runner: Runner,
    model: ModelOrOracle,
    contexts: np.ndarray,
    rows: Rows,
    *,
    limits: Any,
    settings: Eval,
    vocabulary: int,
) -> TextLosses:
    """`limits` are the most tokens that an attempt at each text may have."""
    if erasing_of(model) != "retries":
        losses = runner.along(programs.losses, [model], contexts, rows).astype(np.float64)
        return TextLosses(losses, np.zeros_like(losses))
    of_tokens, of_head = _forced(runner, model, contexts, rows)
    block, at_once, cap = (
        int(x[0]) for x in runner(_sizes, [model], contexts[:1], rows[:1].padded(1))
    )
    # A text that has no end was cut, and so are the attempts at it.
    has_end = rows.sums(rows.tokens() == runner.split.specials.end) > 0
    fitted = np.maximum(np.minimum(limits, runner.rooms([model], contexts)), rows.lengths)
    limits, sources = np.where(has_end, fitted, rows.lengths), contexts
    if runner.split.sources(contexts[:1]).ndim == 1:  # With no source, items are all alike.
        sources = runner.split.sources(contexts)

    span, widest = block or int(limits.max()), int(limits.max())
    known: dict[_Block, tuple[int, int]] = {}
    texts, numbers = [], []
    for text, row in enumerate(rows.lists()):
        for start in range(0, len(row), span):
            limit = limits[text] if limits[text] <= start + span else widest
            each = _Block(int(sources[text]), tuple(row[:start]), int(limit))
            numbers.append(known.setdefault(each, (len(known), contexts[text]))[0])
            texts.append(text)
    blocks, owners = list(known), np.array([context for _, context in known.values()])

    most = settings.enumerate_limit if runner.split.truth else 0
    log_z, variances = _enumerated(runner, model, blocks, owners, span, vocabulary, most), None
    if log_z is None:
        repeats = math.ceil(settings.samples / (at_once * len(blocks)))
        log_z, variances = _drawn(runner, model, blocks, owners, repeats, at_once, cap)
    of_head[rows.places() % span == 0] += log_z[numbers]
    drawn = None if variances is None else (np.array(texts), np.array(numbers))
    return TextLosses(of_tokens, of_head, drawn, variances)


def _forced(runner: Runner, model: ModelOrOracle, contexts: np.ndarray, rows: Rows) -> list[Any]:
    return [x.astype(np.float64) for x in runner.along(_losses, [model], contexts, rows)]


def _losses(keys: Keys, model: Retrying, tokens: Tokens) -> tuple[Array, Array]:
    """`-ln q` and `-ln k` of each token."""

    def loss(logits: Array, said: Array) -> Array:
        return -programs.at_tokens(jax.nn.log_softmax(logits), said, model.pad)

    features = features_along(model.proposal, tokens)
    of_tokens = map_logits(loss, [model.proposal], [features], tokens, real=tokens != model.pad)
    return of_tokens, -log_keeps(model, jax.vmap(model.keep)(features), tokens)


def _at_once(model: Retrying) -> int:
    return max(math.ceil(2 * model.attempts), _FEWEST_AT_ONCE)


def _sizes(keys: Keys, model: Retrying, tokens: Tokens) -> list[Array]:
    """The tokens in a block, the attempts that are drawn at once, and the cap on attempts."""
    return [jnp.full(len(keys), x) for x in (model.block, _at_once(model), model.cap)]


def _enumerated(
    runner: Runner,
    model: ModelOrOracle,
    blocks: list[_Block],
    owners: np.ndarray,
    span: int,
    vocabulary: int,
    most: int,
) -> np.ndarray | None:
    """Each block's ln Z, unless there are more than `most` attempts in all."""
    specials = runner.split.specials
    words = [token for token in range(vocabulary) if token not in specials]
    sizes = [min(span, each.limit - len(each.prefix)) for each in blocks]
    counts = collections.Counter(sizes).items()
    if (
        sum(times * len(words) ** n for size, times in counts for n in range(min(size, most) + 1))
        > most
    ):
        return None
    attempts, numbers, ends = [], [], []
    for number, (each, size) in enumerate(zip(blocks, sizes, strict=True)):
        for count in range(size + 1):
            for said in itertools.product(words, repeat=count):
                # After a whole block, the end only stands for the step that judges its last token.
                attempts.append((*each.prefix, *said, specials.end)[: each.limit])
                numbers.append(number)
                ends.append((len(each.prefix), len(each.prefix) + size))
    rows = Rows.of(attempts, specials.pad)
    first, last = np.repeat(ends, rows.lengths, axis=0).T
    inside = (first <= rows.places()) & (rows.places() < last)
    losses = np.where(inside, sum(_forced(runner, model, owners[numbers], rows)), 0)
    return np.log(np.bincount(numbers, np.exp(-rows.sums(losses))))


def _drawn(
    runner: Runner,
    model: ModelOrOracle,
    blocks: list[_Block],
    owners: np.ndarray,
    repeats: int,
    at_once: int,
    cap: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Each block's ln Z, as the mean of `repeats` estimates, and the variance of that mean."""
    prefixes = Rows.of((each.prefix for each in blocks), runner.split.specials.pad)
    shapes = np.repeat([(len(each.prefix), each.limit) for each in blocks], repeats, axis=0)
    totals, random = np.zeros(len(shapes)), host_random(runner.seed, "eval", 0, 0)
    for start, limit in np.unique(shapes, axis=0).tolist():
        (left,) = np.nonzero((shapes == (start, limit)).all(1))
        for done in range(0, cap, at_once):
            which, numbers = left // repeats, random.randint(2**31 - 1, size=len(left))
            given, starts = prefixes[which].padded(limit), np.full(len(left), start)
            log_w = runner(_attempts, [model], owners[which], given, starts, numbers=numbers)
            fails = product_means(-np.expm1(log_w.astype(np.float64)))
            totals[left] += fails @ (1 / (done + np.arange(1, at_once + 1)))
            # Every later term holds the chance that all of these fail, for which a coin stands.
            if not len(left := left[random.random_sample(len(left)) < fails[:, -1]]):
                break
    by_block = totals.reshape(len(blocks), repeats)
    return -by_block.mean(1), by_block.var(1, ddof=min(repeats - 1, 1)) / repeats


def product_means(values: Float[np.ndarray, "rows n"]) -> Float[np.ndarray, "rows n"]:
    """In column j, the mean product of j + 1 of a row's values, over all ways to choose them."""
    means = np.eye(1, values.shape[1] + 1).repeat(len(values), 0)
    for count, value in enumerate(values.T, 1):
        share = np.arange(1, count + 1) / count  # Of the choices that hold the new value.
        new = share * value[:, None] * means[:, :count]
        means[:, 1 : count + 1] = (1 - share) * means[:, 1 : count + 1] + new
    return means[:, 1:]


def _attempts(
    keys: Keys, model: Retrying, prefixes: Tokens, starts: Int[Array, " batch"]
) -> Float[Array, "batch attempts"]:
    """ln w of some attempts at the block after each prefix. All prefixes have one length."""
    start, every = starts[0], jnp.ones(len(keys), bool)
    stop = start + model.span(prefixes.shape[1])
    begun = Attempt.begun(0, model.state, prefixes, every)
    if model.block:
        begun = advance(model, begun, keys, start=start, stop=stop, until=start)

    def one(number: Array) -> Array:
        own = jax.vmap(jax.random.fold_in, (0, None))(keys, number)
        return advance(model, begun, own, start=start, stop=stop, until=stop + 1).log_w

    return jax.lax.map(one, jnp.arange(_at_once(model))).T
