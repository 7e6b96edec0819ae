"""A JSON Schema that the user wrote. This module is imported only for jobs that have one."""

import decimal
import json
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import jsonschema
import referencing
import referencing.exceptions
import referencing.jsonschema

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.jobs.data.decimals import replace_floats
from milvaion_worker.jobs.data.flattening import Schema

_NAMES_ONLY_FIELDS = ("required", "dependentRequired", "additionalProperties")
_MOST_DIGITS = 1000
"""Enough to divide the largest float by the smallest, as `multipleOf` may."""


class ExplicitSchema:
    def __init__(self, option: str, source: Schema | str) -> None:
        try:
            text = source if isinstance(source, str) else json.dumps(source, allow_nan=False)
            text = text.removeprefix("\ufeff")
            self.schema: Schema = json.loads(text)
        except (ValueError, TypeError, RecursionError) as error:
            raise ConfigurationError(f"{option} is not valid JSON: {error}.") from None
        if not isinstance(self.schema, dict):
            raise ConfigurationError(f"{option} must be a JSON object.")
        if not isinstance(self.schema.get("$schema", ""), str):
            raise ConfigurationError(f"The $schema of {option} must be a draft's URL.")

        draft = jsonschema.validators.validator_for(self.schema, jsonschema.Draft202012Validator)
        # Given no registry, jsonschema fetches http:// and file:// references.
        nothing_remote: referencing.Registry[Any] = referencing.Registry()
        try:
            draft.check_schema(self.schema)
            resource = _resource(self.schema)
            _look_up_references(resource, nothing_remote.resolver_with_root(resource), set())
        except jsonschema.SchemaError as error:
            raise ConfigurationError(
                f"{option} is not a valid JSON Schema at {error.json_path}: {error.message}."
            ) from None
        except referencing.exceptions.Unresolvable as error:
            raise ConfigurationError(
                f"{option} refers to {error.ref!r}, which is not in it. "
                "References are never fetched, so put the definition under $defs."
            ) from None
        # Schema and data both use Decimal, since in floats 19.99 is no multiple of 0.01.
        self._validator = draft(json.loads(text, parse_float=Decimal), registry=nothing_remote)
        self.field_names = frozenset(_field_names_in(self.schema))

    def problem_with(self, data: Any, raw_data: str | None) -> str | None:
        """Name the field that does not fit. jsonschema's own messages quote the value."""
        try:
            with decimal.localcontext(decimal.Context(prec=_MOST_DIGITS)):
                exact = replace_floats(data, raw_data, self._exact_number)
                error = jsonschema.exceptions.best_match(self._validator.iter_errors(exact))
        except decimal.DecimalException:
            return "It holds a number that is too large to check"
        if error is None:
            return None
        if error.validator in _NAMES_ONLY_FIELDS:
            return f"{error.message} - at `{error.json_path}`"
        if error.validator is None:
            return f"It holds a value where the schema is `false` - at `{error.json_path}`"
        return f"Expected {_rule_of(error)} - at `{error.json_path}`"

    def broken_rule(self, value: Any) -> str | None:
        """The first rule that a plain value breaks, such as `{"minimum": 1}`."""
        error = next(self._validator.iter_errors(replace_floats(value, None, Decimal)), None)
        return None if error is None else _rule_of(error)

    def _exact_number(self, text: str) -> Decimal | int:
        """Since draft 6, 1.0 is an integer, but jsonschema never takes a `Decimal` for one."""
        number = Decimal(text)
        is_whole = number == number.to_integral_value()
        return (
            int(number) if is_whole and self._validator.is_type(float(text), "integer") else number
        )


def _rule_of(error: Any) -> str:
    return json.dumps({error.validator: error.validator_value}, default=float)[:200]


def _field_names_in(schema: Any) -> Iterator[str]:
    if isinstance(schema, dict):
        for keyword in ("properties", "required"):
            if isinstance(names := schema.get(keyword), dict | list):
                yield from (name for name in names if isinstance(name, str))
        schema = list(schema.values())
    if isinstance(schema, list):
        for part in schema:
            yield from _field_names_in(part)


def _resource(schema: Any) -> referencing.Resource[Any]:
    return referencing.Resource.from_contents(
        schema, default_specification=referencing.jsonschema.DRAFT202012
    )


def _look_up_references(resource: referencing.Resource[Any], resolver: Any, seen: set[int]) -> None:
    schema = resource.contents
    if not isinstance(schema, dict) or id(schema) in seen:
        return
    seen.add(id(schema))
    for keyword in schema.keys() & {"$ref", "$dynamicRef"}:
        # The target may lie under a key that is no keyword, such as OpenAPI's `components`.
        target = resolver.lookup(schema[keyword])
        if isinstance(target.contents, dict):
            _look_up_references(_resource(target.contents), target.resolver, seen)
    for part in resource.subresources():
        _look_up_references(part, resolver.in_subresource(part), seen)
