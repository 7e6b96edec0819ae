"""Resolve annotations one by one, so that an unneeded annotation cannot fail a registration."""

import functools
import inspect
import sys
import typing
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.jobs.registration.call_site import callers_locals

DEFINE_IT_FIRST = "Define or import it before the job is registered, outside `if TYPE_CHECKING`."


def signature_of(target: Callable[..., Any]) -> inspect.Signature:
    """A name that is not defined stays in its annotation as a `ForwardRef`."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(target, annotation_format=Format.FORWARDREF)
    return inspect.signature(target)


def function_behind(target: Callable[..., Any]) -> Any:
    """The plain function that a partial, a decorator, a class or a callable object stands for."""
    target = inspect.unwrap(target)
    if isinstance(target, functools.partial):
        return function_behind(target.func)
    if inspect.isclass(target):
        return target.__init__
    return target if inspect.isroutine(target) else inspect.unwrap(type(target).__call__)


def resolve(annotation: Any, owner: Callable[..., Any]) -> Any:
    """Turn an annotation of `owner` into a type, also if it is a string."""
    if annotation is inspect.Parameter.empty:
        return Any
    holder = SimpleNamespace(__annotations__={"value": annotation})
    module_names = getattr(function_behind(owner), "__globals__", {})
    try:
        hints = typing.get_type_hints(holder, module_names, callers_locals(), include_extras=True)
        hint = hints["value"]
        # Unwrap the alias that a `type` statement makes, from Python 3.12 on.
        return hint.__value__ if type(hint).__name__ == "TypeAliasType" else hint
    except (NameError, AttributeError, SyntaxError, TypeError) as error:
        raise ConfigurationError(
            f"The annotation {annotation!r} cannot be resolved ({error}). {DEFINE_IT_FIRST}"
        ) from None
