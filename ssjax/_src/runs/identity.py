"""Is this the same run? Resume, sweeps, reports and `compare` all ask here.

An `Identity` is all that a result depends on. `differences` says how two differ, and what would
mend each difference. `unshared` says which measures two results cannot be compared on.

A report needs no JAX, so what does is imported where it is used.
"""

from __future__ import annotations

import dataclasses
import enum
import hashlib
import json
import os
import re
from collections.abc import Collection, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from ssjax._src.errors import UserError
from ssjax._src.measures import matching, table
from ssjax._src.settings import user_code
from ssjax._src.settings.fields import DEFAULTS, flatten, is_option
from ssjax.config import Config, Eval

if TYPE_CHECKING:
    from ssjax._src.data.corpus import Corpus, Split
    from ssjax._src.inference.decoding import Decoding

Fields = Mapping[str, Any]

# In place of a model's name, an arm can want its baseline's model under the same seed, or the
# start that the sweep trains for each seed.
BASELINE, PRETRAINED, NO_AUDIT = "baseline", "pretrained", "no audit"
STARTS = ("train.init_from", "train.continue_from")
# These change where and how a run is computed or watched, not what it learns.
_NO_EFFECT = (
    *("train.log_every", "train.checkpoint_every", "train.accumulate", "train.remat"),
    *("mesh.fsdp", "data.memory_gb", "eval.batch_size"),
)
# What these lead to has a place of its own in an identity, so that a folder or a file can move.
_ELSEWHERE = ("train.steps", "data.path", "model.name", "method.checkpoint", "eval.judge", *STARTS)
# The settings under `eval` with which a run that arms share chose its checkpoint.
_VALIDATED_WITH = "validated_with"
# A share of a text's bytes.
_NEGLIGIBLE_LOSS = 0.001
_DECODING = (
    *("eval.beams", "eval.length_penalty", "eval.temperature", "eval.top_k", "eval.top_p"),
    *("eval.min_p", "eval.best_of", "eval.restart", "eval.checked"),
    *("eval.lowercase", "eval.tokenize"),
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Identity:
    """A model is named by the checksum of its weights, and "" is none. None is not on record.

    Attributes:
        config: The fields and options that were read, as they took effect. A user's code is
            `NAME@DIGEST`.
        steps: The updates asked for. A run that stopped early has done fewer.
        fingerprint: The data's.
        columns: That of its rows' other columns, which a prompt, a measure or a reward may read.
        tokens: The digest of the tokenisers.
        start: The model whose weights the run began from.
        teacher: The frozen model that it learnt from.
        judge: The model that stood for the truth in its scores.
        auditor: The same for its audit, which is added later, and can be redone alone.
        split: The one that was scored.
        outdated: Why today's ssjax would give the same checkpoint other scores.
    """

    config: Fields = dataclasses.field(default_factory=dict)
    steps: int | None = None
    fingerprint: str | None = None
    columns: str | None = None
    tokens: str | None = None
    start: str | None = None
    teacher: str | None = None
    judge: str | None = None
    auditor: str | None = None
    split: str | None = None
    outdated: str | None = None

    @classmethod
    def read(cls, record: Fields) -> Identity:
        """From a result, or from what an arm of `sweep.json` wants."""
        names = (field.name for field in dataclasses.fields(cls))
        return cls(**{name: record[name] for name in names if record.get(name) is not None})

    def record(self) -> dict[str, Any]:
        return {name: x for name, x in dataclasses.asdict(self).items() if x is not None}

    def but(self, **changes: Any) -> Identity:
        return dataclasses.replace(self, **changes)


def model_name(checksum: int | None) -> str:
    return "" if checksum is None else f"{checksum:08x}"


def tokens_digest(data: Fields) -> str:
    """Of a result of `describe_data`. The rules that cut text count, as well as the tokens."""
    sides = ("", "source_")
    return _digest([data.get(side + key) for side in sides for key in ("vocabulary", "tokeniser")])


def _digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


def _file_digest(path: str) -> str:
    try:
        with open(os.path.expanduser(path), "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]
    except OSError:  # What reads it will say so.
        return "gone"


def effective(config: Config) -> dict[str, Any]:
    """The fields that the run's training or evaluation reads. A user's file is `NAME@DIGEST`."""
    from ssjax._src.data.tokenisers import tokeniser_fields
    from ssjax._src.methods.building import open_method
    from ssjax._src.models.catalogue import abilities_of, model_fields

    unused = {
        "sweep": True,
        # The data, the model and the method say which of these they read.
        "data model method train.label_smoothing train.remat": True,
        "eval.judge": not config.data.path,
        "eval.enumerate_limit": bool(config.data.path),
        "optimizer.final_fraction": not config.optimizer.decay_steps,
        "train.select train.patience train.eval_items": not config.train.eval_every,
    }
    prefixes = tuple(f"{name}." for names, idle in unused.items() if idle for name in names.split())
    flat = flatten(config)
    read = {name: value for name, value in flat.items() if not f"{name}.".startswith(prefixes)}
    can = abilities_of(config)
    read |= (
        tokeniser_fields(config, has_base=can.has_base)
        | model_fields(config)
        | open_method(config).read
    )
    if can.can_remat and (can.has_base or config.train.remat):
        read["train.remat"] = config.train.remat
    in_order = {name: read[name] for name in DEFAULTS if name in read} | read
    return user_code.rewritten(in_order, lambda code: code.identity)


def _fields(config: Config, corpus: Corpus, split: str) -> dict[str, Any]:
    """Those that a result on this split depends on, with what the data decides filled in."""
    fields = {n: x for n, x in effective(config).items() if n not in (*_NO_EFFECT, *_ELSEWHERE)}
    if fields.get("data.task", "").endswith(".py"):  # The fingerprint stands for its rules.
        del fields["data.task"]
    if "data.chat_template" in fields:  # The tokens stand for what its file holds.
        fields["data.chat_template"] = os.path.basename(config.data.chat_template)
    if config.eval.base_text:
        fields["eval.base_text"] = _file_digest(config.eval.base_text)
    if not (corpus.exact or config.eval.max_length):
        fields["eval.max_length"] = corpus.output_length(corpus.split(split))
    for name, side in (("eval.tokenize", split), ("method.options.tokenize", "train")):
        is_ours = name == "eval.tokenize" or config.method.kind in user_code.REWARDED
        if is_ours and fields.get(name) == matching.AUTO:
            references = [] if corpus.exact else corpus.split(side).captions
            fields[name] = matching.resolved(Eval(), references).tokenize
    return fields


def of_data(data: Fields) -> Identity:
    """Of a result of `describe_data`."""
    fingerprint, columns = data["fingerprint"], data.get("columns")
    return Identity(fingerprint=fingerprint, columns=columns, tokens=tokens_digest(data))


def of_settings(config: Config, corpus: Corpus) -> Identity:
    """Of a run's settings alone, as they take effect in training and validation."""
    return Identity(config=_fields(config, corpus, "val" if "val" in corpus.loaders else "train"))


def of_result(config: Config, trained: Config, corpus: Corpus, **models: str) -> Identity:
    """Of a sweep's run under any seed. `models` name its start, teacher, judge and auditor.

    `trained` is the config of its run, which may be shared, and so have other fields under `eval`.
    """
    from ssjax._src.data.corpus import describe_data
    from ssjax._src.runs.base import hub_name, is_pretrained

    fields = _fields(config, corpus, config.sweep.split)
    del fields["seed"]
    if is_pretrained(config) and hub_name(config.model.name):
        fields["model.name"] = config.model.name  # For the reader. A folder's path is left out.
    fields["sweep.pretrain_steps"] = config.sweep.pretrain_steps
    if trained.eval != config.eval:
        chose, scored = of_settings(trained, corpus), of_settings(config, corpus)
        found = differences(chose, scored, choosing(trained, corpus.source_kind))
        if names := sorted(each.name for each in found if each.remedy is Remedy.REFUSE):
            fields[_VALIDATED_WITH] = " ".join(f"{n}={chose.config[n]}" for n in names)
    return of_data(describe_data(corpus)).but(
        config=fields, steps=config.train.steps, split=config.sweep.split, outdated="", **models
    )


def choosing(config: Config, source_kind: str) -> tuple[str, ...]:
    """The fields under `eval` that validation reads to choose a checkpoint."""
    from ssjax._src.measures.validation import selected

    key = selected(config, source_kind)
    if not config.train.eval_every or key in table.LIKELIHOOD:
        return ()
    further = ["eval.measures", "eval.samples", "eval.enumerate_limit"]
    further += ["eval.pass_k", "eval.pass_samples"] * (key == "pass_at_k")
    return _DECODING if key in table.OUTPUTS else (*_DECODING, *further)


class Remedy(enum.Enum):
    """What brings finished work up to date."""

    RESCORE = enum.auto()
    TRAIN_ON = enum.auto()
    RESTART = enum.auto()
    REFUSE = enum.auto()  # It would replace another experiment.


class Difference(NamedTuple):
    name: str
    remedy: Remedy
    words: str


def differences(before: Identity, now: Identity, chose: Collection[str] = ()) -> list[Difference]:
    """How work that was done differs from what is wanted. `chose` are fields of `choosing` that
    have chosen a checkpoint. Whether it has the right audit is for `audit_fault` to say."""
    found = list(_other_fields(before.config, now.config, chose))
    is_more = (before.steps or 0) < (now.steps or 0)
    for name, remedy, words in (
        (
            "steps",
            Remedy.TRAIN_ON if is_more else Remedy.REFUSE,
            f"it has done {before.steps} steps, not {now.steps}",
        ),
        ("fingerprint", Remedy.REFUSE, "it is from another dataset"),
        ("columns", Remedy.REFUSE, "its data had other columns"),
        ("tokens", Remedy.REFUSE, "it has other tokens"),
        ("start", Remedy.RESTART, f"it began from {'other' if before.start else 'fresh'} weights"),
        ("teacher", Remedy.RESTART, "it learnt from another teacher"),
        ("judge", Remedy.RESCORE, "it was scored with another judge"),
        ("split", Remedy.RESCORE, f"it was scored on {before.split}, not {now.split}"),
        ("outdated", Remedy.RESCORE, before.outdated or ""),
    ):
        was, wanted = getattr(before, name), getattr(now, name)
        # Other tokens follow from other data or settings, and need no mention beside them.
        follows = name == "tokens" and any(each.remedy is Remedy.REFUSE for each in found)
        if None not in (was, wanted) and was != wanted and not follows:
            found.append(Difference(name, remedy, words))
    return found


def _other_fields(before: Fields, now: Fields, chose: Collection[str]) -> Iterator[Difference]:
    """A field that is no longer read does not count, since what made it idle differs too.

    One that was not read before counts from its default. An option has none.
    """
    optional = [name for name in before if is_option(name) or name == _VALIDATED_WITH]
    for name in dict.fromkeys([*now, *optional]):
        was, wanted = before.get(name, DEFAULTS.get(name)), now.get(name)
        if name in (*_NO_EFFECT, *_ELSEWHERE) or _is_same(was, wanted):
            continue
        # A user's model could not read a field that its result does not record.
        is_unread = name.startswith("model.") and name not in before and not is_option(name)
        if is_unread and "@" in str(before.get("model.kind")):
            continue
        is_free = name == _VALIDATED_WITH or (name.startswith("eval.") and name not in chose)
        if name == "eval.length_penalty":
            is_free |= before.get("eval.beams") == now.get("eval.beams") == 1
        elif name == "eval.measures":
            later = user_code.entries(str(wanted))
            is_free |= all(any(_is_same(x, y) for y in later) for x in user_code.entries(str(was)))
        remedy = Remedy.RESCORE if is_free else Remedy.REFUSE
        yield Difference(name, remedy, _in_words(name, was, wanted))


def _is_same(was: Any, wanted: Any) -> bool:
    """A digest that says nothing of a file's modules matches that file with any."""
    if was == wanted or not (isinstance(was, str) and isinstance(wanted, str)):
        return was == wanted
    return bool(re.fullmatch(re.sub(r"@\w{16}\b", r"\g<0>(_\\w{16})?", re.escape(was)), wanted))


def _in_words(name: str, was: Any, wanted: Any) -> str:
    if name == "model.revision":
        return f"its pretrained model has the revision {was}, and model.name now gives {wanted}"
    (thing, _, digest), (other, _, _) = str(was).partition("@"), str(wanted).partition("@")
    if digest and thing == other and name not in ("eval.measures", "data.prompt"):
        return (
            f"the file of {name}={thing}, or a module that it imports, has changed (the run has "
            f"its copy in code/{digest})"
        )
    return f"{name} was {was!r} and is now {wanted!r}"


def refuse(found: Collection[Difference], where: object) -> None:
    """Raises if any of these cannot be mended. `where` is a run's folder, or its result."""
    if causes := [each.words for each in found if each.remedy is Remedy.REFUSE]:
        raise UserError(
            f"{where} holds a different run: {', '.join(causes)}; undo that, or use a new --workdir"
        )


def in_sweep(
    result: Fields, wanted: Identity, baseline: Fields | None, chose: Collection[str] = ()
) -> list[Difference]:
    """Why a result does not stand. `baseline` is that of the arm's baseline under the same seed,
    if that one stands."""
    has, start, teacher = result["identity"], wanted.start, wanted.teacher
    if start == PRETRAINED:
        start = (baseline["identity"] if baseline else has).start or PRETRAINED
    if teacher != BASELINE:
        return differences(has, wanted.but(start=start), chose)
    found = differences(has, wanted.but(start=start, teacher=None), chose)
    fault = _not_the_baseline("teacher", has.teacher, baseline)
    return found + [Difference("teacher", Remedy.RESTART, fault)] * bool(fault)


def audit_fault(result: Fields, wanted: Identity, baseline: Fields | None) -> str:
    """Why the audit of a result that stands does not, if it has one."""
    if "audit" not in result or wanted.auditor is None:
        return ""
    auditor = result["audit"].get("auditor")
    if wanted.auditor == BASELINE:
        return _not_the_baseline("judge", auditor, baseline)
    if wanted.auditor == NO_AUDIT:
        return "its judge is no longer in the sweep"
    return "" if auditor == wanted.auditor else "it had another judge"


def _not_the_baseline(role: str, model: str | None, baseline: Fields | None) -> str:
    if baseline is None:
        return f"its {role}, the baseline, has no result that stands"
    is_same = model == baseline.get("model")
    return "" if is_same else f"its {role} is not the baseline's present model"


def of_scores(
    corpus: Corpus,
    split: str,
    rows: Split,
    settings: Eval,
    decoding: Decoding,
    *,
    checkpoint: int,
    judge: int | str | None,
    measures: Mapping[str, str],
) -> dict[str, Any]:
    """An evaluation's `depends_on`. `measures` has the code behind each further measure.

    `rows` are the items of the split that were scored.
    """
    from ssjax._src.data.corpus import describe_data

    data, is_whole = describe_data(corpus), rows is corpus.split(split) and not rows.left_out
    fitted = corpus.output_length(rows)
    limit = decoding.max_length or fitted
    return {
        "checkpoint": checkpoint,
        "data": corpus.fingerprint,
        **({"columns": corpus.columns} if corpus.columns else {}),
        "tokens": tokens_digest(data),
        "vocabulary": vocabulary_digest(data),
        **({} if is_whole else {"items": _digest([[*rows.ids], [*map(len, rows.captions)]])}),
        **({"window": rows.window} if len(rows.rows) > len(rows.encoded) else {}),
        "judge": judge,
        **decoding.record(),
        "max_length": limit,
        **({"below_references": True} if limit < min(fitted, rows.rows.width) else {}),
        **({"lowercase": True} if settings.lowercase else {}),
        **({"tokenize": settings.tokenize} if settings.tokenize != matching.USUAL else {}),
        "samples": settings.samples,
        **({"references": settings.references} if settings.references else {}),
        "enumerate_limit": settings.enumerate_limit if corpus.exact else None,
        **({"measures": dict(measures)} if measures else {}),
    }


def of_own_settings(settings: Eval, base_text: str, keys: Collection[str]) -> dict[str, Any]:
    """More of `depends_on`, for the measures with these keys."""
    found: dict[str, Any] = {}
    if "pass_at_k" in keys:
        found |= {"pass_k": settings.pass_k, "pass_samples": settings.pass_samples}
    return found | (
        {"base_text": _file_digest(base_text)} if base_text and "base_kl" in keys else {}
    )


def vocabulary_digest(data: Fields) -> str:
    """Of the targets' tokens alone, in a result of `describe_data`."""
    return _digest([data["vocabulary"], data.get("tokeniser", {}).get("specials")])


def unshared(a: Fields, b: Fields) -> dict[str, str]:
    """By key, why a measure does not mean the same in two results. Each is given by its scores."""
    ours, theirs = a.get("depends_on", {}), b.get("depends_on", {})

    def differ(name: str) -> bool:
        return ours.get(name) != theirs.get(name)

    if differ("items"):
        return dict.fromkeys(a.keys() | b.keys(), "they were scored on different items")
    found: dict[str, str] = {}
    # An enumerated value reads no sample, and a limit that holds every reference is no handicap.
    sampled = {key for key in table.SAMPLES if not (_is_exact(a, key) and _is_exact(b, key))}
    limits = {each.get("below_references") and each.get("max_length") for each in (ours, theirs)}
    is_cut = any(each.get("cut_outputs") != 0 for each in (a, b))
    limited = table.SAMPLED_TEXT | (table.OUTPUTS - {"cut_outputs"} if is_cut else set())
    for cause, keys, holds in (
        ("the vocabularies differ", lost_to_vocabularies([a, b]), True),
        ("eval.prefix_tokens differs", {*table.OUTPUTS, "entropy_drift"}, differ("prefix_tokens")),
        ("eval.references differs", table.REFERENCES, differ("references")),
        ("eval.samples differs", sampled, differ("samples")),
        ("the outputs' limits differ (max_length)", limited, len(limits) > 1),
        ("only one side ignores case (lowercase)", table.CASE, differ("lowercase")),
        ("words are cut differently (tokenize)", table.WORDS, differ("tokenize")),
        ("eval.pass_k differs", {"pass_at_k"}, differ("pass_k")),
        ("eval.base_text differs", {"base_kl"}, differ("base_text")),
        ("the judges differ", table.JUDGE, differ("judge")),
    ):
        found = dict.fromkeys(keys if holds else (), cause) | found
    first, second = users_measures(a), users_measures(b)
    for key in (first | second).keys() & a.keys() & b.keys():
        found.pop(key, None)
        one, other = first.get(key), second.get(key)
        if not (_is_same(one, other) or _is_same(other, one)):
            found[key] = "the code that computes it differs (measures)"
    return found


def lost_to_vocabularies(scores: Collection[Fields]) -> frozenset[str]:
    """The keys that results cannot share because their tokens differ.

    Bits per byte is among them if a tokeniser loses text, which its model need not predict.
    """
    records = [each.get("depends_on", {}) for each in scores]
    # `tokens` covers the sources' too, so it decides only if a `vocabulary` is not on record.
    name = "vocabulary" if all(each.get("vocabulary") for each in records) else "tokens"
    if len({each[name] for each in records if each.get(name)}) <= 1:
        return frozenset()
    is_lossy = any(each.get("lost_text", 0) >= _NEGLIGIBLE_LOSS for each in scores)
    return table.TOKENS | ({"bits_per_byte"} if is_lossy else set())


def users_measures(scores: Fields) -> dict[str, str]:
    """The code behind each measure in these scores that is not built in, by its key."""
    further = scores.get("depends_on", {}).get("measures", {})
    return {key: code for key, code in further.items() if "@" in code}


def _is_exact(scores: Fields, key: str) -> bool:
    return scores.get("estimates", {}).get(key, {}).get("method") == "enumerated"
