"""Opens the corpus that a config names."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from ssjax._src.data.corpus import Corpus
from ssjax._src.data.generated import generated_corpus
from ssjax._src.data.pretrained import Base
from ssjax._src.errors import refuse_if
from ssjax.config import Data


def open_corpus(
    data: Data, kept: Mapping[str, Any] | None = None, *, base: Callable[[], Base] | None = None
) -> Corpus:
    """Runs in one process share a corpus, for as long as its files stay the same.

    `kept` is the `describe_data` of a run that has this `data.tokeniser`. If that run had this
    dataset too, its tokenisers are taken as they are, and nothing is learnt or fetched again.
    """
    if not data.path:
        refuse_if(
            not data.task,
            "data.path is not set: make a dataset with `ssjax prepare --out=DIR`, and pass "
            "--config.data.path=DIR",
        )
        generate = generated_corpus if data.task.endswith(".py") else _shipped
        sizes = {"train_size": data.train_size, "eval_size": data.eval_size}
        return generate(data.task, tuple(data.options.items()), **sizes, seed=data.seed)
    from ssjax._src.data import stored  # An exact task needs none of its libraries.

    return stored.opened(data, kept or {}, base)


_shipped = functools.lru_cache(maxsize=4)(generated_corpus)
