"""The states of an attempt, and the table of the transitions between them."""

from collections.abc import Callable
from enum import IntEnum, auto
from math import inf
from typing import NamedTuple

from msgspec import Struct

from milvaion_worker.errors import AbortReason
from milvaion_worker.protocol import outcomes
from milvaion_worker.protocol.outcomes import Cancelled, Completed, Interrupted, Outcome, Status
from milvaion_worker.protocol.policy import DeadLetter, Decision, Finish, Requeue, RunAgain
from milvaion_worker.runtime.claims import machine as claims
from milvaion_worker.runtime.claims.machine import Claim
from milvaion_worker.transports.interface import Stage

_HEARTBEAT_IS_FRESH_FOR = 1.0
_HEARTBEAT_TRIES = 10
_CLOCK_SKEW = 1.0


class Phase(IntEnum):  # Each step looks phases up in tables, and a plain Enum is slow to hash.
    BEHIND_DUPLICATE = auto()  # Behind an earlier delivery with the same key, on this instance.
    SCHEDULED = auto()
    CLAIMING = auto()
    CHECKING = auto()
    LIMITED = auto()
    WAITING_FOR_SLOT = auto()
    RUNNING = auto()
    STOPPING = auto()
    KILLING = auto()
    DECIDING = auto()
    RETRY_WAIT = auto()
    REPORT_HELD = auto()
    REPORTING = auto()
    DEAD_LETTER_HELD = auto()
    DEAD_LETTERING = auto()
    ACKING = auto()
    RELEASING = auto()
    RESENDING = auto()  # Another owner's status may have followed our Completed.
    DROPPING = auto()
    RETURN_HELD = auto()
    RETURNING = auto()
    SETTLED = auto()


