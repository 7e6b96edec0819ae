"""A constant in a step's data, as JSON that is the same in every process."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import msgspec

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.jobs.data.dispatch_data import TOO_DEEP, plain_data
from milvaion_worker.jobs.workflows.conditions import Condition
from milvaion_worker.jobs.workflows.fields import Field
from milvaion_worker.jobs.workflows.shapes import sorted_set


def plain_constant(value: Any) -> Any:
    """Raises `ConfigurationError`."""
    try:
        if _holds_stand_in(value):
            raise ConfigurationError(
                "Only the values of dicts can be fields of a step or of the input. Milvaion cannot "
                "fill a list, and a condition belongs in when=."
            )
        return _with_sets_sorted(value, plain_data(value))
    except RecursionError:
        raise ConfigurationError(TOO_DEEP) from None


def _holds_stand_in(value: Any) -> bool:
    return isinstance(value, Field | Condition) or any(map(_holds_stand_in, _parts(value).values()))


def _with_sets_sorted(value: Any, plain: Any) -> Any:
    """`plain` is `value` as JSON, so only `value` tells which lists are sets."""
    value = _dumped(value)
    parts = _parts(value)
    if isinstance(plain, list):
        items = [_with_sets_sorted(parts.get(n), item) for n, item in enumerate(plain)]
        return sorted_set(items) if isinstance(value, set | frozenset) else items
    if isinstance(plain, dict):
        return {key: _with_sets_sorted(parts.get(key), item) for key, item in plain.items()}
    return plain


def _parts(value: Any) -> Mapping[Any, Any]:
    """The members or the items of `value`, by the keys or the positions that they have in JSON."""
    if isinstance(value, msgspec.Struct):
        return {f.encode_name: getattr(value, f.name) for f in msgspec.structs.fields(value)}
    if dataclasses.is_dataclass(value):
        return {f.name: getattr(value, f.name, None) for f in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {str(getattr(key, "value", key)): item for key, item in value.items()}
    return dict(enumerate(value)) if isinstance(value, list | tuple | set | frozenset) else {}


def _dumped(value: Any) -> Any:
    return value.model_dump(by_alias=True) if hasattr(value, "model_dump") else value
