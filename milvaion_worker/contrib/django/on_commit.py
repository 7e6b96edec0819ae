"""Dispatches that wait for a transaction to commit."""

import functools
import inspect
import logging
from collections.abc import Callable
from typing import Any, Protocol, Unpack, overload

from django.db import transaction

from milvaion_worker import Client, ClientError
from milvaion_worker.client.dispatches import DispatchKeywords, checked_dispatch
from milvaion_worker.client.records import decode_data
from milvaion_worker.jobs.registration.annotations import signature_of
from milvaion_worker.jobs.registration.job_ref import (
    AnyJob,
    Data,
    JobData,
    JobWithData,
    JobWithoutData,
)
from milvaion_worker.jobs.registration.target import target_of


class Dispatcher(Protocol):
    """`Client` or `LocalScheduler`."""

    def dispatch(self, name: str, data: Any = None) -> object: ...


class OnCommitKeywords(DispatchKeywords, total=False):
    using: str | None
    robust: bool


@overload
def dispatch_on_commit(
    client: Dispatcher, name: str, data: Any = None, **options: Unpack[OnCommitKeywords]
) -> None: ...
@overload
def dispatch_on_commit(
    client: Dispatcher,
    name: JobWithData[Data, Any],
    data: JobData[Data],
    **options: Unpack[OnCommitKeywords],
) -> None: ...
@overload
def dispatch_on_commit(
    client: Dispatcher, name: JobWithoutData[Any], **options: Unpack[OnCommitKeywords]
) -> None: ...
def dispatch_on_commit(
    client: Dispatcher,
    name: AnyJob,
    data: Any = None,
    *,
    using: str | None = None,
    robust: bool = False,
    **options: Any,
) -> None:
    """Dispatch once the transaction on the database `using` has committed, or now if none is open.

    After a rollback, nothing is sent. With `robust`, a dispatch that fails is only logged.
    """
    dispatch: Callable[..., object] = client.dispatch
    if _is_async(dispatch):
        raise TypeError(
            "Django cannot await a commit's callbacks. Pass a Client, not an async one."
        )
    # Checked now, while a mistake can still roll the transaction back.
    signature_of(dispatch).bind(name, data, **options)
    backend = vars(client).get("_backend") if isinstance(client, Client) else None
    target = target_of(name, backend.own_jobs if backend else ())
    known = {key: options[key] for key in options.keys() & DispatchKeywords.__optional_keys__}
    raw_data = checked_dispatch(target, data, {}, **known).raw_data
    # A mock, or a subclass with a `dispatch` of its own, may never reach a backend.
    if backend and getattr(dispatch, "__func__", None) is Client.dispatch:
        backend.check_job(target)
    copy = decode_data(raw_data)  # So that later changes to the data are not sent.
    send: Callable[[], object] = functools.partial(dispatch, name, copy, **options)
    if robust:
        send = functools.partial(_log_failure_of, send, target.name)
    transaction.on_commit(send, using=using)


def _log_failure_of(send: Callable[[], object], job_name: str) -> None:
    """Django's own `robust` logs any error's text, which may quote the data.

    In Django 4.2 and 5.2 it also fails on a partial, which has no `__qualname__`.
    """
    try:
        send()
    except Exception as error:
        detail = f": {error}" if isinstance(error, ClientError) else ""
        logging.getLogger("milvaion_worker").error(
            "The dispatch of %s after the commit failed with %s%s",
            job_name,
            type(error).__name__,
            detail,
        )


def _is_async(method: Callable[..., object]) -> bool:
    # An autospec's method has a mock for `co_flags`, which `inspect` reads as every flag set.
    flags = getattr(getattr(method, "__code__", None), "co_flags", 0)
    return isinstance(flags, int) and inspect.iscoroutinefunction(method)
