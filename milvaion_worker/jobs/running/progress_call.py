"""Checks the arguments of `ctx.progress`."""

from typing import Any

from milvaion_worker.jobs.data.encoding import text_of
from milvaion_worker.jobs.running.job_log import ProgressMade
from milvaion_worker.protocol import limits
from milvaion_worker.protocol.text import shorten

_LARGEST = 2**63 - 1


def read_progress_call(done: Any, total: Any, message: object) -> ProgressMade:
    return ProgressMade(
        _amount("done", done),
        None if total is None else _amount("total", total),
        None if message is None else shorten(text_of(message), limits.PROGRESS_CHARACTERS),
    )


def _amount(name: str, value: Any) -> int | float:
    """A NumPy number or a `Decimal` becomes a plain one."""
    amount: int | float = value
    if type(value) not in (int, float):
        if isinstance(value, str | bytes) or not hasattr(value, "__float__"):
            raise TypeError(
                f"ctx.progress(done, total, message) needs a number as `{name}`, "
                f"not {type(value).__name__}."
            )
        amount = int(value) if hasattr(value, "__index__") else float(value)
    if not 0 <= amount <= _LARGEST:  # This refuses NaN too.
        hint = " Pass None if the total is not known." if name == "total" else ""
        raise ValueError(f"ctx.progress needs `{name}` to be from 0 to 2**63 - 1.{hint}")
    return amount
