"""Says in words how a process ended."""

import signal

_SIGKILL = 9


def describe_exit(code: int) -> str:
    """`code` is negative for a signal."""
    if code >= 0:
        return f"exited with code {code}"
    try:
        return f"was killed by {signal.Signals(-code).name}"
    except ValueError:
        return f"was killed by signal {-code}"


def explain_exit(code: int) -> str:
    """Ends the sentence that `describe_exit` is part of."""
    if code == -_SIGKILL:
        return ". The worker did not send it; the usual cause is running out of memory."
    return "."
