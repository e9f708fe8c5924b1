"""From a config to what will be run. It makes every check, and compiles and writes nothing."""

import dataclasses
import functools
import json
import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from ssjax._src import files, sharding
from ssjax._src.data.batches import Batch, Batches, Bounds
from ssjax._src.data.corpus import Corpus, Split, describe_data
from ssjax._src.data.teacher_prompts import teacher_prompts
from ssjax._src.data.templates import require_unedited
from ssjax._src.data.unseen import encoding_warnings
from ssjax._src.errors import UserError, refuse_if
from ssjax._src.inference.decoding import Decoding, decode
from ssjax._src.measures.validation import check_measures, try_measures
from ssjax._src.methods.building import OpenMethod, as_decoded, method_on, open_method
from ssjax._src.models.architecture import Architecture, Parameters
from ssjax._src.models.catalogue import open_model
from ssjax._src.models.checks import check_model
from ssjax._src.runs import base, leaks
from ssjax._src.runs.folder import RunFolder
from ssjax._src.runs.frozen import open_frozen
from ssjax._src.runs.identity import STARTS, effective
from ssjax._src.runs.lineage import Start, own_chat, require_peer
from ssjax._src.settings import user_code
from ssjax._src.settings.fields import DEFAULTS, build, changed, check_fields, flatten, is_option
from ssjax._src.training.limits import check_positions, check_pretrained, check_sizes, check_weights
from ssjax._src.training.oversights import horizon_warnings
from ssjax._src.training.step import Numbers, Objective, State, Step, digest
from ssjax.config import Config

# Parameters times rows. Below it a step takes milliseconds, and a dispatch or a compilation costs
# more than padding does.
_SMALL = 32_000_000
# Rows are mostly padding if they are longer than this, and than four times the mean text.
_LONG_ROW = 128
_WORTH_SHARING = 8  # Tokens that begin every prompt, such as a system's turn.


