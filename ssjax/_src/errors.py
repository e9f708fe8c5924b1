"""What the commands report without a traceback: the ways of ending early, and warnings."""

import contextlib
import logging
from collections.abc import Iterator

# How the message begins by which a report knows a run that diverged from one that merely failed.
DIVERGED = "training diverged"


class UserError(ValueError):
    """A mistake in flags, settings or input files. Commands exit with status 2."""


class Undefined(UserError):
    """A measure or a probability that this model, or this data, cannot have."""


class RunError(RuntimeError):
    """Work that was asked for correctly but failed. Commands exit with status 1."""


class Preempted(Exception):
    """Training was asked to stop, and saved first. Commands exit with status 143."""


def out_of_memory(error: BaseException) -> RunError | None:
    """What to report if `error` says that the host or a device ran out of memory, else None."""
    # XLA has one type for all its errors, and some of JAX's paths make it a ValueError.
    from_xla = isinstance(error, RuntimeError | ValueError) and "RESOURCE_EXHAUSTED" in str(error)
    if isinstance(error, UserError | RunError) or not (from_xla or isinstance(error, MemoryError)):
        return None
    detail = str(error).strip().partition("\n")[0]
    return RunError(
        f"out of memory{f' ({detail})' if detail else ''}. In training, raise train.accumulate or "
        "mesh.fsdp, or lower data.memory_gb; or, with a new --workdir, lower train.batch_size, "
        "model.width, model.layers or data.max_length. In evaluation, lower eval.batch_size, "
        "eval.beams or eval.samples"
    )


def refuse_if(fault: object, complaint: str) -> None:
    if fault:
        raise UserError(complaint)


@contextlib.contextmanager
def each_warning_once() -> Iterator[None]:
    """It also decorates a function."""
    logger, given = logging.getLogger("ssjax"), set[str]()

    def is_new(record: logging.LogRecord) -> bool:
        text = record.getMessage()
        is_repeat = record.levelno == logging.WARNING and text in given
        given.add(text)
        return not is_repeat

    logger.addFilter(is_new)
    try:
        yield
    finally:
        logger.removeFilter(is_new)
