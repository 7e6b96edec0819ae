"""Faults that can be put into the core, to show that the simulator finds them."""

from math import inf

from milvaion_worker.jobs.data.decoding import UnfitData
from milvaion_worker.jobs.registration.limits import JobLimit
from milvaion_worker.protocol import outcomes
from milvaion_worker.runtime.attempt import machine as attempts
from milvaion_worker.runtime.attempt.admission import Admission
from milvaion_worker.runtime.attempt.machine import Action
from milvaion_worker.runtime.attempt.pauses import PauseDetector
from milvaion_worker.runtime.attempt.registry import Attempts
from milvaion_worker.runtime.attempt.runner import Runner
from milvaion_worker.runtime.attempt.slots import Slots
from milvaion_worker.runtime.attempt.states import Attempt, Phase
from milvaion_worker.runtime.checkpoints import checkpoint
from milvaion_worker.runtime.checkpoints.record import CheckpointRecord
from milvaion_worker.runtime.claims import machine as claims
from milvaion_worker.runtime.claims.client import ClaimClient
from milvaion_worker.runtime.limits import permit
from milvaion_worker.runtime.limits.limiter import Limiter
from milvaion_worker.runtime.limits.record import LimitRecord


def heartbeat_before_the_claim_is_checked(patch):
    patch.setattr(attempts, "_sends_heartbeats", lambda attempt: attempt.phase in attempts._STARTED)


def thawed_worker_trusts_its_claims(patch):
    patch.setattr(claims.Claim, "is_valid", lambda claim, now: True)
    patch.setattr(PauseDetector, "check", lambda detector: -inf)


def cancel_dies_with_its_instance(patch):
    patch.setattr(ClaimClient, "save_cancel", lambda client, occurrence_id: None)


def repeated_workflow_step_is_not_renewed(patch):
    receive, post = Attempts.receive, Runner.post

    def receive_and_mark(registry, delivery):
        is_behind = any(each.delivery.identity.key == delivery.identity.key for each in registry)
        delivery.is_forgotten = is_behind and not delivery.identity.may_be_duplicate
        receive(registry, delivery)

    def post_without_renewal(runner, event):
        if runner.delivery.is_forgotten and event is claims.Signal.RENEW:
            return
        post(runner, event)

    patch.setattr(Attempts, "receive", receive_and_mark)
    patch.setattr(Runner, "post", post_without_renewal)


def lease_counted_from_the_reply(patch):
    on_answer = claims._on_answer

    def count_from_now(claim, ask, answer, now):
        return on_answer(claim, ask._replace(at=now), answer, now)

    patch.setattr(claims, "_on_answer", count_from_now)


def lease_grows_after_a_check(patch):
    """Before a report, the claim is only checked, and a free record counts as a renewal."""
    renewal, on_answer = claims._renewal, claims._on_answer

    def check_before_report(claim, now):
        ask = renewal(claim, now)
        return ask._replace(verb="check") if claim.surrender_at < inf else ask

    def take_free_for_ours(claim, ask, answer, now):
        is_renewal = answer.state == "free" and claim.is_ours
        return on_answer(claim, ask, answer._replace(state="ours") if is_renewal else answer, now)

    patch.setattr(claims, "_renewal", check_before_report)
    patch.setattr(claims, "_on_answer", take_free_for_ours)


def ack_before_the_report(patch):
    patch.setitem(attempts._ON_ENTRY, Phase.REPORTING, [Action.ACK])


def due_time_is_ignored(patch):
    patch.setattr(attempts.Attempt, "is_due", property(_is_due_or_scheduled))


def _is_due_or_scheduled(attempt):
    return attempt.now >= attempt.wake_at or attempt.phase is Phase.SCHEDULED


def expiry_is_ignored(patch):
    patch.setattr(Attempt, "has_expired", False)


def expiry_ignores_earlier_owners(patch):
    patch.setattr(claims.Claim, "may_have_run_elsewhere", False)


def slot_is_kept(patch):
    patch.setattr(Slots, "leave", lambda slots, request: None)


def dead_letter_follows_at_once(monkeypatch):
    monkeypatch.setattr(attempts, "_TIME_TO_SAVE_STATUS", 0)


def cancel_is_reported_at_once(monkeypatch):
    monkeypatch.setattr(attempts, "_TIME_TO_SAVE_CANCEL", 0)


def job_outlasts_its_place(patch):
    patch.setattr(permit, "_KILL_AT_SHARE", inf)


def limiter_opens_before_the_holders_have_renewed(patch):
    patch.setattr(Limiter, "open", Limiter._open_now)


def rate_is_counted_before_the_handler_is_called(patch):
    run = Admission.run

    def note_and_run(admission, *args):
        admission.note_handler_called()
        return run(admission, *args)

    patch.setattr(Admission, "run", note_and_run)


def held_job_takes_a_slot(patch):
    patch.setitem(attempts._ON_ENTRY, Phase.LIMITED, [Action.ADMIT])


def lost_place_is_a_failure(patch):
    patch.setattr(outcomes, "lost_place", outcomes.Failed)


def timeout_runs_while_the_job_is_held(patch):
    def is_due(attempt):
        is_overdue = attempt.is_held and attempt.now >= attempt.first_status_at + attempt.timeout
        return attempt.now >= attempt.wake_at or (attempt.phase is Phase.RUNNING and is_overdue)

    patch.setattr(Attempt, "is_due", property(is_due))


def place_is_kept(patch):
    patch.setattr(permit.Permit, "release", lambda *args, **kwargs: None)


def free_place_is_not_announced(patch):
    apply = LimitRecord.apply
    patch.setattr(
        LimitRecord, "apply", lambda record, now, _, *rest: apply(record, now, lambda: None, *rest)
    )


def data_lacks_the_key_of_its_limit(patch):
    """This one is the dispatcher's fault, and must break no invariant."""

    def record_for(limit, raw_data):
        raise UnfitData("it has no customer.id")

    patch.setattr(JobLimit, "record_for", record_for)


def checkpoint_is_named_after_the_occurrence(patch):
    patch.setattr(checkpoint, "_record_name", lambda delivery, _: delivery.message.occurrence_id)
    patch.setattr(checkpoint.Checkpoint, "_may_exist", True)


def retry_forgets_the_checkpoint(patch):
    patch.setattr(checkpoint.Checkpoint, "headers", lambda _: {})


def any_instance_may_save(patch):
    apply = CheckpointRecord.apply

    def apply_unfenced(record, *args):
        record.token = record.serial = 0
        return apply(record, *args)

    patch.setattr(CheckpointRecord, "apply", apply_unfenced)
    patch.setattr(checkpoint.Checkpoint, "_has_claim", lambda _: True)


def checkpoint_is_kept(patch):
    patch.setattr(checkpoint.Checkpoint, "discard", checkpoint.Checkpoint.close)
