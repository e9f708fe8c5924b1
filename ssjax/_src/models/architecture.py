"""Any model, as the lab holds it: its code, fields and options, and what it knows of the data."""

import dataclasses
import functools
import inspect
import json
import operator
import sys
from collections.abc import Callable, Iterable
from typing import Any

import flax
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Key

from ssjax._src.core.decoder import USUAL_RULES, Decoder, Specials, TokenRules, with_first_inputs
from ssjax._src.errors import UserError
from ssjax._src.models import recurrent, transformer
from ssjax._src.models.flax_modules import LinenModel, NnxModel
from ssjax._src.models.pretrained.model import PretrainedModel
from ssjax._src.models.seam import (
    ALL_FIELDS,
    Abilities,
    ModelContext,
    Parameters,
    require_decoder,
    require_positions,
)
from ssjax._src.settings import user_code

BUILT_IN: dict[str, Any] = {
    "lstm": recurrent.LSTMModel,
    "attention_lstm": recurrent.AttentionLSTMModel,
    "residual_attention_lstm": recurrent.ResidualAttentionLSTMModel,
    "transformer": transformer.TransformerModel,
    "pretrained": PretrainedModel,
}
# Weights. A smaller model is quicker to gather whole than to split at every product.
_LARGE = 2**28


@dataclasses.dataclass(frozen=True, kw_only=True)
class Architecture(ModelContext):
    """Everything that fixes a model's shapes and arithmetic. It can key a compilation cache.

    Attributes:
        kind: The name of a built-in model, or a user's class.
        options: The class's options, as JSON, in which 1, 1.0 and true differ.
        hidden: The fields of `model` that are no part of the run, so the model must not read them.
        rules: Those of a pretrained model's tokeniser, which its decoders are given.
    """

    kind: Any
    options: str = "{}"
    hidden: tuple[str, ...] = ()
    rules: TokenRules = USUAL_RULES

    def __post_init__(self) -> None:
        _model(self)  # A constructor refuses what makes no sense.

    @property
    def model(self) -> Any:
        return _model(self)

    def shapes(self) -> Parameters:
        return dict(_shapes(self))

    def initial_parameters(self, seed: int, names: Iterable[str] | None = None) -> Parameters:
        """All weights, or those in `names`. On the host, so that they are the same on any mesh."""
        parameters, shapes = {}, _shapes(self)
        for name in shapes if names is None else names:
            like = shapes[name]
            parameters[name] = value = np.asarray(_model(self).initial(seed, name), like.dtype)
            if value.shape != like.shape:
                raise UserError(
                    f"`initial` gives {name} the shape {value.shape}, and `shapes` {like.shape}"
                )
        return parameters

    @property
    def abilities(self) -> Abilities:
        return Abilities.of(BUILT_IN.get(self.kind, self.kind))

    can_remat = property(operator.attrgetter("abilities.can_remat"))
    packs_sources = property(operator.attrgetter("abilities.packs_sources"))
    has_base = property(operator.attrgetter("abilities.has_base"))

    @property
    def stays_split(self) -> bool:
        """Whether programs leave the weights split among the devices that share them."""
        return self.abilities.stays_split or sum(x.size for x in _shapes(self).values()) >= _LARGE

    def gathers_layers(self, tokens: float) -> bool:
        """Whether it takes shards of its weights, and so sends less in a pass of so many tokens."""
        return tokens >= getattr(self.model, "gathers_layers_from", sys.maxsize)

    @property
    def max_positions(self) -> int:
        """The most tokens that the model can be fed in a row. A Flax module states its own."""
        owners = self.model, getattr(self.model, "outline", None)
        return min(getattr(owner, "max_positions", None) or sys.maxsize for owner in owners)

    def steps_after(self, prompt: int) -> int:
        """The most steps that a decoder can take after a source of so many tokens."""
        return self.max_positions - (prompt - 1) * self.packs_sources

    def trains(self, name: str) -> bool:
        model = _model(self)
        return bool(model.trains(name)) if hasattr(model, "trains") else True

    def decoder(
        self,
        parameters: Parameters,
        source: Array,
        *,
        length: int,
        dropout_keys: Key[Array, " batch"] | None = None,
        source_capacity: int | None = None,
        shared_sources: bool = False,
        remat: bool = False,
    ) -> Decoder:
        """Encodes a batch of sources, for at most `length` steps. No keys means no dropout.

        The caller sees to it that each row fits: `steps_after` its prompt, a row means nothing.

        Args:
            source: Plain text has one number a row: 0 if the row begins a document, and otherwise
                one more than the token before it, which it reads in place of the start token.
            source_capacity: Bounds the real tokens of all sources, for a model that packs them.
                If it is too low, features are NaN.
            shared_sources: That bound counts only once the beginning that a row has in common with
                the row before it, which is run once. It needs a model with no dropout.
            remat: The backward pass works each layer out again, if the model can.
        """
        abilities, source = self.abilities, jnp.asarray(source)
        is_plain = self.source_kind == "none"
        require_positions(self.max_positions, 1, length)
        dtype = None if abilities.casts_weights else self.precision
        weights = {name: jnp.asarray(parameters[name], dtype) for name in _shapes(self)}
        shown = jnp.zeros_like(source) if is_plain else source
        decoder = user_code.call(
            functools.partial(self.model.decoder, weights, shown),
            abilities.options(remat, source_capacity, shared_sources),
            length=length,
            dropout_keys=dropout_keys,
        )
        specials: dict[str, Any] = Specials.of(self)._asdict()
        decoder = dataclasses.replace(require_decoder(decoder), rules=self.rules, **specials)
        if not is_plain:
            return decoder
        first = jnp.where(source > 0, source.astype(jnp.int32) - 1, self.start)
        # Where the start token is text, `retold` leaves a teacher to read its own at step 0.
        return with_first_inputs(decoder, first, (source > 0) | self.rules.says_start)


