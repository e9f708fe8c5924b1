"""Replays a feed: to show what it presents, and to ask a judge if each target can follow that."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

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

    def run(
        self, runner: Runner, models: list[ModelOrOracle], rows: Ensemble, threshold: float = 0
    ) -> Any:
        """`models` is the model, for what it is fed; or a judge and the model, for a `_Verdict`."""
        numbers = np.array([threshold, *self.knobs.values()], np.float32)
        given = rows.items, rows.tokens, np.tile(numbers, (len(rows.items), 1))
        names: dict[str, Any] = {"roles": ("model", *self.others), "knobs": tuple(self.knobs)}
        everyone = [*models, *self.others.values()]
        return runner(_replayed, everyone, *given, method=self.method, **names)


def _replayed(
    keys: programs.Keys, *rest: Any, method: Any, roles: Sequence[str], knobs: Sequence[str]
) -> tuple[jax.Array, ...]:
    """The program of `Replay.run`."""
    *decoders, reference, numbers = rest
    shown, target = method.show(
        # Apart from the keys that drew `reference`, if a model drew it.
        jax.vmap(jax.random.fold_in, (0, None))(keys, 1),
        dict(zip(roles, decoders[-len(roles) :], strict=True)),
        reference,
        dict(zip(knobs, numbers[0, 1:], strict=True)),
    )
    if len(decoders) == len(roles):
        return shown.fed[:, 1:], shown.kept.astype(jnp.float32), shown.mask[:, 1:]
    judge, threshold, prefix = decoders[0], numbers[0, 0], jnp.roll(shown.fed, -1, axis=1)

    def judged(log_p: jax.Array, *rest: jax.Array) -> tuple[jax.Array, ...]:
        *of_target, wanted = rest
        label = jnp.exp(*of_target) if of_target else jax.nn.one_hot(wanted, log_p.shape[-1])
        ruled_out = jnp.where((log_p < threshold) | jnp.isneginf(log_p), label, 0)
        worst = ruled_out.argmax(-1)
        return ruled_out.sum(-1), worst, programs.at_tokens(log_p, worst, judge.pad)

    readers = [judge] if target is None else [judge, target]
    found = programs.along(judged, readers, prefix, reference, real=shown.mask)
    return _Verdict(prefix, shown.mask, *found)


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
    verdict = replay.run(runner, [judge, model], presented, threshold)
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
        whole = vocabulary.show(reference[row, : len(vocabulary.decode(reference[row]))])
        pair = {"prefix": prefix, "target": target, "reference": whole}
        pairs.setdefault(
            (prefix, target), pair | {"probability": np.exp(verdict.log_p[row, place])}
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
    runner = dataclasses.replace(runner, batch_size=EXAMPLES, on_batch=None)
    rows, examples = (clean.tokens, presented.tokens, *replay.run(runner, [model], presented)), []
    for reference, given, fed, kept, real in zip(*rows, strict=True):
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
