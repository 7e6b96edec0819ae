"""The JSON that a type reads or writes, in a form in which two types can be compared."""

import functools
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import msgspec.inspect
from msgspec import NODEFAULT

from milvaion_worker.jobs.data import msgspec_schema, pydantic_schema
from milvaion_worker.jobs.data.flattening import Schema, members_of
from milvaion_worker.jobs.data.places import Place, fold
from milvaion_worker.jobs.data.schemas import exact_schema_of
from milvaion_worker.jobs.workflows.set_order import with_sets_sorted

_KINDS_OF_VALUES = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "float",
    str: "text",
}
_KINDS_OF_TYPES = {"number": "float", "string": "text"}
_KINDS_OF_FORMATS = {
    "date-time": "datetime",
    "date-time-local": "datetime",
    "date": "date",
    "time": "time",
    "partial-time": "time",
    "duration": "duration",
    "decimal": "decimal",
    **dict.fromkeys(["uuid", *(f"uuid{n}" for n in range(1, 9))], "UUID"),
}
_RULES = {
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "pattern"),
}


@dataclass(frozen=True)
class Shape:
    kind: str
    """`any`, `union`, `object`, `list`, or the name of a plain value in the words of an error."""
    options: tuple["Shape", ...] = ()
    """Of a union. None of them is a union."""
    values: tuple[Any, ...] = ()
    """All that an enum or a constant can be."""
    rules: Schema = field(default_factory=dict)
    members: Mapping[str, "Member"] = field(default_factory=dict)
    positions: tuple["Shape", ...] = ()
    """A tuple's items."""
    rest: "Shape | None" = None
    """The other items of a list, or the other members of an object, if it has any."""
    forbids_others: bool = False
    is_written_out: bool = False
    """It is a dict in the declaration, where a key that the job would drop is a mistake."""

    @property
    def choices(self) -> tuple["Shape", ...]:
        return self.options or (self,)

    @property
    def kinds(self) -> set[str]:
        return {choice.kind for choice in self.choices}

    @property
    def may_be_null(self) -> bool:
        return bool(self.kinds & {"null", "any"})

    @property
    def is_object_or_any(self) -> bool:
        return self.kinds <= {"object", "any"}

    def name_for(self, key: str) -> str | None:
        """Milvaion and the workers both match a key exactly, and then in any case."""
        names = {alias: name for name, each in self.members.items() for alias in each.aliases}
        names |= {name: name for name in self.members}
        in_any_case = (name for known, name in names.items() if fold(known) == fold(key))
        return names.get(key) or next(in_any_case, None)

    def __str__(self) -> str:
        if self.options:
            return " or ".join(dict.fromkeys(map(str, self.options)))
        return f"an enum of {self.kind}" if len(self.values) > 1 else self.kind


@dataclass(frozen=True)
class Member:
    shape: Shape
    is_required: bool = False
    """A reader of the type has no default for it."""
    may_be_absent: bool = False
    """A writer of the type may leave it out."""
    default: Any = NODEFAULT
    """`NODEFAULT` if there is none, or if it takes a call of a factory to know it."""
    aliases: tuple[str, ...] = ()
    """Further keys by which a model reads it."""


ANY, NULL = Shape("any"), Shape("null")


def union(*shapes: Shape) -> Shape:
    options: list[Shape] = []
    for choice in (choice for shape in shapes for choice in shape.choices):
        if choice not in options:
            options.append(choice)
    if ANY in options:
        return ANY
    return options[0] if len(options) == 1 else Shape("union", tuple(options))


def shape_of_value(plain: Any, *, is_written_out: bool = True) -> Shape:
    inner = functools.partial(shape_of_value, is_written_out=is_written_out)
    if isinstance(plain, dict):
        members = {key: Member(inner(item)) for key, item in plain.items()}
        return Shape("object", members=members, is_written_out=is_written_out)
    if isinstance(plain, list):
        return Shape("list", positions=tuple(map(inner, plain)))
    return NULL if plain is None else Shape(_KINDS_OF_VALUES[type(plain)], values=(plain,))


def shape_of_type(annotation: Any, *, is_input: bool, schema: Schema | None = None) -> Shape:
    """`schema` is one that the user wrote, for a type that says nothing itself."""
    info: Any = msgspec.inspect.AnyType()
    with suppress(TypeError, NameError):  # As for a union of dataclasses, which a result can be.
        info = msgspec.inspect.type_info(annotation)
    described = exact_schema_of(annotation, is_input=is_input)
    if schema and (annotation is Any or described == {"type": "object"}):
        described = schema
    return _shape(described, Place.root(info))


def _shape(schema: Any, place: Place) -> Shape:
    if not isinstance(schema, dict):  # `true` is a schema too.
        return ANY
    if "enum" in schema:
        options = _enums(schema["enum"])
    elif place.kinds - {"validator"} == {"decimal"}:  # Pydantic describes one as any text.
        options = [Shape("decimal")]
    else:
        options = [_shape(m, place) for m in members_of(schema)] or [_single(schema, place)]
    return union(*options, NULL) if schema.get("nullable") else union(*options)


def _enums(values: list[Any]) -> list[Shape]:
    by_kind: dict[str, tuple[Any, ...]] = {}
    for value in values:
        kind = _KINDS_OF_VALUES.get(type(value), "any")
        by_kind[kind] = (*by_kind.get(kind, ()), value)
    return [
        Shape(kind) if kind in ("null", "any") else Shape(kind, values=of_kind)
        for kind, of_kind in by_kind.items()
    ]


def _single(schema: Schema, place: Place) -> Shape:
    name = schema.get("type", "object" if "properties" in schema else "any")
    if name == "object":
        return _object(schema, place)
    if name == "array":
        parts = schema.get("prefixItems", ())
        positions = tuple(_shape(part, place.at(n)) for n, part in enumerate(parts))
        items = schema.get("items", not parts)
        rest = None if items is False else _shape(items, place.at(len(parts)))
        return Shape("list", positions=positions, rest=rest)
    kind = _KINDS_OF_FORMATS.get(schema.get("format", "")) or _KINDS_OF_TYPES.get(name) or name
    return Shape(kind, rules={keyword: schema[keyword] for keyword in schema.keys() & _RULES})


def _object(schema: Schema, place: Place) -> Shape:
    absent = {key for choice in place.choices for key in choice.omitted_keys()}
    required = set(schema.get("required", ()))
    match [choice for choice in place.choices if choice.is_container()]:
        case [msgspec_schema.Node() as only]:  # Only a union needs a Struct's tag.
            required -= only.tags().keys()
    models = [choice for choice in place.choices if isinstance(choice, pydantic_schema.Node)]
    empty = {key: value for model in models for key, value in model.empty_defaults().items()}
    members = {}
    for key, part in schema.get("properties", {}).items():
        input_key = place.output_names.get(key) or key
        default = (part if isinstance(part, dict) else {}).get("default", empty.get(key, NODEFAULT))
        for choice in place.choices:
            default = with_sets_sorted(default, choice.default_at(input_key))
        members[key] = Member(
            _shape(part, place.at(input_key)),
            is_required=key in required,
            may_be_absent=key in absent,
            default=default,
            aliases=tuple(other for other, name in place.names.items() if other != name == key),
        )
    others = schema.get("additionalProperties", None if "properties" in schema else True)
    rest = None if others in (None, False) else _shape(others, place.at(""))
    return Shape("object", members=members, rest=rest, forbids_others=others is False)
