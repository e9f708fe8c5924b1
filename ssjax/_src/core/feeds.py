"""Feeds: how the next input is made from the reference token and the model's output.

Every feed gives `keep·e(reference) + (1 - keep)·e(pick)`. They differ in `keep` and in the pick.
Epsilon is always the probability, or the weight, of the reference.

A pick is what the model offers for one row. A hard one is a token, and passes no gradient. A soft
one is weights over the vocabulary (Goyal, Dyer and Berg-Kirkpatrick 2017). The belief is q itself,
as weights that pass no gradient. Banned tokens have a logit of minus infinity.
"""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from ssjax._src.core.randomness import draw, gumbel_noise
from ssjax._src.core.soundness import require_count
from ssjax._src.errors import UserError

Logits = Float[Array, " vocab"]
Pick = Callable[[PRNGKeyArray, Logits, ArrayLike], Array]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Feed:
    """A way to choose inputs. Build one directly to try a new method.

    Attributes:
        keep: `(coins [time, batch], epsilon [time, 1])` to the reference's weight in each choice:
            booleans for a hard choice, or floats for a blend. Coins are uniform in [0, 1).
        pick: `(key, logits [vocab], temperature)` to a token, or to weights over the vocabulary.
            None means teacher forcing.
        gate: If set, a swap is carried out only when the model gives its pick a probability
            below this.
        top_k: If above 0, a pick that gives weights is shown only this many of the highest logits,
            in the order of their tokens, and its weights are for those tokens.
    """

    keep: Callable[[Array, Array], Array]
    pick: Pick | None
    gate: float | None = None
    top_k: int = 0

    def __post_init__(self) -> None:
        require_count("top_k", self.top_k, 0)
        if self.top_k and (self.pick is None or _is_hard(self.pick)):
            raise UserError(
                "top_k limits a blend of tokens, and this pick gives one token; leave it at 0, or "
                "use the pick belief, softmax, gumbel or straight_through"
            )
        if self.gate is not None and not 0 < self.gate <= 1:
            raise UserError(f"gate is a probability and must be in (0, 1], got {self.gate}")
        if self.gate is not None and not is_discrete(self):
            raise UserError(
                "a gate judges one picked token, so it needs a coin with a hard pick: "
                "argmax, sample or uniform"
            )


def teacher_forcing() -> Feed:
    """Always feeds the reference."""
    return Feed(keep=lambda coins, epsilon: jnp.ones(coins.shape, bool), pick=None)


def coin_flip(
    pick: str | Pick = "sample",
    *,
    per_sequence: bool = False,
    gate: float | None = None,
    top_k: int = 0,
) -> Feed:
    """Scheduled sampling (Bengio et al. 2015): the reference with probability ε, else the pick.

    Each token of each row has its own coin, unless `per_sequence` gives a row just one. With
    `top_k`, a soft pick or the belief blends only that many of the likeliest tokens.
    """

    def keep(coins: Array, epsilon: Array) -> Array:
        return (coins[:1] if per_sequence else coins) < epsilon

    return Feed(keep=keep, pick=_find(pick), gate=gate, top_k=top_k)


def soft_mix(pick: str | Pick = "softmax", *, top_k: int = 0) -> Feed:
    """Feeds `ε·e(y) + (1 - ε)·Σ q(v)·e(v)`, with gradients through q.

    With `top_k`, the sum is over that many of the likeliest tokens, renormalised.
    """
    offer = _find(pick)
    if _is_hard(offer):
        raise UserError(
            f"soft_mix blends a distribution, but the pick {pick!r} gives one token and no "
            "gradient; use softmax, gumbel or straight_through, or the coin_flip feed"
        )
    return Feed(keep=lambda coins, epsilon: epsilon, pick=offer, top_k=top_k)


def is_discrete(feed: Feed) -> bool:
    """Whether every input is one whole token, with no gradient through the choice."""
    if feed.pick is None:
        return True
    coins = jax.ShapeDtypeStruct((1, 1), jnp.float32)
    return jax.eval_shape(feed.keep, coins, coins).dtype == bool and _is_hard(feed.pick)


def is_belief(feed: Feed) -> bool:
    """Whether inputs are blends, but with no gradient through their weights."""
    return feed.pick is belief


def require_discrete(feed: Feed, purpose: str) -> None:
    if not is_discrete(feed):
        raise UserError(
            f"{purpose} needs a prefix of whole tokens, and a soft feed or a belief gives none; "
            "use teacher_forcing, or coin_flip with the pick argmax, sample or uniform"
        )


def _find(pick: str | Pick) -> Pick:
    if not isinstance(pick, str):
        return pick
    if pick not in PICKS:
        raise UserError(f"unknown pick {pick!r}; choose from {', '.join(PICKS)}")
    return PICKS[pick]


def _is_hard(pick: Pick) -> bool:
    offer = jax.eval_shape(lambda: pick(jax.random.key(0), jnp.zeros(64), 1.0))
    return jnp.issubdtype(offer.dtype, jnp.integer)


def argmax(key: PRNGKeyArray, logits: Logits, temperature: ArrayLike) -> Int[Array, ""]:
    return jnp.argmax(logits)


def sample(key: PRNGKeyArray, logits: Logits, temperature: ArrayLike) -> Int[Array, ""]:
    return draw(key, logits)


def uniform(key: PRNGKeyArray, logits: Logits, temperature: ArrayLike) -> Int[Array, ""]:
    return draw(key, jnp.where(jnp.isneginf(logits), -jnp.inf, 0.0))


def softmax(key: PRNGKeyArray, logits: Logits, temperature: ArrayLike) -> Logits:
    # Half precision overflows when a large logit meets a small temperature.
    return jax.nn.softmax(logits.astype(jnp.promote_types(logits.dtype, jnp.float32)) / temperature)


def gumbel(key: PRNGKeyArray, logits: Logits, temperature: ArrayLike) -> Logits:
    return softmax(key, logits + gumbel_noise(key, len(logits)), temperature)


def belief(key: PRNGKeyArray, logits: Logits, temperature: ArrayLike) -> Logits:
    return softmax(key, jax.lax.stop_gradient(logits), 1.0)


def _harden(weights: Logits) -> Logits:
    """One-hot forwards, `weights` backwards."""
    hard = jax.nn.one_hot(jnp.argmax(weights), len(weights), dtype=weights.dtype)
    return hard + (weights - jax.lax.stop_gradient(weights))


def straight_through(key: PRNGKeyArray, logits: Logits, temperature: ArrayLike) -> Logits:
    return _harden(softmax(key, logits, temperature))


def straight_through_gumbel(key: PRNGKeyArray, logits: Logits, temperature: ArrayLike) -> Logits:
    return _harden(gumbel(key, logits, temperature))


PICKS: dict[str, Pick] = {
    "argmax": argmax,
    "sample": sample,
    "uniform": uniform,
    "softmax": softmax,
    "gumbel": gumbel,
    "straight_through": straight_through,
    "straight_through_gumbel": straight_through_gumbel,
    "belief": belief,
}
