"""How a workflow's declaration is refused: with its line, and with what to write instead."""

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.jobs.registration.call_site import calling_place


def refusal(action: str, problem: object, place: str | None = None) -> ConfigurationError:
    return ConfigurationError(f"Cannot {action} at {place or calling_place()}: {problem}")