@dataclasses.dataclass(frozen=True)
class Plan:
    """`implied` has the values that stand for defaults which have changed since the run began.

    `teacher_chat` is the teacher's chat template, if the method is to use that.
    """

    config: Config
    corpus: Corpus
    architecture: Architecture
    mesh: Mesh
    implied: Mapping[str, int] = dataclasses.field(default_factory=dict)
    teacher_chat: Mapping[str, Any] | None = None

    @classmethod
    def of(
        cls,
        config: Config,
        mesh: Mesh | None = None,
        *,
        compile_only: bool = False,
        folder: RunFolder | None = None,
        like: Mapping[str, Any] | None = None,
        implied: Mapping[str, int] | None = None,
        corpus: Corpus | None = None,
    ) -> "Plan":
        """`compile_only` allows a run that is too large to take place on this host.

        A run that has begun in `folder` goes on with the tokenisers and the revisions that it
        stored there. One that has not takes those of `like`, the manifest of another run,
        and is trained under `implied`. `corpus` stands in for the config's data.
        """
        check_fields(config)
        begun, implied = like, implied or {}
        if folder and folder.exists():
            begun, implied = folder.manifest, folder.manifest["implied"]
        flat = flatten(config)
        config = changed(config, {n: x for n, x in implied.items() if flat[n] == DEFAULTS[n]})
        config = _resolved(base.pinned(config, begun and begun["config"]))
        mesh = mesh or sharding.make_mesh(config.mesh.fsdp)
        is_same = begun and _tokens_of(begun["config"]) == _tokens_of(flatten(config))
        kept = begun["data"] if begun and is_same else {"fingerprint": None}
        corpus = corpus or base.corpus_of(config, kept | {"cuts_texts": bool(implied)})
        corpus.require("train")
        if is_same and base.is_pretrained(config) and "chat" in corpus.reading:
            require_unedited(config.data.chat_template, json.loads(corpus.tokeniser.state)["chat"])
        _check_fit(config, corpus, mesh.size)
        check_sizes(config, corpus, mesh, compile_only=compile_only)
        method = method_on(config, corpus)  # It may refuse the data, which it is now safe to load.
        model = open_model(config, describe_data(corpus))
        check_positions(model, corpus.split("train"), corpus.length, method)
        for name in model.shapes().keys() & method.shapes().keys():
            raise UserError(f"the model and the method both have a weight {name}; rename one")
        if model.has_base and not compile_only:
            check_pretrained(config, model, mesh)
        return cls(config, corpus, model, mesh, implied)

    def taught_by(self, teacher: Mapping[str, Any]) -> "Plan":
        """`teacher` is its manifest."""
        chat = own_chat(teacher, self.corpus)
        if chat and self.method.teacher_prompt is None:
            raise UserError(
                "method.checkpoint has another chat template than this run, and this method would "
                "give it the run's; choose a method that lets a teacher use its own"
            )
        return dataclasses.replace(self, teacher_chat=chat) if chat else self

    @functools.cached_property
    def split(self) -> Split:
        """What is trained on."""
        return self._taught(self.method)

    def _taught(self, method: OpenMethod) -> Split:
        split, template = self.corpus.split("train"), method.teacher_prompt or ""
        if not (template or self.teacher_chat):
            return split
        prompts = teacher_prompts(self.corpus, template, self.teacher_chat)
        return dataclasses.replace(split, teacher_prompts=prompts)

    def items(self, state: State) -> dict[str, Any]:
        """A state, or its shapes, as a checkpoint holds it."""
        return state.items() | {"parameters": base.stored(self.architecture, state.parameters)}

    @property
    def shapes(self) -> State:
        return State.shapes(self.architecture, self.method.shapes())

    @functools.cached_property
    def method(self) -> OpenMethod:
        method = method_on(self.config, self.corpus)
        if method.shares or not method.traced_fields:
            return method
        return dataclasses.replace(method, shares=self.is_traced(method))

    def is_traced(self, method: OpenMethod) -> bool:
        """Whether the step is the same program with all that is `traced` at its default."""
        flat = flatten(self.config)
        config = build({name: x for name, x in flat.items() if name not in method.traced_fields})
        try:
            usual = method_on(config, self.corpus)
        except UserError:  # An option has no default, or one that the others rule out.
            return False
        if usual.read == method.read:
            return True
        teacher = self.architecture if "teacher" in method.needs else None
        own, other = (
            self._step(dataclasses.replace(each, shares=False), teacher) for each in (method, usual)
        )
        split = self._taught(method)
        return all(
            digest(trace, own, shapes)
            and digest(trace, own, shapes) == digest(trace, other, shapes)
            for bounds in self._batches(split, own.objective).shapes
            for trace, shapes in self._programs(split, own, bounds)
        )

    @functools.cached_property
    def decoded(self) -> Architecture:
        """The model as validation reads it."""
        return as_decoded(self.config, self.architecture)

    def check_code(self) -> None:
        """Tries a user's model, method and measures, so that a mistake in them writes nothing."""
        if not user_code.references(flatten(self.config)):
            return
        shapes = self.shapes.parameters
        check_weights(shapes)
        check_model(self.architecture, self.corpus)
        batches, rows = self.batches(self.split), np.zeros(1, np.int32)
        batch = dataclasses.replace(batches.of_rows(rows, batches.shapes[-1]), rows=rows)
        loss = self.step(self.architecture if "teacher" in self.method.needs else None).objective
        given = shapes, shapes, Numbers.zeros((), self.method.knobs(0))
        if self.method.draw_samples:  # The reference stands in for each.
            drawn, log_probs = jax.eval_shape(loss.samples, *given, batch)
            reference = self.split.rows[rows].padded(drawn.shape[2])[:, None]
            batch = self.method.rewarded(batch, reference.repeat(drawn.shape[1], 1), log_probs)
        jax.eval_shape(loss, *given, batch)

        def outputs(parameters: Parameters, keys: jax.Array) -> jax.Array:
            model = self.decoded.decoder(parameters, batch.source, length=2)
            return decode(keys, model, length=2, decoding=Decoding.of(self.config.eval))

        if self.method.wraps:
            jax.eval_shape(outputs, shapes, jax.random.split(jax.random.key(0), 1))
        try_measures(self.config, self.corpus, self.decoded, self.mesh)

    def warnings(self, earlier_steps: int = 0) -> list[str]:
        """What is allowed, but probably not what was meant, in a run that follows earlier steps."""
        found = horizon_warnings(self.config, earlier_steps)
        found += self.method.warnings(self.config.train.steps)
        if self.config.train.label_smoothing and "train.label_smoothing" not in self.method.read:
            found.append(f"train.label_smoothing has no effect on the method {self.method.label}")
        prompt = self.config.data.prompt
        if self.corpus.source_kind == "none" and prompt != DEFAULTS["data.prompt"]:
            found.append("data.prompt has no effect on plain text, which has no source")
        if self.config.data.chat_template != "auto" and "chat" not in self.corpus.reading:
            found.append("data.chat_template has no effect on pairs without data.as_chat")
        if self.config.data.path:
            found += encoding_warnings(self.corpus)
            found += leaks.overlap(self.corpus, self.config.data.path)
        return found

    @functools.cached_property
    def teacher(self) -> RunFolder | None:
        """The frozen model that labels or generates the training data, if the method has one."""
        if "teacher" not in self.method.needs:
            return None
        folder = open_frozen(self.config.method.checkpoint, self.config, "method.checkpoint")
        if not folder.exists():
            raise UserError(f"method.checkpoint: {folder.path} is not a run folder")
        require_peer(folder, self.corpus, "method.checkpoint", self.method.teacher_prompt)
        leaks.require_unseen(folder, self.corpus, self.config, "method.checkpoint")
        return folder

    def open_judge(self) -> RunFolder | None:
        """The frozen model that stands for the truth on real text, if the config names one."""
        if self.corpus.exact or not self.config.eval.judge:
            return None
        folder = open_frozen(self.config.eval.judge, self.config, "eval.judge")
        require_peer(folder, self.corpus, "eval.judge")
        return folder

    @property
    def start(self) -> Start | None:
        return Start.of(self.config)

    @functools.cached_property
    def is_small(self) -> bool:
        parameters = sum(math.prod(x.shape) for x in self.architecture.shapes().values())
        usual = self.corpus.likely_lengths.mean()
        is_sparse = self.corpus.length > max(_LONG_ROW, 4 * usual)
        return parameters * self.config.train.batch_size < _SMALL and not is_sparse

    @property
    def batching(self) -> str:
        """Runs with this and their steps equal take batches of one shape, and stop together."""
        return repr((self.config.data, dataclasses.replace(self.config.train, continue_from="")))

    def step(self, teacher: Architecture | None) -> Step:
        """`teacher` is the frozen model's architecture, if the method has one."""
        return self._step(self.method, teacher)

    def _step(self, method: OpenMethod, teacher: Architecture | None) -> Step:
        optimizer, train = self.config.optimizer, self.config.train
        objective = Objective(
            architecture=self.architecture,
            method=method,
            teacher=teacher,
            remat=train.remat and self.architecture.can_remat,
            gathers_layers=self._gathers_layers(method),
        )
        return Step(
            objective=objective,
            mesh=self.mesh,
            accumulate=train.accumulate,
            clip_norm=optimizer.clip_norm,
            weight_decay=optimizer.weight_decay,
            betas=(optimizer.beta1, optimizer.beta2),
            is_small=self.is_small and self.mesh.size == 1,
        )

    def _gathers_layers(self, method: OpenMethod) -> bool:
        if self.mesh.shape["fsdp"] == 1 or not method.only_passes or method.needs:
            return False
        split, train = self.corpus.split("train"), self.config.train
        row = split.rows.lengths.mean() + (
            0 if split.prompts is None else split.prompts.lengths.mean()
        )
        rows = train.batch_size // (self.mesh.shape["data"] * train.accumulate)
        return not method.draw_samples and self.architecture.gathers_layers(rows * row)

    def batches(self, split: Split, teacher: Architecture | None = None) -> Batches:
        return self._batches(split, self.step(teacher).objective)

    def _batches(self, split: Split, objective: Objective) -> Batches:
        config, size = self.config, self.config.train.batch_size
        copies = sharding.copies(self.mesh, split=objective.stays_split)
        common = 0 if split.prompts is None else split.prompts.common
        begin_alike = split.groups is not None or common >= _WORTH_SHARING
        return Batches(
            split=split,
            seed=config.seed,
            size=size,
            rows=sharding.local_rows(self.mesh, size).astype("int32"),
            length=self.corpus.length,
            groups=copies * config.train.accumulate,
            tight=not self.is_small and objective.method.follows_reference,
            prompted=not self.is_small and self.architecture.packs_sources,
            shares_prompts=begin_alike and not config.model.dropout,
            with_arcs="oracle" in objective.method.needs,
        )

    def programs(
        self, step: Step, bounds: Bounds | None = None, runs: int = 1
    ) -> list[tuple[Callable, Batch]]:
        """As `Step.programs`, for a batch of these bounds, by default the largest."""
        return self._programs(self.split, step, bounds, runs)

    def _programs(
        self, split: Split, step: Step, bounds: Bounds | None, runs: int = 1
    ) -> list[tuple[Callable, Batch]]:
        batches = self._batches(split, step.objective)
        shapes = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(
                (batches.size, *x.shape[1:]), jax.dtypes.canonicalize_dtype(x.dtype)
            ),
            batches.of_rows(np.zeros(1, int), bounds or batches.shapes[-1]),
        )
        return step.programs(shapes, runs)


