"""How Milvaion's workflow engine builds a step's data and decides a condition, faults included.

It shares no code with the package, so that the two can disagree.
"""

import json
import re
from decimal import Decimal

import msgspec

_STEP = re.compile(r"([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}):(.*)", re.DOTALL)
_OPERATORS = (" >= ", " <= ", " == ", " != ", " > ", " < ")
_STATUS_NAMES = ["pending", "running", "completed", "failed", "skipped", "cancelled", "delayed"]
_write = msgspec.json.Encoder(decimal_format="number").encode


class _Untestable(Exception):
    """A clause that meets this is true, and a mapping does nothing."""


def merged_data(stored, step, given, results):
    """`given` is the step's part of the trigger, and `results` has each result by its step's id."""
    data = _parsed(stored)
    if not isinstance(data, dict | None):
        return stored
    data = (data or {}) | _object(step["jobDataOverride"]) | _object(given)
    mappings = _object(step["dataMappings"])
    if all(isinstance(target, str | None) for target in mappings.values()):
        for source, target in mappings.items():
            named = _STEP.fullmatch(source)
            result = results.get(named[1]) if named else next(iter(results.values()), None)
            try:
                value = _find(result, named[2] if named else source)
            except _Untestable:
                continue
            if value is not None and target:
                _put(data, _keys(target), value)
    return _write(data).decode()


def verdict(config, parents, tasks, *, is_may):
    """`tasks` has each step run by its step's id. A parent that is not in it is no task."""
    expression = _object(config).get("expression") or ""

    def holds(text):
        for sign, join in ((" || ", any), (" && ", all)):
            if len(parts := text.split(sign) if is_may else _split(text, sign)) > 1:
                return join(map(holds, parts))
        if (text := text.strip()).startswith("("):
            return is_may or holds(text[1:-1])
        if named := _STEP.fullmatch(text):
            return _clause_holds(named[2], tasks.get(named[1]))
        return all(_clause_holds(text, tasks.get(parent)) for parent in parents)

    return not parents or holds(expression)


def _split(text, sign):
    """Outside quotes and parentheses."""
    parts, depth, start = [], 0, 0
    for token in re.finditer(rf"""'[^']*'|"[^"]*"|[()]|{re.escape(sign)}""", text):
        depth += {"(": 1, ")": -1}.get(token[0], 0)
        if token[0] == sign and not depth:
            parts.append(text[start : token.start()])
            start = token.end()
    return [*parts, text[start:]]


def _clause_holds(clause, task):
    if not (sign := next((sign for sign in _OPERATORS if sign in clause), None)):
        return True
    subject, _, literal = clause.partition(sign)
    sign, literal = sign.strip(), literal.strip().strip("'\"")
    if subject == "@status" and sign in ("==", "!="):
        return bool(task) and (_STATUS_NAMES[task["status"]] == literal.lower()) == (sign == "==")
    if not (subject.startswith("$.") and task):
        return True
    try:
        value = _find(task["outputData"], subject)
        text = value if isinstance(value, str) else _write(value).decode()
        if sign in ("==", "!="):
            return (value is not None and text.upper() == literal.upper()) == (sign == "==")
        left, right = _turkish_number(text), _turkish_number(literal)
    except _Untestable:
        return True
    return {">=": left >= right, "<=": left <= right, ">": left > right, "<": left < right}[sign]


def _turkish_number(text):
    try:
        return float(text.replace(".", "").replace(",", "."))
    except ValueError:
        raise _Untestable from None


def _find(result, path):
    """`None` for a missing or null field."""
    value = _parsed(result)
    for key in _keys(path):
        if not isinstance(value, dict):
            raise _Untestable
        if not (spellings := [name for name in value if name.upper() == key.upper()]):
            return None
        value = value[key if key in value else spellings[0]]
    return value


def _put(data, keys, value):
    for key in keys[:-1]:
        if not isinstance(data.get(key), dict):
            data[key] = {}
        data = data[key]
    data[keys[-1]] = value


def _keys(path):
    return path.lstrip("$.").split(".")


def _object(text):
    return value if isinstance(value := _parsed(text), dict) else {}


def _parsed(text):
    try:
        return json.loads(text or "null", parse_float=Decimal)
    except ValueError:
        return text
