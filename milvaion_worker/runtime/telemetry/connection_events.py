"""Tells the console and the app's listeners when a service goes away or comes back."""

import logging

from milvaion_worker import events
from milvaion_worker.runtime.telemetry.observers import Listeners
from milvaion_worker.transports.connection_monitor import ConnectionMonitor
from milvaion_worker.transports.interface import Logger
from milvaion_worker.transports.problems import Cause

WITHOUT_COORDINATION = (
    "a redelivered job may run twice, crashes are not counted, and replicas may not add capacity"
)
WITHOUT_REDIS = f"jobs cannot be cancelled, {WITHOUT_COORDINATION}"


def report_connection_change(
    monitor: ConnectionMonitor, logger: Logger, listeners: Listeners
) -> None:
    if not monitor.is_up:
        _log_problem(monitor, logger)
    elif monitor.was_tried.is_set():
        logger.info("Connected to %s at %s", monitor.service, monitor.address)
    if monitor.came_up.is_set() and monitor.is_up:
        listeners.emit(events.ConnectionRestored, service=monitor.service)
    elif monitor.was_up:
        listeners.emit(events.ConnectionLost, service=monitor.service, reason=monitor.problem)


def _log_problem(monitor: ConnectionMonitor, logger: Logger) -> None:
    problem = monitor.latest
    logger.log(
        logging.ERROR if problem.cause is Cause.BUG else logging.WARNING,
        "%s. Trying again.%s",
        problem.sentence(f"{monitor.service} at {monitor.address}"),
        f" Until then, {WITHOUT_REDIS}." if monitor.service == "Redis" else "",
        exc_info=monitor.new_bug,
    )
