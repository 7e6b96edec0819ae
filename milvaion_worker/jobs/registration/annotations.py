"""Resolve annotations one by one, so that an unneeded annotation cannot fail a registration."""

import functools
import inspect
import sys
import typing
from collections.abc import Callable
from types import FrameType, SimpleNamespace
from typing import Any

from milvaion_worker.errors import ConfigurationError

_PACKAGE = __name__.partition(".")[0]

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
        hints = typing.get_type_hints(holder, module_names, _registrar_names(), include_extras=True)
        hint = hints["value"]
        # Unwrap the alias that a `type` statement makes, from Python 3.12 on.
        return hint.__value__ if type(hint).__name__ == "TypeAliasType" else hint
    except (NameError, AttributeError, SyntaxError, TypeError) as error:
        raise ConfigurationError(
            f"The annotation {annotation!r} cannot be resolved ({error}). {DEFINE_IT_FIRST}"
        ) from None


def calling_place() -> str:
    """The file and the line of the app's code that has called into the SDK."""
    frame = _calling_frame()
    return f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else "an unknown place"


def _registrar_names() -> dict[str, Any]:
    """The local names of the function that registers a job: a test often defines types there."""
    frame = _calling_frame()
    return dict(frame.f_locals) if frame and frame.f_locals is not frame.f_globals else {}


def _calling_frame() -> FrameType | None:
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == _PACKAGE:
        frame = frame.f_back
    return frame
