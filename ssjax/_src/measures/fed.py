"""What a method feeds the model along a few references, token by token, for a person to read."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ssjax._src.data.vocabulary import Vocabulary
from ssjax._src.inference import programs
from ssjax._src.inference.runner import ModelOrOracle, Runner
from ssjax._src.measures.audit import Replay, replayed
from ssjax._src.measures.ensembles import Ensemble

EXAMPLES = 3
_TOKENS = 40


def fed_examples(
    runner: Runner,
    model: ModelOrOracle,
    vocabulary: Vocabulary,
    replay: Replay,
    *,
    presented: Ensemble,
    clean: Ensemble,
) -> list[dict[str, list]]:
    """Each row's `reference`, what was `fed` in its place, and the reference's weight, `kept`.

    A blend is given as its heaviest token. The end token is left out, since it is never an input.
    """
    found = dataclasses.replace(runner, batch_size=EXAMPLES, on_batch=None)(
        _feed,
        [model, *replay.others.values()],
        presented.items,
        presented.tokens,
        np.tile(np.array([*replay.knobs.values()], np.float32), (len(presented.items), 1)),
        **replay.options,
    )
    examples = []
    for reference, given, fed, kept, real in zip(
        clean.tokens, presented.tokens, *found, strict=True
    ):
        words, steps = len(vocabulary.decode(reference)), min(real.sum(), _TOKENS)
        # A method may train on other sequences than the references.
        kept = kept if np.array_equal(given, reference) else np.zeros_like(kept)
        examples.append(
            {
                "reference": [vocabulary.show_one(x) for x in reference[: min(words, _TOKENS)]],
                "fed": [vocabulary.show_one(token) for token in fed[:steps]],
                "kept": kept[:steps].tolist(),
            }
        )
    return examples


def _feed(keys: programs.Keys, *rest: Any, **options: Any) -> tuple[jax.Array, ...]:
    *decoders, reference, numbers = rest
    shown, _ = replayed(keys, decoders, reference, numbers[0], **options)
    return shown.fed[:, 1:], shown.kept.astype(jnp.float32), shown.mask[:, 1:]
