"""From an HTTP response to its envelope or a typed error. Most failures arrive as HTTP 200."""

from collections.abc import Iterable
from typing import Any, TypeVar

import httpx
import msgspec

from milvaion_worker.errors import (
    AuthenticationError,
    ClientError,
    PermissionDeniedError,
    RefusedError,
    UnavailableError,
    UnexpectedReplyError,
)
from milvaion_worker.protocol.text import shorten

T = TypeVar("T")

_WARNING, _ERROR = 5, 6
_TOKEN_EXPIRED = 419
_LONGEST_MESSAGE = 1000


class ServerFailed(UnavailableError):
    """The request may or may not have taken effect."""


class RequestNotBound(RefusedError):
    """The request does not have the shape that this version of the server takes."""


class Message(msgspec.Struct):
    message: str | None = None
    type: int = 0


class Envelope(msgspec.Struct, rename="camel"):
    is_success: bool
    status_code: int | None = None
    data: Any = None
    messages: list[Message] | None = None
    total_page_count: int | None = None
    total_data_count: int | None = None
    has_next_page: bool | None = None
    next_cursor: str | None = None

    @property
    def warnings(self) -> list[str]:
        return [m.message for m in self.messages or () if m.message and m.type == _WARNING]


class _ProblemDetails(msgspec.Struct):
    """What ASP.NET itself answers to a request that it cannot bind."""

    title: str
    errors: dict[str, Any] = {}


def read_reply(response: httpx.Response, secrets: Iterable[str]) -> Envelope:
    envelope = _decode(response, Envelope)
    if envelope and envelope.is_success and response.is_success:
        return envelope
    kind, problem = _failure(response, envelope)
    for secret in secrets:  # A proxy's error may quote the request.
        problem = problem.replace(secret, "***")
    raise kind(shorten(problem.strip(), _LONGEST_MESSAGE))


def _failure(response: httpx.Response, envelope: Envelope | None) -> tuple[type[ClientError], str]:
    status, request = response.status_code, response.request
    messages = (envelope and envelope.messages) or []
    said = " ".join(m.message for m in messages if m.message)
    if status in (401, _TOKEN_EXPIRED):
        advice = (
            "Check api_key (MILVAION_API_KEY), or api_username and api_password. "
            "A server from before July 2026 takes no key."
        )
        return AuthenticationError, f"Milvaion did not accept the credentials. {advice} {said}"
    if status == 403:
        advice = f"{said} A user must be of type Manager." if envelope else ""
        call = f"{request.method} {request.url.path}"
        return PermissionDeniedError, f"The key or user has no permission for {call}. {advice}"
    if status == 429:
        return UnavailableError, "Milvaion is limiting requests (HTTP 429)."
    # Older servers answer an unhandled exception with HTTP 400.
    if status >= 500 or any(m.type >= _ERROR for m in messages):
        return ServerFailed, f"Milvaion failed with HTTP {status}. {said}"
    # Milvaion answers like this to a database error, or for a page that no longer exists.
    if envelope and envelope.status_code == 200 and "data" not in response.json():
        return ServerFailed, f"Milvaion could not answer {request.url.path}. {said}"
    if envelope:
        return RefusedError, said or f"Milvaion refused {request.url.path} and gave no reason."
    if status == 413:
        return RefusedError, "The request is larger than the server or its proxy allows."
    if status == 400 and (details := _decode(response, _ProblemDetails)):
        return RequestNotBound, f"{details.title} {', '.join(details.errors)}"
    return UnexpectedReplyError, (
        f"{request.url.copy_with(query=None)} answered with {_describe(response)}, which is not "
        "Milvaion's API. Check api_url (MILVAION_API_URL), with any path prefix."
    )


def _describe(response: httpx.Response) -> str:
    if response.has_redirect_location:
        return f"a redirect to {response.headers['location'].partition('?')[0]}"
    is_page = "html" in response.headers.get("content-type", "")
    return f"{'an HTML page' if is_page else 'a reply'} (HTTP {response.status_code})"


def _decode(response: httpx.Response, shape: type[T]) -> T | None:
    try:
        return msgspec.convert(response.json(), shape)
    except (ValueError, RecursionError, msgspec.ValidationError):
        return None
