"""Sorts the sets in a value's JSON.

A set's order differs between processes, so each would otherwise declare another graph.
"""

import json
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from enum import Enum
from typing import Any

import msgspec

from milvaion_worker.jobs.data.dataclass_defaults import declared_fields
from milvaion_worker.jobs.data.encoding import to_plain


def with_sets_sorted(plain: Any, value: Any) -> Any:
    """`plain` is `value` as JSON, so only `value` tells which lists are sets."""
    if not isinstance(plain, dict | list | tuple):
        return plain
    value = _unwrapped(value)
    parts = parts_by_json_key(value)
    if isinstance(plain, dict):
        return {key: with_sets_sorted(item, parts.get(key)) for key, item in plain.items()}
    items = [with_sets_sorted(item, parts.get(index)) for index, item in enumerate(plain)]
    return sorted(items, key=json.dumps) if isinstance(value, set | frozenset) else items


def parts_by_json_key(value: Any) -> Mapping[Any, Any]:
    """The members or the items of `value`, by the keys or the positions that they have in JSON."""
    if isinstance(value, msgspec.Struct):
        return _parts_of_struct(value)
    if names := declared_fields(type(value)):
        # msgspec writes a Pydantic dataclass with its names, and Pydantic with its aliases.
        by_alias = _by_alias(value, getattr(value, "__pydantic_fields__", {}))
        return by_alias | {name: getattr(value, name, None) for name in names}
    if isinstance(value, Mapping):
        return {_json_key(key): item for key, item in value.items()}
    is_array = isinstance(value, list | tuple | set | frozenset | deque)
    return dict(enumerate(value)) if is_array else {}


def _parts_of_struct(struct: msgspec.Struct) -> Mapping[Any, Any]:
    config, values = struct.__struct_config__, msgspec.structs.astuple(struct)
    if config.array_like:
        return dict(enumerate(values, start=0 if config.tag is None else 1))
    names = (field.encode_name for field in msgspec.structs.fields(struct))
    return dict(zip(names, values, strict=True))


def _unwrapped(value: Any) -> Any:
    """What an enum's member or a Pydantic model is written as, with its sets still sets."""
    if isinstance(value, Enum):
        return value.value
    if not hasattr(value, "model_dump"):
        return value
    try:
        return value.model_dump(by_alias=True)
    except TypeError:  # It holds a set of models, and their dicts cannot be put in a set.
        is_root_model = value.__pydantic_root_model__
        return value.root if is_root_model else _by_alias(value, type(value).model_fields)


def _by_alias(value: Any, pydantic_fields: Mapping[str, Any]) -> dict[str, Any]:
    return {
        field.serialization_alias or name: getattr(value, name, None)
        for name, field in pydantic_fields.items()
    }


def _json_key(key: Any) -> str:
    with suppress(TypeError, ValueError):  # The encoder of the whole value reports a bad key.
        (key,) = to_plain({key: None})
    return str(key)
