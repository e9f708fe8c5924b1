"""Replays a feed: to show what it presents, and to ask a judge if each target can follow that."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ssjax._src.core.decoder import Decoder
from ssjax._src.core.rollout import Rollout
from ssjax._src.data.vocabulary import Vocabulary
from ssjax._src.inference import programs
from ssjax._src.inference.runner import ModelOrOracle, Oracle, Runner
from ssjax._src.measures.ensembles import Ensemble

# A model never gives zero, so it calls a target contradictory below this quantile of clean ones.
BASE_RATE = 0.01
WORST = 10
# So many references are shown as they were fed, for so many tokens.
EXAMPLES, _TOKENS = 3, 40


class Replay(NamedTuple):
    """A method at one moment of its schedule.

    `method.show(keys, decoders by role, reference, knobs)` gives a `Rollout`, and the decoder that
    labels it or None for the reference. `others` are the roles besides "model".
    """

    method: Any
    others: Mapping[str, ModelOrOracle]
    knobs: Mapping[str, float]

    @property
    def options(self) -> dict[str, Any]:
        """Those of `_replayed`."""
        return {"method": self.method, "roles": ("model", *self.others), "knobs": tuple(self.knobs)}


def _replayed(
    keys: programs.Keys,
    decoders: Sequence[Decoder],
    reference: jax.Array,
    values: jax.Array,
    *,
    method: Any,
    roles: tuple[str, ...],
    knobs: tuple[str, ...],
) -> tuple[Rollout, Decoder | None]:
    """`method.show` within a program. `values` are those of the `knobs`."""
    return method.show(
        # Apart from the keys that drew `reference`, if a model drew it.
        jax.vmap(jax.random.fold_in, (0, None))(keys, 1),
        dict(zip(roles, decoders, strict=True)),
        reference,
        dict(zip(knobs, values, strict=True)),
    )


class _Verdict(NamedTuple):
    fed: Any
    mask: Any
    contradictory: Any  # The label's mass on tokens that the judge rules out.
    worst: Any  # The label's heaviest such token,
    log_p: Any  # and what the judge gives it.


def audit(
    runner: Runner,
    model: ModelOrOracle,
    judge: ModelOrOracle,
    vocabulary: Vocabulary,
    replay: Replay,
    *,
    presented: Ensemble,
    clean: Ensemble,
) -> dict[str, Any]:
    """Runs the feed along `presented`. A model's threshold comes from the `clean` references."""
    threshold, base_rate = -np.inf, 0.0
    if not isinstance(judge, Oracle):
        losses = runner.along(programs.losses, [judge], clean.items, clean.tokens)
        log_p = -losses[clean.tokens != vocabulary.pad]
        threshold = np.quantile(log_p, BASE_RATE)
        base_rate = np.mean(log_p < threshold)
    numbers = np.array([threshold, *replay.knobs.values()], np.float32)
    verdict = runner(
        _replay,
        [judge, model, *replay.others.values()],
        presented.items,
        presented.tokens,
        np.tile(numbers, (len(presented.items), 1)),
        **replay.options,
    )
    mass, count = (verdict.contradictory * verdict.mask).sum(0, np.float64), verdict.mask.sum(0)
    return {
        "judge": "oracle" if isinstance(judge, Oracle) else "checkpoint",
        "epsilon": replay.knobs.get("epsilon"),
        "contradictory": mass.sum() / count.sum(),
        "base_rate": base_rate,
        "threshold": np.exp(threshold),
        "targets": count.sum(),
        "by_position": mass[count > 0] / count[count > 0],
        "worst": _worst(verdict, presented.tokens, vocabulary),
    }


def _replay(keys: programs.Keys, judge: Decoder, *rest: Any, **options: Any) -> _Verdict:
    *decoders, reference, numbers = rest
    threshold = numbers[0, 0]
    shown, target = _replayed(keys, decoders, reference, numbers[0, 1:], **options)
    prefix = jnp.roll(shown.fed, -1, axis=1)

    def judged(log_p: jax.Array, *rest: jax.Array) -> tuple[jax.Array, ...]:
        *of_target, wanted = rest
        label = jnp.exp(*of_target) if of_target else jax.nn.one_hot(wanted, log_p.shape[-1])
        ruled_out = jnp.where((log_p < threshold) | jnp.isneginf(log_p), label, 0)
        worst = ruled_out.argmax(-1)
        return ruled_out.sum(-1), worst, programs.at_tokens(log_p, worst, judge.pad)

    readers = [judge] if target is None else [judge, target]
    found = programs.along(judged, readers, prefix, reference, real=shown.mask)
    return _Verdict(prefix, shown.mask, *found)


def _worst(
    verdict: _Verdict, reference: np.ndarray, vocabulary: Vocabulary
) -> list[dict[str, Any]]:
    """Distinct pairs that are mostly contradictory: the least likely first, then the shortest."""
    rows, places = np.nonzero(verdict.mask & (verdict.contradictory > 0.5))
    pairs: dict[tuple[str, str], dict[str, Any]] = {}
    for index in np.lexsort((places, verdict.log_p[rows, places])):
        row, place = rows[index], places[index]
        prefix = vocabulary.show(verdict.fed[row, :place])
        target = vocabulary.show_one(verdict.worst[row, place])
        words = len(vocabulary.decode(reference[row]))
        pairs.setdefault(
            (prefix, target),
            {
                "prefix": prefix,
                "target": target,
                "reference": vocabulary.show(reference[row, :words]),
                "probability": np.exp(verdict.log_p[row, place]),
            },
        )
        if len(pairs) == WORST:
            break
    return list(pairs.values())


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
    shown, _ = _replayed(keys, decoders, reference, numbers[0], **options)
    return shown.fed[:, 1:], shown.kept.astype(jnp.float32), shown.mask[:, 1:]
