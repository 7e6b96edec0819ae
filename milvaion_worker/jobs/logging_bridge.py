"""Copy what a job writes with the standard `logging` module into its occurrence's log."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

from milvaion_worker.jobs.job_log import JobLog
from milvaion_worker.protocol.logs import Level

_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime", "taskName"}

_log_of_context: ContextVar[JobLog | None] = ContextVar("milvaion_job_log", default=None)
_logs_of_process: list[JobLog] = []


@contextmanager
def routed_to(log: JobLog, *, whole_process: bool) -> Iterator[None]:
    """Send this context's records to `log`; with `whole_process`, those of other threads too."""
    token = _log_of_context.set(log)
    if whole_process:
        _logs_of_process.append(log)
    try:
        yield
    finally:
        if whole_process:
            _logs_of_process.remove(log)
        _log_of_context.reset(token)


@contextmanager
def installed(level: str | int | None) -> Iterator[None]:
    """Listen to all loggers, and leave what the user's own handlers receive as it was."""
    if level is None:
        yield
        return
    root, bridge = logging.getLogger(), _Bridge(level)
    loggers = [
        root,
        *(x for x in root.manager.loggerDict.values() if isinstance(x, logging.Logger)),
    ]
    with ExitStack() as undo:
        if bridge.level < root.level:
            unasked = _Unasked(root.level)
            for handler in {handler for logger in loggers for handler in logger.handlers}:
                handler.addFilter(unasked)
                undo.callback(handler.removeFilter, unasked)
            undo.callback(root.setLevel, root.level)
            root.setLevel(bridge.level)
        for logger in loggers:
            # Two schedulers in one test process must not copy each line twice.
            bridged = any(isinstance(handler, _Bridge) for handler in logger.handlers)
            if not bridged and (logger is root or not logger.propagate):
                logger.addHandler(bridge)
                undo.callback(logger.removeHandler, bridge)
        yield


class _Bridge(logging.Handler):
    def handle(self, record: logging.LogRecord) -> bool:
        # Not emit(), which runs under one lock that a job being aborted could leave held.
        log = _log_of_context.get()
        if log is None and len(_logs_of_process) == 1:
            log = _logs_of_process[0]
        if log is None:
            return False
        try:
            message: object = record.getMessage()
        except Exception:  # Its arguments do not fit its format.
            message = record.msg
        extra = {
            name: value for name, value in vars(record).items() if name not in _STANDARD_FIELDS
        }
        error = record.exc_info[1] if record.exc_info else None
        log.write(_level_of(record), message, error, extra or None, category=record.name)
        return True


class _Unasked(logging.Filter):
    """Holds back the records that exist only because the root logger's level was lowered."""

    def __init__(self, root_level: int) -> None:
        super().__init__()
        self._root_level = root_level

    def filter(self, record: logging.LogRecord) -> bool:
        logger = logging.getLogger(record.name)
        while logger.parent and not logger.level:
            logger = logger.parent
        return logger.parent is not None or record.levelno >= self._root_level


def _level_of(record: logging.LogRecord) -> Level:
    if record.levelno >= logging.ERROR:
        return "Error"
    if record.levelno >= logging.WARNING:
        return "Warning"
    return "Information" if record.levelno >= logging.INFO else "Debug"
