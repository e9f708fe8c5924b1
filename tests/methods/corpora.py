"""A corpus from a few texts, and a method's loss on any decoder."""

import jax
import numpy as np

from ssjax._src.data.batches import Batch
from ssjax._src.data.corpus import Corpus, Split
from ssjax._src.data.tokenisers import task_tokeniser
from ssjax._src.data.vocabulary import Vocabulary
from ssjax._src.methods.building import method_on
from ssjax._src.methods.seam import Decoders
from ssjax._src.settings.fields import build


def corpus_of(captions, words="abz", length=6, source_kind="features"):
    """With the default words, its ids are those of `tests.core.toys`."""
    vocabulary = Vocabulary(list(words))
    texts, ids = [text for item in captions for text in item], list(map(str, range(len(captions))))
    split = Split(
        ids=ids,
        result_ids=ids,
        captions=captions,
        encoded=task_tokeniser(vocabulary).rows(texts).cut(length),
        arrays=lambda items: 10.0 * items,
    )
    return Corpus(
        vocabulary=vocabulary,
        source_kind=source_kind,
        source_shape=(),
        length=length,
        fingerprint=repr(captions),
        exact=False,
        loaders={"train": lambda: split},
    )


def opened(kind, corpus=None, fields=(), **options):
    options = {f"method.options.{name}": value for name, value in options.items()}
    config = build({"method.kind": kind, **options, **dict(fields)})
    return method_on(config, corpus or corpus_of([["a"], ["a b"]]))


def loss_of(method, model, reference, *, teacher=None, seed=0, knobs=None, **batch):
    keys = jax.random.split(jax.random.key(seed), len(reference))
    batch = Batch(np.asarray(reference), None, None, **batch)
    decoders = Decoders(model=model, teacher=teacher)
    return method.loss(keys, decoders, batch, method.knobs(0) if knobs is None else knobs)