def constructor_of(kind: Any) -> Callable[..., Any]:
    """Something with the signature of `kind`, which the metaclass of an NNX module hides."""
    return functools.partial(kind.__init__, None) if inspect.isclass(kind) else kind


def supplied_to(kind: Any) -> tuple[str, ...]:
    """The parameters of a constructor that are not options."""
    if _is_a(kind, nnx.Module):
        return ("context", "rngs")
    return ("context", "parent", "name") if _is_a(kind, flax.linen.Module) else ("context",)


def _is_a(kind: Any, base: type) -> bool:
    return inspect.isclass(kind) and issubclass(kind, base)


@functools.lru_cache(maxsize=256)
def _model(architecture: Architecture) -> Any:
    kind, context = BUILT_IN.get(architecture.kind, architecture.kind), _context(architecture)
    taken = inspect.signature(constructor_of(kind)).parameters

    def make(**offered: Any) -> Any:
        return kind(
            **json.loads(architecture.options), **{n: offered[n] for n in offered & taken.keys()}
        )

    if _is_a(kind, nnx.Module):
        _require_methods(kind, "decoder")
        return NnxModel(lambda rngs: make(context=context, rngs=rngs))
    if _is_a(kind, flax.linen.Module):
        _require_methods(kind, "decoder")
        return LinenModel(make(context=context), context)
    model = make(context=context)
    _require_methods(model, "shapes", "initial", "decoder")
    return model


def _require_methods(owner: Any, *names: str) -> None:
    for name in names:
        if not callable(getattr(owner, name, None)):
            raise UserError(
                f"the model has no method `{name}`; a Flax module needs `decoder`, and any other "
                "class `shapes` and `initial` too"
            )


@functools.lru_cache(maxsize=256)
def _shapes(architecture: Architecture) -> Parameters:
    shapes = _model(architecture).shapes()
    if not isinstance(shapes, dict) or not shapes:
        raise UserError("the model needs at least one weight, in a dictionary of shapes by name")
    for name, like in shapes.items():
        dtype = getattr(like, "dtype", int)
        if not (isinstance(name, str) and jnp.issubdtype(dtype, jnp.floating)):
            raise UserError(
                f"the weight {name!r} must be named by a text, and be an array of floats, as in "
                f"jax.ShapeDtypeStruct((3, 4), 'float32'); got {like!r:.80}"
            )
    # Updates need single precision. A frozen weight may stay as narrow as it is stored.
    return {
        name: jax.ShapeDtypeStruct(x.shape, jnp.float32 if architecture.trains(name) else x.dtype)
        for name, x in shapes.items()
    }


def _context(architecture: Architecture) -> ModelContext:
    """A field that a run does not record could change unseen, so reading it is an error."""

    class Context(ModelContext):
        __eq__, __hash__, __repr__ = object.__eq__, object.__hash__, object.__repr__

        def __getattribute__(self, name: str) -> Any:
            if name in architecture.hidden:
                reads = tuple(f for f in ALL_FIELDS if f == name or f not in architecture.hidden)
                raise UserError(
                    f"the model reads model.{name}, which its runs do not record; "
                    f"give its class the attribute `reads = {reads}`"
                )
            return super().__getattribute__(name)

    fields = dataclasses.fields(ModelContext)
    return Context(**{field.name: getattr(architecture, field.name) for field in fields})
