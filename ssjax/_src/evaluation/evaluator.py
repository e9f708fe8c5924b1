"""Scores a run's checkpoints, from its folder alone."""

import dataclasses
import functools
import json
import logging
import sys
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tqdm
from etils import epath

from ssjax._src import files, sharding
from ssjax._src.data.corpus import Corpus
from ssjax._src.errors import UserError
from ssjax._src.inference.decoding import Decoding
from ssjax._src.inference.runner import ModelOrOracle, Oracle, Runner
from ssjax._src.inference.wrappers import has_backspaces
from ssjax._src.measures import catalogue, matching
from ssjax._src.measures.outputs import validity
from ssjax._src.measures.scoring import score
from ssjax._src.measures.seam import Conditions, Measure
from ssjax._src.measures.subject import Subject
from ssjax._src.runs import base, identity, leaks
from ssjax._src.runs.checkpoints import Damaged
from ssjax._src.runs.folder import EVALUATIONS, RunFolder
from ssjax._src.runs.frozen import open_frozen
from ssjax._src.runs.peers import require_peer
from ssjax._src.settings import user_code
from ssjax._src.settings.fields import changed
from ssjax.config import Eval

_SCORES, _CAPTIONS, _LINES = "scores.json", "captions.json", "outputs.txt"
_logger = logging.getLogger("ssjax")


@dataclasses.dataclass(frozen=True)
class Evaluator:
    """A run set up for measuring on one split. `judge` knows, or estimates, the truth.

    `judged_by` is "oracle", the checksum of the judge's parameters, or None. `has_own_judge` is
    false for a judge other than the one in the run's settings. `added` names measures besides
    those of `settings`.
    """

    folder: RunFolder
    corpus: Corpus
    split: str
    runner: Runner
    judge: ModelOrOracle | None
    settings: Eval
    judged_by: int | str | None = None
    has_own_judge: bool = True
    added: str = ""

    @classmethod
    def open(
        cls,
        folder: RunFolder,
        split: str,
        *,
        data: str | None = None,
        judge: str | None = None,
        settings: Eval | None = None,
        measures: str = "",
        **options: Any,
    ) -> "Evaluator":
        """`data` is where the run's dataset is now, and `judge` is as `eval.judge`.

        `settings` take the place of the run's own fields under `eval`. `measures` adds to theirs,
        and one with the key of one of theirs replaces it. `options` replace `eval.lowercase` and
        `eval.tokenize`.
        """
        config, corpus = folder.config, folder.corpus(data)
        settings = dataclasses.replace(settings or config.eval, **options)
        matching.check(settings, corpus.source_kind)
        settings = matching.resolved(settings, corpus.split(split).captions)
        runner = Runner(
            mesh=sharding.nearest_mesh(config.mesh.fsdp),
            split=corpus.split(split),
            seed=config.seed,
            batch_size=settings.batch_size,
        )
        truth: ModelOrOracle | None = None
        judged_by: int | str | None = None
        if corpus.exact:
            if judge:
                raise UserError("--judge is for real text; an exact task is judged by its oracle")
            truth, judged_by = Oracle(corpus.tokeniser.size), "oracle"
        elif judge := judge or settings.judge:
            judge = base.pinned_name(judge, config, config.eval.judge)
            peer = changed(config, {"data.path": data} if data else {})
            other = open_frozen(judge, peer, "the judge", folder.trust_code)
            require_peer(other, corpus, "the judge")
            step = other.find_step("best")
            truth, judged_by = other.model(step, runner.mesh), other.model_checksum(step)
        for warning in () if corpus.exact else leaks.overlap(corpus, data or config.data.path):
            _logger.warning("%s", warning)
        is_own = corpus.exact or base.place_of(judge or "") == config.eval.judge
        return cls(folder, corpus, split, runner, truth, settings, judged_by, is_own, measures)

    @property
    def conditions(self) -> Conditions:
        on = Conditions(self.corpus.source_kind, self.corpus.exact, self.judge is not None)
        backspaces = has_backspaces(self.folder.config)
        return on._replace(guarded=self.settings.guard > 0, backspaces=backspaces)

    @functools.cached_property
    def further(self) -> dict[str, catalogue.Further]:
        """The measures that were asked for. A user's are loaded here, and only once."""
        found: dict[str, catalogue.Further] = {}
        for names, field in ((self.settings.measures, "eval.measures"), (self.added, "--measures")):
            catalogue.require_applicable(names, self.conditions, field)
            found |= catalogue.further_measures(names, field)
        return found


@dataclasses.dataclass(frozen=True)
class Outputs:
    """One text an item, and on an exact task whether the task allows it."""

    texts: list[str]
    valid: np.ndarray | None


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """`items` has what intervals need, a row an item. `labels` describes each measure by key."""

    scores: dict[str, Any]
    items: dict[str, np.ndarray]
    labels: dict[str, dict[str, Any]]
    outputs: Outputs


