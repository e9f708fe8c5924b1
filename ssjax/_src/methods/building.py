"""Builds the method that a config names, built in or a user's, through the one seam."""

import dataclasses
import functools
import importlib
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array

from ssjax._src.core.decoder import Decoder, first_features, vocabulary_size
from ssjax._src.core.loss import Loss
from ssjax._src.core.retry import Retrying
from ssjax._src.core.rollout import Rollout
from ssjax._src.data.batches import Batch
from ssjax._src.data.corpus import Corpus, describe_data
from ssjax._src.data.teacher_prompts import require_fillable
from ssjax._src.errors import UserError, refuse_if
from ssjax._src.inference.runner import Oracle, Trained
from ssjax._src.inference.wrappers import Around, Erasing, OnlySampled
from ssjax._src.methods.catalogue import KINDS
from ssjax._src.methods.seam import Decoders, Keys, Knobs, Members, MethodContext
from ssjax._src.models.architecture import Architecture, Parameters, constructor_of, supplied_to
from ssjax._src.models.catalogue import open_model
from ssjax._src.models.flax_modules import NnxModel
from ssjax._src.models.seam import blank_source, require_decoder
from ssjax._src.settings import user_code
from ssjax._src.settings.fields import flatten
from ssjax.config import Config

# Among a run's weights, this begins the names of the method's.
PREFIX = "method/"
# The keys of a log's own lines.
_TAKEN = {"step", "loss", "nll", "epsilon", "reference_share", "replaced_tokens", "learning_rate"}


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class OpenMethod(Members):
    """A method as the lab uses it. Two are equal when they compile to the same program.

    Attributes:
        given: What the constructor made. Its weights are only shapes, and `bound` fills them in.
        weights: What draws them, if it is an NNX module.
        read: The values of the fields and options that it reads, under their full names.
        shares: Whether `traced` is known to be true. If it were not, one run would get another's
            value. The tests show it of built-in methods, and a `Plan` of a user's.
        held: Stands for the data or the weights that its programs hold as constants.
    """

    given: Any
    weights: NnxModel | None
    read: dict[str, Any]
    shares: bool
    held: tuple = ()

    @functools.cached_property
    def traced_fields(self) -> list[str]:
        return [x for x in self.read if {x, x.removeprefix("method.options.")} & {*self.traced}]

    @functools.cached_property
    def _compiled_in(self) -> tuple:
        free = ["method.checkpoint", *(self.traced_fields if self.shares else ())]
        return self.held, tuple((name, x) for name, x in self.read.items() if name not in free)

    def __hash__(self) -> int:
        return hash(self._compiled_in)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, OpenMethod) and self._compiled_in == other._compiled_in

    @property
    def wraps(self) -> bool:
        """Whether inference needs it."""
        return bool(self.wrap_decoder or self.decode_outputs)

    @property
    def erasing(self) -> Erasing:
        return "backspaces" if self.decode_outputs else "retries" if self.retries else ""

    def shapes(self) -> Parameters:
        own = self.weights.shapes() if self.weights else {}
        return {PREFIX + name: jax.ShapeDtypeStruct(x.shape, "float32") for name, x in own.items()}

    def initial(self, seed: int, name: str) -> np.ndarray:
        assert self.weights
        return np.array(self.weights.initial(seed, name.removeprefix(PREFIX)), np.float32)

    def bound(self, parameters: Parameters) -> Any:
        """The method with its share of a run's weights in it."""
        if not self.shapes():
            return self.given
        graph, state, *rest = nnx.split(self.given, nnx.Param, ...)
        paths = (path for path, _ in nnx.to_flat_state(state))
        values = {path: parameters[PREFIX + "/".join(map(str, path))] for path in paths}
        return nnx.merge(graph, nnx.from_flat_state(values), *rest)

    def others(self, teacher: Trained | None, corpus: Corpus) -> dict[str, Any]:
        """What it `needs`, by name. Only a train step has the start."""
        offered = {"teacher": teacher, "oracle": Oracle(corpus.vocabulary.size)}
        return {role: offered[role] for role in self.needs if role in offered}

    def loss(
        self,
        keys: Keys,
        decoders: Decoders,
        batch: Batch,
        knobs: Knobs,
        parameters: Parameters | None = None,
    ) -> Loss:
        loss = self.bound(parameters or {}).loss(keys, decoders, batch, knobs)
        if not isinstance(loss, Loss) or any(jnp.ndim(x) for x in jax.tree.leaves(loss)):
            raise UserError(
                f"method.kind: {type(self.given).__name__}.loss must return an ssjax.Loss of "
                "single numbers, each summed over the batch"
            )
        for taken in _TAKEN & loss.extras.keys():
            raise UserError(f"method.kind: the log has a {taken!r} already; rename that extra")
        return jax.tree.map(lambda x: jnp.asarray(x, "float32"), loss)

    def samples(
        self, keys: Keys, decoders: Decoders, batch: Batch, knobs: Knobs, parameters: Parameters
    ) -> tuple[Array, Array | None]:
        """The tokens, and their log-probabilities if the method gives those."""
        found = self.bound(parameters).draw_samples(keys, decoders, batch, knobs)
        drawn, log_probs = found if isinstance(found, tuple) else (found, None)
        shape: tuple[int, ...] = getattr(drawn, "shape", ())
        refuse_if(
            len(shape) != 3 or shape[0] != len(keys),
            f"method.kind: draw_samples must give tokens [batch, draws, time] for {len(keys)} "
            f"rows, got {shape or type(drawn).__name__}",
        )
        return drawn, log_probs

    def rewarded(self, batch: Batch, samples: np.ndarray, log_probs: Any = None) -> Batch:
        """On the host."""
        batch = dataclasses.replace(batch, samples=samples, sample_log_probs=log_probs)
        if not self.reward_samples:
            return batch
        rewards = np.asarray(self.reward_samples(samples, batch.items), np.float32)
        refuse_if(
            rewards.shape != samples.shape[:2],
            f"method.kind: reward_samples must give a number for each of {samples.shape[:2]} "
            f"samples, got the shape {rewards.shape}",
        )
        return dataclasses.replace(batch, rewards=rewards)

    def show(
        self, keys: Keys, decoders: Mapping[str, Decoder], reference: Array, knobs: Knobs
    ) -> tuple[Rollout, Decoder | None]:
        """`present`, as the audit calls it."""
        return self.given.present(keys, Decoders(**decoders), Batch(reference, None, None), knobs)


