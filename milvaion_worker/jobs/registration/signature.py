"""Work out what a handler, and each of its dependencies, wants to be called with."""

import inspect
import typing
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from inspect import Parameter
from typing import Annotated, Any, ForwardRef, Literal

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.jobs.registration.annotations import (
    DEFINE_IT_FIRST,
    function_behind,
    resolve,
    signature_of,
)
from milvaion_worker.jobs.running.context import JobContext

Factory = Callable[..., Any]
Overrides = Mapping[Factory, Factory]

_SHAPES = "(ctx) or (ctx, data), followed by any Annotated[T, Depends(factory)] parameters"
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


@dataclass(frozen=True)
class Depends:
    """Marks a parameter that `factory` supplies: `db: Annotated[Db, Depends(open_db)]`.

    The factory is a function or a generator, sync or async, and runs in the job's process. It
    may take `ctx` and dependencies of its own. With `scope="process"` its value stays open for
    all jobs of a reused or shared process.
    """

    factory: Factory
    _: KW_ONLY
    scope: Literal["job", "process"] = "job"

    def __post_init__(self) -> None:
        if not callable(self.factory):
            raise ConfigurationError("Depends takes the factory itself: Depends(f), not f().")
        if not isinstance(self.factory, Hashable):
            raise ConfigurationError(
                f"The factory {name_of(self.factory)} cannot be hashed. "
                "Make it a frozen dataclass, or pass one of its methods."
            )
        if self.scope not in ("job", "process"):
            raise ConfigurationError(f"scope cannot be {self.scope!r}. Use 'job' or 'process'.")


@dataclass(frozen=True, eq=False)
class Dependency:
    marker: Depends
    context_parameter: str | None
    dependencies: Mapping[str, "Dependency"]


@dataclass(frozen=True)
class HandlerShape:
    data_parameter: Parameter | None
    data_type: Any
    result_type: Any
    dependencies: Mapping[str, Dependency]


def read_handler(handler: Callable[..., Any]) -> HandlerShape:
    if not callable(handler):
        raise ConfigurationError(f"The handler must be a function that takes {_SHAPES}.")
    if is_generator(handler):
        raise ConfigurationError("The handler is a generator. Replace its `yield` with `return`.")
    signature = signature_of(handler)
    context = next(iter(signature.parameters.values()), None)
    if not context or context.kind in (Parameter.KEYWORD_ONLY, Parameter.VAR_KEYWORD):
        raise ConfigurationError(f"The handler takes no context. It must take {_SHAPES}.")
    if not _may_be_context(_resolve_or_any(context.annotation, handler)):
        raise ConfigurationError(
            f"The handler's first parameter, {context.name!r}, must be the JobContext. "
            f"It must take {_SHAPES}."
        )

    _, *others = signature.parameters.values()
    plain = [parameter for parameter in others if parameter.kind not in _VARIADIC]
    dependencies = _dependencies_among(plain, handler, ())
    inputs = (p for p in plain if p.kind is not p.KEYWORD_ONLY and p.name not in dependencies)
    data = next(inputs, None)
    if data and data is not plain[0]:
        raise ConfigurationError(
            f"The handler's parameter {data.name!r} follows a dependency. Move it right after the "
            "context if it is the job's data, and behind a `*` if not."
        )
    for parameter in plain:
        if parameter is not data and parameter.name not in dependencies and _is_required(parameter):
            raise ConfigurationError(
                f"Nothing supplies the handler's parameter {parameter.name!r}. It must take "
                f"{_SHAPES}; put the job's inputs into one dataclass."
            )
    data_type = resolve(data.annotation, handler) if data else Any
    result_type = _resolve_or_any(signature.return_annotation, handler)
    return HandlerShape(data, data_type, result_type, dependencies)


def overridden(
    dependencies: Mapping[str, Dependency], overrides: Overrides
) -> dict[str, Dependency]:
    def replace(dependency: Dependency) -> Dependency:
        marker, remaining = dependency.marker, dict(overrides)
        if marker.factory in remaining:
            # Taken out, so that a replacement may depend on the factory that it replaces.
            replacement = remaining.pop(marker.factory)
            if not callable(replacement):
                raise ConfigurationError(
                    f"The override of {name_of(marker.factory)} must be a factory too. "
                    "To supply a ready value, write `lambda: value`."
                )
            marker = Depends(replacement, scope=marker.scope)
            dependency = _read_dependency(marker, ())
        inner = overridden(dependency.dependencies, remaining)
        return Dependency(marker, dependency.context_parameter, inner)

    return {name: replace(dependency) for name, dependency in dependencies.items()}


def check_overrides(overrides: Overrides, in_use: Iterable[Mapping[str, Dependency]]) -> None:
    """Refuse a key that replaces nothing, since the test would reach the real service.

    `in_use` holds the dependencies of every job, as they were registered.
    """
    # A factory that only a replacement depends on can be overridden too.
    replacements = (_read_dependency(Depends(f), ()) for f in overrides.values() if callable(f))
    trees = [*in_use, *(replacement.dependencies for replacement in replacements)]
    known = {factory for tree in trees for factory in factories_in(tree)}
    for factory in overrides:
        if factory not in known:
            raise ConfigurationError(
                f"No job depends on {name_of(factory)}, so its override would do nothing. "
                "A key of `overrides` is the very factory that was given to Depends."
            )


