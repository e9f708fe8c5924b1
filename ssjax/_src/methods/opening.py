"""Builds the method that a config names, built in or a user's, through the one seam."""

import dataclasses
import functools
import importlib
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array

from ssjax._src.core.decoder import Decoder
from ssjax._src.core.loss import Loss
from ssjax._src.core.rollout import Rollout
from ssjax._src.data.batches import Batch
from ssjax._src.data.corpus import Corpus
from ssjax._src.errors import UserError, refuse_if
from ssjax._src.inference.runner import Oracle, Trained
from ssjax._src.methods.catalogue import KINDS
from ssjax._src.methods.seam import Decoders, Keys, Knobs, MethodContext
from ssjax._src.settings import user_code
from ssjax._src.settings.fields import flatten
from ssjax.config import Config

# The keys of a log's own lines.
_TAKEN = {"step", "loss", "nll", "epsilon", "reference_share", "replaced_tokens", "learning_rate"}


def method_on(config: Config, corpus: Corpus) -> "OpenMethod":
    """The method, ready for this data. An epoch is one pass over the training sequences."""
    method = open_method(config, config.train.batch_size / len(corpus.split("train").rows))
    refuse_if(
        method.read.get("method.target") == "optimal_completion"
        and corpus.tokeniser.rules.inner_ends,
        "optimal completion needs targets with no special token; set data.special_tokens=text",
    )
    if not method.has("prepare"):
        return method
    method.given.prepare(corpus)
    tokeniser = corpus.tokeniser
    return dataclasses.replace(method, data=(corpus.fingerprint, tokeniser.kind, tokeniser.state))


def constructor_of_method(kind: str) -> Any:
    make = user_code.find("method.kind", kind, KINDS)
    if kind in KINDS:
        module, name = make.split(":")
        make = getattr(importlib.import_module(f"{__package__}.{module}"), name)
    refuse_if(not callable(make), f"method.kind: {kind} must be a class")
    return make


def open_method(config: Config, epochs_a_step: float = 1.0) -> "OpenMethod":
    """With no data, everything is right but the knobs, and the loss of a method with `prepare`."""
    settings, train = config.method, config.train
    make = constructor_of_method(settings.kind)
    options = user_code.options_of(make, settings.options, "method.options", supplied=("context",))
    context = MethodContext(
        settings=settings,
        label_smoothing=train.label_smoothing,
        remat=train.remat,
        epochs_a_step=epochs_a_step,
    )
    given = user_code.call(make, options, context=context)
    refuse_if(
        not callable(getattr(given, "loss", None)),
        f"method.kind: {settings.kind} needs a method loss(self, keys, decoders, batch, knobs)",
    )
    if settings.kind not in KINDS:
        _refuse_weights(given, settings.kind)
    needs = getattr(given, "needs", ())
    refuse_if(
        not set(needs) <= {"teacher", "oracle"},
        f'method.kind: `needs` is a list that may hold "teacher" and "oracle", got {needs!r}',
    )

    flat = flatten(config) | getattr(given, "resolved", {})
    offered = [n for n in flat if n.startswith("method.") and not n.startswith("method.options.")]
    offered = [*offered, "train.label_smoothing", "train.remat"]
    offered.remove("method.checkpoint")
    takes_context = "context" in inspect.signature(make).parameters
    names = ["method.kind", *getattr(given, "fields", offered if takes_context else ())]
    names += ["method.checkpoint"] * ("teacher" in needs)
    if unknown := [name for name in names if name not in flat]:
        raise UserError(f"method.kind: `fields` names {unknown[0]!r}, which is no config field")
    read = {name: flat[name] for name in names}
    read |= {f"method.options.{name}": value for name, value in options.items()}
    return OpenMethod(given, user_code.rewritten(read, lambda code: code.identity))


def _refuse_weights(method: Any, kind: str) -> None:
    for path, node in nnx.iter_graph(dict(getattr(method, "__dict__", {}))):
        refuse_if(
            isinstance(node, nnx.Param),
            f"method.kind: {kind} holds the parameter {'.'.join(map(str, path))}, and only a "
            "model's parameters are trained. Put it in a model of your own or, if it is meant to "
            "stay as it is, keep it outside the method's attributes",
        )


