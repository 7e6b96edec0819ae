"""Says where a job is, in the format of `faulthandler`, which writes the stacks of processes."""

import gc
import inspect
import sys
import threading
import traceback
from collections.abc import Iterable, Iterator
from types import AsyncGeneratorType, CoroutineType, FrameType, GeneratorType

from milvaion_worker.jobs.running import invoker
from milvaion_worker.jobs.running.stopping import StopRequest
from milvaion_worker.jobs.running.this_process import OWN_THREAD
from milvaion_worker.protocol import limits
from milvaion_worker.protocol.text import shorten

_RUNNING = "Stack (most recent call first):\n"
_AWAITING = "Awaiting (most recent call first):\n"
_ANOTHER = "\nAnother "
_MOST_OTHERS = 5


def of_waiting_tasks(stop: StopRequest) -> str:
    """The stacks of an awaiting job, which is on no thread's stack. Empty for other jobs."""
    if not (coroutines := stop.suspended_coroutines()):
        return ""
    own, *others = (_format(reversed([*_frames_awaited_by(each)])) for each in coroutines)
    return _AWAITING + own + _list_others("task", others)


def of_thread(thread_id: int) -> str:
    frame = sys._current_frames().get(thread_id)
    return _RUNNING + _format_from(frame) if frame else ""


def of_other_threads() -> str:
    """For a job that is alone in its process, and may be waiting for one of its threads."""
    frames = sys._current_frames()
    own = {thread.ident for thread in threading.enumerate() if thread.name == OWN_THREAD}
    # The calling thread is told by its frame, since under gevent `get_ident` names a greenlet.
    here = inspect.currentframe()
    others = [frame for ident, frame in frames.items() if ident not in own and frame is not here]
    return _list_others("thread", map(_format_from, others))


def own_part(dump: str) -> str:
    """Cut the event loop's frames, and the SDK's from the invoker outward, out of a stack dump."""
    own, another, others = dump[max(0, dump.find(_AWAITING)) :].partition(_ANOTHER)
    own = own.partition(f'  File "{invoker.__file__}"')[0].rstrip()
    return shorten(f"{own}{another}{others}".strip(), limits.ERROR_CHARACTERS)


def _list_others(kind: str, stacks: Iterable[str]) -> str:
    """Short enough for a pipe's buffer, since the job must not block as it writes them."""
    distinct = list(dict.fromkeys(filter(None, stacks)))[:_MOST_OTHERS]
    text = "".join(f"{_ANOTHER}{kind}:\n{stack.rstrip()}" for stack in distinct)
    return shorten(text, limits.ERROR_CHARACTERS // 2)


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


def _format_from(innermost: FrameType) -> str:
    return _format(frame for frame, _ in traceback.walk_stack(innermost))


def _format(frames: Iterable[FrameType]) -> str:
    return "".join(
        f'  File "{frame.f_code.co_filename}", line {frame.f_lineno} in {frame.f_code.co_name}\n'
        for frame in frames
    )
