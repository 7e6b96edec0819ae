"""A constant in a step's data, as JSON that is the same in every process."""

from typing import Any

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.jobs.data.dispatch_data import TOO_DEEP, plain_data
from milvaion_worker.jobs.workflows.conditions import Condition
from milvaion_worker.jobs.workflows.fields import Field
from milvaion_worker.jobs.workflows.set_order import parts_by_json_key, with_sets_sorted


def plain_constant(value: Any) -> Any:
    """Raises `ConfigurationError`."""
    try:
        if _holds_stand_in(value):
            raise ConfigurationError(
                "Only the values of dicts can be fields of a step or of the input. Milvaion cannot "
                "fill a list, and a condition belongs in when=."
            )
        return with_sets_sorted(plain_data(value), value)
    except RecursionError:
        raise ConfigurationError(TOO_DEEP) from None


def _holds_stand_in(value: Any) -> bool:
    if isinstance(value, Field | Condition):
        return True
    return any(map(_holds_stand_in, parts_by_json_key(value).values()))
