"""A step's data, taken apart into its constants and the fields that fill the rest."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.jobs.data.dispatch_data import dispatch_data
from milvaion_worker.jobs.data.encoding import to_plain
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


def read_step_data(data: Any, *, allow_secret_references: bool) -> StepData:
    """Raises `ConfigurationError`."""
    bindings: dict[Path, Field] = {}
    holder: dict[str, Any] = {}
    shape = _read({} if data is None else data, (), holder, bindings).shape
    if shape.kind != "object":
        raise ConfigurationError(
            f"Its data is {shape}, and Milvaion passes only objects to a step. Put it in a dict."
        )
    constants = holder.get("", {})
    if any(path[:1] == (RESERVED_KEY,) for path in bindings):
        raise ConfigurationError(f"The key {RESERVED_KEY!r} in job data is reserved. Rename it.")
    dispatch_data(constants, allow_secret_references=allow_secret_references)
    return StepData(constants, bindings, shape)


def _read(value: Any, path: Path, parent: dict[str, Any], bindings: dict[Path, Field]) -> Member:
    """Put the value's constants into `parent`, and its fields into `bindings`."""
    key = path[-1] if path else ""
    if len(path) > JSON_LEVELS:
        raise ConfigurationError(f"The job data nests more than {JSON_LEVELS} levels.")
    if isinstance(value, Field) and _is_taken_apart(value, path):
        shape = _read(_fields_of(value), path, parent, bindings).shape
        return Member(replace(shape, is_written_out=False))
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
    parent[key] = _constant(value)
    return Member(shape_of_value(parent[key]))


def _is_taken_apart(value: Field, path: Path) -> bool:
    """Milvaion can map neither a whole result, nor a value onto the whole data."""
    shape = value._own_shape
    if value._step is None and not value._path and not shape.members:
        return False  # The client copies an input whose fields are not declared.
    return not path or not value._path


def _fields_of(value: Field) -> dict[str, Field]:
    shape = value._member.shape
    if shape.kinds != {"object"} or any(choice.rest for choice in shape.choices):
        is_open = shape.kinds <= {"object", "any"}
        raise ConfigurationError(
            f"{value!r} {'has no declared fields' if is_open else f'is {shape}'}, and Milvaion "
            "passes only the named fields of an object. Make it a dataclass or the like, or "
            "name each field in a dict."
        )
    return {name: value._inner(name) for choice in shape.choices for name in choice.members}


def _constant(value: Any) -> Any:
    try:
        plain = to_plain(value)
    except RecursionError:
        raise ConfigurationError(f"The job data nests more than {JSON_LEVELS} levels.") from None
    except (TypeError, ValueError) as error:
        is_ours = str(error).endswith(("Field", "Step", "Condition"))
        raise ConfigurationError(
            "Only the values of dicts can be fields of a step or of the input. Milvaion cannot "
            "fill a list, and a condition belongs in when=."
            if is_ours
            else f"The job data cannot be sent as JSON: {error}."
        ) from None
    # A set's order differs between processes, and each would then declare another graph.
    return sorted(plain, key=json.dumps) if isinstance(value, set | frozenset) else plain
