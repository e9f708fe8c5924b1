"""The training loss of a decoder, by the cheapest of three routes to the plain scan's result.

Teacher forcing is one causal pass. A hard pick or a belief chooses first, and then takes that pass.
A soft feed differentiates a scan.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, Shaped

from ssjax._src.core.arguments import admit, admit_tokens
from ssjax._src.core.blends import left_out_mass
from ssjax._src.core.choices import (
    Choice,
    Toss,
    blend_weights,
    chooser,
    scored_positions,
    toss_coins,
)
from ssjax._src.core.choose_first import believing_features, choose_first
from ssjax._src.core.decoder import Decoder, by_row, causal_pass, shift_right, vocabulary_size
from ssjax._src.core.deferral import blended_features, blended_losses, keeps_logits
from ssjax._src.core.entropy import distribution_losses, smoothed, token_losses
from ssjax._src.core.fast.chunks import map_logits, sum_logits
from ssjax._src.core.feeds import Feed, is_belief, is_discrete, require_discrete
from ssjax._src.core.packing import Packing
from ssjax._src.core.randomness import draw, position_keys
from ssjax._src.core.soundness import (
    Sound,
    is_exactly,
    nan_unless,
    one_number,
    require_probability,
)
from ssjax._src.errors import UserError, refuse_if


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Loss:
    """Sums over a batch, so that the results of several batches add up.

    Attributes:
        total: The summed cross-entropy, in nats.
        tokens: The number of steps scored.
        kept: The number of choices that went to the reference, or its summed weight in blends.
        choices: The number of real choices, which leaves out the start token and padding.
            A loss that makes no choices of input leaves both out.
        extras: Further sums. The lab logs each under its name, divided by `tokens`, or if it is a
            pair `(sum, count)`, by its count. A feed with `top_k` gives `left_out_mass`: the mass
            of q outside that many likeliest tokens, at each step scored.
    """

    total: Float[Array, ""]
    tokens: Float[Array, ""]
    kept: Float[Array, ""] | float = 0.0
    choices: Float[Array, ""] | float = 0.0
    extras: dict[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def mean(self) -> Float[Array, ""]:
        """Nats a token."""
        return self.total / jnp.maximum(self.tokens, 1)

    @property
    def reference_share(self) -> Float[Array, ""]:
        return jnp.where(self.choices > 0, self.kept / jnp.maximum(self.choices, 1), 1.0)


@dataclasses.dataclass(frozen=True)
class ForcedPass:
    """Decoders along tokens that are known, as `admit_tokens` leaves them. The model is first."""

    decoders: Sequence[Decoder]
    tokens: Int[Array, "time batch"]
    packing: Packing
    sound: Sound

    @classmethod
    def of(
        cls, decoders: Sequence[Decoder], tokens: Int[Array, "batch time"], capacity: int | None
    ) -> "ForcedPass":
        decoders, tokens, sound = admit_tokens(decoders, tokens)
        real = jnp.not_equal(tokens.T, decoders[0].pad)
        return cls(decoders, tokens.T, Packing.of(real, capacity), sound)

    @property
    def real(self) -> Bool[Array, " slots"]:
        return self.packing.pack(self.packing.mask)

    @property
    def labels(self) -> Int[Array, " slots"]:
        """Slots that are not real get the end token, so that their loss is a number too."""
        return jnp.where(self.real, self.packing.pack(self.tokens), self.decoders[0].end)

    def features(self, states: Any = None) -> list[Float[Array, "slots f"]]:
        """Each decoder's. `states` are the model's, if it has stepped along these tokens."""
        model, *others = self.decoders
        fed = self.packing.pack(shift_right(model, self.tokens))
        own = causal_pass(model, model.embed(fed), self.packing, states)
        return [own, *(causal_pass(each, each.embed(fed), self.packing) for each in others)]

    def loss(
        self, score: Callable, features: Sequence[Array], *by_slot: Any, kept: Any = 1
    ) -> Loss:
        """Sums `score(*logits, *by_slot)`, which gives each step's loss and its extras."""
        total, extras = sum_logits(
            score, self.decoders, features, *by_slot, real=self.real, has_aux=True
        )
        return self.summary(total, extras, kept)

    def summary(self, total: Array, extras: dict[str, Array], kept: Any) -> Loss:
        """`kept` is the reference's weight in each choice, as `[time, batch]` or one for all."""
        mask, trusted = self.packing.mask, self.sound & ~self.packing.overflows
        kept = jnp.where(mask[1:], jnp.broadcast_to(kept, mask.shape)[:-1], 0)
        return Loss(
            total=nan_unless(trusted, total),
            tokens=mask.sum(dtype=jnp.float32),
            kept=nan_unless(self.sound, kept.sum(dtype=jnp.float32)),
            choices=mask[1:].sum(dtype=jnp.float32),
            extras={name: nan_unless(trusted, x) for name, x in extras.items()},
        )


