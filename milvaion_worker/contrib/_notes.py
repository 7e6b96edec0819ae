"""Passes a hook's progress from a job to a listener in the worker, even if the job is killed."""

from milvaion_worker import JobContext, Worker
from milvaion_worker.events import JobFinished, NoteLeft


class Notes:
    """One short text for each attempt. A note is there by the time its attempt has finished."""

    def __init__(self, worker: Worker, topic: str) -> None:
        self._topic = topic
        self._notes: dict[tuple[str, int], str] = {}
        worker._listeners.append((NoteLeft, self._keep))

    def leave(self, ctx: JobContext, text: str) -> None:
        """Called in the job. Replaces the attempt's earlier note."""
        ctx._log.leave_note(self._topic, text)

    def take(self, finished: JobFinished) -> str | None:
        """Called in the worker, once for every attempt."""
        return self._notes.pop((finished.occurrence_id, finished.retry_count), None)

    def _keep(self, note: NoteLeft) -> None:
        if note.topic == self._topic:
            self._notes[note.occurrence_id, note.retry_count] = note.text
