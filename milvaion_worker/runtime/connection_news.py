"""Tells the console and the app's listeners when a service goes away or comes back."""

import logging

from milvaion_worker import events
from milvaion_worker.runtime.observers import Listeners
from milvaion_worker.transports.interface import Console
from milvaion_worker.transports.problems import Cause
from milvaion_worker.transports.reachability import Reachability

WITHOUT_COORDINATION = (
    "a redelivered job may run twice, crashes are not counted, and replicas may not add capacity"
)
WITHOUT_REDIS = f"jobs cannot be cancelled, {WITHOUT_COORDINATION}"


def announce(state: Reachability, console: Console, listeners: Listeners) -> None:
    if not state.is_up:
        _log_problem(state, console)
    elif state.was_tried.is_set():
        console.info("Connected to %s at %s", state.service, state.address)
    if state.came_up.is_set() and state.is_up:
        listeners.emit(events.ConnectionRestored, service=state.service)
    elif state.was_up:
        listeners.emit(events.ConnectionLost, service=state.service, reason=state.problem)


def _log_problem(state: Reachability, console: Console) -> None:
    problem = state.latest
    console.log(
        logging.ERROR if problem.cause is Cause.BUG else logging.WARNING,
        "%s. Trying again.%s",
        problem.sentence(f"{state.service} at {state.address}"),
        f" Until then, {WITHOUT_REDIS}." if state.service == "Redis" else "",
        exc_info=state.new_bug,
    )
