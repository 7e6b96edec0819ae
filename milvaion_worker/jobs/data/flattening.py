"""Schemas in the form that the dashboard can read: it follows no `$ref`, `anyOf` or `const`."""

from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

Schema = dict[str, Any]

_JSON_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean"}
_ONE_SCHEMA = ("items", "additionalProperties", "propertyNames", "contentSchema")
_MANY_SCHEMAS = ("anyOf", "oneOf", "allOf", "prefixItems")
_FOR_REFERENCES = ("$ref", "$defs", "definitions", "discriminator")


def flatten(root: Schema) -> Schema:
    return simplify(inline_references(root))


def inline_references(root: Schema) -> Schema:
    def visit(schema: Schema, open_references: frozenset[str]) -> Schema:
        own = {k: v for k, v in schema.items() if k not in _FOR_REFERENCES}
        own = _map_parts(own, lambda part: visit(part, open_references))
        if not (reference := schema.get("$ref")):
            return own
        target = _follow(root, reference)
        if reference in open_references:  # A recursive type ends here.
            return {"type": target.get("type", "object")} | own
        return visit(target, open_references | {reference}) | own

    return visit(root, frozenset({"#"}))


def simplify(schema: Schema) -> Schema:
    """Say with one `type`, an `enum` and `properties` what other keywords say."""
    return _simplify_top(_map_parts(schema, simplify))


def members_of(schema: Schema) -> list[Schema]:
    """A union's members other than null. The first is the one whose type the union takes."""
    members = schema.get("anyOf") or schema.get("oneOf") or ()
    others = [m for m in members if isinstance(m, dict) and m.get("type") != "null"]
    # An object with properties leads, since the pickers list nothing below another type.
    return sorted(others, key=lambda member: "properties" not in member)


def _map_parts(schema: Schema, change: Callable[[Schema], Schema]) -> Schema:
    def apply(part: Any) -> Any:
        return change(part) if isinstance(part, dict) else part  # `true` is a schema too.

    changed = dict(schema)
    if isinstance(properties := schema.get("properties"), dict):
        changed["properties"] = {name: apply(part) for name, part in properties.items()}
    for keyword in schema.keys() & _ONE_SCHEMA:
        changed[keyword] = apply(schema[keyword])
    for keyword in schema.keys() & _MANY_SCHEMAS:
        changed[keyword] = list(map(apply, schema[keyword]))
    return changed


def _follow(root: Schema, reference: str) -> Schema:
    target: Any = root
    anchor, *steps = unquote(reference).split("/")
    for step in steps:
        step = step.replace("~1", "/").replace("~0", "~")
        target = target.get(step) if isinstance(target, dict) else None
    return target if anchor == "#" and isinstance(target, dict) else {}


def _simplify_top(schema: Schema) -> Schema:
    for part in schema.pop("allOf", ()):
        schema = _merge(part, schema) if isinstance(part, dict) else schema
    if members_of(schema):
        schema = _simplify_union(schema)
    if "const" in schema:
        schema["enum"] = [schema.pop("const")]
    if isinstance(names := schema.get("type"), list):
        others = (name for name in names if isinstance(name, str) and name != "null")
        schema["type"] = next(others, "null")  # Draft 3 also allows schemas in this list.
        if "null" in names:
            schema["nullable"] = True
    value_types = [type(value) for value in schema.get("enum", ()) if value is not None]
    if len(set(value_types)) == 1 and (name := _JSON_TYPES.get(value_types[0])):
        schema.setdefault("type", name)
    if schema.get("format") == "password" and schema.get("default") is not None:
        del schema["default"]  # Pydantic publishes a `SecretStr`'s default if it is a plain `str`.
    return schema


def _simplify_union(schema: Schema) -> Schema:
    members = members_of(schema)
    keyword = "anyOf" if "anyOf" in schema else "oneOf"
    if len(members) < len(schema[keyword]):
        schema["nullable"] = True
    if len(members) == 1:
        del schema[keyword]
        return _merge(members[0], schema)
    if all("enum" in member for member in members):
        del schema[keyword]
        return {"enum": _distinct([v for member in members for v in member["enum"]])} | schema
    summary = {"type": members[0]["type"]} if "type" in members[0] else {}
    if objects := [member for member in members if "properties" in member]:
        summary |= _fields_of_all(objects)
    return _merge(summary, schema)


def _fields_of_all(objects: list[Schema]) -> Schema:
    """The properties of any of the objects. Only those that all of them require are required."""
    versions: dict[str, list[Any]] = {}
    for member in objects:
        for name, part in member["properties"].items():
            versions.setdefault(name, []).append(part)
    return {
        "properties": {k: _simplify_top({"anyOf": _distinct(v)}) for k, v in versions.items()},
        "required": [k for k in versions if all(k in m.get("required", ()) for m in objects)],
    }


def _distinct(values: list[Any]) -> list[Any]:
    return [value for index, value in enumerate(values) if value not in values[:index]]


def _merge(base: Schema, own: Schema) -> Schema:
    merged = base | own
    if "properties" in base and "properties" in own:
        merged["properties"] = base["properties"] | own["properties"]
    if isinstance(base.get("required"), list) and isinstance(own.get("required"), list):
        merged["required"] = _distinct(base["required"] + own["required"])
    return merged
