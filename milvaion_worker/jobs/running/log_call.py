"""Read the arguments of `ctx.log`, which are `(error, data)` or those of a `logging` call."""

import re
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

from milvaion_worker.jobs.data.encoding import text_of

# Without the space flag, which would make a placeholder of the "% s" in "50% saved".
_PLACEHOLDER = re.compile(r"%(\([^)]*\))?[-#0+]*[\d*]*(\.[\d*]*)?[hlL]?[a-zA-Z]")
_PLACEHOLDER_AS_WORD = re.compile(rf"%\(|(?<!\w){_PLACEHOLDER.pattern}(?!\w)")
_IGNORED_KEYWORDS = ("stack_info", "stacklevel")


class LogCall(NamedTuple):
    message: object
    error: Any
    data: Any


def read_log_call(message: object, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> LogCall:
    """Never raises, and what has no place in the message goes into the data."""
    try:
        return _read(message, arguments, keywords)
    except Exception as error:  # A lazy proxy can raise even from isinstance().
        return LogCall(message, None, {"omitted": f"not readable ({type(error).__name__})"})


def _read(message: object, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> LogCall:
    fields = {name: value for name, value in keywords.items() if name not in _IGNORED_KEYWORDS}
    error, data = fields.pop("error", None), fields.pop("data", None)
    logged_error = _exception_in(fields.pop("exc_info", None))
    if isinstance(fields.get("extra"), Mapping | None):
        fields.update(fields.pop("extra", None) or {})

    if arguments and (formatted := _formatted(text_of(message), arguments)) is not None:
        message = formatted
        if error is None and _is_error_or_data(arguments[0]):
            error = arguments[0]
    elif arguments and error is None and len(arguments) <= (2 if data is None else 1):
        error, data = (*arguments, data)[:2]
    elif arguments:
        fields["arguments"] = arguments

    if fields:
        own = data if isinstance(data, Mapping) else {} if data is None else {"value": data}
        data = {**fields, **own}
    return LogCall(message, logged_error if error is None else error, data)


def _formatted(template: str, arguments: tuple[Any, ...]) -> str | None:
    # Beside an error or data, the "%" of "big%20sale" or "LIKE '%smith'" is only text.
    placeholder = _PLACEHOLDER_AS_WORD if _is_error_or_data(arguments[0]) else _PLACEHOLDER
    if not placeholder.search(template.replace("%%", "")):
        return None
    is_by_name = len(arguments) == 1 and isinstance(arguments[0], Mapping)
    try:
        return str(template % (arguments[0] if is_by_name else arguments))
    except Exception:
        return None


def _is_error_or_data(argument: object) -> bool:
    return isinstance(argument, BaseException | Mapping | None)


def _exception_in(exc_info: object) -> BaseException | None:
    match exc_info:
        case (BaseException() as error) | (_, BaseException() as error, _):
            return error
        case True:
            return sys.exception()
    return None
