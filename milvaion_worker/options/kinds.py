"""The kinds of value that options take: how each is checked, and read from text."""

import logging
import math
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any
from urllib.parse import urlsplit

Duration = float | timedelta
"""Seconds or a `timedelta`."""

Backoff = Duration | Callable[[int], Duration]

ExceptionClasses = type[BaseException] | Sequence[type[BaseException]]

_HOW_TO_ENCODE = (
    "In its user and password, percent-encode / ? # [ ] \\ % @ and all that is not printable "
    "ASCII, as urllib.parse.quote(password, safe='') does"
)
_LONGEST_SECONDS = 2**31 - 1
_YES = ("true", "1", "yes", "on")
_NO = ("false", "0", "no", "off")
_NOTHING = ("false", "no", "off", "none", "null")


def seconds(duration: Duration) -> float:
    return duration.total_seconds() if isinstance(duration, timedelta) else duration


@dataclass(frozen=True)
class Kind:
    expected: str
    """Completes "It must be ..."."""
    check: Callable[[Any], Any]
    """Returns the value in its normal form, or raises `ValueError` or `TypeError`."""
    parse: Callable[[str], Any] | None = str
    """Reads a variable or a flag. Without it, the option can be set only in code."""
    variable_suffix: str = ""
    mask: Callable[[Any], str] | None = None
    """For a value that may hold a secret: what can be shown of it."""

    def optional(self) -> "Kind":
        check = self.check
        return replace(self, check=lambda value: None if value is None else check(value))

    def or_none(self) -> "Kind":
        """Optional, and turned off by a variable that says `false`, `none` or the like."""
        parse = self.parse
        return replace(
            self.optional(),
            parse=parse and (lambda text: None if text.lower() in _NOTHING else parse(text)),
        )


def require(condition: object) -> None:
    if not condition:
        raise ValueError


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def duration(*, positive: bool = False, at_most: float = _LONGEST_SECONDS, why: str = "") -> Kind:
    def check(value: Any) -> float:
        number = seconds(value)
        require(_is_number(number) and 0 <= number <= at_most and (number or not positive))
        return number

    bounds = "above 0" if positive else "from 0"
    if at_most < _LONGEST_SECONDS:
        bounds += f" up to {at_most:.10g}"
    return Kind(f"a number of seconds {bounds}{why}, such as 30", check, float, "_SECONDS")


def whole_number(at_least: int, at_most: int | None = None) -> Kind:
    def check(value: Any) -> int:
        require(type(value) is int and at_least <= value <= (at_most or math.inf))
        return int(value)

    upper = f" to {at_most}" if at_most else " up"
    return Kind(f"a whole number from {at_least}{upper}", check, int)


def choice(*choices: str, why: str = "") -> Kind:
    def check(value: Any) -> str:
        require(isinstance(value, str) and value.lower() in choices)
        return str(value).lower()

    *others, last = map(repr, choices)
    return Kind(f"{', '.join(others)} or {last}{why}", check)


def matching(pattern: str, expected: str) -> Kind:
    def check(value: Any) -> str:
        require(re.fullmatch(pattern, value))
        return str(value)

    return Kind(expected, check)


def instance_of(cls: type | tuple[type, ...], expected: str) -> Kind:
    def check(value: Any) -> Any:
        require(isinstance(value, cls))
        return value

    return Kind(expected, check, parse=None)


def url(*schemes: str, example: str, parse_as_client: Callable[[str], object] = str) -> Kind:
    """`parse_as_client` raises `ValueError` for URLs that only the client library would refuse."""

    def check(value: Any) -> str:
        require(isinstance(value, str) and value.isprintable() and value == value.strip())
        parts = urlsplit(value)
        require(parts.scheme in schemes and parts.port != 0)
        require(parts.path if parts.scheme == "unix" else parts.hostname)
        # A raw "/", "?" or "#" in a password pushes the rest of it out of the login.
        require("@" not in parts.path + parts.query and "#" not in value)
        require("," not in (parts.hostname or "") and "://" not in parts.path)
        parse_as_client(value)
        return str(value)

    # The error never names the offending character, which would reveal part of the password.
    expected = f"a URL with one host, such as {example}. {_HOW_TO_ENCODE}"
    return Kind(expected, check, mask=without_login)


def without_login(address: str) -> str:
    """A checked URL without its user, password and query, any of which can be a secret."""
    # urlsplit refuses a list of hosts that has IPv6 addresses in it.
    return re.sub(r"//[^/]*@", "//", re.split(r"[?#]", address)[0], count=1)


def _check_retries(value: Any) -> float:
    return math.inf if value == math.inf else int(whole_number(0).check(value))


def _parse_retries(text: str) -> float:
    return math.inf if text.lower() in ("inf", "infinity", "unlimited") else int(text)


def _check_ratio(value: Any) -> float:
    require(_is_number(value) and 0 <= value <= 1)
    return float(value)


def _parse_flag(text: str) -> bool:
    require(text.lower() in _YES + _NO)
    return text.lower() in _YES


def _check_level(value: Any) -> int | str:
    if type(value) is int:
        return value
    require(isinstance(value, str) and value.upper() in logging.getLevelNamesMapping())
    return str(value).upper()


def _check_names(value: Any) -> tuple[str, ...]:
    listed = value.split(",") if isinstance(value, str) else value
    names = tuple(filter(None, map(str.strip, listed)))
    require(names)
    return names


def _check_backoff(value: Any) -> Any:
    return value if callable(value) else duration().check(value)


def _check_exception_classes(value: Any) -> tuple[type[BaseException], ...]:
    classes = tuple(value) if isinstance(value, tuple | list) else (value,)
    require(all(isinstance(each, type) and issubclass(each, BaseException) for each in classes))
    return classes


TEXT = matching(r"[^\x00-\x1f\ud800-\udfff]+", "text on one line")
WORKER_ID = matching(
    r"[A-Za-z0-9._-]{1,100}", "up to 100 letters, digits, dots, underscores and hyphens"
)
SECRET = Kind(TEXT.expected, TEXT.check, mask=lambda _: "***")
PATH = Kind("the path of a file", lambda value: TEXT.check(os.fspath(value)))
JOB_NAMES = Kind("job names separated by commas, with * for all the others", _check_names)
PORT = whole_number(1, 65535)
FLAG = Kind("true or false", instance_of(bool, "").check, _parse_flag)
RETRIES = Kind("a whole number from 0 up, or inf for no limit", _check_retries, _parse_retries)
RATIO = Kind("a ratio from 0 to 1, such as 0.2", _check_ratio, float)
LOG_LEVEL = Kind("debug, info, warning, error or critical", _check_level)
EXCEPTION_CLASSES = Kind(
    "an exception class, or a tuple or a list of them, such as (ConnectionError, TimeoutError)",
    _check_exception_classes,
    parse=None,
)
BACKOFF = Kind(
    "a number of seconds from 0, or in code a function of the retry's number",
    _check_backoff,
    float,
    "_SECONDS",
)
