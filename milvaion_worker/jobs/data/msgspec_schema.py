"""Read what a dataclass, a Struct or a plain type expects where, from msgspec's view of it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec.inspect as types
from msgspec import NODEFAULT

from milvaion_worker.jobs.data import pydantic_schema

_KINDS: dict[type, str] = {
    types.AnyType: "any",
    types.DictType: "dict",
    types.DecimalType: "decimal",
    types.FloatType: "float",
    types.IntType: "int",
    types.EnumType: "enum",
}


@dataclass(frozen=True)
class Node:
    """Answers as `pydantic_schema.Node` does, which explains each member."""

    info: types.Type

    @property
    def kind(self) -> str:
        return _KINDS.get(type(self.info), "other")

    @property
    def cls(self) -> Any:
        return getattr(self.info, "cls", None)

    def choices(self) -> Iterator["Node | pydantic_schema.Node"]:
        match self.info:
            case types.CustomType(cls=cls) if pydantic_schema.is_pydantic_type(cls):
                yield from pydantic_schema.root_of(cls).choices()
            case types.Metadata(type=inner):
                yield from Node(inner).choices()
            case types.UnionType(types=members):
                for member in members:
                    yield from Node(member).choices()
            case _:
                yield self

    def nodes_at(self, key: str | int) -> list["Node"]:
        match self.info, key:
            case types.DictType(value_type=item), str():
                return [Node(item)]
            case types.CollectionType(item_type=item), int():
                return [Node(item)]
            case _, int(index):
                return list(map(Node, self._positions()[index : index + 1]))
        return [Node(field.type) for field in self._named_fields() if field.encode_name == key]

    def names(self) -> dict[str, str]:
        keys = [*self.tags(), *(field.encode_name for field in self._named_fields())]
        return {key: key for key in keys if isinstance(key, str)}

    def json_names(self) -> dict[str, str]:
        return {field.name: field.encode_name for field in self._named_fields()}

    def is_container(self) -> bool:
        has_parts = isinstance(self.info, types.DictType | types.CollectionType | types.TupleType)
        return has_parts or hasattr(self.info, "fields")

    def output_names(self) -> dict[str, str | None]:
        return {}

    def takes_other_keys(self) -> bool:
        return isinstance(self.info, types.DictType | types.CustomType | types.RawType)

    def omitted_keys(self) -> list[str]:
        config = getattr(self.cls, "__struct_config__", None)
        omits_defaults = bool(config and config.omit_defaults)
        return [
            field.encode_name
            for field in self._named_fields()
            if not field.required
            if omits_defaults or field.default is field.default_factory is NODEFAULT
        ]

    def default_at(self, key: str) -> Any:
        return next((f.default for f in self._named_fields() if f.encode_name == key), None)

    def position_count(self) -> int:
        return len(self._positions())

    def tags(self) -> dict[str | int, list[Any]]:
        match self.info:
            case types.StructType(tag_field=str(name), tag=tag, array_like=is_array):
                return {0 if is_array else name: [tag]}
        return {}

    def _named_fields(self) -> Sequence[types.Field]:
        return () if self._positions() else getattr(self.info, "fields", ())

    def _positions(self) -> Sequence[types.Type]:
        match self.info:
            case types.TupleType(item_types=items):
                return items
            case types.NamedTupleType(fields=fields):
                return [field.type for field in fields]
            case types.StructType(array_like=True, fields=fields):
                return [types.AnyType() for _ in self.tags()] + [field.type for field in fields]
        return ()
