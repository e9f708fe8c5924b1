"""Scores a run's checkpoints, or a published model, on any data that it can read."""

import dataclasses
import functools
import json
import logging
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tqdm
from etils import epath

from ssjax._src import files, sharding
from ssjax._src.core.soundness import require_count
from ssjax._src.data.corpus import Corpus
from ssjax._src.data.unseen import left_out
from ssjax._src.errors import refuse_if
from ssjax._src.evaluation.base_text import beside_base
from ssjax._src.evaluation.samples import samples_of
from ssjax._src.inference.decoding import Decoding
from ssjax._src.inference.runner import ModelOrOracle, Oracle, Runner
from ssjax._src.measures import catalogue, matching, table
from ssjax._src.measures.outputs import validity
from ssjax._src.measures.scoring import score
from ssjax._src.measures.seam import Conditions, Measure
from ssjax._src.measures.subject import Subject
from ssjax._src.measures.validation import check_settings, conditions
from ssjax._src.runs import base, identity, leaks
from ssjax._src.runs.checkpoints import Damaged
from ssjax._src.runs.folder import EVALUATIONS, RunFolder
from ssjax._src.runs.frozen import Untuned, open_frozen
from ssjax._src.runs.lineage import require_peer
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
    those of `settings`, and `only` those that are wanted, if not all are. `for_page` adds what
    a page of one model shows: the entropy drift, and the references token by token.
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
    only: str = ""
    for_page: bool = False

    @classmethod
    def open(
        cls,
        folder: RunFolder,
        split: str,
        *,
        data: str | None = None,
        any_data: bool = False,
        judge: str | None = None,
        settings: Eval | None = None,
        measures: str = "",
        only: str = "",
        items: int = 0,
        **options: Any,
    ) -> "Evaluator":
        """`data` is where the run's dataset is now or, with `any_data`, any other dataset.

        `judge` is as `eval.judge`. `settings` take the place of the run's own fields under `eval`.
        `measures` adds to theirs, and one with the key of one of theirs replaces it. At most so
        many `items` are scored. `options` replace single fields under `eval`.
        """
        config = folder.config
        corpus = folder.any_corpus(data) if data and any_data else folder.corpus(data)
        settings = dataclasses.replace(settings or config.eval, **options)
        matching.check(settings, corpus.source_kind)
        check_settings(dataclasses.replace(settings, base_text=""))
        require_count("items", items, 0)
        rows = corpus.split(split).thinned(items)
        settings = matching.resolved(settings, rows.captions)
        mesh = sharding.nearest_mesh(config.mesh.fsdp)
        runner = Runner(mesh=mesh, split=rows, seed=config.seed, batch_size=settings.batch_size)
        truth: ModelOrOracle | None = None
        judged_by: int | str | None = None
        if corpus.exact:
            refuse_if(judge, "--judge is for real text; an exact task is judged by its oracle")
            truth, judged_by = Oracle(corpus.tokeniser.size), "oracle"
        elif judge := judge or settings.judge:
            judge = base.pinned_name(judge, config, config.eval.judge)
            peer = changed(config, {"data.path": data} if data else {})
            other = open_frozen(judge, peer, "the judge", folder.trust_code)
            require_peer(other, corpus, "the judge")
            step = other.find_step("best")
            truth, judged_by = other.model(step, runner.mesh), other.model_checksum(step)
        is_own = corpus.exact or base.place_of(judge or "") == config.eval.judge
        found = cls(
            folder, corpus, split, runner, truth, settings, judged_by, is_own, measures, only
        )
        for warning in () if corpus.exact else found._warnings(data or config.data.path):
            _logger.warning("%s", warning)
        return found

    @property
    def has_own_data(self) -> bool:
        return self.corpus.fingerprint == self.folder.manifest["data"]["fingerprint"]

    @functools.cached_property
    def counts(self) -> dict[str, int]:
        """What a reader of the scores must know of the examples. Each is left out if it is 0."""
        seen = not self.has_own_data and leaks.count_seen(self.folder, self.corpus, self.split)
        counts = {"left_out": self.runner.split.left_out, "seen_in_training": seen}
        return {name: count for name, count in counts.items() if count}

    def _warnings(self, path: str) -> Iterator[str]:
        if self.has_own_data and self.folder.config.train.steps:
            yield from leaks.overlap(self.corpus, path)
        if seen := self.counts.get("seen_in_training"):
            yield f"the run was trained on {seen:,} of these examples, so their scores are too good"
        if self.runner.split.left_out:
            yield left_out(self.corpus, self.corpus.split(self.split), self.split)

    def conditions(self, decoding: Decoding) -> Conditions:
        folder, judged = self.folder, self.judge is not None
        found = conditions(folder.config, self.corpus, decoding, judged, folder.erasing)
        has_text = bool(self.base_text or not self.has_own_data)
        return found._replace(
            has_base=has_text and base.is_pretrained(folder.config),
            is_trained_on=self.has_own_data and not isinstance(folder, Untuned),
        )

    @property
    def base_text(self) -> str:
        """The file behind `base_kl`. On other data than the run's, that data takes its place."""
        return self.settings.base_text if self.has_own_data else ""

    @functools.cached_property
    def further(self) -> dict[str, catalogue.Further]:
        """The measures that were asked for. A user's are loaded here, and only once."""
        found = catalogue.further_measures(self.settings.measures)
        found |= catalogue.further_measures(self.added, "--measures")
        named = (name for name in user_code.entries(self.only) if name not in found)
        return found | catalogue.further_measures(",".join(named), "--only")

    def measures(self, decoding: Decoding) -> list[Measure]:
        """With no run, a model gets what needs just its likelihood and one output an item."""
        on, further, names = self.conditions(decoding), self.further, user_code.entries(self.only)
        if self.has_own_data:
            catalogue.require_applicable(self.settings.measures, on)
        catalogue.require_applicable(self.added, on, "--measures")
        found = catalogue.evaluated(further, on, "" if names else self.settings.only)
        if names:
            asked = ",".join(name for name in names if name not in further)
            catalogue.require_applicable(asked, on, "--only")
            keys = {*names, *catalogue.further_measures(f"{asked},{self.added}")}
        elif isinstance(self.folder, Untuned):
            keys = {*table.LIKELIHOOD, *(table.OUTPUTS if on.source_kind != "none" else ())}
            keys |= {"entropy_drift"} if self.for_page else set()
        else:
            return found
        keys |= {*user_code.entries(self.added), *(() if names else further)}
        return [measure for measure in found if measure.key in keys]


