"""The client that a project's code dispatches through, wherever that code runs."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from django.core.signals import setting_changed

from milvaion_worker import AsyncClient, Client, ConfigurationError
from milvaion_worker.contrib.django.conf import SETTING, client_options
from milvaion_worker.jobs.running.current import current_job, local_clients

AnyClient = TypeVar("AnyClient", bound=Client)


@dataclass(eq=False)  # By identity, so that each `use_client` block removes its own entry.
class _Replacement:
    client: Client
    async_client: AsyncClient | None


_replacements: list[_Replacement] = []


def get_client() -> Client:
    """The process's one client, made from the settings. In a job it is `ctx.client`.

    While a local scheduler runs in this process, it reaches that one and never the real server.
    """
    if ctx := current_job():
        return ctx.client
    if _replacements:
        return _replacements[-1].client
    return local.blocking if (local := local_clients()) else _shared_client()


def get_async_client() -> AsyncClient:
    """As `get_client`, for async code."""
    if ctx := current_job():
        return ctx.async_client
    if not _replacements:
        return local.asynchronous if (local := local_clients()) else _shared_async_client()
    if (replacement := _replacements[-1].async_client) is None:
        raise ConfigurationError(
            "use_client was given no async client, and the one from the settings would reach the "
            "real server. Call use_client(client, async_client)."
        )
    return replacement


@contextmanager
def use_client(client: AnyClient, async_client: AsyncClient | None = None) -> Iterator[AnyClient]:
    """For tests: have all threads use `client` in place of the one from the settings.

    A `LocalScheduler` brings its own `async_client`.
    """
    replacement = _Replacement(client, async_client or getattr(client, "async_client", None))
    _replacements.append(replacement)
    try:
        yield client
    finally:
        _replacements.remove(replacement)


@functools.cache
def _shared_client() -> Client:
    return Client(**client_options())


@functools.cache
def _shared_async_client() -> AsyncClient:
    return AsyncClient(**client_options())


def _forget_shared(*, setting: str, **_details: Any) -> None:
    if setting == SETTING:
        _shared_client.cache_clear()
        _shared_async_client.cache_clear()


setting_changed.connect(_forget_shared)