@dataclasses.dataclass(frozen=True, eq=False)
class OpenMethod:
    """A method as the lab uses it, with every optional member filled in.

    Two are equal when they compile to the same program. `read` has the values of the fields and
    options that it reads, under their full names. `data` stands for the corpus, if it read that.
    """

    given: Any
    read: dict[str, Any]
    data: tuple = ()

    @functools.cached_property
    def _compiled_in(self) -> tuple:
        traced = {f"method.options.{name}" for name in self.traced} | set(self.traced)
        fixed = [(name, value) for name, value in self.read.items() if name not in traced]
        return (self.data, *(pair for pair in fixed if pair[0] != "method.checkpoint"))

    def __hash__(self) -> int:
        return hash(self._compiled_in)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, OpenMethod) and self._compiled_in == other._compiled_in

    def has(self, member: str) -> bool:
        return getattr(self.given, member, None) is not None

    @property
    def label(self) -> str:
        """The method in a line. By default its name and options."""
        options = [
            f"{name.removeprefix('method.options.')} = {value}"
            for name, value in self.read.items()
            if name.startswith("method.options.")
        ]
        return getattr(self.given, "label", ", ".join([type(self.given).__name__, *options]))

    @property
    def needs(self) -> Sequence[str]:
        """Which of "teacher", the frozen model in `method.checkpoint`, and "oracle" it uses."""
        return getattr(self.given, "needs", ())

    @property
    def traced(self) -> Sequence[str]:
        """Options and fields that act only through `knobs`, so that their runs share a program.

        Nothing can prove that of a user's method, and if untrue, one run gets another's value.
        """
        return getattr(self.given, "traced", ()) if self.read["method.kind"] in KINDS else ()

    @property
    def follows_reference(self) -> bool:
        """Whether it scores nothing past the references' ends, so that batches can be trimmed."""
        return getattr(self.given, "follows_reference", False)

    @property
    def stretch(self) -> int:
        """How many steps its decoders must hold for each position of the references."""
        return getattr(self.given, "stretch", 1)

    @property
    def is_teacher_forced(self) -> bool:
        """Whether it is plain maximum likelihood, whose model can judge its own audit."""
        return getattr(self.given, "is_teacher_forced", False)

    @property
    def held_sequences(self) -> Mapping[str, int]:
        """The numbers of sequences that it holds in memory, by the field that sets each."""
        return getattr(self.given, "held_sequences", {})

    @property
    def why_no_audit(self) -> str:
        """Empty for a method whose `present` shows a judge a prefix of tokens."""
        lacking = "its method has no `present`, which says what the model was fed"
        return getattr(self.given, "why_no_audit", "") or lacking * (not self.has("present"))

    def others(self, teacher: Trained | None, corpus: Corpus) -> dict[str, Any]:
        """What it `needs`, by name."""
        offered = {"teacher": teacher, "oracle": Oracle(corpus.vocabulary.size)}
        return {role: offered[role] for role in self.needs}

    def knobs(self, step: int) -> dict[str, float]:
        """The numbers of the update after `step` finished ones. They never cause a compilation."""
        return dict(self.given.knobs(step)) if self.has("knobs") else {}

    def warnings(self, steps: int) -> list[str]:
        """What is probably an oversight in a run of `steps` updates."""
        return list(self.given.warnings(steps)) if self.has("warnings") else []

    def loss(self, keys: Keys, decoders: Decoders, batch: Batch, knobs: Knobs) -> Loss:
        loss = self.given.loss(keys, decoders, batch, knobs)
        if not isinstance(loss, Loss) or any(jnp.ndim(x) for x in jax.tree.leaves(loss)):
            raise UserError(
                f"method.kind: {type(self.given).__name__}.loss must return an ssjax.Loss of "
                "single numbers, each summed over the batch"
            )
        if taken := _TAKEN & loss.extras.keys():
            raise UserError(
                f"method.kind: the log has a {taken.pop()!r} already; rename that extra"
            )
        return jax.tree.map(lambda x: jnp.asarray(x, "float32"), loss)

    def show(
        self, keys: Keys, decoders: Mapping[str, Decoder], reference: Array, knobs: Knobs
    ) -> tuple[Rollout, Decoder | None]:
        """For the audit: what the model is fed, and the decoder that labels it, if any does."""
        return self.given.present(keys, Decoders(**decoders), Batch(reference, None, None), knobs)