def evaluate(
    evaluator: Evaluator, step: int, decoding: Decoding | None = None, *, progress: bool = False
) -> Evaluation:
    """Measures one checkpoint afresh, and saves the scores and outputs in the run's folder.

    `decoding` is by default that of the evaluator's settings. `progress` shows on standard error.
    """
    corpus, settings, further = evaluator.corpus, evaluator.settings, evaluator.further
    decoding = decoding or Decoding.of(settings)
    depends_on = identity.of_scores(
        corpus,
        evaluator.split,
        settings,
        decoding,
        checkpoint=evaluator.folder.model_checksum(step),
        judge=evaluator.judged_by,
        measures={key: each.identity for key, each in further.items()},
    )
    on = evaluator.conditions._replace(guarded=decoding.wrapper.guard > 0)
    measures = catalogue.evaluated(further, on)
    model = evaluator.folder.model(step, evaluator.runner.mesh)
    shown = _Progress(f"evaluating step {step}", measures, shown=progress)
    with shown.bar:
        subject = Subject(
            runner=dataclasses.replace(evaluator.runner, on_batch=shown.show_rows),
            corpus=corpus,
            model=model,
            judge=evaluator.judge,
            decoding=decoding,
            settings=settings,
        )
        scored = score(shown.measures(), subject)
    outputs = Outputs(list(subject.outputs), subject.once(validity) if corpus.exact else None)
    scores = {
        "step": step,
        "split": evaluator.split,
        "beams": decoding.beams,
        **({"decoding": decoding.label} if decoding.draws or decoding.wrapper else {}),
        **({} if corpus.exact else {"tokenize": settings.tokenize}),
        **scored.scores,
        "depends_on": depends_on,
    }
    folder = _place_for(evaluator, step, decoding, depends_on)
    pairs = zip(evaluator.runner.split.result_ids, outputs.texts, strict=True)
    # The scores go first, because they say whose the folder is.
    files.write_json(folder / _SCORES, scores)
    files.write_json(folder / _CAPTIONS, [{"image_id": i, "caption": c} for i, c in pairs])
    files.write_text(folder / _LINES, "".join(f"{_one_line(text)}\n" for text in outputs.texts))
    return Evaluation(scores, scored.items, scored.labels, outputs)


def evaluate_each(
    evaluator: Evaluator,
    steps: Sequence[int],
    decoding: Decoding | None = None,
    *,
    progress: bool = False,
) -> Iterator[dict[str, Any]]:
    """The scores of each whole step. A damaged one hides no other, and is raised at the end."""
    faults = []
    for step in steps:
        try:
            yield evaluate(evaluator, step, decoding, progress=progress).scores
        except Damaged as error:
            faults.append(str(error))
    if faults:
        raise Damaged("\n".join(faults))


class _Progress:
    """A bar that counts measures, and names the present one and its rows."""

    def __init__(self, description: str, measures: Sequence[Measure], *, shown: bool) -> None:
        self._measures, self._label = measures, ""
        self.bar = tqdm.tqdm(
            desc=description,
            total=len(measures),
            # Measures differ too much in cost for a rate or a time left to mean anything.
            bar_format="{l_bar}{bar}| {n_fmt}/{total_fmt} measures [{elapsed}{postfix}]",
            disable=not shown,
            miniters=0,
            mininterval=0.1 if sys.stderr.isatty() else 30,
        )

    def measures(self) -> Iterator[Measure]:
        for measure in self._measures:
            self._label = measure.key
            self.bar.set_postfix_str(self._label, refresh=sys.stderr.isatty())
            yield measure
            self.bar.update()
        self.bar.set_postfix_str("", refresh=False)

    def show_rows(self, done: int, total: int) -> None:
        self.bar.set_postfix_str(f"{self._label}: {done:,}/{total:,} rows", refresh=False)
        self.bar.update(0)


def _one_line(text: str) -> str:
    return " ".join(text.splitlines())


def _place_for(
    evaluator: Evaluator, step: int, decoding: Decoding, depends_on: dict[str, Any]
) -> epath.Path:
    """A folder in which these scores overwrite none that depended on anything else.

    The run's own settings always get the plain name. What was there is copied to a tagged one.
    """
    name = f"{evaluator.split}-step{step}-{decoding.name}"
    plain = evaluator.folder.path / EVALUATIONS / name
    ours = plain.with_name(f"{name}-{_tag(depends_on)}")
    saved = (_SCORES, _CAPTIONS, _LINES)
    held = {n: (plain / n).read_bytes() for n in saved if files.size(plain / n)}
    if not held:
        return plain
    try:
        tag = _tag(json.loads(held[_SCORES])["depends_on"])
    except (ValueError, KeyError, TypeError):  # It is damaged, or does not say.
        tag = f"{zlib.crc32(b''.join(held.values())):08x}"
    theirs = plain.with_name(f"{name}-{tag}")
    if theirs == ours:
        return plain
    if not _is_own(evaluator, decoding):
        _logger.info("%s holds another evaluation, so this one is saved in %s", plain, ours)
        return ours
    for file, content in held.items():
        files.write_bytes(theirs / file, content)
    _logger.info("the earlier evaluation in %s is kept in %s", plain, theirs)
    return plain


def _is_own(evaluator: Evaluator, decoding: Decoding) -> bool:
    """Whether all that the folder's name leaves unsaid is as in the run's own settings."""

    def unsaid(settings: Eval) -> tuple:
        named = user_code.rewritten({"eval.measures": settings.measures}, lambda x: x.identity)
        counts = settings.samples, settings.references, settings.enumerate_limit
        return counts, named, settings.lowercase, settings.tokenize

    own = matching.resolved(evaluator.folder.config.eval, evaluator.runner.split.captions)
    return (
        evaluator.has_own_judge
        and not evaluator.added
        and decoding.max_length == own.max_length
        and (decoding.beams == 1 or decoding.length_penalty == own.length_penalty)
        and unsaid(evaluator.settings) == unsaid(own)
    )


def _tag(depends_on: Any) -> str:
    return f"{zlib.crc32(json.dumps(depends_on, sort_keys=True).encode()):08x}"