def constructor_of_method(kind: str) -> Any:
    make = user_code.find("method.kind", kind, KINDS)
    if kind in KINDS:
        module, name = make.split(":")
        make = getattr(importlib.import_module(f"{__package__}.{module}"), name)
    refuse_if(not callable(make), f"method.kind: {kind} must be a class")
    return make


def method_on(config: Config, corpus: Corpus) -> OpenMethod:
    """The method, ready for this data. An epoch is one pass over the training sequences."""
    rows = corpus.split("train").rows
    model = functools.cache(lambda: open_model(config, describe_data(corpus)))
    method = open_method(config, config.train.batch_size / len(rows), model, rows.lengths)
    refuse_if(
        method.read.get("method.target") == "optimal_completion"
        and corpus.tokeniser.rules.inner_ends,
        "optimal completion needs targets with no special token; set data.special_tokens=text",
    )
    refuse_if(
        method.needs_targets and not corpus.has_targets,
        f"the method {method.label} learns from targets, and {config.data.path} has only prompts; "
        "use grpo, self_critical, or gkd with method.options.lmbda=1",
    )
    if method.teacher_prompt:
        require_fillable(method.teacher_prompt, corpus)
    if not method.prepare:
        return method
    method.prepare(corpus)
    data = (corpus.fingerprint, corpus.tokeniser.kind, corpus.tokeniser.state)
    return dataclasses.replace(method, held=data, **Members.stated_by(method.given))


