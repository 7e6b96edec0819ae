"""Sends one request: with credentials, and again only where that is safe."""

import math
import time
import uuid
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import httpx

from milvaion_worker.client.rest.http_pool import HttpPool
from milvaion_worker.client.rest.replies import Envelope, RequestNotBound, ServerFailed, read_reply
from milvaion_worker.client.rest.shapes import shaped
from milvaion_worker.errors import (
    AuthenticationError,
    OutcomeUnknownError,
    RefusedError,
    UnavailableError,
    UnexpectedReplyError,
)
from milvaion_worker.options import seconds
from milvaion_worker.options.client import ClientOptions
from milvaion_worker.version import __version__

T = TypeVar("T")

_PAUSES = (0.2, 0.8)
"""The pauses between tries. Short, since the caller may be serving a web request."""
_SHORTEST_TIMEOUT = 1.0
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout, httpx.ProxyError)
# Milvaion's messages default to Turkish, and we recognise some errors by their English text.
_HEADERS = {"Accept-Language": "en-US", "User-Agent": f"milvaion-worker/{__version__}"}


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    body: Any = field(default=None, repr=False)
    query: dict[str, str] | None = None
    is_repeatable: bool = True
    deadline: float = math.inf
    older_body: Any = field(default=None, repr=False)
    """Sent in place of `body` to a server that cannot read that."""


class AccountLocked(AuthenticationError, UnavailableError):
    """Wrong passwords, perhaps another process's, have locked the user for some minutes."""


class Session:
    def __init__(self, options: ClientOptions, pool: HttpPool) -> None:
        self._options = options
        self._pool = pool
        self._token: str | None = None
        self._login_refusal: str | None = None
        self._device = uuid.uuid4().hex

    async def send(self, request: Request) -> Envelope:
        if key := self._options.api_key:
            return await self._send_with_retries(request, {"X-ApiKey": key})
        if not self._options.api_username:
            return await self._send_with_retries(request, {})
        if token := self._token:
            try:
                return await self._send_with_retries(request, _bearer(token))
            except AuthenticationError:
                pass  # The token has expired, and the request had no effect.
        return await self._send_with_retries(request, _bearer(await self._token_other_than(token)))

    async def fetch(self, request: Request, shape: type[T]) -> T:
        return shaped((await self.send(request)).data, shape)

    async def fetch_or_none(self, request: Request, shape: type[T]) -> T | None:
        data = (await self.send(request)).data
        return None if data is None else shaped(data, shape)

    async def _token_other_than(self, expired: str | None) -> str:
        """Log in anew, since forked processes would void each other's refresh token."""
        async with self._pool.lock("login"):
            # Never repeat a wrong password, since each counts toward a lockout.
            if self._login_refusal:
                raise AuthenticationError(self._login_refusal)
            if self._token is None or self._token == expired:
                self._token = await self._log_in()
            return self._token

    async def _log_in(self) -> str:
        user, password = self._options.api_username, self._options.api_password
        body = {"userName": user, "password": password, "deviceId": self._device}
        # A wrong password may have been counted even if no answer came.
        request = Request("POST", "/account/login", body, is_repeatable=False)
        try:
            reply = await self._send_with_retries(request, {})
        except OutcomeUnknownError:  # Only the login is in doubt. No job was sent.
            raise UnavailableError("Milvaion gave no clear answer to the login.") from None
        except RefusedError as error:
            refusal = f"Milvaion refused the login of {user!r}: {error}"
            if "has been locked" in str(error):  # This says nothing about our password.
                raise AccountLocked(refusal) from None
            self._login_refusal = refusal
            raise AuthenticationError(refusal) from None
        match reply.data:
            case {"token": {"accessToken": str(token)}}:
                return token
        raise UnexpectedReplyError("The reply to the login holds no token.")

    async def _send_with_retries(self, request: Request, credentials: dict[str, str]) -> Envelope:
        pauses = iter(_PAUSES)
        while True:
            try:
                return await self._send_once(request, credentials)
            except RequestNotBound as error:
                if request.older_body is None:
                    raise RefusedError(str(error)) from None
                request = replace(request, body=request.older_body, older_body=None)
                continue
            except UnavailableError as error:
                if isinstance(error, ServerFailed) and not request.is_repeatable:
                    raise OutcomeUnknownError(
                        f"The outcome is unknown: Milvaion may have accepted the job. {error}"
                    ) from None
                pause = next(pauses, None)
                if pause is None or time.monotonic() + pause > request.deadline:
                    raise UnavailableError(str(error)) from None
            await self._pool.sleep(pause)

    async def _send_once(self, request: Request, credentials: dict[str, str]) -> Envelope:
        options = self._options
        time_left = max(request.deadline - time.monotonic(), _SHORTEST_TIMEOUT)
        try:
            response = await self._pool.request(
                request.method,
                f"{options.api_url}/api/v1{request.path}",
                json=request.body,
                params=request.query,
                headers=_HEADERS | credentials,
                timeout=min(seconds(options.api_timeout), time_left),
            )
        except _NEVER_SENT as error:
            raise UnavailableError(f"Cannot reach {options.api_url}: {_why(error)}.") from None
        except httpx.HTTPError as error:
            raise ServerFailed(f"No answer from {options.api_url}: {_why(error)}.") from None
        secrets = filter(None, (options.api_key, options.api_password, self._token))
        return read_reply(response, secrets)


def _bearer(token: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {token}"}


def _why(error: httpx.HTTPError) -> str:
    if isinstance(error, httpx.TimeoutException):
        return "it timed out"
    return str(error).rstrip(".") or "the connection broke"
