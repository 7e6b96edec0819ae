"""Correct what msgspec and Pydantic leave out of a schema or put in the wrong place."""

from collections.abc import Sequence
from typing import Any

import msgspec.inspect as types

from milvaion_worker.jobs.data import msgspec_schema, pydantic_schema
from milvaion_worker.jobs.data.flattening import Schema
from milvaion_worker.jobs.data.places import Place

_UNNAMED_FORMATS = [
    (types.DateTimeType(tz=None), "date-time"),
    (types.DateTimeType(tz=False), "date-time-local"),
    (types.TimeType(tz=None), "time"),
]
"""The times that msgspec describes as any string."""


def correct(schema: Schema | bool, place: Place, *, is_input: bool) -> None:
    """Change a schema without references, as far as the dashboard reads it."""
    if isinstance(schema, bool):
        return
    properties = schema.get("properties", {})
    enums = {k: v["enum"] for k, v in properties.items() if isinstance(v, dict) and v.get("enum")}
    place = place.selected_by({name: values[0] for name, values in enums.items()})
    for choice in place.choices:
        if isinstance(choice, pydantic_schema.Node) and is_input:
            # Pydantic lists a field that has an `AliasPath` under a name that it does not read.
            for name, path in choice.first_paths().items():
                if name in properties and name not in place.names:
                    _move(schema, name, path)
        if isinstance(choice, msgspec_schema.Node) and schema.get("type") == "string":
            for info, name in _UNNAMED_FORMATS:
                if choice.info == info:
                    schema.setdefault("format", name)
    for member in schema.get("anyOf") or schema.get("oneOf", ()):
        correct(member, place, is_input=is_input)
    for key, part in [*properties.items(), *enumerate(schema.get("prefixItems", ()))]:
        correct(part, place.at(key), is_input=is_input)


def _move(schema: Schema, name: str, path: Sequence[str | int]) -> None:
    field = schema["properties"].pop(name)
    if is_required := name in schema.get("required", ()):
        schema["required"].remove(name)
    for key in path:
        if isinstance(key, int):
            schema.setdefault("type", "array")
            items: list[Any] = schema.setdefault("prefixItems", [])
            items += [{} for _ in range(len(items), key + 1 if key >= 0 else -key)]
            schema = items[key]
        else:
            schema.setdefault("type", "object")
            if is_required and key not in schema.setdefault("required", []):
                schema["required"].append(key)
            schema = schema.setdefault("properties", {}).setdefault(key, {})
    schema |= field