@dataclasses.dataclass(frozen=True)
class Decoded:
    """One text an item, and on an exact task whether the task allows it."""

    texts: list[str]
    valid: np.ndarray | None


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """`items` has what intervals need, a row an item. `labels` describes each measure by key.

    `samples` gives the texts behind it, token by token, and takes a further pass of the model.
    """

    scores: dict[str, Any]
    items: dict[str, np.ndarray]
    labels: dict[str, dict[str, Any]]
    outputs: Decoded
    samples: Callable[[], dict[str, Any]]


def evaluate(
    evaluator: Evaluator,
    step: int,
    decoding: Decoding | None = None,
    *,
    progress: bool = False,
    out: epath.Path | None = None,
) -> Evaluation:
    """Measures a checkpoint afresh, and saves scores and outputs in `out` or the run's folder.

    `decoding` is by default that of the evaluator's settings. `progress` shows on standard error.
    """
    corpus, settings, further = evaluator.corpus, evaluator.settings, evaluator.further
    decoding = decoding or Decoding.of(settings)
    measures, is_run = evaluator.measures(decoding), not isinstance(evaluator.folder, Untuned)
    depends_on = identity.of_scores(
        corpus,
        evaluator.split,
        evaluator.runner.split,
        settings,
        decoding,
        checkpoint=evaluator.folder.model_checksum(step),
        judge=evaluator.judged_by,
        measures={key: each.identity for key, each in further.items()},
    )
    depends_on |= identity.of_own_settings(settings, evaluator.base_text, [x.key for x in measures])
    is_partial = evaluator.only or settings.only
    depends_on |= {"only": [measure.key for measure in measures]} if is_partial else {}
    other = None if evaluator.has_own_data else corpus
    model = evaluator.folder.model(step, evaluator.runner.mesh, other)
    shown = _Progress(f"evaluating step {step}", measures, shown=progress)
    with shown.bar:
        subject = Subject(
            runner=dataclasses.replace(evaluator.runner, on_batch=shown.show_rows),
            corpus=corpus,
            model=model,
            judge=evaluator.judge,
            decoding=decoding,
            settings=settings,
            beside_base=functools.partial(
                beside_base,
                evaluator.folder,
                corpus,
                evaluator.runner,
                model.parameters,
                evaluator.base_text,
            ),
        )
        scored = score(shown.measures(), subject)
    outputs = Decoded([], None)
    if (is_run and not evaluator.only) or "output_rows" in vars(subject):
        outputs = Decoded(list(subject.outputs), subject.once(validity) if corpus.exact else None)
    named = evaluator.folder.config.model
    scores = {
        **({} if is_run else {"model": named.name, "revision": named.revision}),
        "step": step,
        "split": evaluator.split,
        **evaluator.counts,
        "beams": decoding.beams,
        **({"decoding": decoding.label} if decoding.draws or decoding.wrapper else {}),
        **({} if corpus.exact else {"tokenize": settings.tokenize}),
        **scored.scores,
        "depends_on": depends_on,
    }
    if folder := out or (is_run and _place_for(evaluator, step, decoding, depends_on)):
        # The scores go first, because they say whose the folder is.
        files.write_json(folder / _SCORES, scores)
        if texts := outputs.texts:
            pairs = zip(evaluator.runner.split.result_ids, texts, strict=True)
            files.write_json(folder / _CAPTIONS, [{"image_id": i, "caption": c} for i, c in pairs])
            files.write_text(folder / _LINES, "".join(f"{_one_line(text)}\n" for text in texts))
    samples = functools.partial(samples_of, subject, scored, with_references=evaluator.for_page)
    return Evaluation(scores, scored.items, scored.labels, outputs, samples)


def evaluate_each(
    evaluator: Evaluator,
    steps: Sequence[int],
    decoding: Decoding | None = None,
    **options: Any,
) -> Iterator[dict[str, Any]]:
    """The scores of each whole step. A damaged one hides no other, and is raised at the end."""
    faults = []
    for step in steps:
        try:
            yield evaluate(evaluator, step, decoding, **options).scores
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
    is_whole = evaluator.runner.split is evaluator.corpus.split(evaluator.split)
    if evaluator.only or not (is_whole and evaluator.has_own_data):
        return ours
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
        counts = [settings.samples, settings.references, settings.enumerate_limit]
        counts += [settings.pass_k, settings.pass_samples]
        return counts, named, settings.only, settings.lowercase, settings.tokenize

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
