"""Refuses settings that are out of range, or that make no sense together."""

from ssjax._src.core.feeds import require_discrete
from ssjax._src.data.corpus import Corpus
from ssjax._src.errors import UserError
from ssjax._src.measures.validation import check_measures
from ssjax._src.methods import method as methods
from ssjax._src.methods.method import needs_checkpoint
from ssjax.config import Config, Method


def check_config(config: Config, corpus: Corpus, devices: int) -> None:
    """Checks that valid fields fit each other, the data and the number of devices."""
    _check_method(config.method)
    temperature = config.method.temperature
    _refuse(
        temperature.kind != "constant" and temperature.value > temperature.initial,
        "method.temperature.value is the floor of a decay, so it cannot be above .initial",
    )
    methods.epsilon_schedule(config, 1)
    methods.temperature_schedule(config, 1)

    train = config.train
    _refuse(
        config.method.target == "oracle" and not corpus.exact,
        "method.target=oracle needs an exact task, and real text has no oracle; use checkpoint",
    )
    _refuse(
        train.batch_size % (devices * train.accumulate) != 0,
        f"train.batch_size={train.batch_size} cannot be split evenly over {devices} devices and "
        f"train.accumulate={train.accumulate}",
    )
    _refuse(
        train.eval_every > 0 and "val" not in corpus.loaders,
        "the dataset has no val split to choose a checkpoint on; set train.eval_every=0",
    )
    check_measures(config, corpus)


def _check_method(method: Method) -> None:
    _refuse(
        method.feed == "soft_mix" and (method.gate or method.per_sequence),
        "method.gate and method.per_sequence act on a coin, and method.feed=soft_mix has none",
    )
    try:
        feed = methods.feed_of(method)
    except UserError as error:
        raise UserError(f"method.feed={method.feed}, method.pick={method.pick}: {error}") from None
    if method.target != "reference":
        require_discrete(feed, f"method.target={method.target}")
    _refuse(
        method.draw_labels and method.target == "reference",
        "method.draw_labels draws from a target's distribution, and the reference is one token",
    )
    _refuse(
        method.sequences != "data" and method.feed != "teacher_forcing",
        f"method.sequences={method.sequences} trains on whole sequences; "
        "use method.feed=teacher_forcing",
    )
    _refuse(
        method.sequences == "dagger" and method.target not in ("oracle", "checkpoint"),
        "method.sequences=dagger needs an expert; set method.target to oracle or checkpoint",
    )
    _refuse(
        needs_checkpoint(method) and not method.checkpoint,
        "this method needs a frozen model; set method.checkpoint to a run folder",
    )


def _refuse(fault: bool, complaint: str) -> None:
    if fault:
        raise UserError(complaint)
