"""The job's side of its checkpoint: its encoding, and the handover during a drain."""

import json
import sys
import time
from itertools import count
from typing import Any

import msgspec

from milvaion_worker.jobs.data.encoding import to_plain
from milvaion_worker.jobs.running.job_log import CheckpointSaved, JobLog
from milvaion_worker.jobs.running.stopping import StopRequest
from milvaion_worker.jobs.running.throttle import Throttle
from milvaion_worker.protocol import limits
from milvaion_worker.protocol.outcomes import Interrupted

HANDED_OVER = Interrupted(cause="The worker is shutting down and has stored the job's checkpoint")

_POLL_INTERVAL = 0.002


class JobCheckpoint:
    def __init__(self, text: str, log: JobLog, stop: StopRequest, throttle: Throttle) -> None:
        self.text = text
        self.is_handed_over = False
        self.throttle = throttle
        self._log = log
        self._stop = stop
        self._handovers = count(1)

    def save(self, value: Any) -> None:
        self.text = text = encode_checkpoint(value)
        stop = self._stop
        drain = stop.read_drain()
        # A call from a `finally` block must not replace the exception that is on its way.
        may_end = sys.exception() is None
        if may_end and drain and drain.can_store and not stop.reason:
            self._hand_over(text)
        else:
            self.throttle.put(CheckpointSaved(text))
        if may_end:
            stop.raise_if_made()

    def _hand_over(self, text: str) -> None:
        """Wait until the worker has tried to store the checkpoint. If it could not, go on."""
        stop, handover = self._stop, next(self._handovers)
        self.throttle.flush()
        # Past the throttle, where another thread's checkpoint could replace this one.
        self._log.send(CheckpointSaved(text, handover))
        while self._log.is_open and not stop.reason and (drain := stop.read_drain()):
            if drain.handover >= handover or not drain.can_store:
                if drain.can_store:
                    # With a reason, the run cannot complete even if the job catches the exception.
                    self.is_handed_over = True
                    stop.make_from_within("shutdown")
                return
            time.sleep(_POLL_INTERVAL)


def encode_checkpoint(value: Any) -> str:
    """No error quotes the value, which is job data."""
    try:
        try:
            encoded = msgspec.json.encode(value, enc_hook=_from_numpy)
        except (TypeError, UnicodeEncodeError):  # Rarer values, such as a model, take a slower way.
            encoded = json.dumps(to_plain(value), separators=(",", ":")).encode()
    except TypeError as error:
        raise TypeError(f"A checkpoint must be JSON, such as a number or a dict: {error}") from None
    except RecursionError:
        raise ValueError("The checkpoint contains itself, or is nested too deeply.") from None
    if len(encoded) > limits.CHECKPOINT_BYTES:
        raise ValueError(
            f"The checkpoint is too large: {len(encoded):,} bytes of JSON, where the limit is "
            f"{limits.CHECKPOINT_BYTES:,}. Save a position, such as the last id, and not the data."
        )
    return encoded.decode()


def _from_numpy(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError
    return value.tolist()


def decode_checkpoint(text: str) -> Any:
    """An empty text stands for no checkpoint."""
    return json.loads(text) if text else None
