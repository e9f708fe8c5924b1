"""From a config to what will be run. It makes every check, and compiles and writes nothing."""

import dataclasses
import functools
import json
import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from ssjax._src import files, sharding
from ssjax._src.data.batches import Batches
from ssjax._src.data.corpus import Corpus, Split, describe_data
from ssjax._src.data.pretrained import KIND
from ssjax._src.data.templates import require_unedited
from ssjax._src.data.unseen import encoding_warnings
from ssjax._src.errors import UserError, refuse_if
from ssjax._src.measures.trial import try_measures
from ssjax._src.measures.validation import check_measures
from ssjax._src.methods.opening import OpenMethod, method_on, open_method
from ssjax._src.models.architecture import LAYERED, Architecture
from ssjax._src.models.catalogue import open_model
from ssjax._src.models.checks import check_model
from ssjax._src.runs import base, leaks
from ssjax._src.runs.folder import RunFolder
from ssjax._src.runs.frozen import open_frozen
from ssjax._src.runs.identity import STARTS, effective
from ssjax._src.runs.peers import require_peer
from ssjax._src.runs.start import Start
from ssjax._src.settings import user_code
from ssjax._src.settings.checks import check_fields
from ssjax._src.settings.fields import DEFAULTS, build, changed, flatten, is_option
from ssjax._src.training.limits import check_positions, check_pretrained, check_sizes, check_weights
from ssjax._src.training.objective import Numbers, Objective
from ssjax._src.training.oversights import horizon_warnings
from ssjax._src.training.step import State, Step
from ssjax.config import Config

# Parameters times rows. Below it a step takes milliseconds, and a dispatch or a compilation costs
# more than padding does.
_SMALL = 32_000_000
_SLOTS = 25
# Rows are mostly padding if they are longer than this, and than four times the mean text.
_LONG_ROW = 128


@dataclasses.dataclass(frozen=True)
class Plan:
    """`implied` has the values that stand for defaults which have changed since the run began."""

    config: Config
    corpus: Corpus
    architecture: Architecture
    mesh: Mesh
    implied: Mapping[str, int] = dataclasses.field(default_factory=dict)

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
        check_positions(model, corpus, method)
        if base.is_pretrained(config) and not compile_only:
            check_pretrained(config, model, mesh)
        return cls(config, corpus, model, mesh, implied)

    def items(self, state: State) -> dict[str, Any]:
        """A state, or its shapes, as a checkpoint holds it."""
        return state.items() | {"parameters": base.stored(self.architecture, state.parameters)}

    @functools.cached_property
    def method(self) -> OpenMethod:
        return method_on(self.config, self.corpus)

    def check_code(self) -> None:
        """Tries a user's model, method and measures, so that a mistake in them writes nothing."""
        if not user_code.references(flatten(self.config)):
            return
        check_weights(self.architecture.shapes())
        check_model(self.architecture, self.corpus)
        split = self.corpus.split("train")
        rows = np.zeros(1, np.int32)
        batch = (
            self.batches(split)
            .assemble(split.rows[rows].padded(self.corpus.length), rows)
            ._replace(rows=rows)
        )
        teacher = self.architecture if "teacher" in self.method.needs else None
        loss = functools.partial(self.step(teacher).objective, capacity=self.corpus.length)
        shapes = self.architecture.shapes()
        jax.eval_shape(loss, shapes, shapes, Numbers.zeros((), self.method.knobs(0)), batch)
        try_measures(self.config, self.corpus, self.architecture, self.mesh)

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
        require_peer(folder, self.corpus, "method.checkpoint")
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
        usual = self.corpus.split("train").rows.lengths.mean()
        is_sparse = self.corpus.length > max(_LONG_ROW, 4 * usual)
        return parameters * self.config.train.batch_size < _SMALL and not is_sparse

    @property
    def slots(self) -> int:
        """The most updates that one dispatch takes."""
        return _SLOTS if self.is_small and self.mesh.size == 1 else 1

    @property
    def batching(self) -> str:
        """Runs with this and their steps equal take batches of one shape, and stop together."""
        return repr((self.config.data, dataclasses.replace(self.config.train, continue_from="")))

    def step(self, teacher: Architecture | None) -> Step:
        """`teacher` is the frozen model's architecture, if the method has one."""
        optimizer, train = self.config.optimizer, self.config.train
        objective = Objective(
            architecture=self.architecture,
            method=self.method,
            teacher=teacher,
            remat=train.remat and self.architecture.kind in LAYERED,
        )
        return Step(
            objective=objective,
            mesh=self.mesh,
            accumulate=train.accumulate,
            clip_norm=optimizer.clip_norm,
            weight_decay=optimizer.weight_decay,
            betas=(optimizer.beta1, optimizer.beta2),
        )

    def batches(self, split: Split, teacher: Architecture | None = None) -> Batches:
        config, size = self.config, self.config.train.batch_size
        copies = sharding.copies(self.mesh, split=self.step(teacher).objective.stays_split)
        return Batches(
            split=split,
            seed=config.seed,
            size=size,
            rows=sharding.local_rows(self.mesh, size).astype("int32"),
            length=self.corpus.length,
            groups=copies * config.train.accumulate,
            tight=not self.is_small and self.method.follows_reference,
            prompted=not self.is_small and base.is_pretrained(config),
            with_arcs="oracle" in self.method.needs,
        )


def _resolved(config: Config) -> Config:
    """The config as a run folder keeps it: with paths that hold in any working directory, and
    with the options that its model and its method take, defaults included."""
    flat = user_code.rewritten(flatten(config), user_code.Reference.pinned)
    flat |= {name: base.place_of(flat[name]) for name in base.FROZEN}
    paths = ["data.path", *STARTS, *["data.task"] * config.data.task.endswith(".py")]
    numbers = {name: float(flat[name]) for name in flat if isinstance(DEFAULTS.get(name), float)}
    options = {name: value for name, value in effective(config).items() if is_option(name)}
    options |= {name: flat[name] for name in user_code.code_fields(flat) if name in options}
    flat = {name: value for name, value in flat.items() if not is_option(name)}
    places = {name: str(files.absolute(flat[name])) for name in paths if flat[name]}
    return build(flat | numbers | options | places)


def _tokens_of(fields: Mapping[str, Any]) -> tuple:
    """What decides whose tokeniser a run has."""
    if fields["model.kind"] == KIND:
        return (
            fields["model.revision"],
            fields["data.prompt"],
            fields.get("data.chat_template", "auto"),
        )
    return (fields.get("data.tokeniser"),)


def _check_fit(config: Config, corpus: Corpus, devices: int) -> None:
    """Checks that valid fields fit each other, the data and the number of devices."""
    train, needs = config.train, open_method(config).needs
    refuse_if(
        "oracle" in needs and not corpus.exact,
        "this method needs an exact task, and real text has no oracle; use checkpoint targets",
    )
    refuse_if(
        "teacher" in needs and not config.method.checkpoint,
        "this method needs a frozen model; set method.checkpoint to a run folder",
    )
    refuse_if(
        not train.steps and (config.model.kind != KIND or train.init_from or train.continue_from),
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
    check_measures(config, corpus)
