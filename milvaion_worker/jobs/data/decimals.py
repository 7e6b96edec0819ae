"""Give a `Decimal` the digits that were sent, which a float would round.

msgspec and Pydantic both make an exact `Decimal` of a string. So each number that is bound for one
is put in quotes, and all other data reaches those libraries as it is. Where a model's validator or
a `str` in a union would take that for text, the number is an `ExactFloat` instead.
"""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

import msgspec.inspect as types

from milvaion_worker.jobs.data import pydantic_schema

Place = types.Type | pydantic_schema.Node
"""What the handler's type expects at one place in the data."""


class _Digits(str):
    """The text of a number with a fraction or an exponent."""


class ExactFloat(float):
    """A float whose `str()` is the text that was sent, which Pydantic turns into a `Decimal`."""

    digits: str

    def __new__(cls, digits: str | float) -> Self:
        number = super().__new__(cls, digits)
        number.digits = str(digits)
        return number

    def __str__(self) -> str:
        return self.digits


def holds_exact_float(data: Any) -> bool:
    if isinstance(data, dict | list):
        return any(map(holds_exact_float, data.values() if isinstance(data, dict) else data))
    return isinstance(data, ExactFloat)


def replace_floats(data: Any, raw_data: str | None, replace: Callable[[str], Any]) -> Any:
    """A copy of `data` in which each float is `replace(its text in raw_data)`."""

    def visit(value: Any, sent: Any) -> Any:
        if isinstance(value, dict):
            members = sent if isinstance(sent, dict) else {}
            return {key: visit(item, members.get(key)) for key, item in value.items()}
        if isinstance(value, list):
            items = iter(sent if isinstance(sent, list) else ())
            return [visit(item, next(items, None)) for item in value]
        if not isinstance(value, float):
            return value
        # A hook may have changed `ctx.data`, and the changed value wins over the text.
        is_as_sent = isinstance(sent, _Digits) and float(sent) == value
        return replace(str(sent) if is_as_sent else float.__repr__(value))

    return visit(data, json.loads(raw_data or "null", parse_float=_Digits))


def quote_decimals(data: Any, raw_data: str | None, data_type: types.Type) -> Any:
    return _quote(replace_floats(data, raw_data, _Digits), [data_type])


def _quote(value: Any, places: Iterable[Place]) -> Any:
    if not isinstance(value, dict | list | _Digits):
        return value
    choices = [choice for place in places for choice in _choices_at(place)]
    if isinstance(value, _Digits):
        return _number_for(set(map(_kind_of, choices)), value)
    if len(choices) > 1:
        choices = [choice for choice in choices if _has_tag_of(choice, value)] or choices

    def quote_item(key: str | int, item: Any) -> Any:
        return _quote(item, (place for c in choices for place in _places_in(c, key)))

    if isinstance(value, dict):
        return {key: quote_item(key, item) for key, item in value.items()}
    return [quote_item(index, item) for index, item in enumerate(value)]


def _choices_at(place: Place) -> Iterator[Place]:
    match place:
        case pydantic_schema.Node():
            yield from place.choices()
        case types.CustomType() if pydantic_schema.is_pydantics(place.cls):
            yield from pydantic_schema.root_of(place.cls).choices()
        case types.Metadata():
            yield from _choices_at(place.type)
        case types.UnionType():
            for member in place.types:
                yield from _choices_at(member)
        case _:
            yield place


def _places_in(place: Place, key: str | int) -> Iterable[Place]:
    match place, key:
        case pydantic_schema.Node() as node, _:
            return node.nodes_at(key)
        case types.DictType(value_type=item), str():
            return [item]
        case types.CollectionType(item_type=item), int():
            return [item]
        case types.TupleType(item_types=items), int(index):
            return items[index : index + 1]
        case types.StructType(array_like=True, fields=fields, tag=tag), int(index):
            return [f.type for n, f in enumerate(fields, 0 if tag is None else 1) if n == index]
        case types.NamedTupleType(fields=fields), int(index):
            return [field.type for field in fields[index : index + 1]]
        case object(fields=fields), str():
            return [field.type for field in fields if field.encode_name == key]
    return []


def _has_tag_of(place: Place, value: dict[str, Any] | list[Any]) -> bool:
    """Whether the value's tag selects this union member. Members may type one field differently."""
    if isinstance(place, pydantic_schema.Node):
        return place.has_literals_of(value)
    if not isinstance(place, types.StructType) or place.tag_field is None:
        return True
    tags = [value.get(place.tag_field)] if isinstance(value, dict) else value[:1]
    return tags == [place.tag]


def _kind_of(place: Place) -> str:
    if isinstance(place, pydantic_schema.Node):
        return place.kind
    return {types.DecimalType: "decimal", types.FloatType: "float"}.get(type(place), "other")


def _number_for(kinds: set[str], digits: _Digits) -> str | float:
    # A validator can move a number that no field expects here to a field that is a Decimal.
    may_be_decimal = "decimal" in kinds or kinds == {"validator"}
    if not may_be_decimal or kinds & {"float", "any"}:
        return float(digits)
    return ExactFloat(digits) if kinds & {"validator", "str"} else str(digits)
