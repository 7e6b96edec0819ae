"""Build a Pydantic model of a job's data, by Pydantic's rules for JSON."""

import functools
import json
from contextvars import ContextVar
from typing import Annotated, Any

from milvaion_worker.jobs.data.decimals import holds_exact_float
from milvaion_worker.jobs.data.pydantic_schema import has_decimal, has_strict_part

_data: ContextVar[Any] = ContextVar("data")


def validate(model: Any, data: Any) -> Any:
    # JSON text would lose an ExactFloat's digits, but a strict field takes a date only from text.
    if not (has_decimal(model) and holds_exact_float(data)) or has_strict_part(model):
        return model.model_validate_json(json.dumps(data))
    return validate_objects(model, data)


def validate_objects(model: Any, data: Any) -> Any:
    """The model's validators get the very objects in `data`, and may change them."""
    token = _data.set(data)
    try:
        return _adapter_of(model).validate_json("null")
    finally:
        _data.reset(token)


@functools.cache
def _adapter_of(model: Any) -> Any:
    """An adapter that validates the objects in `_data` in JSON mode, unlike `model_validate`."""
    from pydantic import BeforeValidator, TypeAdapter

    return TypeAdapter(Annotated[model, BeforeValidator(lambda _: _data.get())])
