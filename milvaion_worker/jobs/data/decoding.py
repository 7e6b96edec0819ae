"""Turn a job's JSON data into the type that its handler asks for."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePath
from typing import Any

import msgspec
import msgspec.inspect

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.jobs.data import pydantic_input
from milvaion_worker.jobs.data.dataclass_defaults import store_defaults
from milvaion_worker.jobs.data.decimals import quote_decimals
from milvaion_worker.jobs.data.field_names import AmbiguousKey, MatchedData
from milvaion_worker.jobs.data.model_output import as_input
from milvaion_worker.jobs.data.places import Place, parts_of
from milvaion_worker.jobs.data.pydantic_schema import has_decimal, has_secret, is_pydantic_type
from milvaion_worker.jobs.data.unknown_fields import unknown_fields
from milvaion_worker.jobs.registration.annotations import DEFINE_IT_FIRST

_PATH = re.compile(r" - at `(key` in `)?\$[^`]*`$")
_QUOTES_VALUE = re.compile(r"(Invalid (enum )?value|Object contains unknown field)\b.*", re.DOTALL)
_MAY_BE_ABOUT_AN_ENUM = re.compile(r"got `int`|\(enum\)")
_MASKED_SECRET = '"**********"'
_MOST_PLACES_KEPT = 1000
_FAILED_CHECKS = (AssertionError, LookupError, ArithmeticError, AttributeError, TypeError)
"""Errors that a type's own validation may raise, and that msgspec or Pydantic does not wrap."""


class UnfitData(Exception):
    """Names the field and never its value, which may be a secret."""


class DataDecoder:
    def __init__(self, annotation: Any, *, builds_paths: bool = False) -> None:
        self._annotation = annotation
        try:
            self._type = msgspec.inspect.type_info(annotation)
        except (TypeError, NameError) as error:
            advice = f" {DEFINE_IT_FIRST}" if isinstance(error, NameError) else ""
            raise ConfigurationError(
                f"Job data cannot be decoded as {annotation}: {error}.{advice}"
            ) from None
        nodes = list(_nodes_of(self._type, set()))
        _refuse_undecodable([node for node in nodes if not (builds_paths and _is_path(node))])
        self._has_decimal = any(isinstance(node, msgspec.inspect.DecimalType) for node in nodes)
        self._has_dataclass = any(isinstance(node, msgspec.inspect.DataclassType) for node in nodes)
        self._models = [node.cls for node in nodes if is_pydantic_type(getattr(node, "cls", None))]
        self._root: Place | None = None

    def prepare(self) -> None:
        """Read the type ahead. In a template, that spares each fork the work."""
        # A model may name a type that is still undefined. The job then reports that.
        with suppress(Exception):
            self.match_names({})
            any(map(has_decimal, self._models))  # Called only to fill its cache.

    def root(self) -> Place:
        if not self._root or self._root.tree.size > _MOST_PLACES_KEPT:
            self._root = Place.root(self._type)
        return self._root

    def match_names(self, data: Any) -> MatchedData:
        """Raises `UnfitData` if a key is ambiguous."""
        try:
            return MatchedData(data, self.root())
        except AmbiguousKey as error:
            raise UnfitData(str(error)) from None

    def decode(self, data: MatchedData, raw_data: str | None) -> Any:
        """`raw_data` is the text that `data` was read from. Raises `UnfitData`."""
        return self._convert(data.for_type(self._run_validators), raw_data)

    def check(self, data: Any, raw_data: str | None) -> None:
        """Raises `UnfitData` as `decode` does, and also for what the job would not receive."""
        self.refuse_losses(data, raw_data)
        self.decode(self.match_names(data), raw_data)

    def refuse_losses(self, data: Any, raw_data: str | None) -> None:
        if problem := next(unknown_fields(data, self.root()), None):
            raise UnfitData(problem)
        if _MASKED_SECRET in (raw_data or "") and any(map(has_secret, self._models)):
            raise UnfitData(
                "Pydantic has replaced a secret field with asterisks. The dashboard shows a job's "
                "data, so let the job look the secret up, or send a {{secret:name}} reference."
            )

    def decode_output(self, value: Any, raw: str | None) -> Any:
        """As `decode`, for a value that an instance of the type has been encoded as."""
        value = as_input(value, self.root()) if self._models else value
        return self.decode(self.match_names(value), raw)

    def drops_keys_of(self, value: Any) -> bool:
        root = self.root()
        return any(unknown_fields(as_input(value, root), root))

    def _run_validators(self, data: Any) -> None:
        hook = pydantic_input.validate_objects
        msgspec.convert(data, self._annotation, str_keys=True, dec_hook=hook)

    def _convert(self, data: Any, raw_data: str | None) -> Any:
        try:
            # Models are inspected only now, since they may name types defined after the job.
            if self._has_decimal or any(map(has_decimal, self._models)):
                data = quote_decimals(data, raw_data, self.root())
            decoded = msgspec.convert(data, self._annotation, str_keys=True, dec_hook=_build_model)
            if self._has_dataclass:
                store_defaults(decoded)
            return decoded
        except msgspec.ValidationError as error:
            if data is None and "Expected `object`" in str(error):
                # Treat no data as `{}`: the defaults apply, or the error names a missing field.
                return self._convert({}, None)
            problem = _without_values(error)
            if _MAY_BE_ABOUT_AN_ENUM.search(problem):
                problem += next(_advice_on_enums(data, self.root()), "")
        except _FAILED_CHECKS as error:
            problem = f"The type's own check raised {type(error).__name__}"
        except UnicodeError:
            problem = "It holds a lone surrogate where text is not expected"
        raise UnfitData(problem)


