"""How a run's input reaches its steps. Milvaion takes input only as data for single steps.

The plan is stored with each task, so that a caller needs no more than the workflow's name. Every
later release must read it.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec import UNSET

from milvaion_worker.errors import InvalidRequestError
from milvaion_worker.jobs.data.places import fold
from milvaion_worker.jobs.data.unknown_fields import LONGEST_QUOTED_KEY
from milvaion_worker.jobs.workflows.exact_json import read_exactly, write_exactly
from milvaion_worker.options.fields import did_you_mean


class Key(msgspec.Struct, rename="camel", omit_defaults=True):
    name: str
    default: Any = UNSET
    is_optional: bool = False
    aliases: list[str] = []


class Copy(msgspec.Struct):
    source: list[Key]
    """Empty for the whole input."""
    target: list[str]
    """Empty for the whole data."""


class InputPlan(msgspec.Struct, rename="camel", omit_defaults=True):
    copies: list[Copy] = []
    takes_input: bool = False
    """This and `fields` are only on the first task."""
    fields: list[str] | None = None
    """`None` if the input may have any."""


class Task(NamedTuple):
    """As the server stores it."""

    id: str
    config: str | None
    override: str | None


def spread_input(raw_input: str, tasks: Iterable[Task]) -> dict[str, str]:
    """The data for each step that uses the input. Raises `InvalidRequestError`."""
    given = read_exactly(raw_input)
    if not isinstance(given := {} if given is None else given, dict):
        raise InvalidRequestError("A workflow's input is an object. Put it in a dict.")
    plans = {task: msgspec.json.decode(task.config or "{}", type=InputPlan) for task in tasks}
    _refuse_unknown_fields(given, plans.values())
    return {
        task.id: write_exactly(_data_for(plan, read_exactly(task.override or "{}"), given))
        for task, plan in plans.items()
        if plan.copies
    }


def put_at(path: Sequence[str], value: Any, data: dict[str, Any]) -> None:
    """As Milvaion does, it creates the objects that are missing on the way."""
    for name in path[:-1]:
        data = data.setdefault(name, {})
    data[path[-1]] = value


def _refuse_unknown_fields(given: Mapping[str, Any], plans: Iterable[InputPlan]) -> None:
    first = next((plan for plan in plans if plan.takes_input), None)
    if given and not first:
        raise InvalidRequestError("The workflow takes no input. Declare it with input=.")
    if first and first.fields is not None:
        known = set(map(fold, first.fields))
        for key in (key[:LONGEST_QUOTED_KEY] for key in given if fold(key) not in known):
            hint = did_you_mean(key, first.fields)
            raise InvalidRequestError(f"The input has no field {key!r}.{hint}")


def _data_for(plan: InputPlan, constants: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """Milvaion replaces a top-level key whole, so the constants under such a key go along."""
    data: dict[str, Any] = {}
    for copy in plan.copies:
        if (value := _pick(given, copy.source)) is UNSET:
            continue
        if not copy.target:
            return dict(value)
        top = copy.target[0]
        data.setdefault(top, constants.get(top, {}))
        put_at(copy.target, value, data)
    return data


def _pick(value: Any, source: list[Key]) -> Any:
    for depth, key in enumerate(source):
        path = ".".join(each.name for each in source[: depth + 1])
        if value is None or value is UNSET:
            break
        if not isinstance(value, dict):
            raise InvalidRequestError(f"The input has no object around `{path}`.")
        known = {fold(name) for name in (key.name, *key.aliases)}
        spellings = [name for name in value if fold(name) in known]
        if key.name not in value and len(spellings) > 1:
            raise InvalidRequestError(f"Two keys of the input could be `{path}`. Remove one.")
        if not spellings and key.default is UNSET and not key.is_optional:
            raise InvalidRequestError(f"The input lacks `{path}`, which a step needs.")
        value = value.get(key.name, value[spellings[0]]) if spellings else key.default
    return value