def sequence_loss(
    key: PRNGKeyArray,
    decoder: Decoder,
    reference: Int[Array, "batch time"],
    *,
    feed: Feed,
    epsilon: ArrayLike,
    temperature: ArrayLike = 1.0,
    passes: int = 0,
    target: Decoder | None = None,
    draw_labels: bool = False,
    capacity: int | None = None,
    remat: bool = False,
    weights: Float[ArrayLike, "batch *time"] | None = None,
    label_smoothing: ArrayLike = 0.0,
) -> Loss:
    """The cross-entropy of `rollout` with the same arguments, in value and in gradient.

    Logits that would fill much memory are worked out a chunk at a time.
    An argument that makes no sense raises a `ValueError`. If it is traced, the loss is NaN.

    Args:
        key, decoder, reference, feed, epsilon, temperature, passes: As in `rollout`.
        target: None to score against the reference. Otherwise a second decoder, such as an oracle
            or a frozen model, whose distribution on the fed prefix is the label. Rows are then
            open-ended.
        draw_labels: Label with one token drawn from `target`, not with its whole distribution.
        capacity: A bound on the number of scored tokens in the batch. Less work then goes
            to padding. If the bound is too low, the loss is NaN.
        remat: Recompute a soft feed's steps in the backward pass, to save memory.
        weights: A factor for each row, `[batch]`, or for each step, `[batch, time]`, of any sign.
            They scale `total` and leave `tokens` alone. Those of unscored steps are ignored.
        label_smoothing: The share of each label that is spread evenly over the tokens that the
            model can give: not padding, the start token, or one whose logit is minus infinity.
    """
    open_ended = target is not None
    if open_ended:
        require_discrete(feed, "a target other than the reference")
    decoder, target, reference, sound = admit(
        decoder,
        reference,
        feed=feed,
        epsilon=epsilon,
        temperature=temperature,
        passes=passes,
        target=target,
    )
    if not is_exactly(label_smoothing, 0):
        label_smoothing = one_number("label_smoothing", label_smoothing)
        sound &= require_probability("label_smoothing", label_smoothing)
    factors = 1 if weights is None else _by_step(weights, *reference.shape)
    tosses = toss_coins(key, decoder, reference, feed, epsilon, open_ended=open_ended)
    choose, choice = chooser(decoder, feed, temperature), Choice(tosses.reference, tosses.keep)
    real, states = tosses.reference != decoder.pad, None

    if is_discrete(feed) and feed.pick is not None:
        reach = Packing.of(jnp.ones_like(real)) if open_ended else Packing.of(real, capacity)
        choice, _, _, states = choose_first(decoder, choose, tosses, passes, reach, open_ended)
    mask = scored_positions(decoder, tosses, choice.token, open_ended=open_ended)
    packing, factors = Packing.of(mask, capacity), jnp.where(mask, factors, 0)
    forced = ForcedPass([decoder, target] if target else [decoder], choice.token, packing, sound)

    if is_discrete(feed):
        own, *of_target = forced.features(states)
        features = [own, *jax.lax.stop_gradient(of_target)]
    elif is_belief(feed):
        features = [believing_features(decoder, choose, tosses, passes, packing)]
    elif passes or remat or feed.top_k or not keeps_logits(mask.size, vocabulary_size(decoder)):
        features = [blended_features(decoder, choose, tosses, passes, packing, remat)]
    else:

        def weigh_and_score(toss: Toss, logits: Array) -> tuple[Array, Array]:
            losses = smoothed(token_losses(logits, toss.reference), logits, label_smoothing)
            return blend_weights(feed, toss, logits, temperature), losses

        losses = blended_losses(decoder, choose, weigh_and_score, tosses, packing)
        return forced.summary((losses * factors).sum(), {}, choice.kept)

    key_data = None
    if open_ended and draw_labels:
        key_data = jax.random.key_data(position_keys(key, "label", *reference.shape))
    steps = jax.tree.map(packing.pack, _Steps(mask, tosses.reference, factors, key_data))
    score = functools.partial(_score, smoothing=label_smoothing, top_k=feed.top_k)
    return forced.loss(score, features, steps, kept=choice.kept)


