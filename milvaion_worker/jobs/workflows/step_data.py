"""A step's data, taken apart into its constants and the fields that fill the rest."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.jobs.data.dispatch_data import KEY_IS_RESERVED, TOO_DEEP, dispatch_data
from milvaion_worker.jobs.workflows.constants import plain_constant
from milvaion_worker.jobs.workflows.fields import Field, check_mappable
from milvaion_worker.jobs.workflows.shapes import Member, Shape, shape_of_value
from milvaion_worker.protocol.limits import JSON_LEVELS
from milvaion_worker.protocol.payload import RESERVED_KEY

Path = tuple[str, ...]


@dataclass(frozen=True, eq=False)
class StepData:
    constants: dict[str, Any] = field(repr=False)
    """As plain JSON, with each object that a binding leads into."""
    bindings: dict[Path, Field]
    shape: Shape
    declared: Any = field(repr=False)
    """As it was given, to be read again once more types are known."""


def read_step_data(data: Any, *, allow_secret_references: bool) -> StepData:
    """Raises `ConfigurationError`."""
    bindings: dict[Path, Field] = {}
    holder: dict[str, Any] = {}
    shape = _read({} if data is None else data, (), holder, bindings).shape
    if not shape.is_object_or_any:
        raise ConfigurationError(
            f"Its data is {shape}, and Milvaion passes only objects to a step. Put it in a dict."
        )
    constants = holder.get("", {})
    if any(path[:1] == (RESERVED_KEY,) for path in bindings):
        raise ConfigurationError(KEY_IS_RESERVED)
    dispatch_data(constants, allow_secret_references=allow_secret_references)
    return StepData(constants, bindings, shape, with_fields(data, lambda each: each))


def with_fields(data: Any, change: Callable[[Field], Field]) -> Any:
    """A copy of the data, with each field changed."""
    if isinstance(data, Mapping):
        return {key: with_fields(value, change) for key, value in data.items()}
    return change(data) if isinstance(data, Field) else copy.deepcopy(data)


def _read(value: Any, path: Path, parent: dict[str, Any], bindings: dict[Path, Field]) -> Member:
    """Put the value's constants into `parent`, and its fields into `bindings`."""
    key = path[-1] if path else ""
    if len(path) > JSON_LEVELS:
        raise ConfigurationError(TOO_DEEP)
    if isinstance(value, Field) and _is_taken_apart(value, path):
        _read(value._all_fields(), path, parent, bindings)
        return Member(value._member.shape)
    if isinstance(value, Field):
        for name in path if value._step is not None else ():
            check_mappable(name)
        bindings[path] = value
        return value._member
    if isinstance(value, Mapping) and all(isinstance(name, str) for name in value):
        inner = parent[key] = {}
        members = {
            str.__str__(name): _read(item, (*path, str.__str__(name)), inner, bindings)
            for name, item in value.items()
        }
        return Member(Shape("object", members=members, is_written_out=True))
    parent[key] = plain_constant(value)
    # An instance may have more to say than its type reads, as a computed field.
    return Member(shape_of_value(parent[key], is_written_out=isinstance(value, list | tuple)))


def _is_taken_apart(value: Field, path: Path) -> bool:
    """Milvaion can map neither a whole result, nor a value onto the whole data."""
    shape = value._own_shape
    if value._step is None and not value._path and not shape.members:
        return False  # The client copies an input whose fields are not declared.
    return not path or not value._path
