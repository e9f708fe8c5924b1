"""The fields of a model's config.json, each checked as it is read."""

import dataclasses
import math
from collections.abc import Iterable
from typing import Any

from ssjax._src.errors import UserError

FULL, SLIDING = "full_attention", "sliding_attention"
_ACTIVATIONS = {
    "gelu_new": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "gelu": "gelu",
    "relu": "relu",
    "silu": "silu",
    "swish": "silu",
}


@dataclasses.dataclass(frozen=True)
class Stated:
    """`name` is the model's, for messages."""

    name: str
    values: dict[str, Any]

    def refuse(self, field: str, value: Any, allowed: str) -> UserError:
        return UserError(
            f"{self.name}: config.json has {field}={value!r:.80}, which ssjax does not support; "
            f"choose a model with {allowed}"
        )

    def require_none(self, *fields: str) -> None:
        """Each is absent, null, false or empty."""
        for field in fields:
            if self.values.get(field):
                raise self.refuse(field, self.values[field], f"no {field}")

    def choice(self, field: str, allowed: Any, default: Any = None) -> Any:
        value = self.values.get(field, default)
        if value not in list(allowed):
            raise self.refuse(field, value, f"{field} of {' or '.join(map(str, allowed))}")
        return value

    def number(self, field: str, default: Any = None, kinds: tuple = (int, float)) -> Any:
        value = default if self.values.get(field) is None else self.values[field]
        if type(value) not in kinds or not 0 < value < math.inf:
            raise self.refuse(field, value, f"a positive {kinds[-1].__name__} there")
        return value

    def size(self, field: str, default: int | None = None) -> int:
        return self.number(field, default, (int,))

    def section(self, field: str) -> dict[str, Any]:
        """Empty if it is absent or null."""
        value = self.values.get(field) or {}
        if not isinstance(value, dict):
            raise self.refuse(field, value, "a JSON object there")
        return value

    def activation(self, field: str) -> str:
        return _ACTIVATIONS[self.choice(field, _ACTIVATIONS)]

    def by_layer(self, field: str, allowed: tuple, default: Iterable) -> list:
        """`default` has one entry for each layer, and so must the field."""
        usual = list(default)
        found = self.values.get(field) or usual
        if not isinstance(found, list) or len(found) != len(usual):
            raise self.refuse(field, found, f"one entry there for each of its {len(usual)} layers")
        for entry in found:
            if entry not in allowed:
                raise self.refuse(field, entry, f"only {' or '.join(map(str, allowed))} there")
        return found

    def windows(self, default: Iterable[bool], *, switch: str = "") -> tuple[int, ...]:
        """Each layer's window, or 0. With no layer_types, `default` says which layers slide.

        `switch` names a field that must be true for any to.
        """
        kinds = (SLIDING if slides else FULL for slides in default)
        sliding = [kind == SLIDING for kind in self.by_layer("layer_types", (FULL, SLIDING), kinds)]
        if any(sliding) and switch and not self.values.get(switch):
            raise self.refuse("layer_types", SLIDING, f"{switch} if a layer is to slide")
        return tuple(self.size("sliding_window") if slides else 0 for slides in sliding)

    def table(self) -> dict[str, Any]:
        """The fields of a layout that every family states alike."""
        dtype = self.values.get("dtype") or self.values.get("torch_dtype") or "float32"
        if dtype not in ("float32", "bfloat16", "float16"):
            raise self.refuse("dtype", dtype, "float32, bfloat16 or float16 weights")
        tied = self.choice("tie_word_embeddings", [True, False])
        return {"rows": self.size("vocab_size"), "tied": tied, "dtype": dtype}
