"""Keep the defaulted fields of a dataclass from getting lost.

When msgspec builds a dataclass it leaves each default on the class. But its encoders, like `vars`,
see only what is on the instance.
"""

import dataclasses
import inspect
from collections import defaultdict
from collections.abc import Iterable
from itertools import chain
from typing import Any

import msgspec

_SCALARS = frozenset({str, int, float, bool, type(None)})


def store_defaults(root: object) -> None:
    """Put the defaults on each dataclass instance in `root`. No attribute changes its value."""
    # Level by level and type by type, so that a long list costs little.
    level, seen = [root], set[int]()
    while level:
        by_type = defaultdict(list)
        for value in level:
            if type(value) not in _SCALARS and id(value) not in seen:
                seen.add(id(value))
                by_type[type(value)].append(value)
        level = []
        for cls, values in by_type.items():
            for name, default in _defaults_on(cls).items():
                for value in values:
                    getattr(value, "__dict__", {}).setdefault(name, default)
            level += _parts_of(cls, values)


def _defaults_on(cls: type) -> dict[str, Any]:
    """What the class gives an instance that lacks a field. Private state is left out."""
    if not dataclasses.is_dataclass(cls):
        return {}
    names = [f.name for f in dataclasses.fields(cls) if f.init or not f.name.startswith("_")]
    values = {name: inspect.getattr_static(cls, name, object()) for name in names}
    # A sentinel has no JSON, and a descriptor, such as a slot, is not the value.
    return {n: v for n, v in values.items() if type(v) is not object and not hasattr(v, "__get__")}


def _parts_of(cls: type, values: list[Any]) -> Iterable[Any]:
    """What msgspec would encode next, in all these instances of `cls`."""
    if issubclass(cls, dict):
        return chain.from_iterable(map(dict.values, values))
    if issubclass(cls, list | tuple | set | frozenset):
        return chain.from_iterable(values)
    if issubclass(cls, msgspec.Struct):
        return chain.from_iterable(map(msgspec.structs.astuple, values))
    return [getattr(value, name, None) for name in declared_fields(cls) for value in values]


def declared_fields(cls: Any) -> list[str]:
    """The field names of a dataclass or an attrs class, which msgspec treats alike."""
    if dataclasses.is_dataclass(cls):
        return [field.name for field in dataclasses.fields(cls)]
    return [field.name for field in getattr(cls, "__attrs_attrs__", ())]
