"""Checks and sends the items of `dispatch_many`, and accounts for each if that is cut short."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any, Unpack

from milvaion_worker.client.backend import Backend
from milvaion_worker.client.batches import MOST_RUNS, AsyncBatch
from milvaion_worker.client.concurrency import for_each
from milvaion_worker.client.dispatches import Dispatch, RunKeywords, checked_dispatch
from milvaion_worker.client.runs import AsyncRun
from milvaion_worker.errors import (
    BatchDispatchError,
    ClientError,
    InvalidRequestError,
    OutcomeUnknownError,
)
from milvaion_worker.jobs.registration.target import Target

_MOST_RANGES_SHOWN = 10


class BatchDispatch:
    def __init__(self, backend: Backend, target: Target) -> None:
        self._backend = backend
        self._target = target
        self._items: list[Any] = []
        self._dispatches: list[Dispatch] = []
        self._sent: dict[int, AsyncRun] = {}
        self._unknown: set[int] = set()

    def check(
        self, items: Iterable[Any], trace: Mapping[str, str], **options: Unpack[RunKeywords]
    ) -> None:
        """Raises `InvalidRequestError`."""
        self._backend.check_job(self._target)
        # The options are checked alone, so that a mistake in them is not blamed on an item.
        checked_dispatch(Target(self._target.name), {}, trace, **options)
        for index, item in enumerate(_iterated(items)):
            if index == MOST_RUNS:
                raise InvalidRequestError(
                    f"A batch holds at most {MOST_RUNS:,} items. Nothing was sent. "
                    "Split the items into several batches, or give each run several of them."
                )
            try:
                self._dispatches.append(checked_dispatch(self._target, item, trace, **options))
            except InvalidRequestError as error:
                raise InvalidRequestError(
                    f"Nothing was sent, because of the item at index {index}. {error}"
                ) from None
            self._items.append(item)

    async def send(self) -> AsyncBatch:
        indexes = range(len(self._items))
        try:
            # The first item goes alone. It logs in and finds the job's definition for all, and
            # if the API or the worker is down, only one item waits to learn that.
            for group in (indexes[:1], indexes[1:]):
                await for_each(group, self._send_item, blocks=self._backend.blocks)
        except ClientError as cause:
            if isinstance(cause, InvalidRequestError) and not self._sent:
                raise  # As for an unknown job. Sending the items again would not help.
            raise self._failure(cause) from cause
        except BaseException as interruption:
            interruption.add_note(self._summary())
            raise
        return self._batch()

    async def _send_item(self, index: int) -> None:
        self._unknown.add(index)  # It stays unknown if the call is interrupted.
        try:
            handle = await self._backend.dispatch(self._dispatches[index])
        except ClientError as error:
            if not isinstance(error, OutcomeUnknownError):
                self._unknown.remove(index)
            raise
        self._sent[index] = AsyncRun(self._backend, handle, self._target)
        self._unknown.remove(index)

    def _batch(self) -> AsyncBatch:
        runs = [self._sent[index] for index in sorted(self._sent)]
        return AsyncBatch(self._backend, self._target, runs)

    def _unsent(self) -> list[int]:
        return sorted(set(range(len(self._items))) - self._sent.keys() - self._unknown)

    def _failure(self, cause: ClientError) -> BatchDispatchError:
        advice = "It is safe to dispatch the error's unsent.values() again."
        if self._unknown:
            advice += " An unknown item that is sent again may run twice."
        error = BatchDispatchError(f"{self._summary()} {advice} The cause: {cause}")
        error.batch = self._batch()
        error.sent = dict(sorted(self._sent.items()))
        error.unsent = {index: self._items[index] for index in self._unsent()}
        error.unknown = {index: self._items[index] for index in sorted(self._unknown)}
        return error

    def _summary(self) -> str:
        return (
            f"The dispatch of {self._target.name} stopped early. Items sent: "
            f"{_listed(self._sent)}. Not sent: {_listed(self._unsent())}. "
            f"Unknown: {_listed(self._unknown)}."
        )


def _iterated(items: Iterable[Any]) -> Iterable[Any]:
    # A Pydantic model iterates over its fields, as a mapping does over its keys.
    is_one_value = isinstance(items, str | bytes | bytearray | memoryview | Mapping)
    if is_one_value or hasattr(items, "model_dump") or not isinstance(items, Iterable):
        raise InvalidRequestError(
            "items must be a list or another iterable with the data of each run, not "
            f"{type(items).__name__}. For one run, pass [data]. For a dict's values, pass values()."
        )
    return items


def _listed(indexes: Iterable[int]) -> str:
    """Such as `4 (index 0-2, 7)`."""
    in_order, ranges = sorted(indexes), []
    for _, pairs in itertools.groupby(enumerate(in_order), lambda pair: pair[1] - pair[0]):
        first, *rest = (index for _, index in pairs)
        ranges.append(f"{first}-{rest[-1]}" if rest else str(first))
    if len(ranges) > _MOST_RANGES_SHOWN:
        ranges[_MOST_RANGES_SHOWN:] = ["..."]
    return f"{len(in_order)} (index {', '.join(ranges)})" if ranges else "none"
