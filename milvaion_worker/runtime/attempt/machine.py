"""The life of one delivery, as a pure state machine.

`step` records an event in the state. It then follows the table of transitions as far as the facts
allow, and each phase that it enters has its effects. Heartbeats and the stage that the
transport is told follow from the state.
"""

from enum import Enum, auto
from math import inf
from typing import NamedTuple

from msgspec.structs import replace

from milvaion_worker.protocol import outcomes
from milvaion_worker.protocol.outcomes import Cancelled, Interrupted, Outcome, Status
from milvaion_worker.protocol.policy import Decision, RunAgain
from milvaion_worker.runtime.attempt.states import TRANSITIONS, Attempt, Phase
from milvaion_worker.runtime.claims import machine as claims
from milvaion_worker.runtime.claims.client import Verb
from milvaion_worker.runtime.limits import permit
from milvaion_worker.transports.interface import Stage

_SHOW_START_AFTER = 0.05
"""A job that completes sooner needs only its final status, which has the start time too."""
_BEAT_AFTER_FAILURE = 1.0
_LONGEST_WAIT_FOR_KEY = 3.0
_LONGEST_RETURN_HOLD = 5.0
_TIME_TO_SAVE_STATUS = 0.3
"""A dead letter that overtakes its run's first status is saved without a worker id."""
_TIME_TO_SAVE_CANCEL = 0.5
"""A Cancelled that overtakes the scheduler's own counts twice, and erases who cancelled."""
_REPEATED_BY_WORKFLOWS = (Status.FAILED, Status.TIMED_OUT)
_WAITING = (Phase.SCHEDULED, Phase.LIMITED, Phase.WAITING_FOR_SLOT)
_STARTED = (Phase.RUNNING, Phase.STOPPING, Phase.KILLING, Phase.RETRY_WAIT)
_SETTLING = (Phase.DEAD_LETTERING, Phase.ACKING, Phase.RESENDING, Phase.DROPPING, Phase.RETURNING)


class Signal(Enum):
    """The value of each is the field of `Attempt` that it sets."""

    DRAIN = "is_draining"
    INTERRUPT = "is_interrupted"
    FINISHED = "is_finished"


class Cancel(NamedTuple):
    heard_at: float


class PlaceInLine(NamedTuple):
    """Where this delivery stands among those of its key on this instance."""

    is_first: bool
    is_reported_here: bool
    is_recalled: bool
    are_all_lost: bool


class Checked(NamedTuple):
    """`outcome` says why the job is not to run. Without one, it has no limit to wait for."""

    outcome: Outcome | None


class Ended(NamedTuple):
    outcome: Outcome


class Decided(NamedTuple):
    decision: Decision
    is_broker_away: bool
    holds_retry: bool


class HeartbeatSent(NamedTuple):
    is_confirmed: bool
    had_start: bool


class Errored(NamedTuple):
    error: Exception


class Action(Enum):
    """An effect without arguments. The runner reads what it needs from the state."""

    CHECK = auto()
    ADMIT = auto()
    RUN = auto()
    ANNOUNCE_DRAIN = auto()
    ABORT = auto()
    KILL = auto()
    WITHDRAW = auto()  # Stop the action under way, and give up any place, slot and process.
    DECIDE = auto()
    SEND_HEARTBEAT = auto()
    WITHDRAW_HEARTBEAT = auto()
    REPORT = auto()
    SEND_DEAD_LETTER = auto()
    ACK = auto()
    DROP = auto()
    RETURN = auto()


_OwnEvent = Signal | Cancel | PlaceInLine | Checked | Ended | Decided | HeartbeatSent | Errored
Event = _OwnEvent | claims.Event | permit.Event
Effect = Action | Stage | claims.Effect

