"""Which comparisons Milvaion gets right. It answers all others too, and mostly with true."""

import re
import uuid
from enum import Enum
from typing import Any

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.jobs.workflows.fitting import misfit
from milvaion_worker.jobs.workflows.shapes import NULL, Shape, shape_of_value, union

_LET_THE_JOB = "Give the job's result a field that is an int or a bool, and compare that."
_EXACT_DOUBLES = 2**53
_OPERATOR = re.compile(r" (>=|<=|==|!=|>|<|&&|\|\|) ")


def literal_for(shape: Shape, operator: str, constant: Any) -> str:
    """The constant as an expression spells it. Raises `ConfigurationError`."""
    value = _plain(constant)
    field = _merged([choice for choice in shape.choices if choice.kind != "null"])
    if field.kind == "any" and type(value) is int:
        raise ConfigurationError(
            "Its type is not declared, and Milvaion would compare a float wrongly. Pass the "
            "job's handler or a JobRef, with a result type in which this field is an int."
        )
    _check_constant(field, value)
    if operator not in ("==", "!="):
        _check_order(field, value)
    if isinstance(value, str):
        return _quoted(str(uuid.UUID(value)) if field.kind == "UUID" else value, field)
    return str(value).lower()


def _merged(choices: list[Shape]) -> Shape:
    """One shape for all choices. It drops the field's bounds, which a constant need not keep."""
    kinds = {choice.kind for choice in choices}
    if kinds & {"float", "decimal"}:
        raise ConfigurationError(
            f"It holds {union(*choices)}, which Milvaion compares wrongly: it finds that "
            f"0.85 > 0.9, and that 1.0 != 1. {_LET_THE_JOB}"
        )
    if len(kinds) != 1 or not kinds <= {"integer", "boolean", "text", "UUID", "any"}:
        raise ConfigurationError(
            f"It holds {union(*choices or [NULL])}, and Milvaion compares only integers, booleans "
            f"and text. {_LET_THE_JOB}"
        )
    is_enum = all(choice.values for choice in choices)
    values = dict.fromkeys(value for choice in choices for value in choice.values)
    return Shape(kinds.pop(), values=tuple(values) if is_enum else ())


def _check_constant(field: Shape, value: bool | int | str) -> None:
    if misfit(constant := shape_of_value(value), Shape(field.kind)):
        raise ConfigurationError(
            f"It holds {field}, and the constant is {constant}. Make them agree."
        )
    if field.values and value not in field.values:
        raise ConfigurationError(
            f"It is never that. Use one of {', '.join(map(repr, field.values))}."
        )


def _plain(constant: Any) -> bool | int | str:
    value = constant.value if isinstance(constant, Enum) else constant
    if value is None:
        raise ConfigurationError(f"Milvaion cannot test for None. {_LET_THE_JOB}")
    if isinstance(value, str | uuid.UUID):
        return str(value)
    if not isinstance(value, int):
        raise ConfigurationError(
            f"The constant is a {type(value).__name__}, and Milvaion is right only about "
            f"integers, booleans and text: it finds that 0.85 > 0.9. {_LET_THE_JOB}"
        )
    return value if isinstance(value, bool) else int(value)


def _check_order(field: Shape, value: Any) -> None:
    if field.kind != "integer" or field.values:
        raise ConfigurationError("Only integers have an order. Use == or !=.")
    if abs(value) >= _EXACT_DOUBLES:
        raise ConfigurationError("Milvaion orders integers exactly only below 2**53. Use less.")


def _quoted(text: str, field: Shape) -> str:
    """Expressions have no escapes, and Milvaion looks for operators inside quotes too."""
    if sum(value.lower() == text.lower() for value in field.values) > 1:
        raise ConfigurationError(
            "Two of its values differ only in case, which Milvaion ignores. Rename one."
        )
    has_both_quotes = "'" in text and '"' in text
    if text != text.strip(" '\"") or has_both_quotes or not text.isprintable():
        raise ConfigurationError(
            "Milvaion would misread text with a quote or a space at an end, with both kinds of "
            f"quote, or with a control character. {_LET_THE_JOB}"
        )
    if found := _OPERATOR.search(text):
        raise ConfigurationError(
            f"Milvaion would take the {found[1]} in the text for an operator. {_LET_THE_JOB}"
        )
    return f'"{text}"' if "'" in text else f"'{text}'"