class _Steps(NamedTuple):
    """What scoring needs besides logits. There are keys if labels are to be drawn."""

    scored: Array
    reference: Array
    factor: Array
    key_data: Array | None


def _score(*arguments: Any, smoothing: ArrayLike, top_k: int) -> tuple[Array, dict[str, Array]]:
    """Each step's loss and extras, from its logits, the target's if there is one, and `_Steps`."""
    logits, *of_target, steps = arguments
    if not of_target:
        losses = token_losses(logits, steps.reference)
    else:
        wanted = jax.lax.stop_gradient(jnp.where(steps.scored[:, None], of_target[0], 0))
        if steps.key_data is None:
            losses = distribution_losses(logits, wanted)
        else:
            labels = jax.vmap(draw)(jax.random.wrap_key_data(steps.key_data), wanted)
            # A draw from logits that are no distribution would still be a token.
            losses = nan_unless(jnp.isfinite(wanted.max(-1)), token_losses(logits, labels))
    losses = jnp.where(steps.scored, smoothed(losses, logits, smoothing), 0)
    extras = {"left_out_mass": left_out_mass(logits, top_k)} if top_k else {}
    return losses * steps.factor, extras


def log_probs(decoder: Decoder, tokens: Int[Array, "batch time"]) -> Float[Array, "batch time"]:
    """`ln q(token)` at each position, given the tokens before it, and zero on padding.

    `tokens` are laid out as a reference is, and as the searches return them. The result has a
    gradient. Tokens that make no sense raise a `ValueError`. If they are traced, it is NaN.
    """
    forced = ForcedPass.of([decoder], tokens, None)
    losses = map_logits(
        token_losses, forced.decoders, forced.features(), forced.labels, real=forced.real
    )
    return nan_unless(forced.sound, 0 - forced.packing.unpack(losses).T)


def teacher_forced_loss(
    score: Callable[..., Any],
    decoders: Decoder | Sequence[Decoder],
    tokens: Int[Array, "batch time"],
    *by_step: Shaped[ArrayLike, "batch time ..."],
    capacity: int | None = None,
) -> Loss:
    """The sum of any function of the logits over the scored steps, in one pass along `tokens`.

    It costs what `sequence_loss` does under teacher forcing, and checks its arguments alike.

    Args:
        score: `(*logits, labels, *by_step)` for any `n` steps, to their losses `[n]`, or to those
            and a dictionary of extras `[n]`. There are logits `[n, vocab]` for each decoder, and
            `labels` are the steps' tokens. It must take steps one by one, and is shown no padding.
        decoders: The model, or a list of it and others with the same tokens. All get a gradient.
        tokens: Laid out as a reference is.
        by_step: Further arrays, with a value for each step.
        capacity: As in `sequence_loss`.
    """
    forced = ForcedPass.of(
        [decoders] if isinstance(decoders, Decoder) else decoders, tokens, capacity
    )
    packing, real = forced.packing, forced.real
    for shape in map(jnp.shape, by_step):
        refuse_if(
            shape[:2] != packing.mask.shape[::-1],
            f"an array after the tokens must begin with their axes, [batch, time], got {shape}",
        )

    def with_extras(*arguments: Any) -> tuple[Array, dict[str, Array]]:
        found = score(*arguments)
        found = found if isinstance(found, tuple) else (found, {})
        refuse_if(
            any(jnp.shape(x) != arguments[0].shape[:1] for x in jax.tree.leaves(found)),
            "`score` must give one loss for each step that it is shown, and one of each extra",
        )
        return found

    by_slot = [packing.pack(jnp.swapaxes(jnp.asarray(x), 0, 1)) for x in by_step]
    # A real step stands in for padding, on which `score` or its gradient might be NaN.
    features, *by_slot = jax.tree.map(
        lambda x: by_row(real, x, x[real.argmax()]), (forced.features(), forced.labels, *by_slot)
    )
    return forced.loss(with_extras, features, *by_slot)


def _by_step(weights: ArrayLike, batch: int, length: int) -> Float[Array, "time batch"]:
    weights = jnp.asarray(weights)
    if weights.shape not in ((batch,), (batch, length)):
        raise UserError(
            f"weights must have the shape ({batch},), one for each row, or ({batch}, {length}), "
            f"one for each step, got {weights.shape}"
        )
    return jnp.broadcast_to(weights.T, (length, batch))