_ON_ENTRY: dict[Phase, list[Action | claims.Event]] = {
    Phase.CLAIMING: [Action.WITHDRAW, claims.Signal.ACQUIRE],
    Phase.CHECKING: [Action.CHECK],
    Phase.WAITING_FOR_SLOT: [Action.ADMIT],
    Phase.RUNNING: [claims.Signal.BEGIN_RUN, Action.RUN],
    Phase.STOPPING: [Action.ABORT],
    Phase.KILLING: [Action.KILL],
    Phase.DECIDING: [Action.WITHDRAW, claims.Signal.END_RUN, Action.DECIDE],
    Phase.REPORT_HELD: [Action.WITHDRAW, claims.Signal.BEGIN_REPORT],
    Phase.REPORTING: [Action.REPORT],
    Phase.DEAD_LETTERING: [Action.SEND_DEAD_LETTER],
    Phase.ACKING: [Action.ACK],
    Phase.RESENDING: [Action.REPORT],
    Phase.DROPPING: [Action.DROP],
    Phase.RETURN_HELD: [Action.WITHDRAW],
    Phase.RETURNING: [Action.RETURN],
}
_PARKED = (Phase.BEHIND_DUPLICATE, Phase.SCHEDULED, Phase.CLAIMING, Phase.RETRY_WAIT)
_STAGES = dict.fromkeys(_PARKED, Stage.PARKED) | {
    Phase.CHECKING: Stage.WAITING,
    Phase.LIMITED: Stage.LIMITED,
    Phase.WAITING_FOR_SLOT: Stage.WAITING,
    Phase.RUNNING: Stage.RUNNING,
    Phase.DECIDING: Stage.REPORTING,
    Phase.REPORT_HELD: Stage.HELD,
    Phase.REPORTING: Stage.REPORTING,
    Phase.DEAD_LETTER_HELD: Stage.HELD,
    Phase.DEAD_LETTERING: Stage.REPORTING,
}
"""What the transport is told. In the other phases, the last stage stands."""


def step(attempt: Attempt, event: Event, now: float) -> tuple[Attempt, list[Effect]]:
    effects: list[Effect] = []
    attempt = _record(replace(attempt, now=now), event, effects)
    while target := _next_phase(attempt):
        attempt = _enter(attempt, target, effects)
    if _is_heartbeat_due(attempt):
        attempt = replace(attempt, beats_in_flight=attempt.beats_in_flight + 1)
        attempt = replace(attempt, beat_at=inf, start_due_at=inf)
        effects.append(Action.SEND_HEARTBEAT)
    elif attempt.beats_in_flight and attempt.must_withdraw_heartbeat:
        effects.append(Action.WITHDRAW_HEARTBEAT)
    if (stage := _STAGES.get(attempt.phase)) and stage is not attempt.stage:
        attempt = replace(attempt, stage=stage)
        effects.append(stage)
    return attempt, effects


def next_timer(attempt: Attempt) -> float:
    """When the attempt needs a `TIMER` event."""
    claim = attempt.claim
    beat_at = attempt.beat_at if _sends_heartbeats(attempt) else inf
    own = attempt.wake_at, beat_at, attempt.paused_until, attempt.expires_at
    leases = (
        claim.ask_at,
        claim.safe_until,
        claim.other_lease_ends,
        attempt.stop_at,
        attempt.kill_at,
    )
    now = attempt.now
    return min([time for time in (*own, *leases, inf) if time > now])


def _next_phase(attempt: Attempt) -> Phase | None:
    for _, applies, target in TRANSITIONS[attempt.phase]:
        if applies(attempt):
            return target
    return None


def _sends_heartbeats(attempt: Attempt) -> bool:
    is_waiting = attempt.is_shown_running and attempt.phase in _WAITING
    if is_waiting and attempt.phase is Phase.SCHEDULED:
        is_unclaimed = attempt.was_held and not attempt.claim.is_ours
        is_waiting = not (attempt.waits_without_heartbeats or is_unclaimed)
    is_wanted = is_waiting or attempt.phase in _STARTED or attempt.owes_start
    return is_wanted and attempt.may_send_status


def _is_heartbeat_due(attempt: Attempt) -> bool:
    if not _sends_heartbeats(attempt):
        return False
    is_owed = attempt.owes_start or (attempt.owes_heartbeat and not attempt.failed_beats)
    return attempt.now >= attempt.beat_at or is_owed


