"""How the engine reads results: to decide a condition, and to build a step's data."""

import operator
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from milvaion_worker.jobs.workflows.exact_json import read_exactly, write_exactly
from milvaion_worker.jobs.workflows.graph import Clause, Node
from milvaion_worker.jobs.workflows.inputs import put_at
from milvaion_worker.local_scheduler.workflows.records import StepRun
from milvaion_worker.protocol.incoming import nests_deeper
from milvaion_worker.protocol.limits import JSON_LEVELS
from milvaion_worker.protocol.workflows import StepStatus

_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_UNREACHABLE = object()


def says_to_skip(condition: Node, tasks: Mapping[str, StepRun]) -> bool:
    return any(all(_holds(c, tasks[c.step]) for c in group) for group in condition.skip_if)


def data_for(step: StepRun, tasks: Mapping[str, StepRun]) -> str:
    data = step.node.override | read_exactly(step.input or "{}")
    results = {name: _result_of(tasks[name]) for name in {m.step for m in step.node.mappings}}
    for name, source, target in step.node.mappings:
        if (value := _value_at(source, results[name])) not in (None, _UNREACHABLE):
            put_at(target.split("."), value, data)
    return write_exactly(data)


def _holds(clause: Clause, step: StepRun) -> bool:
    """As in Milvaion, a test that cannot be made is true."""
    subject, sign, literal = clause.test.split(" ", 2)
    if subject == "@status":
        return step.status is not StepStatus.COMPLETED
    if (value := _value_at(subject.removeprefix("$."), _result_of(step))) is _UNREACHABLE:
        return True
    text = value if isinstance(value, str) else write_exactly(value)
    if sign not in _ORDERS:
        is_equal = value is not None and text.lower() == literal.strip("'\"").lower()
        return is_equal == (sign == "==")
    with suppress(ValueError):  # Milvaion reads numbers as Turkish, in which a dot means nothing.
        return bool(_ORDERS[sign](float(text.replace(".", "")), float(literal)))
    return True


def _result_of(step: StepRun) -> Any:
    """`None` if Milvaion could not read it."""
    with suppress(ValueError, ArithmeticError, RecursionError):
        result = read_exactly(step.output_data or "")
        if not nests_deeper([result], JSON_LEVELS + 1):
            return result
    return None


def _value_at(path: str, value: Any) -> Any:
    """`None` if it is null or missing."""
    for key in path.split("."):
        if not isinstance(value, dict):
            return _UNREACHABLE
        in_any_case = (item for name, item in value.items() if name.lower() == key.lower())
        if (value := value.get(key, next(in_any_case, None))) is None:
            break
    return value
