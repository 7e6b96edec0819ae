"""The pool of forked job processes."""

from milvaion_worker.execution.posix.template_client import LONGEST_SILENCE, SILENT_AFTER
from milvaion_worker.execution.process_pool import ProcessPool


class ForkPool(ProcessPool):
    _longest_start = LONGEST_SILENCE
    _what_holds_up_a_start = "in an at-fork hook"
    _cannot_start = "cannot fork"

    def why_unavailable(self) -> str:
        forked_at = (timer.when() - self._longest_start for timer in self._starting.values())
        if not self._spares and any(self._loop.time() - at > SILENT_AFTER for at in forked_at):
            return "a new process is blocked in a hook that the app gave to os.register_at_fork"
        return super().why_unavailable()
