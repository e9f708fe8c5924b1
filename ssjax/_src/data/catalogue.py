"""Opens the corpus that a config names."""

import functools
from typing import Any

from ssjax._src.data.corpus import Corpus
from ssjax._src.data.generated import generated_corpus
from ssjax._src.data.tokenisers import find_tokeniser
from ssjax._src.errors import UserError
from ssjax.config import Data


def open_corpus(data: Data) -> Corpus:
    """Runs in one process share a corpus, for as long as its files stay the same."""
    if data.path:
        from ssjax._src.data.prepared import open_prepared

        fingerprint = open_prepared(data.path).fingerprint
        kind, fields = find_tokeniser(data)
        fields |= {"max_length": data.max_length, "memory_gb": data.memory_gb}
        return _stored(data.path, fingerprint, kind, **fields)
    if not data.task:
        raise UserError(
            "data.path is not set: make a dataset with `ssjax prepare --out=DIR`, and pass "
            "--config.data.path=DIR"
        )
    generate = generated_corpus if data.task.endswith(".py") else _shipped
    return generate(data.task, train_size=data.train_size, eval_size=data.eval_size, seed=data.seed)


_shipped = functools.lru_cache(maxsize=4)(generated_corpus)


@functools.lru_cache(maxsize=2)
def _stored(path: str, fingerprint: str, kind: Any, /, **fields: Any) -> Corpus:
    from ssjax._src.data.stored import stored_corpus

    return stored_corpus(path, kind, **fields)
