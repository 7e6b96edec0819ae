"""Turn a job's JSON data into the type that its handler asks for."""

import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec
import msgspec.inspect

from milvaion_worker.errors import ConfigurationError

_PATH = re.compile(r" - at `(key` in `)?\$[^`]*`$")
_QUOTES_VALUE = re.compile(r"(Invalid (enum )?value|Object contains unknown field)\b.*", re.DOTALL)


class UnfitData(Exception):
    """Names the field and never its value, which may be a secret."""


def check_data_type(annotation: Any) -> None:
    try:
        custom = set(_custom_types(msgspec.inspect.type_info(annotation), set()))
    except (TypeError, NameError) as error:
        raise ConfigurationError(f"Job data cannot be decoded as {annotation}: {error}.") from None
    for cls in custom:
        if cls is not object and not hasattr(cls, "model_validate_json"):
            raise ConfigurationError(
                f"Job data cannot be decoded as {getattr(cls, '__name__', cls)}. Use a dataclass, "
                "a TypedDict, a msgspec Struct, a Pydantic model or a plain JSON type. For a "
                "service, write Annotated[T, Depends(factory)]."
            )


def convert(data: Any, annotation: Any) -> Any:
    try:
        return msgspec.convert(data, annotation, str_keys=True, dec_hook=_build_model)
    except msgspec.ValidationError as error:
        if data is None and "Expected `object`" in str(error):
            # No data fits a type whose fields all have defaults, and else names what is missing.
            return convert({}, annotation)
        problem = _without_values(error)
    except RecursionError:
        problem = "It is nested too deeply"
    except UnicodeError:
        problem = "It holds a lone surrogate where text is not expected"
    raise UnfitData(problem)


class _ModelRefused(ValueError):
    """Pydantic's refusal, reworded without the input."""


def _build_model(cls: Any, data: Any) -> Any:
    if cls is object:
        return data
    if data is None:
        raise _ModelRefused("Expected `object`, got `null`")
    try:
        return cls.model_validate_json(json.dumps(data))
    except ValueError as error:
        details: list[dict[str, Any]] = getattr(error, "errors", list)()
    problems = [f"`{'.'.join(map(str, d['loc'])) or '$'}` ({d['type']})" for d in details[:5]]
    raise _ModelRefused(f"{cls.__name__} refused {', '.join(problems) or 'it'}")


def _without_values(error: msgspec.ValidationError) -> str:
    text, cause = str(error), error.__cause__
    if cause is None or isinstance(cause, _ModelRefused):
        path = found[0] if (found := _PATH.search(text)) else ""
        return _QUOTES_VALUE.sub(r"\1", text.removesuffix(path)) + path
    path = text.removeprefix(str(cause))
    return f"The type's own check raised {type(cause).__name__}{path if _PATH.match(path) else ''}"


def _custom_types(node: Any, seen: set[int]) -> Iterator[Any]:
    if id(node) in seen:
        return
    if isinstance(node, msgspec.inspect.CustomType):
        yield node.cls
    elif isinstance(node, msgspec.inspect.Type | msgspec.inspect.Field):
        seen.add(id(node))
        yield from _custom_types(msgspec.structs.astuple(node), seen)
    elif isinstance(node, tuple):
        for part in node:
            yield from _custom_types(part, seen)