def open_method(
    config: Config,
    epochs_a_step: float = 1.0,
    model: Callable[[], Architecture] | None = None,
    lengths: Any = MethodContext.mean_length,
) -> OpenMethod:
    """With the config alone, all is right but its knobs, its sizes and what `prepare` adds."""
    settings, train, kind = config.method, config.train, config.method.kind
    make = constructor_of_method(kind)
    signed = constructor_of(make)
    options = user_code.options_of(
        signed, settings.options, "method.options", supplied=supplied_to(make)
    )
    context = MethodContext(
        settings=settings,
        label_smoothing=train.label_smoothing,
        remat=train.remat,
        epochs_a_step=epochs_a_step,
        mean_length=float(np.mean(lengths)),
        length_deviation=float(np.std(lengths)),
        _sizes=(lambda: _sizes(model())) if model else None,
    )
    taken = inspect.signature(signed).parameters
    given, weights = _built(
        kind, make, options | {"context": context} if "context" in taken else options
    )
    refuse_if(
        not callable(getattr(given, "loss", None)),
        f"method.kind: {kind} needs a method loss(self, keys, decoders, batch, knobs)",
    )
    stated = Members.stated_by(given)
    own = Members(**stated)
    refuse_if(
        not set(own.needs) <= {"teacher", "oracle", "start"},
        'method.kind: `needs` is a list that may hold "teacher", "oracle" and "start", got '
        + repr(own.needs),
    )
    refuse_if(
        own.reuse != 1 and not (own.draw_samples and type(own.reuse) is int and own.reuse > 1),
        f"method.kind: {kind} can have a `reuse` only of whole updates, and with draw_samples",
    )
    refuse_if(
        own.reward_samples and not own.draw_samples,
        f"method.kind: {kind} has reward_samples, and no draw_samples to give it any",
    )

    flat = flatten(config) | dict(own.resolved)
    offered = [n for n in flat if n.startswith("method.") and not n.startswith("method.options.")]
    offered = [*offered, "train.label_smoothing", "train.remat"]
    offered.remove("method.checkpoint")
    names = ["method.kind", *(offered * ("context" in taken) if own.fields is None else own.fields)]
    names += ["method.checkpoint"] * ("teacher" in own.needs)
    if unknown := [name for name in names if name not in flat]:
        raise UserError(f"method.kind: `fields` names {unknown[0]!r}, which is no config field")
    read = {name: flat[name] for name in names}
    read |= {f"method.options.{name}": value for name, value in options.items()}
    read = user_code.rewritten(read, lambda code: code.identity)

    shown = (f"{name} = {read[f'method.options.{name}']}" for name in options)
    stated.setdefault("label", ", ".join([type(given).__name__, *shown]))
    if not (own.present or own.why_no_audit):
        stated["why_no_audit"] = "its method has no `present`, which says what the model was fed"
    return OpenMethod(**stated, given=given, weights=weights, read=read, shares=kind in KINDS)


def _built(kind: str, make: Any, arguments: dict[str, Any]) -> tuple[Any, NnxModel | None]:
    """The method, and if it is an NNX module, what draws its weights."""

    def construct(**more: Any) -> Any:
        try:
            return make(**arguments, **more)
        except ValueError as error:  # It refuses an option.
            raise user_code.blame(error) or UserError(str(error)) from None

    if "rngs" not in supplied_to(make):
        given = construct()
        for path, node in nnx.iter_graph(dict(getattr(given, "__dict__", {}))):
            refuse_if(
                isinstance(node, nnx.Param),
                f"method.kind: {kind} holds the parameter {'.'.join(map(str, path))}, which would "
                "not be trained; name a class that derives from nnx.Module",
            )
        return given, None
    draws = "rngs" in inspect.signature(constructor_of(make)).parameters
    # Keys of its own, since a model's module is given the same `rngs`.
    weights = NnxModel(lambda rngs: construct(**{"rngs": nnx.Rngs(rngs())} if draws else {}))
    return weights.module(weights.shapes()), weights


@functools.lru_cache(maxsize=32)
def _sizes(model: Architecture) -> tuple[int, int]:
    def logits_by_feature(parameters: Parameters) -> Array:
        decoder = model.decoder(parameters, blank_source(model), length=1)
        return jnp.zeros((first_features(decoder).shape[-1], vocabulary_size(decoder)))

    return jax.eval_shape(logits_by_feature, model.shapes()).shape


def as_decoded(config: Config, model: Architecture) -> Architecture:
    """The model as its method means it to be read. It takes the weights of both.

    A run is opened with no data, so the method is not prepared.
    """
    method = open_method(config, model=lambda: model)
    return _Decoded(model, method).as_architecture() if method.wraps else model


@dataclasses.dataclass(frozen=True)
class _Decoded(Around):
    method: OpenMethod

    @property
    def erasing(self) -> Erasing:
        return self.method.erasing

    def shapes(self) -> Parameters:
        return self.inner.shapes() | self.method.shapes()

    def steps_after(self, prompt: int) -> int:
        return self.inner.steps_after(prompt) // self.method.stretch

    def decoder(
        self, parameters: Parameters, source: Array, *, length: int, **options: Any
    ) -> Decoder:
        method, length = self.method.bound(parameters), self.method.stretch * length

        def plain_and_wrapped(source: Array) -> tuple[Decoder, Any]:
            model = self.inner.decoder(parameters, source, length=length, **options)
            wrap = method.wrap_decoder if self.method.wrap_decoder else lambda model: model
            return model, require_decoder(wrap(model))

        model, shown = plain_and_wrapped(source)
        refuse_if(
            isinstance(shown, Retrying) != (self.erasing == "retries"),
            "method.kind: a method has `retries = True`, and no `decode_outputs`, exactly when its "
            "`wrap_decoder` returns a result of ssjax.retrying",
        )
        if self.erasing == "retries":
            return dataclasses.replace(
                shown, of_rows=lambda rows: plain_and_wrapped(jnp.asarray(source)[rows])[1].proposal
            )
        return OnlySampled.of(model, shown, method.decode_outputs) if self.erasing else shown
