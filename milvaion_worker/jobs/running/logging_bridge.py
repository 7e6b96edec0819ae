"""Copy what a job writes with the standard `logging` module into its occurrence's log."""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from milvaion_worker.jobs.running.job_local import JobLocal
from milvaion_worker.jobs.running.job_log import JobLog
from milvaion_worker.protocol.logs import Level

_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime", "taskName"}
_NO_FIELD = object()


class _Route(NamedTuple):
    log: JobLog
    lowest_level: float
    fields: dict[str, str]
    """What each record of the job gets, for the app's formatters."""


_routes: JobLocal[_Route] = JobLocal("milvaion_job_log")
_is_muted = ContextVar("milvaion_job_log_is_muted", default=False)


def routed_to(
    log: JobLog, level: str | int | None, *, whole_process: bool, **fields: str
) -> AbstractContextManager[None]:
    """Send this context's records to `log`; with `whole_process`, those of other threads too."""
    return _routes.set_to(_Route(log, _number_of(level), fields), whole_process=whole_process)


@contextmanager
def muted() -> Iterator[None]:
    """Keep this context's records below WARNING from our handlers. The app's own get them."""
    token = _is_muted.set(True)
    try:
        yield
    finally:
        _is_muted.reset(token)


def is_muted(record: logging.LogRecord) -> bool:
    return record.levelno < logging.WARNING and _is_muted.get()


@contextmanager
def installed(level: str | int | None) -> Iterator[None]:
    """Listen to all loggers. The app's handlers get the same records, with the job's fields."""
    _bridge.wanted_levels.append(_number_of(level))
    try:
        _bridge.reattach()
        yield
    finally:
        _bridge.wanted_levels.remove(_number_of(level))
        _bridge.reattach()


def all_loggers() -> dict[str, logging.Logger]:
    """By name. The root comes first, and its name is empty."""
    named = logging.root.manager.loggerDict.copy()
    return {"": logging.root} | {n: x for n, x in named.items() if isinstance(x, logging.Logger)}


class _Bridge(logging.Handler):
    """One handler per process, since a test may run several workers that end in any order."""

    def __init__(self) -> None:
        super().__init__()
        self.wanted_levels: list[float] = []
        self._undo = ExitStack()

    def reattach(self) -> None:
        self.acquire()  # A handler's lock, unlike one of our own, is renewed by a fork.
        try:
            level = min(self.wanted_levels, default=math.inf)
            if level == math.inf:
                self._undo.close()
            else:
                self._attach(int(level))
            if self.wanted_levels:
                self._filter_other_handlers(_add_job_fields)
        finally:
            self.release()

    def _attach(self, level: int) -> None:
        """Never detaches anything, so that a running job misses no line."""
        root, *named = all_loggers().values()
        if level < root.level:
            self._filter_other_handlers(_OriginalLevelFilter(root.level).filter)
            self._undo.callback(root.setLevel, root.level)
            root.setLevel(level)
        for logger in (root, *(logger for logger in named if not logger.propagate)):
            if self not in logger.handlers:
                logger.addHandler(self)
                self._undo.callback(logger.removeHandler, self)

    def _filter_other_handlers(self, record_filter: Callable[[logging.LogRecord], bool]) -> None:
        for handler in {h for logger in all_loggers().values() for h in logger.handlers} - {self}:
            if record_filter not in handler.filters:
                handler.filters.insert(0, record_filter)  # The app's filters may use the fields.
                self._undo.callback(handler.removeFilter, record_filter)

    def handle(self, record: logging.LogRecord) -> bool:
        # Not emit(), which runs under one lock that a job being aborted could leave held.
        route = _current_route()
        if route is None or record.levelno < route.lowest_level or is_muted(record):
            return False
        try:
            message: object = record.getMessage()
        except Exception:  # Its arguments do not fit its format.
            message = record.msg
        extra = {
            name: value
            for name, value in vars(record).items()
            if name not in _STANDARD_FIELDS and value is not route.fields.get(name, _NO_FIELD)
        }
        error = record.exc_info[1] if record.exc_info else None
        route.log.write(_level_of(record), message, error, extra or None, category=record.name)
        return True


_bridge = _Bridge()


class _OriginalLevelFilter(logging.Filter):
    """Holds back the records that exist only because the root logger's level was lowered."""

    def __init__(self, root_level: int) -> None:
        super().__init__()
        self._root_level = root_level

    def filter(self, record: logging.LogRecord) -> bool:
        logger = logging.getLogger(record.name)
        while logger.parent and not logger.level:
            logger = logger.parent
        return logger.parent is not None or record.levelno >= self._root_level


def _current_route() -> _Route | None:
    route = _routes.of_context.get()
    return _routes.of_process[0] if route is None and len(_routes.of_process) == 1 else route


def _add_job_fields(record: logging.LogRecord) -> bool:
    """Not a record factory, which would make `logging` refuse an `extra` with the same name."""
    if route := _current_route():
        for name, value in route.fields.items():
            vars(record).setdefault(name, value)
    return True


def _number_of(level: str | int | None) -> float:
    if level is None:
        return math.inf
    return int(logging.getLevelName(level)) if isinstance(level, str) else level


def _level_of(record: logging.LogRecord) -> Level:
    if record.levelno >= logging.ERROR:
        return "Error"
    if record.levelno >= logging.WARNING:
        return "Warning"
    return "Information" if record.levelno >= logging.INFO else "Debug"
