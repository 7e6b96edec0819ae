"""Give a `Decimal` the digits that were sent, which a float would round.

msgspec and Pydantic both make an exact `Decimal` of a string. So each number that is bound for one
is put in quotes, and all other data reaches those libraries as it is. Where a model's validator or
a `str` in a union would take that for text, the number is an `ExactFloat` instead.
"""

import json
from collections.abc import Callable
from typing import Any, Self

from milvaion_worker.jobs.data.places import Place, fold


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
            # A key may have been given its field's case since it was sent.
            is_respelt = value.keys() - members.keys()
            respelt = {fold(key): item for key, item in members.items()} if is_respelt else {}
            return {
                key: visit(item, members[key] if key in members else respelt.get(fold(key)))
                for key, item in value.items()
            }
        if isinstance(value, list):
            items = iter(sent if isinstance(sent, list) else ())
            return [visit(item, next(items, None)) for item in value]
        if not isinstance(value, float):
            return value
        # A hook may have changed `ctx.data`, and the changed value wins over the text.
        is_as_sent = isinstance(sent, _Digits) and float(sent) == value
        return replace(str(sent) if is_as_sent else float.__repr__(value))

    return visit(data, json.loads(raw_data or "null", parse_float=_Digits))


def quote_decimals(data: Any, raw_data: str | None, root: Place) -> Any:
    return _quote(replace_floats(data, raw_data, _Digits), root)


def _quote(value: Any, place: Place) -> Any:
    if isinstance(value, _Digits):
        return _number_for(place.kinds, value)
    if not isinstance(value, dict | list):
        return value
    place = place.selected_by(value)
    if isinstance(value, dict):
        return {key: _quote(item, place.at(key)) for key, item in value.items()}
    return [_quote(item, place.at(index)) for index, item in enumerate(value)]


def _number_for(kinds: set[str], digits: _Digits) -> str | float:
    # A validator can move a number that no field expects here to a field that is a Decimal.
    may_be_decimal = "decimal" in kinds or kinds == {"validator"}
    if not may_be_decimal or kinds & {"float", "any"}:
        return float(digits)
    return ExactFloat(digits) if kinds & {"validator", "str"} else str(digits)
