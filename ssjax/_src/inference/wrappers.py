"""What the lab puts around a model at inference: a guard, a noisy channel, or backspaces."""

import dataclasses
import logging
import numbers
import sys
from typing import Any, cast

from jaxtyping import Array

from ssjax._src.core import backspace
from ssjax._src.core.channel import noisy_channel
from ssjax._src.core.decoder import Decoder
from ssjax._src.core.guard import guard
from ssjax._src.errors import UserError, refuse_if
from ssjax._src.inference.runner import Trained
from ssjax._src.models.architecture import Architecture, Parameters
from ssjax.config import Config, Eval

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
        self.require_fit(backspaces=isinstance(model.architecture, _Backspacing))
        return _with(_Wrapped(model.architecture, self), model)

    def require_fit(self, *, backspaces: bool) -> None:
        refuse_if(
            self and backspaces,
            f"{self.label} needs the model's next-token probabilities, and a model that was "
            "trained with backspaces has none for the text that survives; leave it off",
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


def has_backspaces(config: Config) -> bool:
    return config.method.kind == "backspace"


def is_wrapped(model: Trained) -> bool:
    return isinstance(model.architecture, _Wrapped)


def is_only_sampled(model: Trained) -> bool:
    """Whether it has no next-token probabilities, so that only samples show what it would say."""
    return isinstance(model.architecture, _Backspacing)


def as_trained(model: Trained, config: Config) -> Trained:
    """A run's model as its training means it to be read."""
    return _with(_Backspacing(model.architecture), model) if has_backspaces(config) else model


def _with(architecture: "_Around", model: Trained) -> Trained:
    # A runner only hashes an architecture, and uses the members that these classes have.
    return Trained(cast(Architecture, architecture), model.parameters)


@dataclasses.dataclass(frozen=True)
class _Around:
    inner: Architecture

    @property
    def stays_split(self) -> bool:
        return self.inner.stays_split

    def shapes(self) -> Parameters:
        return self.inner.shapes()


@dataclasses.dataclass(frozen=True)
class _Wrapped(_Around):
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


@dataclasses.dataclass(frozen=True)
class _Backspacing(_Around):
    def decoder(self, parameters: Parameters, source: Array, *, length: int) -> Decoder:
        model = self.inner.decoder(parameters, source, length=backspace.STRETCH * length)
        return backspace.Surviving.of(model)

    def steps_after(self, prompt: int) -> int:
        return self.inner.steps_after(prompt) // backspace.STRETCH
