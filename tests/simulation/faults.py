"""Faults that can be put into the core, to show that the simulator finds them."""

from math import inf

from milvaion_worker.runtime.attempt import machine as attempts
from milvaion_worker.runtime.attempt.machine import Action
from milvaion_worker.runtime.attempt.pauses import PauseDetector
from milvaion_worker.runtime.attempt.registry import Attempts
from milvaion_worker.runtime.attempt.runner import Runner
from milvaion_worker.runtime.attempt.slots import Slots
from milvaion_worker.runtime.attempt.states import Attempt, Phase
from milvaion_worker.runtime.claims import machine as claims
from milvaion_worker.runtime.claims.client import ClaimClient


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
    patch.setattr(Slots, "leave", lambda slots, job, grant: None)


def dead_letter_follows_at_once(monkeypatch):
    monkeypatch.setattr(attempts, "_TIME_TO_SAVE_STATUS", 0)


def cancel_is_reported_at_once(monkeypatch):
    monkeypatch.setattr(attempts, "_TIME_TO_SAVE_CANCEL", 0)