def factories_in(dependencies: Mapping[str, Dependency]) -> Iterator[Factory]:
    for dependency in dependencies.values():
        yield dependency.marker.factory
        yield from factories_in(dependency.dependencies)


def is_async(target: Factory) -> bool:
    return any(
        inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
        for function in (target, function_behind(target))
    )


def needs_event_loop(target: Factory, dependencies: Mapping[str, Dependency]) -> bool:
    return is_async(target) or any(
        needs_event_loop(each.marker.factory, each.dependencies) for each in dependencies.values()
    )


def check_parameters(role: str, function: Callable[..., Any], *names: str) -> None:
    """Refuse a function that cannot be called with one argument for each name."""
    try:
        signature_of(function).bind(*names)
    except ValueError:  # A built-in such as `print` has no signature.
        pass
    except TypeError:
        raise ConfigurationError(
            f"The {role} {name_of(function)} must be a function that takes ({', '.join(names)})."
        ) from None


def is_generator(target: Factory) -> bool:
    function = function_behind(target)
    return inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)


def name_of(target: object) -> str:
    return getattr(target, "__name__", type(target).__name__)


def _dependencies_among(
    parameters: list[Parameter], owner: Factory, path: tuple[Depends, ...]
) -> dict[str, Dependency]:
    found = {}
    for parameter in parameters:
        if isinstance(parameter.default, Depends):
            raise ConfigurationError(
                f"Write `{parameter.name}: Annotated[T, Depends(...)]`, not `= Depends(...)`."
            )
        annotation = parameter.annotation
        if not _marker_in(annotation):  # With a marker, the type beside it never needs resolving.
            # An annotation that cannot be resolved matters only if it hides a dependency.
            annotation = (resolve if "Depends" in str(annotation) else _resolve_or_any)(
                annotation, owner
            )
        if marker := _marker_in(annotation):
            if parameter.kind is Parameter.POSITIONAL_ONLY:
                raise ConfigurationError(f"Move {parameter.name!r} behind the `/`.")
            found[parameter.name] = _read_dependency(marker, path)
        elif _mentions_depends(annotation):
            # A malformed marker would make the parameter pass for the job's data.
            raise ConfigurationError(
                f"Write `{parameter.name}: Annotated[T, Depends(factory)]`, with the factory named "
                "and nothing around Annotated."
            )
    return found


def _marker_in(annotation: Any) -> Depends | None:
    extras = annotation.__metadata__ if typing.get_origin(annotation) is Annotated else ()
    for extra in extras:
        # From Python 3.14 on, a name that is not defined becomes a ForwardRef even here.
        needed = extra.factory if isinstance(extra, Depends) else extra
        if isinstance(needed, ForwardRef) and "Depends" in str(extra):
            raise ConfigurationError(
                f"The dependency {needed.__forward_arg__} cannot be resolved. {DEFINE_IT_FIRST}"
            )
        if isinstance(extra, Depends):
            return extra
    return None


def _mentions_depends(annotation: Any) -> bool:
    is_marker = annotation is Depends or isinstance(annotation, Depends)
    return is_marker or any(map(_mentions_depends, typing.get_args(annotation)))


def _read_dependency(marker: Depends, path: tuple[Depends, ...]) -> Dependency:
    factory, name = marker.factory, name_of(marker.factory)
    if marker in path:
        raise ConfigurationError(f"The dependency {name} depends on itself.")
    try:
        parameters = list(signature_of(factory).parameters.values())
    except ValueError:  # A built-in such as `dict` has no signature.
        parameters = []
    dependencies = _dependencies_among(parameters, factory, (*path, marker))
    context = None
    for parameter in parameters:
        if parameter.name in dependencies or not _is_required(parameter):
            continue
        is_context = (
            parameter.name == "ctx" or _resolve_or_any(parameter.annotation, factory) is JobContext
        )
        if context or not is_context:
            raise ConfigurationError(
                f"Nothing supplies the parameter {parameter.name!r} of the dependency {name}. "
                "A factory may take `ctx` and other dependencies; give the rest defaults."
            )
        context = parameter.name
    uses_job = context or any(inner.marker.scope == "job" for inner in dependencies.values())
    if marker.scope == "process" and uses_job:
        raise ConfigurationError(
            f"The dependency {name} has scope='process' and so outlives a job. "
            "It cannot take `ctx` or a dependency with scope='job'."
        )
    return Dependency(marker, context, dependencies)


def _resolve_or_any(annotation: Any, owner: Factory) -> Any:
    try:
        return resolve(annotation, owner)
    except ConfigurationError:
        return Any


def _may_be_context(annotation: Any) -> bool:
    cls = typing.get_origin(annotation) or annotation
    if cls in (Any, Annotated) or not isinstance(cls, type) or typing.Protocol in cls.__bases__:
        return True
    return cls in JobContext.__mro__


def _is_required(parameter: Parameter) -> bool:
    return parameter.default is Parameter.empty and parameter.kind not in _VARIADIC
