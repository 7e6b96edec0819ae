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
_EMPTY: dict[Any, type] = {list: list, set: list, tuple: list, dict: dict}
_VALIDATORS_OF_RAW_INPUT = ("function-before", "function-wrap", "function-plain")


def is_pydantic_type(cls: object) -> bool:
    return hasattr(cls, "__pydantic_validator__")


@functools.cache
def has_decimal(model: Any) -> bool:
    return any(part.get("type") == "decimal" for part in _parts_of(model.__pydantic_core_schema__))


@functools.cache
def has_strict_part(model: Any) -> bool:
    return any(part.get("strict") is True for part in _parts_of(model.__pydantic_core_schema__))


@functools.cache
def has_secret(model: Any) -> bool:
    names = (getattr(p.get("function"), "__name__", "") for p in _parts_of(root_of(model).schema))
    return any(name.startswith("_serialize_secret") for name in names)


@functools.cache
def root_of(model: Any) -> "Node":
    schema = model.__pydantic_core_schema__
    definitions = {p["ref"]: p for p in _parts_of(schema) if isinstance(p.get("ref"), str)}
    return Node(schema, definitions, {})


@dataclass(frozen=True)
class Node:
    schema: _Schema
    definitions: Mapping[str, _Schema]
    outer_config: _Schema

    @property
    def kind(self) -> str:
        return str(self.schema["type"])

    @property
    def cls(self) -> Any:
        return self.schema.get("cls")

    def choices(self) -> Iterator["Node"]:
        """The types that may get the value, with unions, references and validators unwrapped."""
        if self.kind in _VALIDATORS_OF_RAW_INPUT or self.schema.get("custom_init"):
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
                found = [_below(rest, s) for _, (first, *rest), s in self._fields() if first == key]
        if not found and "extras_schema" in self.schema:
            found = [self.schema["extras_schema"]]
        return list(map(self._node, found))

    def names(self) -> dict[str, str]:
        """Each key that names a field, with that field's first name."""
        names: dict[str, str] = {}
        first_names: dict[str, str] = {}
        for field, (key, *rest), _ in self._fields():
            if isinstance(key, str):
                # A key that only begins an `AliasPath` may lead to several fields.
                names[key] = key if rest else first_names.setdefault(field, key)
        return names

    def json_names(self) -> dict[str, str]:
        """The key at which the model looks first, by the name that each field has in Python."""
        return {name: str(key) for name, (key, *rest) in self.first_paths().items() if not rest}

    def is_container(self) -> bool:
        return any(part in self.schema for part in ("fields", "items_schema", "values_schema"))

    def output_names(self) -> dict[str, str | None]:
        """Each key that the model writes, with the key that it reads. A computed field has none."""
        computed = self.schema.get("computed_fields") or ()
        names: dict[str, str | None] = {
            c.get("alias") or c["property_name"]: None for c in computed
        }
        if isinstance(fields := self.schema.get("fields"), dict):
            for name, (key, *rest) in self.first_paths().items():
                if not rest:
                    names[fields[name].get("serialization_alias") or name] = str(key)
        return names

    def takes_other_keys(self) -> bool:
        """Whether a key that names no field is kept, or may be read by a validator."""
        extra = self.schema.get("extra_behavior") or self._config.get("extra_fields_behavior")
        return self.kind in ("dict", "validator") or extra == "allow"

    def omitted_keys(self) -> list[str]:
        """The keys that a value of the type may be written without."""
        fields = self.schema["fields"] if self.kind == "typed-dict" else {}
        return [name for name, field in fields.items() if not field.get("required", True)]

    def default_at(self, key: str) -> Any:
        """The default of the field `key`, as a Python value. Only of use if the field has one."""
        return next((s.get("default") for _, path, s in self._fields() if path == [key]), None)

    def empty_defaults(self) -> dict[str, Any]:
        """The fields that default to an empty list or dict, which a JSON Schema leaves out."""
        factories = (
            (key, schema.get("default_factory")) for _, (key, *_), schema in self._fields()
        )
        return {str(key): _EMPTY[made]() for key, made in factories if made in _EMPTY}

    def first_paths(self) -> dict[str, _Path]:
        """The path at which the model looks first, by the name that each field has in Python."""
        paths: dict[str, _Path] = {}
        for field, path, _ in self._fields():
            if isinstance(path[0], str):
                paths.setdefault(field, path)
        return paths

    def position_count(self) -> int:
        """How many of an array's first items may have types of their own."""
        if isinstance(items := self.schema.get("items_schema"), list):
            return len(items)
        indexes = [key for _, (key, *_), _ in self._fields() if isinstance(key, int)]
        return max(indexes, default=-1) + 1

    def tags(self) -> dict[str | int, list[Any]]:
        """The keys that have only certain values, by which a union tells its members apart."""
        tags = {}
        for _, (key, *rest), schema in self._fields():
            match [c.schema for c in self._node(schema).choices() if c.kind != "validator"]:
                case [{"type": "literal", "expected": expected}] if not rest:
                    tags[key] = [getattr(value, "value", value) for value in expected]
        return tags

    @property
    def _config(self) -> _Schema:
        config: _Schema = self.schema.get("config", self.outer_config)
        return config

    def _fields(self) -> Iterator[tuple[str, _Path, _Schema]]:
        """Each field's name and schema, with every path by which the data may name it."""
        fields = self.schema.get("fields") or self.schema.get("arguments_schema") or {}
        if isinstance(fields, list):  # A dataclass, or a named tuple, which may be an array too.
            for index, field in enumerate(fields):
                yield field["name"], [index], field["schema"]
            fields = {field["name"]: field for field in fields}
        by_alias = self._config.get("validate_by_alias", True)
        by_name = self._config.get("validate_by_name") or self._config.get("populate_by_name")
        for name, field in fields.items():
            paths = _paths_of(field.get("validation_alias")) if by_alias else []
            for path in [*paths, [name]] if by_name or not paths else paths:
                yield name, path, field["schema"]

    def _node(self, schema: _Schema) -> "Node":
        return Node(schema, self.definitions, self._config)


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