def _refuse_undecodable(nodes: list[Any]) -> None:
    for node in nodes:
        cls = getattr(node, "cls", object)
        if isinstance(node, msgspec.inspect.DataclassType) and is_pydantic_type(cls):
            raise ConfigurationError(
                f"{cls.__name__} is a Pydantic dataclass, whose validators would be skipped. "
                "Make it a pydantic.BaseModel."
            )
        if isinstance(node, msgspec.inspect.CustomType) and not (
            cls is object or is_pydantic_type(cls)
        ):
            raise ConfigurationError(
                f"Job data cannot be decoded as {getattr(cls, '__name__', cls)}. Use a dataclass, "
                "a TypedDict, a msgspec Struct, a Pydantic model or a plain JSON type. For a "
                "service, write Annotated[T, Depends(factory)]."
            )


def _is_path(node: Any) -> bool:
    return isinstance(node, msgspec.inspect.CustomType) and issubclass(node.cls, PurePath)


class _ModelRefused(ValueError):
    """Pydantic's refusal, reworded without the input."""


def _build_model(cls: Any, data: Any) -> Any:
    if cls is object:
        return data
    if issubclass(cls, PurePath):
        return cls(data)
    if data is None:
        raise _ModelRefused("Expected `object`, got `null`")
    try:
        return pydantic_input.validate(cls, data)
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


def _advice_on_enums(value: Any, place: Place) -> Iterator[str]:
    """A sentence for each number that was sent for a text enum."""
    if isinstance(value, dict | list) and place.is_typed:
        place = place.selected_by(value)
        for key, item in parts_of(value):
            yield from _advice_on_enums(item, place.at(key))
    elif type(value) is int and not place.kinds & {"int", "float", "decimal", "any"}:
        for enum in (choice.cls for choice in place.choices if choice.kind == "enum"):
            if all(isinstance(member.value, str) for member in enum):
                yield (
                    f". {enum.__name__} is a text enum, which cannot know the order in which .NET "
                    "numbers its members. Use an IntEnum with the same numbers."
                )


def _nodes_of(node: Any, seen: set[int]) -> Iterator[Any]:
    if id(node) in seen:
        return
    if isinstance(node, msgspec.inspect.Type | msgspec.inspect.Field):
        seen.add(id(node))
        yield node
        yield from _nodes_of(msgspec.structs.astuple(node), seen)
    elif isinstance(node, tuple):
        for part in node:
            yield from _nodes_of(part, seen)
