"""Teacher forcing, scheduled sampling and soft-mix around any JAX decoder."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ssjax import schedules
    from ssjax._src.core.channel import noisy_channel
    from ssjax._src.core.checker import check_decoder
    from ssjax._src.core.completion import optimal_completion
    from ssjax._src.core.decoder import Decoder
    from ssjax._src.core.feeds import Feed, coin_flip, soft_mix, teacher_forcing
    from ssjax._src.core.guard import guard
    from ssjax._src.core.loss import Loss, log_probs, sequence_loss, teacher_forced_loss
    from ssjax._src.core.retry import retrying
    from ssjax._src.core.retry_loss import retry_loss
    from ssjax._src.core.rollout import rollout
    from ssjax._src.core.sampling import sample_decode
    from ssjax._src.core.search import beam_search, greedy_decode
    from ssjax._src.tasks.automaton import Task

__all__ = [
    "Decoder",
    "Feed",
    "Loss",
    "Task",
    "beam_search",
    "check_decoder",
    "coin_flip",
    "greedy_decode",
    "guard",
    "log_probs",
    "noisy_channel",
    "optimal_completion",
    "retry_loss",
    "retrying",
    "rollout",
    "sample_decode",
    "schedules",
    "sequence_loss",
    "soft_mix",
    "teacher_forced_loss",
    "teacher_forcing",
]

# Names load on first use, so that the command line starts without importing JAX.
_HOMES = {
    "core.channel": ["noisy_channel"],
    "core.checker": ["check_decoder"],
    "core.completion": ["optimal_completion"],
    "core.decoder": ["Decoder"],
    "core.feeds": ["Feed", "coin_flip", "soft_mix", "teacher_forcing"],
    "core.guard": ["guard"],
    "core.loss": ["Loss", "log_probs", "sequence_loss", "teacher_forced_loss"],
    "core.retry": ["retrying"],
    "core.retry_loss": ["retry_loss"],
    "core.rollout": ["rollout"],
    "core.sampling": ["sample_decode"],
    "core.search": ["beam_search", "greedy_decode"],
    "tasks.automaton": ["Task"],
}


def __getattr__(name: str) -> Any:
    if name == "schedules":
        return importlib.import_module("ssjax.schedules")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"ssjax._src.{home}"), name)
    raise AttributeError(f"module 'ssjax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
