"""Tells the console and the app's listeners when a service goes away or comes back."""

from milvaion_worker import events
from milvaion_worker.runtime.observers import Listeners
from milvaion_worker.transports.interface import Console
from milvaion_worker.transports.reachability import Reachability

WITHOUT_COORDINATION = (
    "a redelivered job may run twice, crashes are not counted, and replicas may not add capacity"
)
WITHOUT_REDIS = f"jobs cannot be cancelled, {WITHOUT_COORDINATION}"


def announce(state: Reachability, console: Console, listeners: Listeners) -> None:
    where = f"{state.service} at {state.address}"
    if state.is_up and state.was_tried.is_set():
        console.info("Connected to %s", where)
    elif not state.is_up:
        meanwhile = f" Until then, {WITHOUT_REDIS}." if state.service == "Redis" else ""
        console.warning("No connection to %s: %s. Trying again.%s", where, state.problem, meanwhile)
    if state.came_up.is_set() and state.is_up:
        listeners.emit(events.ConnectionRestored, service=state.service)
    elif state.came_up.is_set():
        listeners.emit(events.ConnectionLost, service=state.service, reason=state.problem)
