"""The fixed seeds, and the proof that the simulator can fail."""

import pytest

from milvaion_worker.runtime.attempt import machine
from milvaion_worker.runtime.attempt.states import TRANSITIONS
from tests.simulation import faults
from tests.simulation.checkpoint_invariants import CheckpointInvariant
from tests.simulation.histories import explain, play, shrink, tally
from tests.simulation.invariants import Invariant
from tests.simulation.limit_invariants import LimitInvariant
from tests.simulation.scenario import from_seed

SEEDS_PER_TEST = 500
TAKE_RARE_TRANSITIONS = (354, 1114, 1871, 2450, 3760)
WITH_LIMITS = [seed for seed in range(200) if from_seed(seed).has_limit]


@pytest.mark.parametrize("first", range(0, 2000, SEEDS_PER_TEST))
def test_no_history_breaks_an_invariant(first):
    violations = tally(range(first, first + SEEDS_PER_TEST)).violations

    assert not violations, explain(min(violations))


def test_a_seed_always_gives_the_same_history():
    def text_of(seed):
        history = play(from_seed(seed)).history
        return [(at, text.format(*values)) for at, (text, *values) in history]

    seeds = [*range(30), *WITH_LIMITS]

    assert list(map(text_of, seeds)) == list(map(text_of, seeds))


def test_the_seeds_take_every_transition(monkeypatch):
    untaken = {(phase, row.label) for phase, rows in TRANSITIONS.items() for row in rows}
    next_phase = machine._next_phase

    def note_and_follow(attempt):
        labels = [row.label for row in TRANSITIONS[attempt.phase] if row.applies(attempt)]
        untaken.difference_update((attempt.phase, label) for label in labels[:1])
        return next_phase(attempt)

    monkeypatch.setattr(machine, "_next_phase", note_and_follow)
    with monkeypatch.context() as patch:
        faults.data_lacks_the_key_of_its_limit(patch)
        play(from_seed(WITH_LIMITS[0]))
    for seed in (*TAKE_RARE_TRANSITIONS, *range(5000)):
        if untaken:
            play(from_seed(seed))

    assert untaken == set()


@pytest.mark.parametrize(
    ("put_back", "seed", "invariant"),
    [
        (faults.heartbeat_before_the_claim_is_checked, 98, Invariant.FINAL_STANDS),
        (faults.thawed_worker_trusts_its_claims, 277, Invariant.COMPLETED_STANDS),
        (faults.cancel_dies_with_its_instance, 3, Invariant.CANCELLED),
        (faults.repeated_workflow_step_is_not_renewed, 11849, Invariant.EXCLUSIVE),
        (faults.lease_counted_from_the_reply, 11, Invariant.EXCLUSIVE),
        (faults.lease_grows_after_a_check, 0, Invariant.EXCLUSIVE),
        (faults.ack_before_the_report, 0, Invariant.REPORTED),
        (faults.due_time_is_ignored, 0, Invariant.NOT_EARLY),
        (faults.expiry_is_ignored, 0, Invariant.NOT_LATE),
        (faults.expiry_ignores_earlier_owners, 0, Invariant.STARTED_STANDS),
        (faults.dead_letter_follows_at_once, 0, Invariant.NOT_OVERTAKING),
        (faults.cancel_is_reported_at_once, 0, Invariant.NOT_OVERTAKING),
        (faults.slot_is_kept, 0, Invariant.SETTLES),
        (faults.job_outlasts_its_place, 711, LimitInvariant.CONCURRENCY),
        (faults.limiter_opens_before_the_holders_have_renewed, 2380, LimitInvariant.CONCURRENCY),
        (faults.rate_is_counted_before_the_handler_is_called, 38, LimitInvariant.RATE),
        (faults.held_job_takes_a_slot, 12, LimitInvariant.NO_SLOT),
        (faults.lost_place_is_a_failure, 67, LimitInvariant.COSTS_NOTHING),
        (faults.timeout_runs_while_the_job_is_held, 38, LimitInvariant.COSTS_NOTHING),
        (faults.place_is_kept, 12, LimitInvariant.RELEASED),
        (faults.free_place_is_not_announced, 257, LimitInvariant.USED),
        (faults.checkpoint_is_named_after_the_occurrence, 23, CheckpointInvariant.OWN),
        (faults.retry_forgets_the_checkpoint, 12, CheckpointInvariant.LATEST),
        (faults.any_instance_may_save, 4764, CheckpointInvariant.FENCED),
        (faults.checkpoint_is_kept, 6, CheckpointInvariant.GONE),
    ],
)
def test_it_finds_a_fault_that_is_put_back(monkeypatch, put_back, seed, invariant):
    """The search starts at a seed that is known to find it, and goes on if the seeds change."""
    put_back(monkeypatch)

    finding = next(
        (
            each
            for each in range(seed, seed + 20_000)
            if tally([each]).violations == {each: invariant}
        ),
        None,
    )

    assert finding is not None
    monkeypatch.undo()
    assert not tally([finding]).violations


def test_a_failure_is_shrunk_and_told_with_its_seed(monkeypatch):
    faults.cancel_dies_with_its_instance(monkeypatch)
    seed = next(seed for seed in range(2000) if tally([seed]).violations)
    found = play(from_seed(seed))

    shrunk = shrink(found)
    text = explain(seed)

    assert len(shrunk.history) < len(found.history)
    assert len(shrunk.scenario.jobs) == 1
    assert text.startswith(f"Seed {seed} breaks the rule that a cancelled job does not start")
    assert "job1 is cancelled" in text
    assert "VIOLATION" in text
