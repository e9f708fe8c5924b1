"""A run's base: the pretrained model that it tunes. A run folder names it, and holds no copy."""

import functools
import hashlib
import os
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from jax.sharding import Mesh

from ssjax._src import files, sharding
from ssjax._src.data import tokenisers
from ssjax._src.data.catalogue import open_corpus
from ssjax._src.data.corpus import Corpus
from ssjax._src.data.pretrained import Base, BaseTokeniser
from ssjax._src.data.prompts import reading_of
from ssjax._src.errors import UserError, refuse_if
from ssjax._src.models.architecture import BUILT_IN, Architecture, Parameters
from ssjax._src.models.catalogue import abilities_of
from ssjax._src.models.pretrained.files import resolve
from ssjax._src.models.seam import Abilities
from ssjax._src.settings.fields import DEFAULTS, changed
from ssjax.config import Config

# The fields that name a frozen model.
FROZEN = ("method.checkpoint", "eval.judge")
# The revisions that stand for whichever a run began with.
UNPINNED = ("", "main")
# Stands for the frozen weights in a checkpoint, so that its checksum covers which they were.
_STAMP = "base_revision"

Fields = Mapping[str, Any]


def is_pretrained(config: Config) -> bool:
    """Whether its model declares that it has a base."""
    return abilities_of(config).has_base


def names_base(fields: Fields) -> bool:
    """The same of a run's stored fields, with no user's code run. A base's revision is pinned."""
    if kind := BUILT_IN.get(fields.get("model.kind", "")):
        return Abilities.of(kind).has_base
    return bool(fields.get("model.name") and fields.get("model.revision"))


def hub_name(text: str) -> tuple[str, str] | None:
    """OWNER/NAME and any revision after an @. A path under a folder that exists is no name."""
    match = re.fullmatch(r"((\w[\w.-]*)/[\w.-]+)(?:@(.+))?", text)
    if not match or os.path.exists(text if match[3] else match[2]):
        return None
    return match[1], match[3] or ""


def place_of(text: str) -> str:
    """A frozen model's name with its revision, or its folder from any working directory."""
    name = hub_name(text)
    return text if not text or (name and name[1]) else str(files.absolute(text))


def tunes(fields: Fields, name: str) -> bool:
    """Whether a run with these fields tunes the model of this name, or in this folder."""
    places = (name, str(files.absolute(name)))
    return names_base(fields) and fields.get("model.name") in places


def pinned(config: Config, earlier: Fields | None = None) -> Config:
    """The config with one revision of each pretrained model that it names.

    `earlier` are the fields of a run that has begun. A name with no revision takes that run's.
    """
    earlier, model, changes = earlier or {}, config.model, {}
    if is_pretrained(config):
        _require_own_tokeniser(config)
        is_folder = os.path.exists(os.path.expanduser(model.name))
        name = str(files.absolute(model.name)) if is_folder else model.name
        if model.revision in UNPINNED and tunes(earlier, name):
            name, revision = earlier["model.name"], earlier["model.revision"]
            require_base(name, revision, "model.name")
        else:
            revision = resolve(name, model.revision).revision
        changes = {"model.name": name, "model.revision": revision}
        changes["data.tokeniser"] = DEFAULTS["data.tokeniser"]
    for field, text in zip(FROZEN, (config.method.checkpoint, config.eval.judge), strict=True):
        changes[field] = pinned_name(text, config, earlier.get(field, ""))
    return changed(config, changes)


def pinned_name(text: str, config: Config, earlier: str = "") -> str:
    """A teacher or a judge of a run with this config: a name gets its commit, and a path stays."""
    # With any other tokens no model on the Hub would fit, so a misspelt path is not sent there.
    could_fit = is_pretrained(config) or config.data.tokeniser not in tokenisers.BUILT_IN
    named = hub_name(text)
    if not (named and could_fit and config.data.path) or earlier == str(files.absolute(text)):
        return text
    name, revision = named
    if revision in UNPINNED and earlier.startswith(f"{name}@"):
        return earlier
    try:
        return f"{name}@{resolve(name, revision).revision}"
    except UserError as error:
        cause = str(error).removeprefix("model.name: ")
        raise UserError(f"{text} is no run folder, and no pretrained model: {cause}") from None


