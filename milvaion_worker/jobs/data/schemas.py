"""Describe a handler's types to the dashboard. A job runs without a schema, so nothing fails."""

import functools
import types
import typing
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Literal, TypeVar

import msgspec
import msgspec.inspect

from milvaion_worker.jobs.data.dataclass_defaults import declared_fields
from milvaion_worker.jobs.data.flattening import Schema, inline_references, simplify
from milvaion_worker.jobs.data.job_form import fit_to_form
from milvaion_worker.jobs.data.places import Place
from milvaion_worker.jobs.data.schema_corrections import correct

_Mode = Literal["validation", "serialization"]
"""Pydantic's words for reading and for writing, in which a model may have different fields."""


def data_schema_of(annotation: Any) -> Schema | None:
    """`None` if the type says nothing or cannot be described."""
    with suppress(Exception):
        return _unless_empty(fit_to_form(simplify(_describe(annotation, "validation"))))
    return None


def result_schema_of(annotation: Any) -> Schema | None:
    """`None` if the type says nothing or cannot be described."""
    with suppress(Exception):
        return _unless_empty(simplify(_describe_result(annotation, ())))
    return None


def exact_schema_of(annotation: Any, *, is_input: bool) -> Schema:
    """Without the dashboard's examples. Empty if the type cannot be described."""
    with suppress(Exception):
        return simplify(
            _describe(annotation, "validation") if is_input else _describe_result(annotation, ())
        )
    return {}


def _unless_empty(schema: Schema) -> Schema | None:
    return None if schema in ({}, {"type": "null"}) else schema


def _describe(annotation: Any, mode: _Mode) -> Schema:
    hook = functools.partial(_describe_model, mode=mode)
    schema = inline_references(msgspec.json.schema(annotation, schema_hook=hook))
    root = Place.root(msgspec.inspect.type_info(annotation))
    correct(schema, root, is_input=mode == "validation")
    return schema


def _describe_model(cls: Any, mode: _Mode) -> Schema:
    if not hasattr(cls, "model_json_schema"):
        return {"title": ""}  # msgspec takes an empty schema for a refusal.
    return inline_references(cls.model_json_schema(mode=mode))


def _describe_result(annotation: Any, open_types: tuple[Any, ...]) -> Schema:
    """Take apart what msgspec can encode but not describe, such as a union of dataclasses."""
    if annotation in open_types:
        return {"type": "object"}
    with suppress(Exception):
        return _describe(annotation, "serialization")
    origin = typing.get_origin(annotation) or annotation
    arguments = typing.get_args(annotation)
    if origin is typing.Annotated:
        return _describe_result(arguments[0], open_types)
    if origin in (typing.Union, types.UnionType):
        return {"anyOf": [_describe_result(member, open_types) for member in arguments]}
    inner = (*open_types, annotation)
    bound = dict(zip(getattr(origin, "__parameters__", ()), arguments, strict=False))
    properties = {
        name: _describe_result(bound.get(hint, Any) if isinstance(hint, TypeVar) else hint, inner)
        for name, hint in _fields_of(origin)
    }
    return {"type": "object", "properties": properties} if properties else {}


def _fields_of(cls: Any) -> Iterable[tuple[str, Any]]:
    if names := declared_fields(cls):
        hints = typing.get_type_hints(cls)
        return [(name, hints.get(name, Any)) for name in names]
    if hasattr(cls, "__struct_config__") and not cls.__struct_config__.array_like:
        config = cls.__struct_config__
        tags = [(config.tag_field, type(config.tag))] if config.tag_field else []
        return tags + [(field.encode_name, field.type) for field in msgspec.structs.fields(cls)]
    is_typed_dict = hasattr(cls, "__required_keys__")
    return typing.get_type_hints(cls).items() if is_typed_dict else ()
