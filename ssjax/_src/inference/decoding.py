"""How outputs are made from a model: by a greedy or beam search, or by a draw."""

import dataclasses
import functools
import logging
import numbers
import sys
from typing import Any

from jaxtyping import Array, Int, Key

from ssjax._src.core.decoder import Decoder
from ssjax._src.core.sampling import sample_decode
from ssjax._src.core.search import beam_search, greedy_decode
from ssjax._src.errors import UserError, refuse_if
from ssjax._src.inference import wrappers
from ssjax.config import Eval

_SEARCH = ("beams", "length_penalty")
# The first three are in every draw's record. The last three act on whole outputs.
_SAMPLING = ("temperature", "top_k", "top_p", "min_p", "best_of", "restart", "checked")
MOST_DRAWS = 100
_LENGTHS = ("max_length", "prefix_tokens")
_LONGEST = 100_000
_IN_WORDS = {
    "top_k": "top-k {}",
    "top_p": "top-p {:g}",
    "min_p": "min-p {:g}",
    "best_of": "the likeliest of {}",
    "restart": "begun again below {:g}",
    "checked": "until the task allows it",
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Decoding:
    """The decoding options as they take effect. It draws if `temperature` is above 0.

    Make it with `of`, which resets options that have no effect, so that equal ways compare equal.
    `wrapper` goes around the model before anything is decoded or measured. A `max_length` of 0
    fits the data. With `prefix_tokens`, an output of plain text continues its text's beginning.
    """

    beams: int = 1
    length_penalty: float = 0.0
    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    best_of: int = 1
    restart: float = 0.0
    checked: bool = False
    max_length: int = 0
    prefix_tokens: int = 0
    wrapper: wrappers.Wrapper = dataclasses.field(default_factory=wrappers.Wrapper)

    @classmethod
    def of(cls, settings: Eval, **overrides: Any) -> "Decoding":
        """A run's settings, with the overrides that are not None on top.

        Any option of a draw, such as `top_p`, asks for one, in place of the run's beams.
        `beams` asks for a search, in place of the run's draws. A temperature of 0 never draws.
        """
        names = (*_SEARCH, *_SAMPLING, *_LENGTHS, *wrappers.OPTIONS)
        for name in overrides.keys() - names:
            raise UserError(f"{name} is no decoding option; choose from {', '.join(names)}")
        of_wrapper = {name: overrides.pop(name, None) for name in wrappers.OPTIONS}
        wrapper = wrappers.Wrapper.of(settings, **of_wrapper)
        given = {name: overrides.pop(name, None) for name in _LENGTHS}
        lengths = {
            n: _checked(n, getattr(settings, n) if x is None else x) for n, x in given.items()
        }
        way = cls._unwrapped(settings, overrides)
        return dataclasses.replace(way, **lengths, wrapper=wrapper)

    @classmethod
    def _unwrapped(cls, settings: Eval, overrides: dict[str, Any]) -> "Decoding":
        names = (*_SEARCH, *_SAMPLING)
        given = {name: _checked(name, x) for name, x in overrides.items() if x is not None}
        values = {name: _checked(name, getattr(settings, name)) for name in names} | given
        asked = [name for name in _SAMPLING if name in given]
        if asked:
            values["beams"] = given.get("beams", 1)
        elif "beams" not in given:
            asked = [name for name in _SAMPLING if values[name] != getattr(cls, name)]
        draws = bool(asked) and given.get("temperature") != 0
        if draws and values["beams"] > 1:
            raise UserError(
                f"beams={values['beams']} searches for the likeliest output, and "
                f"{asked[0]}={values[asked[0]]} draws one at random; set only one of them"
            )
        if values["beams"] > 1:
            return cls(beams=values["beams"], length_penalty=values["length_penalty"])
        if given.get("length_penalty"):
            logging.getLogger("ssjax").warning(
                "length_penalty ranks the beams of a search, so it has no effect with beams=1"
            )
        if not draws:
            return cls()
        if len(choosing := [n for n in _SAMPLING[4:] if values[n] != getattr(cls, n)]) > 1:
            raise UserError(
                f"{' and '.join(choosing)} each choose among drawn outputs; set only one of them"
            )
        drawing = {name: values[name] for name in _SAMPLING}
        drawing["temperature"] = values["temperature"] or 1.0
        return cls(**drawing)

    def require_fit(self, erasing: wrappers.Erasing, *, exact: bool) -> None:
        self.wrapper.require_fit(erasing)
        refuse_if(
            self.checked and not exact, "checked needs an exact task, and its data to evaluate"
        )
        if erasing and self.redraws:
            raise UserError(
                "best_of, restart and checked choose among a plain model's draws, and this one "
                "takes output back itself; leave them off"
            )

    @property
    def redraws(self) -> bool:
        """Whether an output can take more than one draw."""
        return self.best_of > 1 or self.restart > 0 or self.checked

    @property
    def _of_draw(self) -> dict[str, Any]:
        """The options of a draw, after its temperature, that are set."""
        return {
            n: getattr(self, n) for n in _SAMPLING[1:] if getattr(self, n) != getattr(Decoding, n)
        }

    @property
    def of_tokens(self) -> dict[str, Any]:
        """The options of `sample_decode`."""
        return {name: getattr(self, name) for name in _SAMPLING[:4]}

    @property
    def draws(self) -> bool:
        return self.temperature > 0

    @property
    def label(self) -> str:
        """In words, as in "beam search of width 3" or "sampling at temperature 0.7, top-k 5"."""
        return f"{self._way} with {self.wrapper.label}" if self.wrapper else self._way

    @property
    def _way(self) -> str:
        if self.draws:
            further = (_IN_WORDS[name].format(x) for name, x in self._of_draw.items())
            return ", ".join([f"sampling at temperature {self.temperature:g}", *further])
        if self.beams == 1:
            return "greedy decoding"
        penalty = f", length penalty {self.length_penalty:g}" if self.length_penalty else ""
        return f"beam search of width {self.beams}{penalty}"

    @property
    def name(self) -> str:
        """As part of a folder's name."""
        rest = "".join(f"-{name}{getattr(self, name)}" for name in _LENGTHS if getattr(self, name))
        rest += f"-{self.wrapper.name}" if self.wrapper else ""
        if not self.draws:
            return f"beams{self.beams}{rest}"
        further = "".join(f"-{name}{x}" for name, x in self._of_draw.items())
        return f"temperature{self.temperature}{further}{rest}"

    def record(self) -> dict[str, Any]:
        """What a score depends on. A search leaves the options of a draw out."""
        names = [
            *_SEARCH,
            *_SAMPLING[:3] * self.draws,
            *["prefix_tokens"] * bool(self.prefix_tokens),
        ]
        return {name: getattr(self, name) for name in names} | self._of_draw | self.wrapper.record()


def _checked(name: str, value: Any) -> Any:
    """The value as a plain int or float."""
    if name in _LENGTHS and isinstance(value, numbers.Integral) and int(value) > _LONGEST:
        raise UserError(f"{name} can be at most {_LONGEST:,}, got {value}")
    if name == "checked":
        refuse_if(not isinstance(value, bool), f"checked must be True or False, got {value!r}")
        return value
    if name == "best_of" and isinstance(value, numbers.Integral) and int(value) > MOST_DRAWS:
        raise UserError(f"best_of can be at most {MOST_DRAWS}, got {value}")
    if name in ("beams", "top_k", "best_of", *_LENGTHS):
        least = int(name in ("beams", "best_of"))
        if isinstance(value, numbers.Integral) and int(value) >= least:
            return int(value)
        raise UserError(f"{name} must be a whole number of at least {least}, got {value!r}")
    is_number = isinstance(value, numbers.Real)
    if name == "top_p" and not (is_number and 0 < value <= 1):
        raise UserError(f"top_p must be in (0, 1], got {value!r}")
    if name in ("min_p", "restart") and not (is_number and 0 <= value <= 1):
        raise UserError(f"{name} must be in [0, 1], got {value!r}")
    if not (is_number and 0 <= float(value) <= sys.float_info.max):
        raise UserError(f"{name} must be a finite number of at least 0, got {value!r}")
    return float(value)


def decode(
    keys: Key[Array, " batch"], model: Decoder, *, length: int, decoding: Decoding
) -> Int[Array, "batch time"]:
    """A program for a `Runner`: each row's output."""
    if isinstance(model, wrappers.OnlySampled):
        return model.decode(keys, functools.partial(decode, decoding=decoding), length)
    if decoding.draws:
        return sample_decode(keys, model, length=length, **decoding.of_tokens).tokens
    if decoding.beams == 1:
        return greedy_decode(model, length=length).tokens
    return beam_search(
        model, length=length, beams=decoding.beams, length_penalty=decoding.length_penalty
    ).tokens


def tempered_sample(
    keys: Key[Array, " batch"], model: Decoder, temperatures: Array, *, length: int
) -> Int[Array, "batch time"]:
    """A program for a `Runner`. It serves every temperature, and at 1 draws the model as it is."""
    if isinstance(model, wrappers.OnlySampled):
        search = functools.partial(tempered_sample, temperatures=temperatures)
        return model.decode(keys, search, length)
    return sample_decode(keys, model, length=length, temperature=temperatures[0]).tokens
