"""How a process ends, and how to say that in words."""

import signal
import traceback

_SIGKILL = 9
_FIRST_WINDOWS_ERROR = 0xC0000000
_WINDOWS_ERRORS = {
    0xC0000005: "an access violation",
    0xC00000FD: "a stack overflow",
    0xC0000409: "a call of abort(), or a fatal check",
}


def exit_code_for(error: BaseException) -> int:
    """As the interpreter would end after the error, whose traceback this prints."""
    if isinstance(error, SystemExit):
        return error.code if isinstance(error.code, int) else int(error.code is not None)
    traceback.print_exception(error)
    return 1


def describe_exit(code: int) -> str:
    """`code` is negative for a signal."""
    if code >= _FIRST_WINDOWS_ERROR:
        return f"crashed with {_WINDOWS_ERRORS.get(code, 'an exception')} (0x{code:X})"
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
