"""Whether every value of one shape is a value of another. No sentence quotes a value."""

import uuid
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

import msgspec

from milvaion_worker.jobs.workflows.shapes import ANY, Shape
from milvaion_worker.options.fields import hint_among

_SENT_AS_TEXT: dict[str, type] = {
    "datetime": datetime,
    "date": date,
    "time": time,
    "duration": timedelta,
    "decimal": Decimal,
    "UUID": uuid.UUID,
}
_WIDENINGS = {
    ("integer", "float"),
    ("integer", "decimal"),
    ("float", "decimal"),
    *((kind, "text") for kind in _SENT_AS_TEXT),
}


def misfit(source: Shape, target: Shape, path: str = "$") -> str | None:
    """The first reason why a job that takes `target` might refuse a `source`."""
    if "any" in source.kinds | target.kinds:
        return None
    for given in source.choices:
        candidates = [wanted for wanted in target.choices if _is_of_kind(given, wanted)]
        if not candidates:
            remedy = "Let it be None in both types" if given.kind == "null" else "Make them agree"
            return f"`{path}` takes {target}, and would get {source}. {remedy}."
        problems = [next(_problems(given, wanted, path), None) for wanted in candidates]
        if all(problems):
            return problems[0]
    return None


def _is_of_kind(given: Shape, wanted: Shape) -> bool:
    if given.kind == "text" and given.values and wanted.kind in _SENT_AS_TEXT:
        return all(_parses(value, _SENT_AS_TEXT[wanted.kind]) for value in given.values)
    return given.kind == wanted.kind or (given.kind, wanted.kind) in _WIDENINGS


def _parses(text: Any, cls: type) -> bool:
    try:
        msgspec.convert(text, cls)
    except msgspec.ValidationError:
        return False
    return True


def _problems(given: Shape, wanted: Shape, path: str) -> Iterator[str | None]:
    if given.kind == "object":
        yield from filter(None, _problems_of_members(given, wanted, path))
    elif given.kind == "list":
        yield from filter(None, _problems_of_items(given, wanted, path))
    elif wanted.values and not (given.values and set(given.values) <= set(wanted.values)):
        allowed = ", ".join(map(repr, wanted.values))
        yield f"`{path}` takes only {allowed}, and could get another value. Make them agree."
    elif wanted.rules and given.values:
        from milvaion_worker.jobs.data.explicit_schema import ExplicitSchema

        rules = ExplicitSchema("The type", wanted.rules)
        for rule in filter(None, map(rules.broken_rule, given.values)):
            yield f"`{path}` has the rule {rule}, which its value would break."


def _problems_of_members(given: Shape, wanted: Shape, path: str) -> Iterator[str | None]:
    supplied = {}
    for key, member in given.members.items():
        if name := wanted.name_for(key):
            if name in supplied:
                yield f"Two keys could be the field `{path}.{name}`. Remove one."
            supplied[name] = member
            yield misfit(member.shape, wanted.members[name].shape, f"{path}.{name}")
        elif wanted.rest:
            yield misfit(member.shape, wanted.rest, f"{path}.{key}")
        elif given.is_written_out or wanted.forbids_others:
            hint = hint_among(key, wanted.members)
            yield f"The job takes no field {key!r} at `{path}`.{hint}"
        elif near := [
            n
            for n in wanted.members
            if _loose_spelling(n) == _loose_spelling(key) and not given.name_for(n)
        ]:
            yield f"The job would drop {key!r}, and get no `{path}.{near[0]}`. Spell them alike."
    for name, member in wanted.members.items():
        if name not in supplied and given.rest:
            yield misfit(given.rest, member.shape, f"{path}.{name}")
        elif member.is_required and name not in supplied:
            yield f"Nothing supplies `{path}.{name}`. Add it to the data, or give it a default."
        elif member.is_required and supplied[name].may_be_absent:
            yield f"`{path}.{name}` is required, and its source may omit it. Give it a default."
    if given.rest and wanted.rest:
        yield misfit(given.rest, wanted.rest, f"{path}[...]")


def _loose_spelling(name: str) -> str:
    return name.replace("_", "").replace("-", "").lower()


def _problems_of_items(given: Shape, wanted: Shape, path: str) -> Iterator[str | None]:
    count, least = len(given.positions), len(wanted.positions)
    if count < least or (not wanted.rest and (count > least or given.rest)):
        yield f"`{path}` takes a tuple of {least}, and could get another length. Make them agree."
        return
    items = [*given.positions, *filter(None, [given.rest])]
    for number, item in enumerate(items):
        taken = wanted.positions[number] if number < least else wanted.rest or ANY
        yield misfit(item, taken, f"{path}[...]")
