"""Every measure of the learned distribution that applies to a corpus, each on its own."""

from typing import Any

from ssjax._src.data.corpus import Corpus
from ssjax._src.measures import ensembles, fidelity, programs
from ssjax._src.measures.recovery import corruption_loss, recovery
from ssjax._src.measures.regret import regret
from ssjax._src.measures.runner import ModelOrOracle, Oracle, Runner


def measure_distribution(
    runner: Runner,
    model: ModelOrOracle,
    judge: ModelOrOracle | None,
    corpus: Corpus,
    *,
    samples: int,
    limit: int,
) -> dict[str, Any]:
    """`judge` is the oracle of an exact task, or on real text a frozen model, if there is one."""
    vocabulary = corpus.vocabulary
    scores: dict[str, Any] = {}
    found: dict[str, ensembles.Estimate] = {}
    own = ensembles.of_model(runner, model, corpus, samples=samples, limit=limit)
    if isinstance(judge, Oracle):
        data = ensembles.of_truth(runner, corpus, samples=samples, limit=limit)
        drawn = ensembles.sampled(runner, judge, corpus, samples) if data.exact else data
        profile = recovery(runner, model, judge, vocabulary, drawn)
        found["recovery"], scores["recovery_by_distance"] = profile
    else:
        data = drawn = ensembles.references(runner, samples)
        profile = corruption_loss(runner, model, vocabulary, data)
        found["corruption_loss"], scores["corruption_loss_by_distance"] = profile

    # A sample is set beside one drawn with the same keys, so that most of their noise cancels.
    for name, order in (("token_error", 1), ("pair_error", 2)):
        beside = data if own.exact else drawn
        found[name] = fidelity.frequency_error(beside, own, vocabulary.ordinary, order=order)

    if judge is not None:
        on_data, on_own = (
            runner.along(programs.compare, [model, judge], each.items, each.tokens)
            for each in (data, own)
        )
        totals, scores["regret_by_position"] = regret(data, on_data, own, on_own)
        found |= totals
        if isinstance(judge, Oracle):
            found["kl"] = fidelity.kl(data, on_data)
            found["invalid_mass"] = fidelity.invalid_mass(
                data, on_data, own, on_own, end=vocabulary.end
            )
    return {
        **{name: each.value for name, each in found.items()},
        **scores,
        "estimates": {name: each.method() for name, each in found.items()},
    }
