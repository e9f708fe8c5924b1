"""Puts a tuned model and its base on the text that `base_kl` is measured on."""

import dataclasses

from ssjax._src.data.corpus import Corpus, describe_data
from ssjax._src.errors import refuse_if
from ssjax._src.evaluation.published import as_dataset
from ssjax._src.inference.runner import Runner, Trained
from ssjax._src.models.architecture import Parameters
from ssjax._src.runs import base, leaks
from ssjax._src.runs.folder import RunFolder
from ssjax._src.settings.fields import DEFAULTS, changed


def beside_base(
    folder: RunFolder, corpus: Corpus, runner: Runner, parameters: Parameters, path: str
) -> tuple[Runner, Trained, Trained]:
    """On the file at `path`, or with none, on the runner's split. The two share frozen weights."""
    if path:
        with as_dataset({"text": path}) as data:
            plain = {x: DEFAULTS[x] for x in ("data.max_length", "data.prompt", "data.as_chat")}
            corpus = base.corpus_of(changed(folder.config, plain | {"data.path": data}))
            seen, split = leaks.count_seen(folder, corpus, "test"), corpus.split("test")
        refuse_if(seen, f"eval.base_text: the run was trained on {path}; name another text")
        runner = dataclasses.replace(runner, split=split)
    model = folder.reading(describe_data(corpus))
    tuned = {name: parameters[name] for name in model.shapes()}
    frozen = {name: x for name, x in tuned.items() if not model.trains(name)}
    return (
        runner,
        Trained(model, tuned),
        Trained(model, base.whole(model, frozen, mesh=runner.mesh)),
    )