def _record(a: Attempt, event: Event, effects: list[Effect]) -> Attempt:
    match event:
        case claims.Signal() | claims.Answered() | claims.Release():
            a = _tell_claim(a, event, effects)
        case Signal():
            a = replace(a, **{event.value: True})
            if event is Signal.FINISHED and a.phase is Phase.WAITING_FOR_SLOT:
                a = _tell_claim(a, claims.Signal.ADMITTED, effects)
            elif event is Signal.DRAIN:
                effects.append(Action.ANNOUNCE_DRAIN)
        case Cancel(heard_at):
            a = replace(a, cancelled_at=heard_at)
        case PlaceInLine(is_first, is_reported_here, is_recalled, are_all_lost):
            a = replace(a, is_first=is_first, is_recalled=is_recalled)
            a = replace(a, is_reported_here=a.is_reported_here or is_reported_here)
            if are_all_lost != a.claim.is_delivery_lost:
                custody = claims.Signal.LOST if are_all_lost else claims.Signal.REGAINED
                a = _tell_claim(a, custody, effects)
        case Checked(outcome):
            a = replace(a, outcome=outcome, is_permitted=not outcome)
        case permit.Permitted(stop_at, kill_at):
            a = replace(a, is_permitted=True, stop_at=stop_at, kill_at=kill_at)
        case permit.Held():
            # Milvaion cannot cancel a run that it shows as Queued, and gives it up after a while.
            a = replace(a, is_held=True, is_shown_running=True)
        case permit.Postponed(until):
            expires_at = a.expires_at if a.now < a.expires_at else inf
            a = replace(a, is_postponed=True, due_at=min(until, expires_at))
        case Ended(outcome):
            a = replace(
                a, outcome=_resolve_interruption(a, outcome), duration=a.now - a.claim.started_at
            )
        case Decided(decision, is_broker_away, holds_retry):
            a = replace(
                a, decision=decision, is_broker_away=is_broker_away, holds_retry=holds_retry
            )
        case HeartbeatSent(is_confirmed, had_start):
            # Counted from the confirm, so that no heartbeats pile up before a blocked broker.
            delay = min(a.heartbeat_interval, inf if is_confirmed else _BEAT_AFTER_FAILURE)
            beat_at = min(a.now + delay, a.start_due_at)
            a = replace(a, beat_at=beat_at, beats_in_flight=max(0, a.beats_in_flight - 1))
            if is_confirmed:
                a = replace(a, last_beat_at=a.now, failed_beats=0)
                a = replace(a, first_status_at=min(a.first_status_at, a.now))
                a = replace(a, is_start_unconfirmed=a.is_start_unconfirmed and not had_start)
            else:
                a = replace(a, failed_beats=a.failed_beats + 1)
        case Errored(error):
            a = _fail(replace(a, errors=a.errors + 1), error, effects)
    return a


def _resolve_interruption(a: Attempt, outcome: Outcome) -> Outcome:
    """Only the worker knows why it interrupted a job."""
    if not isinstance(outcome, Interrupted):
        return outcome
    if a.is_cancelled:
        return Cancelled(outcome.detail)
    if outcome.concurrency:
        return outcome
    if a.stop_reason == "timeout":
        return outcomes.timed_out(a.timeout, a.now - a.claim.started_at, outcome)
    return outcomes.lost_place(outcome.detail) if a.has_lost_place else outcome


def _fail(a: Attempt, error: Exception, effects: list[Effect]) -> Attempt:
    """An error of the worker's own fails this job. After a second, another instance may try."""
    if a.phase in (Phase.DEAD_LETTER_HELD, Phase.RELEASING):  # The status is out, and stands.
        return a
    if a.phase in _SETTLING:  # It is too late to fail the job, so the action gets a second try.
        return _enter(a, a.phase, effects) if a.errors == 1 else replace(a, is_finished=True)
    a = replace(a, outcome=outcomes.internal_error(error), decision=None, beats_in_flight=0)
    return _enter(a, Phase.DECIDING if a.errors == 1 else Phase.RETURN_HELD, effects)


