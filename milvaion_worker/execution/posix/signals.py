"""The signals that templates and job processes get."""

import signal

ABORT_SIGNAL = signal.SIGUSR2
# These two are ignored by default, so they cannot kill a job that has reset its handlers.
STACKS_SIGNAL = signal.SIGURG
DUMP_SIGNAL = signal.SIGWINCH

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def ignore_stop_signals() -> None:
    """A process manager that signals every process should drain the worker, not fail its jobs."""
    for number in _STOP_SIGNALS:
        # A no-op handler rather than SIG_IGN, which programs that a job starts would inherit.
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)


def hold_stop_signals() -> set[int | signal.Signals]:
    """For a new interpreter, which inherits the mask until it has handlers. Returns the old one."""
    return signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
