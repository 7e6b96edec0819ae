"""Which of the app's objects a function uses, as far as its code shows.

What only listeners or spawned jobs use never crosses a fork, so it deserves no warning.
The search follows names, and runs none of the app's code. It misses what is looked up at run time.
"""

import sys
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from milvaion_worker.jobs.registration.app import App
from milvaion_worker.jobs.registration.signature import factories_in

_MOST_STEPS = 50_000
"""The search is breadth first, so it gives up only deep inside libraries."""
_LARGEST_CONTAINER = 200
"""A larger one holds data, rather than clients or metrics."""
_SKIPPED_PACKAGES = sys.stdlib_module_names | {"milvaion_worker"}
_CACHED: Any = type(cache(len))
_IMPLICIT_METHODS = frozenset({"__call__", "__enter__", "__exit__", "__wrapped__"})

Predicate = Callable[[object], bool]
_Reference = tuple[Any, frozenset[str]]
"""An object, and the names that the code which refers to it may look up on it."""


def instance_of(*classes: type) -> Predicate:
    # Not isinstance(), which would evaluate lazy objects such as Django's settings.
    return lambda value: issubclass(type(value), classes)


def part_of(*packages: str) -> Predicate:
    """For their modules, functions, classes and instances."""

    def is_wanted(value: Any) -> bool:
        if type(value) is ModuleType:
            modules = [vars(value).get("__name__")]
        elif type(value) is FunctionType:
            modules = [value.__module__]
        else:
            modules = [class_.__module__ for class_ in _classes_of(value)]
        return any(_package_of(module) in packages for module in modules)

    return is_wanted


def used_by_jobs(app: App, isolations: Collection[str], is_wanted: Predicate) -> list[Any]:
    """The wanted objects that the handlers, their dependencies and the hooks refer to."""
    functions: list[object] = []
    for job in app.jobs.values():
        if job.isolation in isolations:
            functions += (job.definition.handler, *factories_in(job.dependencies), *app.hooks)
    return _find(functions, is_wanted)


def used_without_forking(app: App, is_wanted: Predicate) -> list[Any]:
    """The wanted objects that listeners, spawned jobs and jobs in threads refer to."""
    found = _find((listener for _, listener in app.listeners), is_wanted)
    found += used_by_jobs(app, ("spawn", "thread"), is_wanted)
    return list({id(value): value for value in found}.values())


def _find(functions: Iterable[object], is_wanted: Predicate) -> list[Any]:
    """One function may hand an object to another, so the app's functions share their names."""
    roots, shared = list(functions), _IMPLICIT_METHODS
    while True:
        found, used = _search(roots, is_wanted, shared)
        if used <= shared:
            return found
        shared |= used


def _search(
    roots: list[object], is_wanted: Predicate, shared: frozenset[str]
) -> tuple[list[Any], set[str]]:
    """Returns the wanted objects, and the names that the app's own functions use."""
    pending: deque[_Reference] = deque((root, shared) for root in roots)
    found: dict[int, object] = {}
    used: set[str] = set()
    seen: dict[object, object] = {}  # It keeps each object alive, so that no id is used again.
    while pending and len(seen) < _MOST_STEPS:
        value, names = pending.popleft()
        if is_wanted(value):
            found[id(value)] = value
        elif (key := _identity(value, names)) not in seen:
            seen[key] = value
            if code := _code_of_the_app(value):
                used.update(_names_in(code))
                pending += ((each, shared) for each, _ in _references(value, names))
            pending += _references(value, names)
    return list(found.values()), used


def _code_of_the_app(value: Any) -> CodeType | None:
    function = value.__func__ if type(value) is MethodType else value
    if type(function) is not FunctionType or _is_skipped(function.__globals__.get("__name__")):
        return None
    return None if "-packages" in function.__code__.co_filename else function.__code__


def _identity(value: Any, names: frozenset[str]) -> object:
    if type(value) is MethodType:
        return id(value.__func__), id(value.__self__)
    return id(value) if type(value) is FunctionType else (id(value), names)


def _references(value: Any, names: frozenset[str]) -> Iterator[_Reference]:
    kind = type(value)
    if kind is FunctionType:
        yield from _of_function(value)
    elif kind is MethodType and type(value.__func__) is FunctionType:
        yield from _of_function(value.__func__, value.__self__)
    elif kind is partial:
        yield value.func, names
        if type(value.func) is FunctionType:
            yield from _of_function(value.func, *value.args, *value.keywords.values())
    elif kind in (dict, list, tuple):
        if len(value) <= _LARGEST_CONTAINER:
            yield from ((item, names) for item in list(value.values() if kind is dict else value))
    else:
        yield from ((attribute, names) for attribute in _attributes(value, names))


def _of_function(function: FunctionType, *arguments: object) -> Iterator[_Reference]:
    names = _IMPLICIT_METHODS.union(_names_in(function.__code__))
    values = [*arguments, function.__defaults__, function.__kwdefaults__]
    values.append(vars(function).get("__wrapped__"))
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The variable has no value yet.
            values.append(cell.cell_contents)
    if not _is_skipped(function.__globals__.get("__name__")):
        values += (function.__globals__.get(name) for name in names)
        values += (sys.modules.get(name) for name in names)  # For an import inside the function.
    return ((value, names) for value in values if value is not None)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from _names_in(constant)


def _attributes(owner: Any, names: frozenset[str]) -> Iterator[object]:
    classes = _classes_of(owner)
    if classes[0] is owner:
        names |= {"__init__"}
    for namespace in (vars(class_) for class_ in classes if not _is_skipped(class_.__module__)):
        for name in names.intersection(namespace):
            member = namespace[name]
            if type(member) in (classmethod, staticmethod):
                member = member.__func__
            elif type(member) is property:
                member = member.fget
            elif type(member) is _CACHED:
                member = member.__wrapped__
            yield MethodType(member, owner) if type(member) is FunctionType else member
    with suppress(AttributeError, TypeError):
        own = object.__getattribute__(owner, "__dict__")
        if not (type(owner) is ModuleType and _is_skipped(own.get("__name__"))):
            yield from (own[name] for name in names if name in own)


def _classes_of(value: Any) -> tuple[type, ...]:
    class_: type = value if issubclass(type(value), type) else type(value)
    return class_.__mro__


def _is_skipped(module: object) -> bool:
    return _package_of(module) in _SKIPPED_PACKAGES


def _package_of(module: object) -> str:
    return module.partition(".")[0] if type(module) is str else ""