def _enter(a: Attempt, phase: Phase, effects: list[Effect]) -> Attempt:
    before, now = a, a.now
    a = replace(a, phase=phase, wake_at=inf, is_finished=False)
    match phase:
        case Phase.SCHEDULED:
            a = replace(a, wake_at=a.due_at)
            if a.was_held and not a.waits_without_heartbeats:
                a = _tell_claim(a, claims.Signal.ACQUIRE, effects)
        case Phase.CLAIMING:
            a = replace(a, is_permitted=False, is_held=False, stop_at=inf, kill_at=inf)
        case Phase.RUNNING:
            beat_at = now + _SHOW_START_AFTER if a.is_scheduler_remote else now
            a = replace(a, beat_at=beat_at, start_due_at=beat_at, is_start_unconfirmed=True)
            a = replace(a, wake_at=now + (a.timeout or inf))
        case Phase.STOPPING:
            a = replace(a, stop_reason=before.reason_to_stop)
        case Phase.DECIDING:
            outcome = Cancelled() if a.decision else a.outcome or a.outcome_without_run
            a = replace(a, outcome=outcome, decision=None)
        case Phase.RETRY_WAIT if isinstance(a.decision, RunAgain):
            due_at = now + a.decision.delay
            a = replace(a, due_at=due_at, wake_at=due_at if a.holds_retry else now)
        case Phase.REPORT_HELD:
            a = replace(a, wake_at=_earliest_report(a))
        case Phase.REPORTING:
            a = replace(a, reported_at=min(a.reported_at, now))
        case Phase.DEAD_LETTER_HELD:
            saved_at = min(a.first_status_at, now) + _TIME_TO_SAVE_STATUS
            a = replace(a, wake_at=saved_at if a.is_scheduler_remote else now)
        case Phase.RELEASING:
            a = _tell_claim(
                replace(a, is_reported_here=True), claims.Release(_release_verb(a)), effects
            )
        case Phase.RETURN_HELD:
            # A message that goes back before the broker has stopped sending comes right back.
            a = replace(a, wake_at=now if a.next_concurrency else now + _LONGEST_RETURN_HOLD)
        case Phase.RETURNING:
            # Kafka may deliver the record again unmarked, and a run that started must not expire.
            needs_record = a.expires_at < inf and a.claim.may_have_started
            release = claims.Release("release_started" if needs_record else "release")
            a = _tell_claim(a, release, effects)
    for entry in _ON_ENTRY.get(phase, ()):
        if isinstance(entry, Action):
            effects.append(entry)
        else:
            a = _tell_claim(a, entry, effects)
    return a


def _earliest_report(a: Attempt) -> float:
    earliest = a.key_reused_until if _waits_for_key(a) else a.now
    if not a.is_scheduler_remote:
        return earliest
    if a.status is Status.CANCELLED:
        return a.cancelled_at + _TIME_TO_SAVE_CANCEL
    if a.dead_letter and a.claim.started_at < inf:
        # Failed waits too, since a message that is lost between it and the ack is reported twice.
        return max(earliest, a.claim.started_at + _TIME_TO_SAVE_STATUS)
    return earliest


def _waits_for_key(a: Attempt) -> bool:
    """A workflow may resend a step that failed quickly under the same key.

    Such a key cannot be marked as done. So a failure that needs the mark waits until that is past.
    """
    needs_mark = a.is_broker_away or a.claim.is_contested or a.is_later_attempt
    is_soon = a.key_reused_until - a.now <= _LONGEST_WAIT_FOR_KEY
    return a.status in _REPEATED_BY_WORKFLOWS and needs_mark and is_soon


def _release_verb(a: Attempt) -> Verb:
    if a.is_success:
        return "overrule"
    is_early = a.status in _REPEATED_BY_WORKFLOWS and a.reported_at < a.key_reused_until
    may_return = (is_early or a.key_reused_until == inf) and not a.is_later_attempt
    return "forget" if may_return else "finish"


def _tell_claim(a: Attempt, event: claims.Event, effects: list[Effect]) -> Attempt:
    claim, claim_effects = claims.step(a.claim, event, a.now)
    effects += claim_effects
    return replace(a, claim=claim)
