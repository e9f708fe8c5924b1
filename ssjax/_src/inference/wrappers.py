"""What the lab puts around a model at inference: a guard, a noisy channel, or its method."""

import dataclasses
import logging
import numbers
import sys
from collections.abc import Callable
from typing import Any, Literal, NoReturn, cast

from jaxtyping import Array

from ssjax._src.core.channel import noisy_channel
from ssjax._src.core.decoder import Decoder, Specials
from ssjax._src.core.guard import guard
from ssjax._src.core.retry import NO_NEXT_TOKEN
from ssjax._src.errors import Undefined, UserError, refuse_if
from ssjax._src.inference.runner import ModelOrOracle, Trained
from ssjax._src.models.architecture import Architecture, Parameters
from ssjax.config import Eval

# How a model takes output back, if it does, and why it then has no next-token probabilities.
Erasing = Literal["", "backspaces", "retries"]
NO_PROBABILITIES = {
    "backspaces": "the model was trained with backspaces or another way to take output back, so "
    "the probabilities of the text that survives cannot be computed",
    "retries": NO_NEXT_TOKEN,
}
_CHANCES = {
    "noisy_channel": "substitution",
    "channel_insertion": "insertion",
    "channel_deletion": "deletion",
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Wrapper:
    """The guard's or the noisy channel's options as they take effect. It is false if neither does.

    Make it with `of`, which sets idle options to 0, so that equal wrappers compare equal.
    """

    guard: float = 0.0
    guard_top_k: int = 0
    noisy_channel: float = 0.0
    channel_insertion: float = 0.0
    channel_deletion: float = 0.0
    channel_hypotheses: int = 0

    @classmethod
    def of(cls, settings: Eval, **overrides: Any) -> "Wrapper":
        """A run's settings, with the overrides that are not None on top.

        An override that turns one wrapper on takes the place of the run's other one.
        """
        for name in overrides.keys() - OPTIONS:
            raise UserError(f"{name} is no option of a wrapper; choose from {', '.join(OPTIONS)}")
        given = {name: _checked(name, x) for name, x in overrides.items() if x is not None}
        values = {name: _checked(name, getattr(settings, name)) for name in OPTIONS}
        if given.get("guard"):
            values |= dict.fromkeys(_CHANCES, 0.0)
        if any(map(given.get, _CHANCES)):
            values["guard"] = 0.0
        values |= given
        chances = {name: values[name] for name in _CHANCES if values[name]}
        listed = " and ".join(f"{name}={chance:g}" for name, chance in chances.items())
        refuse_if(
            values["guard"] and chances,
            f"guard={values['guard']:g} replaces an implausible token, and the noisy channel "
            f"({listed}) reinterprets it; set only one of them",
        )
        refuse_if(
            sum(chances.values()) >= 1,
            f"the noisy channel's chances must sum to less than 1, got {listed}",
        )
        for name, is_on in (("guard_top_k", values["guard"]), ("channel_hypotheses", chances)):
            values[name] *= bool(is_on)
            if name in given and not is_on:
                owner = "guard" if name == "guard_top_k" else "noisy_channel"
                logging.getLogger("ssjax").warning("%s has no effect with %s=0", name, owner)
        return cls(**values)

    def __bool__(self) -> bool:
        return self != Wrapper()

    @property
    def _chances(self) -> dict[str, float]:
        return {kind: getattr(self, name) for name, kind in _CHANCES.items() if getattr(self, name)}

    @property
    def label(self) -> str:
        """In words, as in "a guard at 0.01 (top 64)"."""
        if self.guard:
            blended = f"top {self.guard_top_k}" if self.guard_top_k else "all tokens"
            return f"a guard at {self.guard:g} ({blended})"
        chances = ", ".join(f"{kind} {chance:g}" for kind, chance in self._chances.items())
        return f"a noisy channel ({chances}, {self.channel_hypotheses} hypotheses)"

    @property
    def name(self) -> str:
        """As part of a folder's name."""
        if self.guard:
            return f"guard{self.guard}-top{self.guard_top_k}"
        chances = (f"{kind}{chance}" for kind, chance in self._chances.items())
        return "-".join([f"channel{self.channel_hypotheses}", *chances])

    def record(self) -> dict[str, Any]:
        """What a score depends on: the options of the wrapper that is on."""
        fields = dataclasses.asdict(self).items() if self else ()
        return {name: x for name, x in fields if name.startswith("guard") == bool(self.guard)}

    def batch_size(self, plain: int) -> int:
        """The rows that take as much memory as `plain` rows of the model alone."""
        return max(plain // max(self.channel_hypotheses, 1), 1)

    def around(self, model: Trained) -> Trained:
        if not self:
            return model
        self.require_fit(erasing_of(model))
        return Trained(_Wrapped(model.architecture, self).as_architecture(), model.parameters)

    def require_fit(self, erasing: Erasing) -> None:
        if self and erasing:
            raise UserError(
                f"{self.label} needs next-token probabilities, and {NO_PROBABILITIES[erasing]}; "
                "leave it off"
            )


OPTIONS = tuple(field.name for field in dataclasses.fields(Wrapper))


def _checked(name: str, value: Any) -> Any:
    """The value as a plain int or float."""
    if name in ("guard_top_k", "channel_hypotheses"):
        least = int(name == "channel_hypotheses")
        if isinstance(value, numbers.Integral) and int(value) >= least:
            return int(value)
        raise UserError(f"{name} must be a whole number of at least {least}, got {value!r}")
    is_number = isinstance(value, numbers.Real) and value is not True
    if not (is_number and 0 <= float(value) <= sys.float_info.max):
        raise UserError(f"{name} must be a number of at least 0, such as 0.01; got {value!r}")
    return float(value)


def is_wrapped(model: Trained) -> bool:
    """Whether it has a guard or a noisy channel."""
    return isinstance(model.architecture, _Wrapped)


def erasing_of(model: ModelOrOracle) -> Erasing:
    architecture = model.architecture if isinstance(model, Trained) else None
    return architecture.erasing if isinstance(architecture, Around) else ""


@dataclasses.dataclass(frozen=True, kw_only=True)
class OnlySampled(Decoder):
    """Stands for the text that a method makes, by `decode(keys, search, length)`. It cannot step.

    A text's probability is a sum over all the ways to make it, so whatever needs that is refused.
    `one_way` gives the probability of one of them.
    """

    one_way: Decoder
    decode: Callable[..., Array]

    @classmethod
    def of(cls, model: Decoder, one_way: Decoder, outputs: Callable[..., Array]) -> "OnlySampled":
        def decode(keys: Array, search: Callable[..., Array], length: int) -> Array:
            tokens = outputs(keys, model, search, length)
            refuse_if(
                getattr(tokens, "shape", None) != (len(keys), length),
                "method.kind: `decode_outputs` must return an array of tokens, [batch, length]",
            )
            return tokens

        def refuse(*arguments: object) -> NoReturn:
            raise Undefined(NO_PROBABILITIES["backspaces"])

        parts = {"state": model.state, "embed": model.embed, "step": refuse, "readout": refuse}
        ids = Specials.of(model)._asdict()
        return cls(**parts, **ids, rules=model.rules, one_way=one_way, decode=decode)


@dataclasses.dataclass(frozen=True)
class Around:
    """Stands in for an architecture. A subclass adds `decoder` and `steps_after`."""

    inner: Architecture

    @property
    def erasing(self) -> Erasing:
        return ""

    @property
    def name(self) -> str:
        return self.inner.name

    @property
    def stays_split(self) -> bool:
        return self.inner.stays_split

    def shapes(self) -> Parameters:
        return self.inner.shapes()

    def as_architecture(self) -> Architecture:
        """Those who run a model only hash its architecture, and use the members that this has."""
        return cast(Architecture, self)


@dataclasses.dataclass(frozen=True)
class _Wrapped(Around):
    wrapper: Wrapper

    def decoder(self, parameters: Parameters, source: Array, *, length: int) -> Decoder:
        options = self.wrapper
        if options.channel_deletion:  # Hypotheses then run ahead of the fed tokens.
            length += min(length, options.channel_hypotheses)
        model = self.inner.decoder(parameters, source, length=length)
        if options.guard:
            return guard(model, threshold=options.guard, top_k=options.guard_top_k)
        chances = {kind: getattr(options, name) for name, kind in _CHANCES.items()}
        return noisy_channel(model, **chances, hypotheses=options.channel_hypotheses, length=length)

    def steps_after(self, prompt: int) -> int:
        steps, options = self.inner.steps_after(prompt), self.wrapper
        if not options.channel_deletion:
            return steps
        return max(steps // 2, steps - options.channel_hypotheses)