def _require_own_tokeniser(config: Config) -> None:
    name, tokeniser = config.model.name, config.data.tokeniser
    refuse_if(
        not name,
        f"model.kind={config.model.kind} needs model.name: OWNER/NAME, or a model's folder",
    )
    refuse_if(
        tokeniser not in (DEFAULTS["data.tokeniser"], name),
        f"data.tokeniser={tokeniser} cannot be used with a pretrained model, which knows only its "
        f"own tokens; set data.tokeniser={name}",
    )


def require_base(name: str, revision: str, where: str) -> None:
    """Refuses a base that is gone or has changed. `where` is how to give its new place."""
    if os.path.isabs(name) and not os.path.isdir(name):
        raise UserError(f"the pretrained model {name} is gone; give its place in {where}")
    try:
        resolve(name, revision)
    except UserError as error:
        way_out = f". If that version is in another folder, give it in {where}"
        raise UserError(f"{error}{way_out * os.path.isabs(name)}") from None


def corpus_of(config: Config, kept: Fields | None = None) -> Corpus:
    """`open_corpus`, in a pretrained model's own tokens if the config has one."""
    if not is_pretrained(config):
        return open_corpus(config.data, kept)
    refuse_if(
        config.data.task and not config.data.path,
        f"a pretrained model reads text in its own tokens, and data.task={config.data.task} has "
        "words of its own; give a dataset of text in data.path, or choose another model.kind",
    )

    return open_corpus(config.data, kept, base=functools.partial(_base, config))


def without_data(config: Config, source_kind: str) -> Corpus:
    """A pretrained model's tokens and its way of reading a source, with no split."""
    data, is_plain = config.data, source_kind == "none"
    reading = {} if is_plain else reading_of(data, (), conversations=False, pretrained=True)
    state = _base(config).state(data, source_kind, chat="chat" in reading)
    tokeniser = tokenisers.CheckedTokeniser(BaseTokeniser, state)
    return Corpus(
        vocabulary=tokeniser.vocabulary,
        learnt=tokeniser,
        source_tokeniser=None if is_plain else tokeniser,
        source_kind=source_kind,
        source_shape=() if is_plain else (max(tokeniser.size, tokeniser.pad + 1),),
        length=1,
        fingerprint="",
        exact=False,
        loaders={},
        reading=reading,
    )


def _base(config: Config) -> Base:
    found = resolve(config.model.name, config.model.revision)
    return Base(str(found.folder), found.revision)


def stamp(revision: str) -> Parameters:
    """All that is stored of an untuned model."""
    return {_STAMP: np.frombuffer(hashlib.sha256(revision.encode()).digest(), np.uint8)}


def stored(model: Architecture, parameters: Parameters) -> Parameters:
    """What a checkpoint holds of these weights, or of their shapes."""
    if not model.has_base:  # Frozen weights of any other may have been drawn.
        return parameters
    frozen = {name for name in model.shapes() if not model.trains(name)}
    return {name: x for name, x in parameters.items() if name not in frozen} | stamp(model.revision)


def whole(
    model: Architecture, kept: Parameters, seed: int = 0, mesh: Mesh | None = None
) -> Parameters:
    """All weights: those that are `kept`, and the rest as they begin, drawn or from the base.

    A method's are among those kept. Each goes to the `mesh`, if any, before the next is made.
    """
    found: Parameters = {}
    for name in dict.fromkeys([*model.shapes(), *kept]):
        if name != _STAMP:
            one = {name: kept[name]} if name in kept else model.initial_parameters(seed, [name])
            found |= sharding.place_parameters(mesh, one) if mesh else one
    return found


def located(fields: Fields, *others: Fields) -> dict[str, Any]:
    """A run's fields, with its base where the first of `others` that has the same one has it."""
    revision = names_base(fields) and fields["model.revision"]
    names = [x["model.name"] for x in filter(names_base, others) if x["model.revision"] == revision]
    return dict(fields) | ({"model.name": names[0]} if names else {})
