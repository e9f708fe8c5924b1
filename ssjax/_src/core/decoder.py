"""The decoder contract, and running a decoder over inputs that are already known."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from ssjax._src.core import loops
from ssjax._src.core.packing import Packing
from ssjax._src.core.soundness import Sound, is_integer, is_known, require
from ssjax._src.errors import UserError

PAD, START, END = 0, 1, 2
_NEGLIGIBLE = 20.0  # Nats. So small a share of a probability is lost in single precision.


class Specials(NamedTuple):
    """The ids of the three tokens that are not text."""

    pad: int = PAD
    start: int = START
    end: int = END

    @classmethod
    def of(cls, owner: Any) -> "Specials":
        """Those of a decoder or a vocabulary."""
        return cls(owner.pad, owner.start, owner.end)

    def require_in(self, decoder: "Decoder", role: str) -> Sound:
        """Refuses a decoder that would read the same tokens in another way."""
        sound: Sound = True
        for name, own, other in zip(self._fields, self, Specials.of(decoder), strict=True):
            sound &= require(
                own == other,
                f"{role} has {name}={other} where {name}={own} is in use; build it with "
                f"pad={self.pad}, start={self.start}, end={self.end}",
            )
        return sound


class TokenRules(NamedTuple):
    """Where a pretrained model is freer with its special tokens than one that ssjax began.

    Attributes:
        other_ends: These end a text too. Their mass goes to the end token.
        says_start: The start token keeps its mass, and a reference may hold it.
        inner_ends: A reference may go on after an end token, as a chat does after each turn.
    """

    other_ends: tuple[int, ...] = ()
    says_start: bool = False
    inner_ends: bool = False


USUAL_RULES = TokenRules()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Decoder:
    """A sequence decoder for one batch, as pure functions that close over weights and source.

    Build it inside the function that you differentiate. `check_decoder` tests the contract.

    Attributes:
        state: The initial state: a pytree of at least one array, each with the batch axis first.
        embed: Tokens `[n]` to inputs `[n, width]`, for any `n`. A soft feed's input is the
            weighted sum of `embed` over the vocabulary.
        step: `(state, inputs [batch, width], position)` to `(state, features [batch, f])`.
            Dropout belongs here, keyed by the position. If it has a further parameter
            `real=None`, it may be told which rows matter, as `[batch]` booleans, where no gradient
            is taken. The other rows can then get any finite values. If it has `copies=1` too, it
            may be given that many neighbouring rows for each of its own, with a position for each
            row. It must then read nothing of a row's state at position 0.
        readout: Features `[n, f]` to logits `[n, vocab]`, row by row, for any `n`.
        sequence: Optional. Inputs `[batch, time, width]` to the features `[batch, time, f]` that
            `step` gives, in one causal pass.
        packed: Optional. The same pass with no work on padding: `(inputs [slots, width], packing,
            states)` to features `[slots, f]`. `states` is None, or what `step` returned at each
            position on these same inputs, which saves a recurrent model from working it out again.
            If it and `step` have `copies=1`, it may be given that many rows for each of its own.
        last_logits: Optional. If `step` reads its features out itself, as a guard's does, this
            takes those logits `[batch, vocab]` from its state, which spares a search the readout.
        pad: The padding token, which may lie outside the vocabulary. The model's distribution
            gives it no mass, unless it is also the end token.
        start: The first input. It gets no mass either, unless it is also the end token.
        end: The token that ends a sequence.
        rules: A pretrained model's exceptions to the above. A wrapper passes them on.
    """

    state: Any
    embed: Callable[[Array], Array]
    step: Callable[[Any, Array, Array], tuple[Any, Array]]
    readout: Callable[[Array], Array]
    sequence: Callable[[Array], Array] | None = None
    packed: Callable[[Array, Packing, Any], Array] | None = None
    last_logits: Callable[[Any], Array] | None = None
    pad: int = PAD
    start: int = START
    end: int = END
    rules: TokenRules = USUAL_RULES

    def __post_init__(self) -> None:
        for name, token in Specials.of(self)._asdict().items():
            if not is_integer(token):
                hint = "; a model with no padding token can take -100" if name == "pad" else ""
                raise UserError(f"{name} must be one token's number, got {token!r}{hint}")


def batch_size(decoder: Decoder) -> int:
    return jax.tree.leaves(decoder.state)[0].shape[0]


def first_inputs(decoder: Decoder) -> Float[Array, "batch width"]:
    return decoder.embed(jnp.full(batch_size(decoder), decoder.start))


def first_features(decoder: Decoder) -> jax.ShapeDtypeStruct:
    """The shape and the dtype of a step's features."""
    return jax.eval_shape(
        lambda: decoder.step(decoder.state, first_inputs(decoder), jnp.int32(0))[1]
    )


