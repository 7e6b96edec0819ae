"""Says where a job is, in the format of `faulthandler`, which writes the stacks of processes."""

import gc
import inspect
import os
import re
import sys
import threading
import traceback
from collections.abc import Iterable, Iterator
from types import AsyncGeneratorType, CoroutineType, FrameType, GeneratorType

from milvaion_worker.jobs.running import invoker
from milvaion_worker.jobs.running.stopping import StopRequest
from milvaion_worker.jobs.running.this_process import OWN_THREAD, this_process
from milvaion_worker.protocol import limits
from milvaion_worker.protocol.text import clean, shorten

_RUNNING = "Stack (most recent call first):\n"
_AWAITING = "Awaiting (most recent call first):\n"
_ANOTHER = "\nAnother "
_MOST_OTHERS = 5
_DUMPED_THREAD = re.compile(r"^(Current thread|Thread) 0x.*:\n((?:  .*\n)*)\n?", re.MULTILINE)
_THIS_PACKAGE = f'File "{os.path.dirname(__file__)}{os.sep}'


def of_job(stop: StopRequest, thread_id: int) -> str:
    """For a job that has the thread to itself."""
    return of_waiting_tasks(stop) or of_thread(thread_id)


def of_waiting_tasks(stop: StopRequest) -> str:
    """The stacks of an awaiting job, which is on no thread's stack. Empty for other jobs."""
    coroutines = stop.suspended_coroutines()
    return of_coroutines(coroutines) if coroutines else ""


def of_coroutines(coroutines: Iterable[object]) -> str:
    """The first is the job's own."""
    own, *others = (_format(reversed([*_frames_awaited_by(each)])) for each in coroutines)
    return _AWAITING + own + _list_others("task", others)


def of_thread(thread_id: int) -> str:
    frame = sys._current_frames().get(thread_id)
    return _RUNNING + _format_from(frame) if frame else ""


def of_other_threads(besides: int | None = None) -> str:
    """For a job that is alone in its process, and may be waiting for one of its threads."""
    frames = sys._current_frames()
    own = {thread.ident for thread in threading.enumerate() if thread.name == OWN_THREAD}
    own |= {this_process.stack_thread, besides}
    # The calling thread is told by its frame, since under gevent `get_ident` names a greenlet.
    here = inspect.currentframe()
    others = [frame for ident, frame in frames.items() if ident not in own and frame is not here]
    return _list_others("thread", map(_format_from, others))


def as_another_task(stack: str) -> str:
    """For the end of an awaiting job's stack: what its event loop is running instead."""
    return _list_others("task is running", [stack.removeprefix(_RUNNING)])


def split_off_thread_dump(text: str) -> tuple[str, str]:
    """What `faulthandler` wrote about all threads, and the rest."""
    dump = "".join(found[0] for found in _DUMPED_THREAD.finditer(text))
    return dump, _DUMPED_THREAD.sub("", text)


def of_dumped_threads(dump: str) -> str:
    """`faulthandler` lists the main thread last, and calls the one that it ran in current."""
    found = [stack for kind, stack in _DUMPED_THREAD.findall(dump) if kind == "Thread"]
    *others, main = found or [""]
    of_the_job = (stack for stack in others if _THIS_PACKAGE not in stack)
    return own_part(_RUNNING + main + _list_others("thread", of_the_job))


def own_part(dump: str) -> str:
    """Cut the event loop's frames, and the SDK's from the invoker outward, out of a stack dump."""
    own, another, others = dump[max(0, dump.find(_AWAITING)) :].partition(_ANOTHER)
    own = own.partition(f'  File "{invoker.__file__}"')[0].rstrip()
    return shorten(clean(f"{own}{another}{others}".strip()), limits.ERROR_CHARACTERS)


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
