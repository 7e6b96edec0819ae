"""Read what a Pydantic model expects where, from its core schema. Pydantic is never imported."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

_Schema = Mapping[str, Any]
_Path = list[str | int]

_ANY: _Schema = {"type": "any"}
_VALIDATOR: _Schema = {"type": "validator"}
"""Stands for a validator of the app's that sees the whole value before its type does."""
_SEE_THE_INPUT = ("function-before", "function-wrap", "function-plain")


def is_pydantics(cls: object) -> bool:
    return hasattr(cls, "__pydantic_validator__")


@functools.cache
def has_decimal(model: Any) -> bool:
    return any(part.get("type") == "decimal" for part in _parts_of(model.__pydantic_core_schema__))


@functools.cache
def has_strict_part(model: Any) -> bool:
    return any(part.get("strict") is True for part in _parts_of(model.__pydantic_core_schema__))


@functools.cache
def root_of(model: Any) -> "Node":
    schema = model.__pydantic_core_schema__
    definitions = {p["ref"]: p for p in _parts_of(schema) if isinstance(p.get("ref"), str)}
    return Node(schema, definitions)


@dataclass(frozen=True)
class Node:
    schema: _Schema
    definitions: Mapping[str, _Schema]

    @property
    def kind(self) -> str:
        return str(self.schema["type"])

    def choices(self) -> Iterator["Node"]:
        """The types that may get the value, with unions, references and validators unwrapped."""
        if self.kind in _SEE_THE_INPUT or self.schema.get("custom_init"):
            yield self._node(_VALIDATOR)
        match self.schema:
            case {"type": "definition-ref", "schema_ref": name}:
                inner = [self.definitions[name]]
            case {"type": "union", "choices": choices}:
                inner = [choice[0] if isinstance(choice, tuple) else choice for choice in choices]
            case {"type": "tagged-union", "choices": choices}:
                inner = [choice for choice in choices.values() if isinstance(choice, dict)]
            case (
                {"type": "chain", "steps": [schema, *_]}
                | {"type": "json-or-python", "json_schema": schema}
                | {"lax_schema": schema}
                | {"type": "call", "arguments_schema": schema}
                | {"schema": schema}
            ):
                inner = [schema]
            case {"type": "function-plain"}:
                return
            case _:
                yield self
                return
        for schema in inner:
            yield from self._node(schema).choices()

    def nodes_at(self, key: str | int) -> list["Node"]:
        """The nodes that may validate the member or the item `key` of this object or array."""
        match self.schema:
            case {"type": "any"}:
                found = [_ANY]
            case {"type": "validator"}:
                found = [_VALIDATOR]
            case {"values_schema": schema} if isinstance(key, str):
                found = [schema]
            case {"items_schema": list(items)} if isinstance(key, int):
                is_variadic = "variadic_item_index" in self.schema
                found = items[min(key, len(items) - 1) if is_variadic else key :][:1]
            case {"items_schema": schema} if isinstance(key, int):
                found = [schema]
            case _:
                found = [_below(rest, s) for (first, *rest), s in self._fields() if first == key]
        if not found and "extras_schema" in self.schema:
            found = [self.schema["extras_schema"]]
        return list(map(self._node, found))

    def has_literals_of(self, value: dict[str, Any] | list[Any]) -> bool:
        if not isinstance(value, dict):
            return True
        for (key, *rest), schema in self._fields():
            if key in value and not rest:
                match [c.schema for c in self._node(schema).choices() if c.kind != "validator"]:
                    case [{"type": "literal", "expected": expected}]:
                        if value[str(key)] not in [getattr(e, "value", e) for e in expected]:
                            return False
        return True

    def _fields(self) -> Iterator[tuple[_Path, _Schema]]:
        """Each field, under every path by which the data may name it."""
        fields = self.schema.get("fields") or self.schema.get("arguments_schema") or {}
        if isinstance(fields, list):  # A dataclass, or a named tuple, which may be an array too.
            for index, field in enumerate(fields):
                yield [index], field["schema"]
            fields = {field["name"]: field for field in fields}
        for name, field in fields.items():
            for path in (*_paths_of(field.get("validation_alias")), [name]):
                yield path, field["schema"]

    def _node(self, schema: _Schema) -> "Node":
        return Node(schema, self.definitions)


def _paths_of(alias: Any) -> list[_Path]:
    """An alias is a name, a path, or a list of paths."""
    if not alias:
        return []
    if isinstance(alias, str):
        return [[alias]]
    return list(alias) if isinstance(alias[0], list) else [alias]


def _below(path: _Path, schema: _Schema) -> _Schema:
    """A schema that has `schema` at the end of `path`."""
    for key in reversed(path):
        schema = {"type": "typed-dict", "fields": {key: {"schema": schema}}}
    return schema


def _parts_of(schema: Any) -> Iterator[_Schema]:
    if isinstance(schema, Mapping):
        yield schema
        # Types such as SecretStr also carry a strict variant, which only a strict model uses.
        schema = [part for key, part in schema.items() if key != "strict_schema"]
    if isinstance(schema, list | tuple):
        for part in schema:
            yield from _parts_of(part)