def vocabulary_size(decoder: Decoder) -> int:
    features = first_features(decoder)
    return jax.eval_shape(lambda: decoder.readout(loops.zeros_like(features))).shape[-1]


def read_logits(decoder: Decoder, features: Float[Array, "n f"]) -> Float[Array, "n vocab"]:
    """The logits of the model's distribution q, in at least single precision."""
    logits = decoder.readout(features)
    logits = logits.astype(jnp.promote_types(logits.dtype, jnp.float32))
    logits = _joined(logits, decoder.end, decoder.rules.other_ends)
    unsaid = (decoder.pad, decoder.pad if decoder.rules.says_start else decoder.start)
    if is_known((unsaid, decoder.end)) and not any(
        0 <= token < logits.shape[-1] and token != decoder.end for token in unsaid
    ):
        return logits  # XLA would copy them to add zeros.
    tokens = jnp.arange(logits.shape[-1])
    banned = ((tokens == unsaid[0]) | (tokens == unsaid[1])) & (tokens != decoder.end)
    return logits + jnp.where(banned, -jnp.inf, 0).astype(logits.dtype)


def _joined(logits: Array, end: int, others: Sequence[int]) -> Array:
    """With the mass of `others` moved to `end`."""
    if not others:
        return logits
    ends, tokens = np.array([end, *others]), jnp.arange(logits.shape[-1])
    whole = jax.nn.logsumexp(logits[..., ends], -1, keepdims=True)
    return jnp.where(tokens == end, whole, jnp.where(jnp.isin(tokens, ends), -jnp.inf, logits))


def retold(decoder: Decoder, specials: Specials, rules: TokenRules) -> Decoder:
    """A teacher or a judge, in the terms of a model with its vocabulary and another start or end.

    The mass of every token that ends a text for either of them goes to that model's end.
    """
    if decoder.pad != specials.pad or (Specials.of(decoder), decoder.rules) == (specials, rules):
        return decoder
    ends = {decoder.end, *decoder.rules.other_ends, *rules.other_ends} - {specials.end}

    def readout(features: Array) -> Array:
        logits = _joined(read_logits(decoder, features), specials.end, sorted(ends))
        # The other model may give these, and with no mass here its divergence would be infinite.
        emptied = jnp.isin(jnp.arange(logits.shape[-1]), np.array([decoder.start, *ends]))
        trace = logits[..., specials.end, None] - _NEGLIGIBLE
        return jnp.where(emptied & jnp.isneginf(logits), trace, logits)

    def embed(tokens: Array) -> Array:
        if decoder.rules.says_start:  # It is then text, and the first input is not read.
            return decoder.embed(tokens)
        return decoder.embed(jnp.where(tokens == specials.start, decoder.start, tokens))

    changes: dict[str, Any] = {"readout": readout, "embed": embed, "rules": rules}
    return dataclasses.replace(decoder, last_logits=None, **changes, **specials._asdict())


def wrapper_of(decoder: Decoder, state: Any, step: Callable, readout: Callable) -> Decoder:
    """A decoder with the special tokens of another, whose `step` is fed whole tokens."""
    own: dict[str, Any] = {"rules": decoder.rules, **Specials.of(decoder)._asdict()}
    return Decoder(state=state, embed=jnp.asarray, step=step, readout=readout, **own)


def shift_right(decoder: Decoder, tokens: Int[Array, "time batch"]) -> Int[Array, "time batch"]:
    """The inputs that feed each token to the step after it."""
    return jnp.concatenate([jnp.full_like(tokens[:1], decoder.start), tokens[:-1]])


def shift_inputs(
    decoder: Decoder, chosen: Float[Array, "slots width"], packing: Packing
) -> Float[Array, "slots width"]:
    """The same for packed vectors."""
    return packing.pack(jnp.concatenate([first_inputs(decoder)[None], packing.unpack(chosen)[:-1]]))


