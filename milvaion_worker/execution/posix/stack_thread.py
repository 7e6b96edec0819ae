"""A thread in a job's process that says where the job is, for `milvaion-worker inspect`.

A signal to the job's own thread would cut short a `sleep` or a `poll` in C, so the worker signals
this thread instead. Only Linux lets it do that.
"""

import faulthandler
import operator
import signal

# Bound now, since an app's gevent would replace them with those of greenlets.
from _thread import allocate_lock, get_ident, get_native_id, start_new_thread
from collections.abc import Callable
from contextlib import suppress

from milvaion_worker.execution.posix.signals import DUMP_SIGNAL, STACKS_SIGNAL
from milvaion_worker.jobs.running.this_process import this_process

_OWN_SIGNALS = {STACKS_SIGNAL, DUMP_SIGNAL}
_OTHER_SIGNALS = signal.valid_signals() - _OWN_SIGNALS


def start(send_stacks: Callable[[], None], stack_descriptor: int) -> int | None:
    """Returns the thread's id in the system, unless the app uses its signals or none is granted."""
    if any(signal.getsignal(number) is not signal.SIG_DFL for number in _OWN_SIGNALS):
        return None
    native_ids, has_started = [], allocate_lock()

    def serve() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, _OTHER_SIGNALS)
        this_process.stack_thread = get_ident()
        native_ids.append(get_native_id())
        has_started.release()
        while True:
            signal.pause()
            with suppress(Exception):  # The job goes on changing what this reads.
                send_stacks()

    # Any handler ends the pause. Python also calls it in the job's thread, so it must be a no-op
    # in C, or it would appear on the job's stack.
    signal.signal(STACKS_SIGNAL, operator.is_)
    faulthandler.register(DUMP_SIGNAL, stack_descriptor, all_threads=True)
    has_started.acquire()
    try:
        # Not a `threading.Thread`, or a job that joins all threads would wait for ever.
        start_new_thread(serve, ())
    except RuntimeError:
        return None
    has_started.acquire()
    return native_ids[0]


def forget_after_fork() -> None:
    if this_process.stack_thread:
        this_process.stack_thread = None
        faulthandler.unregister(DUMP_SIGNAL)
        signal.signal(STACKS_SIGNAL, signal.SIG_DFL)
