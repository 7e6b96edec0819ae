"""Make the example that the dashboard's job form generates one that the job accepts.

The form takes a property's `default`, else its first `enum` value, else a value for one of four
formats, else an empty value of its type. So any other example has to be given as a `default`.
"""

import math
from typing import Any

from milvaion_worker.jobs.data.flattening import Schema, members_of

IS_EXAMPLE = "x-default-is-example"
"""The keyword that marks a `default` which the job does not apply."""

_EMPTY = {"string": "", "integer": 0, "number": 0, "boolean": False, "array": [], "object": {}}
_FORMATS_OF_FORM = {
    "date-time": "2000-01-01T00:00:00Z",
    "date": "2000-01-01",
    "email": "user@example.com",
    "uri": "https://example.com",
}
_FORMATS = _FORMATS_OF_FORM | {
    "date-time-local": "2000-01-01T00:00:00",
    "time": "00:00:00Z",
    "partial-time": "00:00:00",
    "duration": "PT0S",
    "decimal": "0",
    "uuid": "00000000-0000-0000-0000-000000000000",
    **{f"uuid{n}": f"00000000-0000-{n}000-8000-000000000000" for n in range(1, 9)},
    **dict.fromkeys(["base64", "base64url"], "AAAA"),
    **dict.fromkeys(["ipv4", "ipv4interface", "ipvanyaddress", "ipvanyinterface"], "192.0.2.1"),
    **dict.fromkeys(["ipv4network", "ipvanynetwork"], "192.0.2.0/24"),
    **dict.fromkeys(["ipv6", "ipv6interface"], "2001:db8::1"),
    "ipv6network": "2001:db8::/32",
    "name-email": "User <user@example.com>",
    "zoneinfo": "UTC",
    "application/json": "{}",
}


def fit_to_form(schema: Schema) -> Schema:
    """A flat schema with hints and examples in its properties. What is required stays so."""
    if "properties" not in schema:
        return schema
    member = _first_member(schema)
    own = member.get("properties", {})
    # The example has every property, and one of another member may be refused by the first.
    is_closed = member.get("additionalProperties") is False
    properties = {
        name: _fit_property(part, own.get(name, part))
        for name, part in schema["properties"].items()
        if name in own or not is_closed
    }
    return schema | {"properties": properties}


def _fit_property(schema: Any, wanted: Any) -> Any:
    """In a union of objects, `wanted` is the first member's version of the property."""
    if not isinstance(schema, dict):
        return schema
    schema = {k: v for k, v in schema.items() if k != "default" or _may_be_sent(v, schema)}
    hints = []
    types = dict.fromkeys(member.get("type", "any") for member in members_of(schema))
    if len(types) > 1:
        hints.append(f"Type: {' or '.join(types)}.")
    example = _example(wanted)
    if "properties" in schema and isinstance(example, dict):
        schema = fit_to_form(schema)
    elif example != _example_of_form(schema):
        schema |= {"default": example, IS_EXAMPLE: True}
        if name := _format_of(schema):
            hints.append(f"Format: {name}.")
        hints.append("The default is only an example.")
    if hints and (description := schema.get("description")):
        hints.insert(0, description if description.endswith((".", "?", "!")) else f"{description}.")
    return schema | {"description": " ".join(hints)} if hints else schema


def _example_of_form(schema: Schema) -> Any:
    if "default" in schema:
        return schema["default"]
    if schema.get("enum"):
        return schema["enum"][0]
    return _FORMATS_OF_FORM.get(schema.get("format", ""), _EMPTY.get(schema.get("type", "")))


def _example(schema: Any) -> Any:
    """A value that fits, unless the schema has limits and no `examples`."""
    match schema:
        case {"default": default} if _may_be_sent(default, schema):
            return default
        case {"enum": [first, *_]} | {"examples": [first, *_]}:
            return first
        case dict() if members_of(schema):
            return _example({"type": schema.get("type")} | _first_member(schema))
        case {"type": "object", "properties": properties}:
            return {name: _example(part) for name, part in properties.items()}
        case {"type": "object", "nullable": True} if "additionalProperties" not in schema:
            return None  # A recursive type ends here, and `{}` would lack its fields.
        case {"type": "array", "prefixItems": items}:
            return list(map(_example, items))
        case {"type": "string"}:
            return _FORMATS.get(_format_of(schema), "")
        case {"type": name}:
            return _EMPTY.get(name)
    return None


def _may_be_sent(default: Any, schema: Schema) -> bool:
    """A type does not check its own defaults, so it may refuse one that comes as data."""
    match default, schema:
        case None, {"type": name}:  # As in `count: int = None`.
            return name == "null" or schema.get("nullable") or None in schema.get("enum", ())
        case float(), _:
            return math.isfinite(default)
        case dict(), {"required": list(required)}:  # Pydantic spells it with aliases for output.
            return default.keys() >= set(required)
        case list(), {"items": dict(item)} if "prefixItems" not in schema:
            return all(_may_be_sent(value, item) for value in default)
    return True


def _first_member(schema: Schema) -> Schema:
    return _first_member(members[0]) if (members := members_of(schema)) else schema


def _format_of(schema: Schema) -> str:
    member = _first_member(schema)
    keywords = ("format", "contentEncoding", "contentMediaType")
    return str(next((member[keyword] for keyword in keywords if keyword in member), ""))