def with_first_inputs(
    decoder: Decoder, tokens: Int[Array, " batch"], rows: Bool[Array, " batch"]
) -> Decoder:
    """The same model, but at step 0 these rows read their token, whatever they are fed."""
    first, sequence, packed = decoder.embed(tokens), decoder.sequence, decoder.packed

    @functools.wraps(decoder.step, updated=())  # So that it shows whether it takes `real`.
    def step(state: Any, inputs: Array, position: Array, *real: Any, **named: Any) -> Any:
        own = jnp.arange(len(rows)).repeat(named.get("copies", 1))
        inputs = by_row(rows[own] & (position == 0), first[own], inputs)
        return decoder.step(state, inputs, position, *real, **named)

    def whole(inputs: Array) -> Array:
        assert sequence is not None
        return sequence(inputs.at[:, 0].set(by_row(rows, first, inputs[:, 0])))

    @functools.wraps(packed or step, updated=())
    def by_slot(inputs: Array, packing: Packing, states: Any, **named: Any) -> Array:
        assert packed is not None
        own = packing.rows // named.get("copies", 1)
        inputs = by_row(rows[own] & (packing.positions == 0), first[own], inputs)
        return packed(inputs, packing, states, **named)

    return dataclasses.replace(
        decoder, step=step, sequence=sequence and whole, packed=packed and by_slot
    )


def by_row(chosen: Bool[Array, "*rows"], values: Array, otherwise: ArrayLike) -> Array:
    """`jnp.where`, for a condition on the leading axes."""
    return jnp.where(jnp.expand_dims(chosen, range(chosen.ndim, values.ndim)), values, otherwise)


def step_real_rows(
    decoder: Decoder, state: Any, inputs: Array, position: Array, real: Bool[Array, " batch"]
) -> tuple[Any, Array]:
    """`step`, for use with no gradient. The other rows get any finite values."""
    return decoder.step(
        state, inputs, position, **({"real": real} if takes(decoder, "real") else {})
    )


def takes(decoder: Decoder, parameter: str) -> bool:
    return parameter in inspect.signature(decoder.step).parameters


def causal_pass(
    decoder: Decoder, inputs: Float[Array, "slots width"], packing: Packing, states: Any = None
) -> Float[Array, "slots f"]:
    """The features at every slot, by the fastest route that the decoder offers."""
    if decoder.packed is not None:
        return decoder.packed(inputs, packing, states)
    inputs = packing.unpack(inputs)
    if decoder.sequence is not None:
        return packing.pack(decoder.sequence(inputs.swapaxes(0, 1)).swapaxes(0, 1))
    _, features = loops.scan(
        lambda state, now: decoder.step(state, *now),
        decoder.state,
        (inputs, jnp.arange(len(inputs))),
    )
    return packing.pack(features)


def features_after(
    decoder: Decoder, chosen: Float[Array, "slots width"], packing: Packing, states: Any = None
) -> Float[Array, "slots f"]:
    """The same, where each slot is fed what the slot before it in its row chose."""
    return causal_pass(decoder, shift_inputs(decoder, chosen, packing), packing, states)


def features_along(
    decoder: Decoder, tokens: Int[Array, "batch time"]
) -> Float[Array, "batch time f"]:
    """The features at each position, given the tokens before it."""
    if not 0 <= decoder.pad < vocabulary_size(decoder):  # Such padding has no embedding.
        tokens = jnp.where(tokens == decoder.pad, decoder.start, tokens)
    packing = Packing.of(jnp.ones(tokens.T.shape, bool))
    inputs = decoder.embed(packing.pack(shift_right(decoder, tokens.T)))
    return packing.unpack(causal_pass(decoder, inputs, packing)).swapaxes(0, 1)


def next_token_log_probs(
    decoder: Decoder, tokens: Int[Array, "batch time"]
) -> Float[Array, "batch time vocab"]:
    """The log-probabilities at each position, all at once, so for a small vocabulary."""
    features = features_along(decoder, tokens)
    logits = read_logits(decoder, features.reshape(tokens.size, *features.shape[2:]))
    return jax.nn.log_softmax(logits).reshape(*tokens.shape, -1)