def _resolved(config: Config) -> Config:
    """The config as a run folder keeps it: with paths that hold in any working directory, and
    with the options that its model and its method take, defaults included."""
    flat = user_code.rewritten(flatten(config), user_code.Reference.pinned)
    flat |= {name: base.place_of(flat[name]) for name in base.FROZEN}
    paths = [
        "data.path",
        "eval.base_text",
        *STARTS,
        *["data.task"] * config.data.task.endswith(".py"),
    ]
    numbers = {name: float(flat[name]) for name in flat if isinstance(DEFAULTS.get(name), float)}
    options = {name: value for name, value in effective(config).items() if is_option(name)}
    options |= {name: flat[name] for name in user_code.code_fields(flat) if name in options}
    flat = {name: value for name, value in flat.items() if not is_option(name)}
    places = {name: str(files.absolute(flat[name])) for name in paths if flat[name]}
    return build(flat | numbers | options | places)


def _tokens_of(fields: Mapping[str, Any]) -> tuple:
    """What decides whose tokeniser a run has."""
    names = ("model.revision", "data.prompt", "data.chat_template") * base.names_base(fields)
    return tuple(fields.get(name, DEFAULTS[name]) for name in ("data.tokeniser", *names))


def _check_fit(config: Config, corpus: Corpus, devices: int) -> None:
    """Checks that valid fields fit each other, the data and the number of devices."""
    train, method = config.train, open_method(config)
    refuse_if(
        "oracle" in method.needs and not corpus.exact,
        "this method needs an exact task, and real text has no oracle; use checkpoint targets",
    )
    refuse_if(
        "teacher" in method.needs and not config.method.checkpoint,
        "this method needs a frozen model; set method.checkpoint to a run folder",
    )
    refuse_if(
        not train.steps
        and (not base.is_pretrained(config) or train.init_from or train.continue_from),
        "train.steps must be above 0, unless it is to leave a pretrained model untuned",
    )
    refuse_if(
        train.init_from and train.continue_from,
        "train.init_from and train.continue_from each give the first weights; set only one",
    )
    refuse_if(
        train.batch_size % (devices * train.accumulate),
        f"train.batch_size={train.batch_size} cannot be split evenly over {devices} devices and "
        f"train.accumulate={train.accumulate}",
    )
    refuse_if(
        train.eval_every and "val" not in corpus.loaders,
        "the dataset has no val split to choose a checkpoint on; set train.eval_every=0",
    )
    check_measures(config, corpus, method.erasing)