class Attempt(Struct, frozen=True, kw_only=True):
    """All its times are on one monotonic clock."""

    job_name: str
    is_known: bool
    needs_check: bool = False  # The job has a limit, or the run an idempotency key.
    timeout: float
    heartbeat_interval: float
    is_shown_running: bool  # Before it starts, as a retry or a held job is.
    was_held: bool = False  # A copy with an earlier due time may run, so it waits with a claim.
    is_wait_quiet: bool = False  # The message is due before the job needs its next heartbeat.
    is_later_attempt: bool
    is_scheduler_remote: bool
    key_reused_until: float
    due_at: float  # Of the message at first, and then of its retry.
    expires_at: float  # Infinite if the message shows that its job may have started before.
    beat_at: float
    claim: Claim
    now: float  # The time of the latest event.
    phase: Phase = Phase.BEHIND_DUPLICATE
    stage: Stage | None = None
    wake_at: float = inf  # The deadline of the phase.
    is_finished: bool = False  # Whether the action that the phase began has finished.
    paused_until: float = -inf
    is_first: bool = False
    is_reported_here: bool = False  # Another delivery of the message was, on this instance.
    cancelled_at: float = -inf  # When the instance heard the cancel, or a later time.
    is_recalled: bool = False
    is_draining: bool = False
    is_interrupted: bool = False
    is_broker_away: bool = False
    holds_retry: bool = False
    is_permitted: bool = False
    is_held: bool = False  # By a limit.
    is_postponed: bool = False  # It is held until `due_at`, and waits for that in the broker.
    stop_at: float = inf  # Its place in a limit may lapse soon after, unless it is renewed.
    kill_at: float = inf
    start_due_at: float = inf  # Until the first heartbeat of the run has been sent.
    is_start_unconfirmed: bool = False
    beats_in_flight: int = 0
    first_status_at: float = inf  # When the broker confirmed it.
    last_beat_at: float = -inf
    failed_beats: int = 0  # Since the last one that was confirmed.
    stop_reason: AbortReason | None = None
    errors: int = 0
    duration: float = 0.0
    outcome: Outcome | None = None
    decision: Decision | None = None
    reported_at: float = inf

    @property
    def is_due(self) -> bool:
        return self.now >= self.wake_at

    @property
    def is_cancelled(self) -> bool:
        return self.cancelled_at > -inf

    @property
    def has_expired(self) -> bool:
        """A run that has started must reach its end, so in doubt the job runs late."""
        return self.now >= self.expires_at and not self.claim.may_have_run_elsewhere

    @property
    def has_lost_place(self) -> bool:
        return self.now >= self.stop_at

    @property
    def must_return(self) -> bool:
        return self.is_recalled or self.is_draining or self.is_postponed

    @property
    def is_wait_over(self) -> bool:
        return self.is_due or self.must_return

    @property
    def waits_without_heartbeats(self) -> bool:
        """Near the due time, a copy may have run, and no heartbeat must follow its ending."""
        is_quiet = self.is_wait_quiet and self.phase is Phase.SCHEDULED
        return is_quiet or self.now + _CLOCK_SKEW >= self.due_at

    @property
    def owes_heartbeat(self) -> bool:
        """A job that leaves to wait in the broker gets no heartbeat until its hop is over."""
        if self.waits_without_heartbeats or self.beats_in_flight or not self.is_wait_over:
            return False
        if self.failed_beats >= (1 if self.is_draining else _HEARTBEAT_TRIES):
            return False
        is_ours = not self.claim.is_delivery_lost and self.claim.is_valid(self.now)
        return is_ours and self.now > self.last_beat_at + _HEARTBEAT_IS_FRESH_FOR

    @property
    def owes_start(self) -> bool:
        """After any other ending, a retry, a dead letter or a wait needs the run to be Running."""
        if self.phase is not Phase.DECIDING or isinstance(self.outcome, Completed):
            return False
        return self.start_due_at < inf and not self.errors

    @property
    def awaits_claim_to_cancel(self) -> bool:
        """Each hop is recalled, so a cancelled job that went back would never be reported."""
        return self.is_cancelled and not self.claim.is_contested

    @property
    def outcome_without_run(self) -> Outcome | None:
        if not self.claim.is_ours:
            return None
        if self.has_expired and not self.is_cancelled:
            return outcomes.expired(self.now - self.expires_at)
        if not (self.is_known or self.is_cancelled):
            return outcomes.unknown_job(self.job_name)
        if self.claim.has_crashed_too_often:
            return outcomes.crashed_too_often(self.job_name, self.claim.crashes)
        return Cancelled() if self.is_cancelled else None

    @property
    def reason_to_stop(self) -> AbortReason | None:
        if self.is_cancelled:
            return "cancelled"
        if self.is_interrupted or self.has_lost_place:
            return "shutdown"
        return "timeout" if self.is_due else None

    @property
    def next_concurrency(self) -> int | None:
        """Set if the job has lost a shared process, and runs again at no cost in retries."""
        return self.outcome.concurrency if isinstance(self.outcome, Interrupted) else None

    @property
    def status(self) -> Status | None:
        return self.decision.status if isinstance(self.decision, Finish) else None

    @property
    def dead_letter(self) -> DeadLetter | None:
        return self.decision.dead_letter if isinstance(self.decision, Finish) else None

    @property
    def is_success(self) -> bool:
        return self.status is Status.COMPLETED

    @property
    def may_send_status(self) -> bool:
        must_wait = self.claim.awaited or self.now < self.paused_until
        return self.claim.is_valid(self.now) and not must_wait

    @property
    def may_report(self) -> bool:
        """A retry waits for our last heartbeat, which must not follow the retry's own statuses."""
        is_ready = self.is_due and (self.status is not None or not self.beats_in_flight)
        return self.is_success or (is_ready and self.may_send_status)

    @property
    def is_superseded(self) -> bool:
        """Another instance may have the job, so a status that is not out yet must stay back."""
        is_challenged = self.claim.is_delivery_lost or not self.claim.is_ours
        return is_challenged and not self.claim.is_valid(self.now)

    @property
    def must_withdraw_heartbeat(self) -> bool:
        """A waiting job has no claim, so only its delivery keeps it from ending elsewhere."""
        is_unclaimed = self.claim.phase is claims.Phase.NEW or self.claim.safe_until == inf
        return self.is_superseded or (is_unclaimed and self.claim.is_delivery_lost)

    @property
    def must_withdraw_report(self) -> bool:
        """A retry is withdrawn only for good, since publishing it again could make two."""
        may_resume = self.status is not None
        return self.is_superseded and not self.is_success and (may_resume or not self.claim.is_ours)


class Transition(NamedTuple):
    label: str
    applies: Callable[[Attempt], object]
    target: Phase


_T = Transition
_REFUSED = _T("cancelled, expired or unrunnable", lambda a: a.outcome_without_run, Phase.DECIDING)
_RETURNED = _T(
    "recalled, draining or postponed",
    lambda a: a.must_return and not (a.owes_heartbeat or a.awaits_claim_to_cancel),
    Phase.RETURN_HELD,
)
_DONE = _T("done elsewhere", lambda a: a.claim.phase is claims.Phase.DONE_ELSEWHERE, Phase.DROPPING)
_ENDED = _T("ended", lambda a: a.outcome, Phase.DECIDING)
_DISPLACED = _T("claimed by another", lambda a: not a.claim.is_ours, Phase.CLAIMING)
_PERMITTED = _T(
    "permitted",
    # When Redis is back, a place can come before the answer that the job is done or has expired.
    lambda a: a.is_permitted and not (a.is_held and a.claim.is_redis_away),
    Phase.WAITING_FOR_SLOT,
)
_SETTLED = _T("finished", lambda a: a.is_finished, Phase.SETTLED)

