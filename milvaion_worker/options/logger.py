"""The worker's logger, which a logging configuration must not silence by accident."""

import logging
from typing import Any

_UNUSED = logging.getLogger("milvaion_worker_unused")
"""No app names it, so it is disabled only by a configuration that disables all existing loggers."""


def default_logger() -> logging.Logger:
    return logging.getLogger("milvaion_worker")


def reenabled(logger: logging.Logger | logging.LoggerAdapter[Any]) -> logging.Logger:
    """The logger itself, enabled again if `dictConfig` disabled it, as that does by default."""
    while isinstance(logger, logging.LoggerAdapter):
        logger = logger.logger
    if _UNUSED.disabled:
        logger.disabled = False
    return logger
