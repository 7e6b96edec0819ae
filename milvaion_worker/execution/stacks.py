"""Says where a job is, in the format of `faulthandler`, which writes the stacks of processes."""

import gc
import sys
import traceback
from collections.abc import Iterable, Iterator
from types import AsyncGeneratorType, CoroutineType, FrameType, GeneratorType

from milvaion_worker.jobs import invoker
from milvaion_worker.jobs.stopping import StopRequest
from milvaion_worker.protocol import limits
from milvaion_worker.protocol.text import shorten

_RUNNING = "Stack (most recent call first):\n"
_AWAITING = "Awaiting (most recent call first):\n"


def of_waiting_task(stop: StopRequest) -> str:
    """A job that awaits is on no thread's stack. Empty for any other job."""
    coroutine = stop.suspended_coroutine()
    return _AWAITING + _format(reversed([*_frames_awaited_by(coroutine)])) if coroutine else ""


def of_thread(thread_id: int) -> str:
    frame = sys._current_frames().get(thread_id)
    return _RUNNING + _format(each for each, _ in traceback.walk_stack(frame)) if frame else ""


def own_part(dump: str) -> str:
    """Without the event loop of a job that awaits, nor the SDK's frames from the invoker out."""
    dump = dump[max(0, dump.find(_AWAITING)) :]
    own = dump.partition(f'  File "{invoker.__file__}"')[0].strip()
    return shorten(own, limits.ERROR_CHARACTERS)


def _frames_awaited_by(awaitable: object) -> Iterator[FrameType]:
    while awaitable is not None:
        frame = None
        match awaitable:
            case CoroutineType():
                frame, awaitable = awaitable.cr_frame, awaitable.cr_await
            case GeneratorType():
                frame, awaitable = awaitable.gi_frame, awaitable.gi_yieldfrom
            case AsyncGeneratorType():
                frame, awaitable = awaitable.ag_frame, awaitable.ag_await
            case _:
                # What `async for` awaits has no attribute that leads to its generator.
                referents = gc.get_referents(awaitable)
                awaitable = next((r for r in referents if isinstance(r, AsyncGeneratorType)), None)
        if frame:
            yield frame


def _format(frames: Iterable[FrameType]) -> str:
    return "".join(
        f'  File "{frame.f_code.co_filename}", line {frame.f_lineno} in {frame.f_code.co_name}\n'
        for frame in frames
    )