TRANSITIONS: dict[Phase, list[Transition]] = {
    Phase.BEHIND_DUPLICATE: [
        _T("done here", lambda a: a.is_reported_here, Phase.DROPPING),
        _T("first in line", lambda a: a.is_first, Phase.SCHEDULED),
        _T("recalled", lambda a: a.is_recalled, Phase.RETURN_HELD),
    ],
    Phase.SCHEDULED: [
        _DONE,
        _T("cancelled", lambda a: a.is_cancelled, Phase.CLAIMING),
        _RETURNED,
        _T("due", lambda a: a.is_due, Phase.CLAIMING),
    ],
    Phase.CLAIMING: [
        _DONE,
        _REFUSED,
        _RETURNED,
        _T(
            "claimed, with a limit or a key",
            lambda a: a.claim.is_ours and a.needs_check,
            Phase.CHECKING,
        ),
        _T("claimed", lambda a: a.claim.is_ours, Phase.WAITING_FOR_SLOT),
    ],
    Phase.CHECKING: [
        _REFUSED,
        _T("duplicate or unfit", lambda a: a.outcome, Phase.DECIDING),
        _RETURNED,
        _DISPLACED,
        _PERMITTED,
        _T("held", lambda a: a.is_held, Phase.LIMITED),
    ],
    Phase.LIMITED: [_REFUSED, _RETURNED, _DISPLACED, _PERMITTED],
    Phase.WAITING_FOR_SLOT: [
        _REFUSED,
        _RETURNED,
        _DISPLACED,
        _T("place lost", lambda a: a.has_lost_place, Phase.CLAIMING),
        _T("admitted", lambda a: a.is_finished and a.may_send_status, Phase.RUNNING),
    ],
    Phase.RUNNING: [
        _ENDED,
        _T("cancel, timeout, shutdown or place lost", lambda a: a.reason_to_stop, Phase.STOPPING),
    ],
    Phase.STOPPING: [_ENDED, _T("place lapsing", lambda a: a.now >= a.kill_at, Phase.KILLING)],
    Phase.KILLING: [_ENDED],
    Phase.DECIDING: [
        _T("finish", lambda a: isinstance(a.decision, Finish), Phase.REPORT_HELD),
        _T("run again", lambda a: isinstance(a.decision, RunAgain), Phase.RETRY_WAIT),
        _T("requeue", lambda a: isinstance(a.decision, Requeue), Phase.RETURN_HELD),
    ],
    Phase.RETRY_WAIT: [
        _T("cancelled", lambda a: a.is_cancelled, Phase.DECIDING),
        _T(
            "due, or not to wait here",
            lambda a: a.is_wait_over and not a.owes_heartbeat,
            Phase.REPORT_HELD,
        ),
    ],
    Phase.REPORT_HELD: [
        _T("success, or claim valid", lambda a: a.may_report, Phase.REPORTING),
        _DONE,
        _T("surrendered", lambda a: a.claim.phase is claims.Phase.SURRENDERED, Phase.RETURN_HELD),
    ],
    Phase.REPORTING: [
        _T("failure confirmed", lambda a: a.is_finished and a.dead_letter, Phase.DEAD_LETTER_HELD),
        _T("confirmed", lambda a: a.is_finished, Phase.ACKING),
        _T("superseded", lambda a: a.must_withdraw_report, Phase.REPORT_HELD),
    ],
    Phase.DEAD_LETTER_HELD: [_T("first status saved", lambda a: a.is_due, Phase.DEAD_LETTERING)],
    Phase.DEAD_LETTERING: [_T("confirmed", lambda a: a.is_finished, Phase.ACKING)],
    Phase.ACKING: [_T("acked", lambda a: a.is_finished, Phase.RELEASING)],
    Phase.RELEASING: [
        _T("released", lambda a: a.is_draining or _displaced_nobody(a.claim), Phase.SETTLED),
        _T("other lease over", lambda a: -inf < a.claim.other_lease_ends <= a.now, Phase.RESENDING),
    ],
    Phase.RESENDING: [_SETTLED],
    Phase.DROPPING: [_SETTLED],
    Phase.RETURN_HELD: [
        _T(
            "heartbeats confirmed",
            lambda a: a.is_wait_over and not a.beats_in_flight,
            Phase.RETURNING,
        )
    ],
    Phase.RETURNING: [_SETTLED],
    Phase.SETTLED: [],
}
"""In each phase, the first transition that applies is taken."""


def _displaced_nobody(claim: Claim) -> bool:
    return not claim.awaited and claim.other_lease_ends == -inf
