"""Schemas in the form that the dashboard can read: it follows no `$ref`, `anyOf` or `const`."""

from typing import Any
from urllib.parse import unquote

import msgspec
import msgspec.inspect

Schema = dict[str, Any]

_JSON_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean"}
_ONE_SCHEMA = ("items", "additionalProperties")
_MANY_SCHEMAS = ("anyOf", "oneOf", "allOf", "prefixItems")


def schema_of(annotation: Any) -> Schema | None:
    """The schema of a type, or `None` if it says nothing or cannot be described."""
    if annotation in (Any, None, type(None)):
        return None
    try:
        schema = flatten(msgspec.json.schema(annotation, schema_hook=_pydantic_schema))
        _mark_datetimes(schema, msgspec.inspect.type_info(annotation))
        return schema or None
    except Exception:  # A schema only helps the dashboard; the job runs without one.
        return None


def flatten(root: Schema) -> Schema:
    def visit(schema: Any, open_references: frozenset[str]) -> Any:
        if not isinstance(schema, dict):
            return schema
        flat = {k: v for k, v in schema.items() if k not in ("$ref", "$defs", "definitions")}
        if isinstance(properties := flat.get("properties"), dict):
            flat["properties"] = {k: visit(v, open_references) for k, v in properties.items()}
        for keyword in flat.keys() & _ONE_SCHEMA:
            flat[keyword] = visit(flat[keyword], open_references)
        for keyword in flat.keys() & _MANY_SCHEMAS:
            flat[keyword] = [visit(part, open_references) for part in flat[keyword]]
        if reference := schema.get("$ref"):
            target = _follow(root, reference)
            if reference in open_references:  # A recursive type ends here.
                flat = {"type": target.get("type", "object")} | flat
            else:
                flat = visit(target, open_references | {reference}) | flat
        return _simplify(flat)

    flattened: Schema = visit(root, frozenset("#"))
    return flattened


def _follow(root: Schema, reference: str) -> Schema:
    target: Any = root
    anchor, *steps = unquote(reference).split("/")
    for step in steps:
        step = step.replace("~1", "/").replace("~0", "~")
        target = target.get(step) if isinstance(target, dict) else None
    return target if anchor == "#" and isinstance(target, dict) else {}


def _simplify(schema: Schema) -> Schema:
    for part in schema.pop("allOf", ()):
        schema = _merge(part, schema) if isinstance(part, dict) else schema
    for keyword in schema.keys() & {"anyOf", "oneOf"}:
        choices = [c for c in schema[keyword] if isinstance(c, dict) and c.get("type") != "null"]
        if len(choices) == 1:
            del schema[keyword]
            schema = _merge(choices[0], schema)
        elif choices and all(c.get("type") == choices[0].get("type", "") for c in choices):
            schema.setdefault("type", choices[0]["type"])
    if "const" in schema:
        schema["enum"] = [schema.pop("const")]
    if isinstance(schema.get("type"), list):
        schema["type"] = next((name for name in schema["type"] if name != "null"), "null")
    value_types = {type(value) for value in schema.get("enum", ()) if value is not None}
    if len(value_types) == 1 and (name := _JSON_TYPES.get(value_types.pop())):
        schema.setdefault("type", name)
    return schema


def _merge(base: Schema, own: Schema) -> Schema:
    merged = base | own
    if "properties" in base and "properties" in own:
        merged["properties"] = base["properties"] | own["properties"]
    if "required" in base and "required" in own:
        merged["required"] = list(dict.fromkeys(base["required"] + own["required"]))
    return merged


def _mark_datetimes(schema: Schema, node: Any) -> None:
    """Add the date-time format, which the dashboard's example needs.

    msgspec adds it only to datetimes that require a time zone.
    """
    match node:
        case msgspec.inspect.DateTimeType(tz=None) if schema.get("type") == "string":
            schema.setdefault("format", "date-time")
        case msgspec.inspect.Metadata():
            _mark_datetimes(schema, node.type)
        case msgspec.inspect.UnionType():
            for member in node.types:
                _mark_datetimes(schema, member)
        case object(fields=fields):
            for field in fields:
                if part := schema.get("properties", {}).get(field.encode_name):
                    _mark_datetimes(part, field.type)


def _pydantic_schema(cls: Any) -> Schema:
    return flatten(cls.model_json_schema()) if hasattr(cls, "model_json_schema") else {"title": ""}
