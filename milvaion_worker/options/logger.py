"""The worker's logger, which a logging configuration must not silence by accident."""

import logging
from typing import Any

_UNUSED = logging.getLogger("milvaion_worker_unused")
"""No app names this logger, so it is disabled only if all existing loggers were."""


def default_logger() -> logging.Logger:
    return logging.getLogger("milvaion_worker")


def reenabled(logger: logging.Logger | logging.LoggerAdapter[Any]) -> logging.Logger:
    """The underlying logger, enabled again if `dictConfig` disabled it, as it does by default."""
    while isinstance(logger, logging.LoggerAdapter):
        logger = logger.logger
    if _UNUSED.disabled:
        logger.disabled = False
    return logger
