"""Keeps a command from giving one warning several times."""

import contextlib
import logging
from collections.abc import Iterator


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
