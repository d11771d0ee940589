"""Keeps those of diffusers' warnings from the user that PRSS's own work would set off."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def muted(module: str, words: str) -> Iterator[None]:
    logger = logging.getLogger(module)

    def is_other(record: logging.LogRecord) -> bool:
        return words not in record.getMessage()

    logger.addFilter(is_other)
    try:
        yield
    finally:
        logger.removeFilter(is_other)
